//! A real model against onnxruntime, and its kernels against Intel's compiler and driver.

use std::path::{Path, PathBuf};

use zelith::{Array, DType, Device, Error, Executable, Model, Options, Precision, Target};
use zelith_rigs::{Rig, installed, minilm, ocloc, python, spirv_val, succeeds};

use crate::support::{assert_refused, bridge, gpu, relative_error, saved};

const INPUTS: [&str; 3] = ["input_ids", "attention_mask", "token_type_ids"];
/// A padded batch of an odd length, then one text of another.
pub const SHAPES: [[usize; 2]; 2] = [[3, 13], [1, 7]];
/// The last replays the first one's plan.
const RUNS: [[usize; 2]; 3] = [SHAPES[0], SHAPES[1], SHAPES[0]];
const TARGETS: [&str; 3] = ["tgllp", "acm-g10", "bmg"];
const PRECISIONS: [(Option<Precision>, f64); 2] = [(None, 1e-4), (Some(Precision::F16), 1e-2)];

const REFERENCE: &str = "import json, sys, numpy as np, onnxruntime
session = onnxruntime.InferenceSession(sys.argv[1])
random = np.random.default_rng(0)
for rows, width in json.loads(sys.argv[3]):
    mask = (np.arange(width) < width - 4 * np.arange(rows)[:, None]).astype(np.int64)
    ids, types = random.integers(1000, 30522, mask.shape), random.integers(0, 2, mask.shape)
    arrays = {'input_ids': ids * mask, 'attention_mask': mask, 'token_type_ids': types * mask}
    arrays['states'] = session.run(None, arrays)[0]
    for name, array in arrays.items():
        array.tofile(f'{sys.argv[2]}/{name}-{rows}x{width}')
";

pub fn model_file() -> PathBuf {
    minilm().join("onnx/model.onnx")
}

fn options(precision: Option<Precision>) -> Options {
    Options::default().precision(precision)
}

pub fn compile(device: &Device, precision: Option<Precision>) -> Executable {
    device.compile(Model::load(model_file()).unwrap(), &options(precision)).unwrap()
}

/// The folder with the inputs of each of [`SHAPES`], and onnxruntime's output for them.
pub fn reference() -> PathBuf {
    installed("minilm-reference", (REFERENCE, SHAPES), |folder: &Path| {
        let mut script = python();
        script.args(["-c", REFERENCE]).arg(model_file()).arg(folder).arg(format!("{SHAPES:?}"));
        succeeds(&mut script);
        Ok(())
    })
}

/// Inputs of this shape, and onnxruntime's output for them.
pub fn case(shape: [usize; 2]) -> (Vec<(&'static str, Array)>, Vec<f64>) {
    saved_case(&reference(), "states", shape)
}

/// Inputs of this shape, and the `output` for them that a script has saved in `folder`.
pub fn saved_case(
    folder: &Path,
    output: &str,
    [rows, width]: [usize; 2],
) -> (Vec<(&'static str, Array)>, Vec<f64>) {
    let read = |folder: &Path, name: &str, dtype, shape: &[usize]| {
        saved(&folder.join(format!("{name}-{rows}x{width}")), dtype, shape)
    };
    let inputs = INPUTS.map(|name| (name, read(&reference(), name, DType::I64, &[rows, width])));
    (inputs.to_vec(), read(folder, output, DType::F32, &[rows, width, 384]).to_f64_vec())
}

fn assert_matches_onnxruntime(device: &Device, shapes: &[[usize; 2]]) {
    for (precision, tolerance) in PRECISIONS {
        let executable = compile(device, precision);
        for &shape in shapes {
            let (inputs, want) = case(shape);
            let states = &executable.run(&inputs).unwrap()["last_hidden_state"];
            assert_eq!(
                (states.dtype(), states.shape()),
                (DType::F32, &[shape[0], shape[1], 384][..])
            );
            let error = relative_error(&states.to_f64_vec(), &want);
            println!("{device:?}, {precision:?}, {shape:?}: {error:.1e}");
            assert!(error <= tolerance, "{error} at {shape:?} in {precision:?} on {device:?}");
        }
        let report = executable.report();
        println!("{report:?}");
        assert!(report.host_ops.is_empty() && report.launches <= 60, "{report:?}");
    }
}

#[test]
fn matches_onnxruntime_on_the_cpu() {
    assert_matches_onnxruntime(&Device::cpu(), &RUNS);
}

macro_rules! on_profiles {
    ($($test:ident: $rig:expr, $shapes:expr;)*) => {
        mod matches_onnxruntime_on {
            use super::*;
            $(
                #[test]
                fn $test() {
                    $rig.run(|| assert_matches_onnxruntime(&gpu(), $shapes));
                }
            )*
        }
    };
}

on_profiles! {
    tgllp: Rig::bridge("tgllp"), &RUNS;
    acm_g10: Rig::bridge("acm-g10"), &RUNS;
    bmg: Rig::bridge("bmg"), &RUNS;
    native: Rig::bridge("native"), &RUNS;
    // These get kernels much like bmg's, so one short text will do.
    pvc: bridge("pvc"), &SHAPES[1..];
    cri: bridge("cri"), &SHAPES[1..];
}

#[test]
fn its_kernels_are_valid_and_compile_for_intel_gpus() {
    let shapes = INPUTS.map(|name| (name, &[1, 128][..]));
    for name in TARGETS {
        for (precision, _) in PRECISIONS {
            let (model, target) =
                (Model::load(model_file()).unwrap(), Target::named(name).unwrap());
            let modules =
                zelith::kernels_for(model, &shapes, &options(precision), &target).unwrap();
            assert!(modules.iter().any(|module| module.name().starts_with("gemm")));
            for module in modules {
                spirv_val(module.spirv());
                let compiled = ocloc(module.spirv(), name, module.build_flags());
                if module.name().starts_with("gemm") {
                    let on_xmx = precision.is_some() && name != "tgllp";
                    assert_eq!(
                        compiled.assembly.contains("dpas"),
                        on_xmx,
                        "{} on {name}",
                        module.name()
                    );
                }
            }
        }
    }
}

#[test]
fn intels_driver_accepts_the_whole_run_and_a_second_process_compiles_nothing() {
    let run = || {
        let (device, (inputs, _)) = (gpu(), case(SHAPES[0]));
        let executable = compile(&device, Some(Precision::F16));
        for _ in 0..5 {
            assert_eq!(executable.run(&inputs).unwrap()[0].shape(), [3, 13, 384]);
        }
        let report = executable.report();
        println!("{report:?}");
        assert_eq!(report.host_ops, [""; 0]);
        report
    };
    for name in TARGETS {
        let rig = Rig::simulated(name);
        rig.run(|| assert!(run().kernels_compiled > 0));
        rig.run(|| assert_eq!(run().kernels_compiled, 0));
    }
}

#[test]
fn a_token_outside_the_vocabulary_is_refused_and_the_next_run_is_right() {
    let test = |device: &Device| {
        let (executable, (inputs, want)) = (compile(device, None), case(SHAPES[1]));
        for stray in [30522, -30523, 1i64 << 32] {
            let mut bad = inputs.clone();
            bad[0].1 = Array::from_vec(&[1, 7], vec![101, 5, 5, stray, 5, 5, 102]).unwrap();
            let error = executable.run(&bad).unwrap_err();
            assert!(matches!(error, Error::IndexOutOfRange(_)), "{error}");
            assert_refused(Err::<(), _>(error), &["out of range", "input_ids", "30522"]);
        }
        assert!(relative_error(&executable.run(&inputs).unwrap()[0].to_f64_vec(), &want) < 1e-4);
    };
    for profile in ["tgllp", "bmg"] {
        Rig::bridge(profile).run(|| test(&gpu()));
    }
    test(&Device::cpu());
}

#[test]
fn wrong_inputs_are_refused_by_name() {
    let (executable, (inputs, _)) = (compile(&Device::cpu(), None), case(SHAPES[1]));
    let with_first = |name, array| executable.run(&[&[(name, array)], &inputs[1..]].concat());
    let ids = || inputs[0].1.clone();
    assert_refused(executable.run(&inputs[..2]), &["missing", "token_type_ids"]);
    assert_refused(with_first("ids", ids()), &["no input", "input_ids"]);
    assert_refused(with_first("attention_mask", ids()), &["twice"]);
    assert_refused(
        with_first("input_ids", ids().cast(DType::F32).unwrap()),
        &["input_ids", "type"],
    );
    assert_refused(with_first("input_ids", ids().reshape(&[7]).unwrap()), &["input_ids", "rank"]);
}

#[test]
fn new_shapes_share_the_weights_and_the_arena() {
    Rig::bridge("bmg").run(|| {
        let device = gpu();
        let options = Options::default().cached_plans(1);
        let executable = device.compile(Model::load(model_file()).unwrap(), &options).unwrap();
        let held_after = |shape: [usize; 2]| {
            let zeros = Array::zeros(DType::I64, &shape).unwrap();
            executable.run(&INPUTS.map(|name| (name, zeros.clone()))).unwrap();
            device.stream().unwrap().context().memory_stats().device_bytes
        };
        let first = held_after(SHAPES[0]);
        assert!(first > executable.report().weight_bytes as u64);
        for shape in [SHAPES[1], SHAPES[0]] {
            assert!(held_after(shape) < first + first / 100);
        }
    });
}
