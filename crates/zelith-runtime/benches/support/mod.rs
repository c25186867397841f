//! What the benchmarks that run on a rig share.

use std::env;

use serde_json::Value;
use zelith_rigs::{Rig, succeeds};

/// Starts this program again on `rig`, and returns the figures that it prints for `argument`.
pub fn measured_on(rig: &Rig, argument: &str) -> Value {
    let output = succeeds(rig.command(env::current_exe().unwrap()).arg(argument));
    serde_json::from_slice(&output.stdout).unwrap()
}
