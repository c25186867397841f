//! Long Fourier transforms, beside onnxruntime and beside sums in `f64`.

use std::f64::consts::TAU;

use zelith::{Array, DType, Device, Options};

use super::cases::{Case, SUITE, arrays};
use crate::support::{on_cpu_and, relative_error};

fn case(name: &str) -> &'static Case {
    SUITE.transforms.iter().find(|case| case.name == name).unwrap()
}

fn run(device: &Device, case: &Case) -> Vec<Array> {
    let executable = device.compile(case.load(), &Options::default()).unwrap();
    let outputs = arrays(executable.run(&case.inputs()).unwrap());
    assert_eq!(executable.report().host_ops, [""; 0], "{}", case.name);
    outputs
}

/// Checks about 50 frequencies of the last row of a plain forward transform by the definition.
fn check_by_definition(device: &Device, case: &Case) {
    let (signal, spectrum) = (case.inputs().remove(0).1, run(device, case)[0].to_f64_vec());
    let [rows, len, parts] = signal.shape().try_into().unwrap();
    let samples = &signal.to_f64_vec()[(rows - 1) * len * parts..];
    let (mut got, mut want) = (Vec::new(), Vec::new());
    for frequency in (0..len).step_by((len / 50) | 1).chain([len - 1]) {
        let mut sum = [0.0; 2];
        for (time, sample) in samples.chunks(parts).enumerate() {
            let (sin, cos) = (-TAU * (time * frequency % len) as f64 / len as f64).sin_cos();
            let (real, imaginary) = (sample[0], sample.get(1).copied().unwrap_or(0.0));
            sum[0] += real * cos - imaginary * sin;
            sum[1] += real * sin + imaginary * cos;
        }
        want.extend(sum);
        got.extend_from_slice(&spectrum[((rows - 1) * len + frequency) * 2..][..2]);
    }
    let limit = if signal.dtype() == DType::F64 { 1e-12 } else { 2e-6 };
    let error = relative_error(&got, &want);
    assert!(error < limit, "{}: {error}", case.name);
}

#[test]
fn long_transforms_match_the_definition() {
    on_cpu_and(&["bmg"], |device| check_by_definition(device, case("twice_a_prime")));
    for name in ["power_of_two", "three_factors", "prime", "doubles"] {
        check_by_definition(&Device::cpu(), case(name));
    }
}

#[test]
fn long_transforms_match_onnxruntime() {
    for case in ["power_of_two", "doubles", "attributes", "real_inverse", "frames"].map(case) {
        for (got, want) in run(&Device::cpu(), case).iter().zip(case.expected()) {
            assert_eq!((got.dtype(), got.shape()), (want.dtype(), want.shape()), "{}", case.name);
            let error = relative_error(&got.to_f64_vec(), &want.to_f64_vec());
            assert!(error < 1e-5, "{} {:?}: {error}", case.name, got.shape());
        }
    }
}

#[test]
fn an_exported_phase_is_pi_on_the_negative_axis_and_never_nan() {
    // A negative constant has only its first frequency, and silence has none.
    let x = Array::from_slice(&[2, 20], &[[-1.0_f32; 20], [0.0; 20]].concat()).unwrap();
    on_cpu_and(&["bmg"], |device| {
        let model = case("exported_phase").load();
        let executable = device.compile(model, &Options::default()).unwrap();
        let phases = arrays(executable.run(&[("x", x.clone())]).unwrap())[0].to_f64_vec();
        assert!((phases[0] - 0.0_f64.atan2(-20.0)).abs() < 1e-6, "{phases:?}");
        assert!(phases.iter().all(|phase| phase.is_finite()), "{phases:?}");
    });
}
