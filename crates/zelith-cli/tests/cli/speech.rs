//! Published models against onnxruntime: the quick part of `cargo xtask speech`.

use std::process::Command;

use zelith_rigs::{Rig, python, speech_packages, workspace_root};

use crate::support::{Folder, ZELITH, succeeds};

/// Runs the checks whose names match `only`, which must give this many rows.
fn check(mut python: Command, only: &str, rows: usize) {
    let folder = Folder::new();
    python.arg("-B").arg(workspace_root().join("benchmarks/speech.py"));
    python.args(["--zelith", ZELITH, "--only", only, "--packages"]).arg(speech_packages());
    succeeds(python.arg("--json").arg(folder.join("rows.json")));
    assert_eq!(folder.json("rows.json")["rows"].as_array().unwrap().len(), rows);
}

#[test]
fn piper_matches_onnxruntime_and_is_understood() {
    check(python(), "piper cpu|aloud", 2);
}

#[test]
fn pp_ocr_and_silero_match_onnxruntime() {
    let on_bridge = Rig::interpreted("bmg").command(python().get_program());
    check(on_bridge, "pp-ocr .* cpu|silero", 11);
}
