//! Models with trained weights: SmolLM2-135M-Instruct, and Granite 3.1 1B-A400M.

use std::path::Path;

use zelith::{Device, Precision};
use zelith_llm::{LanguageModel, LoadOptions};
use zelith_rigs::Rig;

use crate::reference::{Run, gpu, read};

fn load(folder: &Path, device: &Device, precision: Precision) -> LanguageModel {
    let options = LoadOptions::default().precision(precision).context(256);
    LanguageModel::load(folder, device, &options).unwrap()
}

fn check(device: &Device) {
    let (run, folder): (Run, _) = (read("smollm2"), zelith_rigs::smollm2());
    for (precision, limit) in [(Precision::F32, 1e-4), (Precision::F16, 1e-2)] {
        let mut model = load(&folder, device, precision);
        if precision == Precision::F32 {
            run.assert_same_tokens(&mut model, 64);
        }
        let error = run.error(&mut model, 64);
        println!("{} in {precision}: the logits' relative error is {error:.1e}", device.name());
        assert!(error <= limit);
        assert_eq!(model.report().host_ops, [""; 0]);
    }
}

#[test]
fn smollm2_agrees_with_transformers_on_the_cpu() {
    check(&Device::cpu());
}

#[test]
#[ignore = "takes minutes: run `cargo xtask llm-check`"]
fn smollm2_agrees_with_transformers_on_the_bridge() {
    let devices = std::env::var("ZELITH_BRIDGE").unwrap_or_else(|_| "bmg".to_owned());
    Rig::bridge(&devices).run(|| check(&gpu()));
}

#[test]
#[ignore = "takes 6 GB of memory: run `cargo xtask llm-check`"]
fn granite_agrees_with_transformers_on_the_cpu() {
    let run: Run = read("granite_1b");
    let mut model = load(&zelith_rigs::granite(), &Device::cpu(), Precision::F32);
    run.assert_same_tokens(&mut model, 64);
    let error = run.error(&mut model, 64);
    println!("the logits' relative error is {error:.1e}");
    assert!(error <= 1e-4);
}

#[test]
#[ignore = "takes minutes: run `cargo xtask xe-check`"]
fn greedy_tokens_are_right_on_intels_machine_code() {
    for profile in ["bmg@xe", "acm-g10@xe"] {
        Rig::bridge(profile).run(|| {
            let (run, folder): (Run, _) = (read("smollm2"), zelith_rigs::smollm2());
            run.assert_same_tokens(&mut load(&folder, &Device::cpu(), Precision::F32), 8);
            run.assert_same_tokens(&mut load(&folder, &gpu(), Precision::F16), 8);
        });
    }
}
