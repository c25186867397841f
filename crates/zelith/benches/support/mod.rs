//! Runs a benchmark's measurement in a process of its own, on a rig.

use std::env;
use std::path::Path;

use serde_json::Value;
use zelith_rigs::Rig;

const MEASURE: &str = "measure";

/// Whether [`measure_on`] started this process, which is then to print its figures.
pub fn is_measuring() -> bool {
    env::args().nth(1).as_deref() == Some(MEASURE)
}

/// The figures that this program prints on `rig`, without the loader's checks. Its arguments from
/// the second on are `files`.
pub fn measure_on(rig: &Rig, files: &[&Path]) -> Value {
    let mut command = rig.command(env::current_exe().unwrap());
    command.env_remove("ZE_ENABLE_VALIDATION_LAYER").env_remove("ZEL_ENABLE_BASIC_LEAK_CHECKER");
    let output = command.arg(MEASURE).args(files).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}
