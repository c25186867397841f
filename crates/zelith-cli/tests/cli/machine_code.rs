//! The command on Intel's own machine code.

use zelith_rigs::Rig;

use crate::models::{TEXTS, check, with_minilm};
use crate::support::{Folder, exits_with, succeeds};

fn embeds_as_onnxruntime_does(gpu: &str) {
    let folder = with_minilm();
    let rig = Rig::bridge(&format!("{gpu}@xe")).env("ZELITH_BRIDGE_COSTS", folder.join("costs"));
    let line = "embed --model model --device gpu --precision f16 --output f16.npy --report r.json";
    succeeds(folder.zelith_on(&rig, line).args(TEXTS));
    assert_eq!(folder.json("r.json")["host_ops"], serde_json::json!([]));
    check(
        &folder,
        &TEXTS,
        512,
        "assert 1e-5 < error(np.load('f16.npy'), want) < 1e-2
launches = [json.loads(line) for line in open('costs')]
assert all(0 <= it['dpas'] < it['instructions'] for it in launches)
assert any('gemm' in it['kernel'] and it['dpas'] for it in launches)",
    );
}

fn passes_the_self_test(gpu: &str) {
    let folder = Folder::new();
    let printed = succeeds(&mut folder.zelith_on(&Rig::bridge(&format!("{gpu}@xe")), "selftest"));
    for family in ["gemm", "conv", "attention", "map", "reduce", "normalize", "scan", "top_k"] {
        assert!(printed.stdout.contains(family), "{}", printed.stdout);
    }
}

#[test]
fn minilm_matches_onnxruntime_on_bmg() {
    embeds_as_onnxruntime_does("bmg");
}

#[test]
fn minilm_matches_onnxruntime_on_acm_g10() {
    embeds_as_onnxruntime_does("acm-g10");
}

#[test]
fn selftest_passes_on_bmg() {
    passes_the_self_test("bmg");
}

#[test]
fn selftest_passes_on_acm_g10() {
    passes_the_self_test("acm-g10");
}

#[test]
#[ignore = "builds every kernel twice more: run `cargo xtask xe-check`"]
fn selftest_passes_on_integrated_gpus() {
    ["lnl-m", "mtl"].into_iter().for_each(passes_the_self_test);
}

#[test]
fn a_profile_with_no_machine_code_is_refused() {
    let printed = exits_with(1, &mut Folder::new().zelith_on(&Rig::bridge("tgllp@xe"), "selftest"));
    assert!(
        printed.stderr.contains("only the profiles bmg, lnl-m, acm-g10, mtl"),
        "{}",
        printed.stderr
    );
}
