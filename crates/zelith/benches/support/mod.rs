//! Runs a benchmark's measurement in a process of its own, on a rig.

use std::env;
use std::path::Path;

use serde_json::Value;
use zelith_rigs::{Rig, succeeds};

const MEASURE: &str = "measure";

/// Whether [`measure_on`] started this process, which is then to print its figures.
pub fn is_measuring() -> bool {
    env::args().nth(1).as_deref() == Some(MEASURE)
}

/// The figures that this program prints on `rig`, without the loader's checks. Its arguments from
/// the second on are `files`.
pub fn measure_on(rig: &Rig, files: &[&Path]) -> Value {
    let mut command = rig.clone().without_checks().command(env::current_exe().unwrap());
    serde_json::from_slice(&succeeds(command.arg(MEASURE).args(files)).stdout).unwrap()
}
