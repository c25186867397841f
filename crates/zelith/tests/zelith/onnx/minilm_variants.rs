//! MiniLM as onnxruntime's optimiser and quantizer leave it, against onnxruntime.

use std::fs;
use std::path::PathBuf;

use zelith::{Device, Model, Options};
use zelith_rigs::{Rig, installed, pypi, python, succeeds};

use super::PROFILE;
use crate::minilm::{SHAPES, model_file, reference, saved_case};
use crate::support::{gpu, relative_error};

const GENERATOR: &str = include_str!("minilm_variants.py");
/// What onnxruntime's tools import.
const PACKAGES: [&str; 3] = ["onnx-ir==1.2.0", "sympy==1.14.0", "mpmath==1.3.0"];

/// Each with its greatest error. O4 is stored in `f16`, and int8 quantizes its activations.
const VARIANTS: [(&str, f64); 6] =
    [("O2", 1e-4), ("O4", 1e-2), ("q4", 1e-4), ("int4", 1e-4), ("uint4", 1e-4), ("int8", 5e-2)];
/// Too few for a step that expands each of the 36 matrices.
const MOST_LAUNCHES: usize = 64;

fn folder() -> PathBuf {
    let (interpreter, inputs) = (python().get_program().to_owned(), reference());
    installed("minilm-variants", (GENERATOR, PACKAGES, interpreter, &inputs), |folder| {
        let mut script = python();
        script.env("PYTHONPATH", pypi(&PACKAGES).join("site")).args(["-c", GENERATOR]);
        script.arg(model_file()).arg(folder);
        succeeds(script.arg(&inputs).arg(format!("{SHAPES:?}")));
        Ok(())
    })
}

fn assert_match_onnxruntime(device: &Device, shape: [usize; 2]) {
    let folder = folder();
    for (variant, tolerance) in VARIANTS {
        let (inputs, want) = saved_case(&folder, variant, shape);
        let path = folder.join(format!("{variant}.onnx"));
        let executable = device.compile(Model::load(&path).unwrap(), &Options::default()).unwrap();
        let got = executable.run(&inputs).unwrap()["last_hidden_state"].to_f64_vec();
        let (error, report) = (relative_error(&got, &want), executable.report());
        let stored = fs::metadata(path).unwrap().len() as usize;
        println!(
            "{variant} on {}: {error:.1e}, {} launches, {} bytes of weights for {stored}",
            report.device, report.launches, report.weight_bytes
        );
        assert!(error <= tolerance, "{variant}: {error}");
        assert!(
            report.host_ops.is_empty() && report.launches <= MOST_LAUNCHES,
            "{variant}: {report:?}"
        );
        assert!(report.weight_bytes <= stored + stored / 8, "{variant}: {report:?}");
    }
}

#[test]
fn match_onnxruntime_on_the_cpu() {
    assert_match_onnxruntime(&Device::cpu(), SHAPES[0]);
}

#[test]
fn match_onnxruntime_on_the_bridge() {
    Rig::bridge(PROFILE).run(|| assert_match_onnxruntime(&gpu(), SHAPES[1]));
}
