//! The stream of tokens, the cache behind it, and what a token costs.

use serde_json::json;
use zelith::{Device, Precision};
use zelith_llm::{Finish, LanguageModel, LoadOptions, Sampling, Tokens};
use zelith_rigs::{Rig, counter, relative_error};

use crate::reference::gpu;
use crate::tiny::Tiny;

fn drain(mut tokens: Tokens) -> (Vec<u32>, Option<Finish>) {
    let all: Vec<u32> = tokens.by_ref().map(Result::unwrap).collect();
    assert!(tokens.next().is_none());
    assert_eq!(tokens.generated(), all.len());
    (all, tokens.finish())
}

#[test]
fn a_stream_ends_at_a_stop_token_its_limit_or_a_full_context() {
    let tiny = Tiny::new("mistral");
    let (prompt, want) = (&tiny.run.prompt, &tiny.run.tokens);
    let run = |context: usize, limit: usize| {
        let options = tiny.options(Precision::F32).context(context);
        let mut model = LanguageModel::load(tiny.path(), &Device::cpu(), &options).unwrap();
        drain(model.generate(prompt, &Sampling::default()).unwrap().limit(limit))
    };
    assert_eq!(run(99, 5), (want[..5].to_vec(), Some(Finish::Limit)));
    assert_eq!(run(99, 0), (vec![], Some(Finish::Limit)));
    // The last token needs no place in the cache.
    assert_eq!(run(prompt.len() + 3, 9), (want[..4].to_vec(), Some(Finish::ContextFull)));
    assert_eq!(run(prompt.len(), 9), (want[..1].to_vec(), Some(Finish::ContextFull)));

    tiny.configure(json!({ "eos_token_id": want[2] }));
    assert_eq!(run(99, 9), (want[..2].to_vec(), Some(Finish::StopToken)));
    tiny.write("generation_config.json", &json!({ "eos_token_id": [want[6], want[4]] }));
    assert_eq!(run(99, 9), (want[..4].to_vec(), Some(Finish::StopToken)));
}

#[test]
fn a_prompt_replaces_the_history_and_reuses_what_they_share() {
    let tiny = Tiny::new("qwen3");
    let (prompt, want) = (&tiny.run.prompt, &tiny.run.tokens);
    let check = |device: &Device| {
        let mut model = tiny.load(device, Precision::F32);
        model.feed(&[&prompt[..4], &[9; 11]].concat()).unwrap();
        tiny.run.assert_same_tokens(&mut model, 4);
        assert_eq!(model.history(), [prompt, &want[..3]].concat());
        // All of this prompt is known, so one step for its last token is enough.
        let steps = model.report().runs;
        tiny.run.assert_same_tokens(&mut model, 1);
        assert_eq!(model.report().runs, steps + 1);

        assert!(model.profile().unwrap().iter().any(|node| node.operation == "attention"));
        let after_profile = model.feed(&want[..1]).unwrap();
        model.truncate(0);
        let afresh = model.feed(&[prompt, &want[..1]].concat()).unwrap();
        assert!(relative_error(&after_profile, &afresh) < 1e-5);
    };
    Rig::interpreted("tgllp").run(|| check(&gpu()));
    check(&Device::cpu());
}

#[test]
fn a_padded_chunk_may_reach_past_the_end_of_the_cache() {
    Rig::interpreted("acm-g10").run(|| {
        let tiny = Tiny::new("llama_int8");
        let options = tiny.options(Precision::F16).context(tiny.run.prompt.len() + 1);
        let mut model = LanguageModel::load(tiny.path(), &gpu(), &options).unwrap();
        assert!(tiny.run.error(&mut model, 2) < 1e-2);
    });
}

#[test]
fn each_of_64_tokens_on_the_bridge_is_one_replay() {
    Rig::interpreted("bmg").run(|| {
        let tiny = Tiny::new("llama");
        let mut model = tiny.load(&gpu(), Precision::F32);
        let launches = model.report().launches as u64;
        let mut tokens = model.generate(&tiny.run.prompt, &Sampling::default()).unwrap();
        assert_eq!(tokens.next().unwrap().unwrap(), tiny.run.tokens[0]);

        let idle = [
            "zeModuleCreate",
            "zeKernelCreate",
            "zeMemAllocDevice",
            "zeMemAllocHost",
            "zeMemAllocShared",
            "zeCommandListCreate",
            "zeCommandListAppendLaunchKernel",
            "zeCommandListAppendMemoryCopy",
        ];
        let busy = ["zeCommandQueueExecuteCommandLists", "launches"];
        let (before, started) = (idle.map(counter), busy.map(counter));
        let rest: Vec<u32> = tokens.take(63).map(Result::unwrap).collect();
        assert_eq!(rest, tiny.run.tokens[1..]);
        assert!(before[0] > 0 && before[2] > 0 && before[6] > 0);
        assert_eq!(idle.map(counter), before);
        assert_eq!(busy.map(counter), [started[0] + 63, started[1] + 63 * launches]);
        // Seven for each layer. Then the embedding, RoPE's angles, the cache's places and the head.
        assert!(launches <= 2 * 7 + 4, "{launches} launches for two layers");
        assert_eq!(model.report().host_ops, [""; 0]);
    });
}

#[test]
fn the_device_holds_one_copy_of_each_weight_in_its_stored_size() {
    // Of two layers, and of the table that the head shares.
    let (layers, table, norms) = (2 * 64 * (128 + 64 + 3 * 96), 80 * 64, 5 * 64 * 4);
    let tiny = Tiny::new("llama");
    for (quantization, bits) in [("", [16.0, 16.0]), ("int8", [8.5, 8.5]), ("int4", [4.5, 8.5])] {
        let options = LoadOptions::default().quantize(quantization.parse().ok());
        let mut seen = Vec::new();
        let note = |done, total| seen.push((done, total));
        let model = LanguageModel::load_with_progress(tiny.path(), &Device::cpu(), &options, note);
        let want = (f64::from(layers) * bits[0] + f64::from(table) * bits[1]) as usize / 8 + norms;
        let bytes = model.unwrap().report().weight_bytes;
        assert!((want..want + 64).contains(&bytes), "{bytes} for {quantization:?}");

        let in_files = 2 * (layers + table + 5 * 64) as u64;
        assert!(seen.is_sorted() && seen[0] == (0, in_files));
        assert_eq!(seen.last(), Some(&(in_files, in_files)));
    }
}

#[test]
fn intels_driver_accepts_a_prompt_and_its_steps() {
    Rig::simulated("bmg").run(|| {
        let mut model = Tiny::new("qwen3_int4").load(&gpu(), Precision::F16);
        // No kernel runs there, so the scores mean nothing.
        for tokens in [&[1, 2, 3][..], &[4], &[5]] {
            assert_eq!(model.feed(tokens).unwrap().len(), 80);
        }
    });
}
