//! onnxruntime's own operators over their attributes, against its results.

use std::fs;
use std::sync::LazyLock;

use zelith::Device;
use zelith_rigs::{Rig, installed, python};

use super::PROFILE;
use super::cases::{Case, Outcome};

const GENERATOR: &str = include_str!("microsoft.py");

pub static CASES: LazyLock<Vec<Case>> = LazyLock::new(|| {
    let interpreter = python().get_program().to_owned();
    let folder = installed("onnx-microsoft-cases", (GENERATOR, interpreter), |folder| {
        assert!(python().args(["-c", GENERATOR]).arg(folder).status()?.success());
        Ok(())
    });
    serde_json::from_slice(&fs::read(folder.join("cases.json")).unwrap()).unwrap()
});

fn assert_all_pass(device: &Device) {
    let fault = |case: &Case| {
        let outcome = case.run(device);
        (outcome != Outcome::Passed { on_host: false })
            .then(|| format!("{}: {outcome:?}", case.name))
    };
    let faults: Vec<String> = CASES.iter().filter_map(fault).collect();
    assert!(!CASES.is_empty());
    assert!(faults.is_empty(), "{} of {}:\n{}", faults.len(), CASES.len(), faults.join("\n"));
}

#[test]
fn match_onnxruntime_on_the_cpu() {
    assert_all_pass(&Device::cpu());
}

#[test]
fn match_onnxruntime_on_the_bridge() {
    Rig::interpreted(PROFILE).run(|| assert_all_pass(&Device::gpu(0).unwrap()));
}
