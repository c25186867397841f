//! One model, split by layers among several GPUs.

use zelith::{Device, Precision};
use zelith_llm::LanguageModel;
use zelith_rigs::{Rig, assert_refused};

use crate::reference::gpu;
use crate::tiny::Tiny;

/// The weights are tiny, so a `cache` of 64 MiB in all is what fills a card of that size.
fn load_on_several(tiny: &Tiny, cache: usize) -> LanguageModel {
    let options = tiny.options(Precision::F32).context(128).cache(cache);
    let load = |device: &Device, options: &_| LanguageModel::load(tiny.path(), device, options);
    assert_refused(load(&gpu(), &options), &["needs", "64.0 MiB free"]);
    let all = Device::all_gpus().unwrap();
    assert_refused(load(&all, &options.clone().cache(4 * cache)), &["needs", all.name()]);
    let mut model = load(&all, &options).unwrap();
    for card in all.members() {
        assert!(card.memory_available().unwrap() < 50 << 20, "a card has no layer");
    }
    assert!(tiny.run.error(&mut model, 2) < 1e-4);
    assert_eq!(model.report().host_ops, [""; 0]);
    model
}

#[test]
fn a_model_that_does_not_fit_one_card_runs_on_two() {
    Rig::interpreted("bmg,acm-g10").env("ZELITH_BRIDGE_OPTIONS", "memory=0x4000000").run(|| {
        for name in ["llama", "gemma4"] {
            load_on_several(&Tiny::new(name), 1 << 17);
        }
    });
}

#[test]
fn a_profile_covers_the_layers_of_every_card() {
    Rig::interpreted("bmg,bmg,bmg").env("ZELITH_BRIDGE_OPTIONS", "memory=0x4000000").run(|| {
        let nodes = load_on_several(&Tiny::new("gemma3"), 44_000).profile().unwrap();
        assert_eq!(nodes.iter().filter(|node| node.operation == "attention").count(), 6);
    });
}
