//! What `cargo xtask costs` prints.

use std::process::{Command, Output};

const COSTS: &str = env!("CARGO_BIN_EXE_costs");

fn costs(arguments: &[&str]) -> Output {
    zelith_rigs::succeeds(Command::new(COSTS).args(arguments))
}

/// The words after `label`, in the last row that has it.
fn row(output: &Output, label: &str) -> Vec<String> {
    let table = String::from_utf8_lossy(&output.stdout);
    let line = table.lines().rev().find_map(|line| Some(line.split_once(label)?.1));
    line.expect(label).split_whitespace().map(str::to_owned).collect()
}

/// 320 × 256 × 128 multiply-adds are 5,120 `dpas` of 8 × 16 × 16, and oneDNN pads nothing here.
const NEEDED_DPAS: &str = "5.12k";

#[test]
fn an_operation_stands_beside_onednns() {
    let output = costs(&["--gpu", "bmg", "--sample", "100", "320x256x128"]);
    assert_eq!(row(&output, " oneDNN ")[2], NEEDED_DPAS);
    let ours: f64 = row(&output, " zelith ")[2].trim_end_matches('k').parse().unwrap();
    assert!(ours >= 5.12, "{ours}");
}

#[test]
fn any_program_is_totalled_by_kernel() {
    // The last thing that this program launches is oneDNN's kernel.
    let output = costs(&["--gpu", "bmg", "--", COSTS, "--on", "bmg", "320x256x128"]);
    assert_eq!(row(&output, " gemm_kernel ")[2], NEEDED_DPAS);
}

#[test]
fn mistakes_are_explained() {
    for (arguments, wanted) in [
        (&["--gpu", "pvc"][..], "choose from bmg, lnl-m, acm-g10, mtl"),
        (&["fft"], "softmax 4096x4096"),
        (&["--log", COSTS], "is not a log of the engine xe"),
    ] {
        let output = Command::new(COSTS).args(arguments).output().unwrap();
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(1) && said.contains(wanted), "{said}");
    }
}
