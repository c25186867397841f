//! What is refused, and that it is refused before any work.

use std::fs;

use serde_json::{Value, json};
use zelith::{DType, Device, Precision};
use zelith_llm::{Config, LanguageModel, LoadOptions, Quantization, Sampling};
use zelith_rigs::{Rig, assert_refused, counter};

use crate::reference::gpu;
use crate::tiny::Tiny;

const SHARD: &str = "model-00002-of-00003.safetensors";

#[track_caller]
fn assert_not_loaded(tiny: &Tiny, device: &Device, options: &LoadOptions, words: &[&str]) {
    let progress = |_, _| panic!("loading began");
    assert_refused(
        LanguageModel::load_with_progress(tiny.path(), device, options, progress),
        words,
    );
}

#[test]
fn a_configuration_that_cannot_be_run_is_refused_by_name() {
    let tiny = Tiny::new("llama");
    for (changes, words) in [
        (json!({"architectures": ["GemmaForCausalLM"]}), ["GemmaForCausalLM", "Qwen3"]),
        (json!({"architectures": ["LlamaForSequenceClassification"]}), ["Sequence", "causal"]),
        (json!({"model_type": "gpt2"}), ["gpt2", "not supported"]),
        (json!({"model_type": null}), ["config.json", "no architecture"]),
        (json!({"rope_scaling": {"rope_type": "yarn", "factor": -4}}), ["positive factor", "RoPE"]),
        (json!({"rope_scaling": {"type": "dynamic", "factor": 2}}), ["dynamic", "RoPE"]),
        (json!({"rope_parameters": {"rope_type": "longrope"}}), ["longrope", "RoPE"]),
        (json!({"rope_scaling": {"factor": 2}}), ["factor", "RoPE"]),
        (json!({"rope_scaling": {"rope_type": "llama3", "factor": 8}}), ["low_freq", "RoPE"]),
        (json!({"partial_rotary_factor": 0.5}), ["part of a head", "RoPE"]),
        (json!({"hidden_act": "gelu"}), ["gelu", "silu"]),
        (json!({"quantization_config": {"quant_method": "awq"}}), ["quantized", "original"]),
        (json!({"num_attention_heads": 0}), ["num_attention_heads", "not 0"]),
        (json!({"num_key_value_heads": 3}), ["num_key_value_heads", "divide"]),
        (json!({"num_hidden_layers": 1e18}), ["num_hidden_layers", "1024"]),
        (json!({"hidden_size": "wide"}), ["hidden_size", "wide"]),
        (json!({"rms_norm_eps": "1e-5"}), ["rms_norm_eps", "must be a number"]),
        (json!({"rms_norm_eps": -1}), ["rms_norm_eps", "not -1"]),
        (json!({"tie_word_embeddings": "true"}), ["tie_word_embeddings", "true or false"]),
        (json!({"eos_token_id": [2, "3"]}), ["eos_token_id", "whole number"]),
        (json!({"max_position_embeddings": 9.5}), ["max_position_embeddings", "not 9.5"]),
        (json!({"head_dim": 1024}), ["head_dim", "512"]),
        (json!({"model_type": "mixtral"}), ["num_local_experts", "not null"]),
        (json!({"model_type": "mixtral", "num_local_experts": 1}), ["per_tok", "from 1 to 1"]),
    ] {
        tiny.configure(changes);
        assert_refused(Config::read(tiny.path()), &words);
    }
    fs::write(tiny.join("config.json"), "[".repeat(100_000)).unwrap();
    assert_refused(Config::read(tiny.path()), &["config.json", "recursion"]);
    assert_refused(Config::read(tiny.join("nowhere")), &["config.json", "no such file"]);
}

#[test]
fn settings_count_however_they_are_written_or_saved() {
    let tiny = Tiny::new("qwen2_sliding");
    let read = |generation: &str| {
        fs::write(tiny.join("generation_config.json"), generation).unwrap();
        Config::read(tiny.path())
    };
    let clean = read(r#"{"do_sample": true, "top_k": 20, "eos_token_id": [7, 8]}"#).unwrap();
    assert_eq!(clean.stop_tokens(), [7, 8]);
    assert_eq!(clean.sampling(), Sampling::default().temperature(1.0).top_k(20));
    tiny.configure(json!({"max_window_layers": 1.0, "max_position_embeddings": 512.0}));
    let edited = "\u{feff}{\"do_sample\": 1,\r\n\"top_k\": 2e1, \"eos_token_id\": [7.0, 8]}\r\n";
    assert_eq!(read(edited).unwrap(), clean);
    for (generation, cause) in [
        (r#"{"do_sample": true, "top_k": "20"}"#, "top_k must be a whole number"),
        (r#"{"do_sample": true, "temperature": "0,7"}"#, "temperature must be a number"),
        (r#"{"do_sample": "yes"}"#, "do_sample must be true or false"),
        ("{\n// greedy\n}", "not valid JSON"),
    ] {
        assert_refused(read(generation), &["generation_config.json", cause]);
    }
}

#[test]
fn a_setting_that_is_null_has_its_usual_value() {
    let tiny = Tiny::new("qwen3");
    let read = |head: Value, context: Value| {
        tiny.configure(json!({"head_dim": head, "max_position_embeddings": context}));
        Config::read(tiny.path()).unwrap()
    };
    assert_eq!(read(Value::Null, Value::Null), read(json!(128), json!(32_768)));
}

#[test]
fn a_missing_or_damaged_shard_is_refused_by_name() {
    let (tiny, cpu) = (Tiny::stored_as("llama3", DType::BF16, 3), Device::cpu());
    let refused = |words: &[&str]| assert_not_loaded(&tiny, &cpu, &LoadOptions::default(), words);
    let whole = fs::read(tiny.join(SHARD)).unwrap();
    let (huge_header, garbled) = ([&[0xff; 8], &whole[8..]], [&whole[..20], b"\"", &whole[21..]]);
    let lfs = b"version https://git-lfs.github.com/spec/v1";
    for (bytes, cause) in [
        (&whole[..whole.len() - 1], "wrong length"),
        (&whole[..100], "header"),
        (&[], "header"),
        (&huge_header.concat(), "header"),
        (&garbled.concat(), "JSON"),
        (lfs, "Git LFS"),
    ] {
        fs::write(tiny.join(SHARD), bytes).unwrap();
        refused(&[SHARD, "damaged", cause]);
    }
    fs::remove_file(tiny.join(SHARD)).unwrap();
    refused(&[SHARD, "missing"]);
    let index = "model.safetensors.index.json";
    tiny.write(index, &json!({"weight_map": {"lm_head.weight": "../model.safetensors"}}));
    refused(&[index, "../model.safetensors"]);
    tiny.write(index, &json!({}));
    refused(&[index, "weight_map"]);
    fs::remove_file(tiny.join(index)).unwrap();
    refused(&["model.safetensors", "missing"]);
}

#[test]
fn weights_that_do_not_match_their_configuration_are_refused() {
    let (tiny, cpu, options) = (Tiny::new("llama"), Device::cpu(), LoadOptions::default());
    for (changes, words) in [
        (json!({"num_hidden_layers": 3}), ["lack", "model.layers.2."]),
        (json!({"tie_word_embeddings": false}), ["lack", "lm_head.weight"]),
        (json!({"intermediate_size": 128}), ["gate_proj.weight is [96, 64]", "[128, 64]"]),
    ] {
        tiny.configure(changes);
        assert_not_loaded(&tiny, &cpu, &options, &words);
    }
    assert_not_loaded(&Tiny::stored_as("llama", DType::I8, 1), &cpu, &options, &["I8", "BF16"]);
    let options = options.quantize(Quantization::Int8);
    assert_not_loaded(&Tiny::new("llama_odd_sizes"), &cpu, &options, &["quantized", "30", "32"]);
}

#[test]
fn a_model_too_large_for_the_device_is_refused_with_its_size() {
    Rig::interpreted("bmg").env("ZELITH_BRIDGE_OPTIONS", "memory=0x1000000").run(|| {
        let (tiny, device) = (Tiny::new("llama"), gpu());
        tiny.configure(json!({"max_position_embeddings": 1 << 17}));
        let allocations = counter("zeMemAllocDevice");
        // 2 layers · 4 key and value heads · 16 values · 2 bytes, for each token.
        let words = ["needs", "32.0 MiB of them", "131072 tokens", "16.0 MiB free", "B580"];
        assert_not_loaded(&tiny, &device, &LoadOptions::default().context(1 << 17), &words);
        assert_eq!(counter("zeMemAllocDevice"), allocations);
    });
    let tiny = Tiny::new("llama");
    let fits = |width: usize, layers: usize| {
        tiny.configure(json!({
            "intermediate_size": width, "hidden_size": 1 << 15, "num_hidden_layers": layers,
            "head_dim": 2,
        }));
        Config::read(tiny.path()).unwrap().check_fits(&Device::cpu(), &LoadOptions::default())
    };
    assert_refused(fits(1 << 15, 512), &["needs 3.0 TiB", "cpu"]);
    assert_refused(fits(1 << 24, 2), &["[16777216, 32768]", "too large"]);
}

#[test]
fn experts_in_mxfp4_are_counted_at_their_size_before_the_download() {
    let tiny = Tiny::new("gpt_oss");
    tiny.configure(json!({
        "quantization_config": {"quant_method": "mxfp4"}, "num_local_experts": 64,
        "hidden_size": 4096, "intermediate_size": 4096, "num_hidden_layers": 640,
    }));
    let fits =
        Config::read(tiny.path()).unwrap().check_fits(&Device::cpu(), &LoadOptions::default());
    // 640 layers of 3 · 2³⁰ weights at 4.25 bits are 1,020 GiB.
    assert_refused(fits, &["needs 1023.7 GiB"]);
}

#[test]
fn a_bad_prompt_is_refused_and_changes_nothing() {
    let tiny = Tiny::new("llama");
    let options = tiny.options(Precision::F32).context(20);
    let mut model = LanguageModel::load(tiny.path(), &Device::cpu(), &options).unwrap();
    model.feed(&[1; 15]).unwrap();
    let greedy = Sampling::default();
    assert_refused(model.generate(&[2; 21], &greedy), &["21 tokens", "context length is 20"]);
    assert_refused(model.feed(&[2; 6]), &["21 tokens", "context length is 20"]);
    assert_refused(model.generate(&[], &greedy), &["empty"]);
    assert_refused(model.generate(&[2, 80], &greedy), &["token 80", "tokenizer"]);
    assert_refused(model.generate(&[2], &greedy.temperature(-1.0)), &["temperature", "-1"]);
    assert_eq!(model.history(), [1; 15]);
    assert_refused(model.config().check_prompt(&[2; 513]), &["513", "512"]);
}

#[test]
fn weights_that_are_no_numbers_end_the_stream_with_an_error() {
    let tiny = Tiny::new("llama");
    let mut bytes = fs::read(tiny.join("model.safetensors")).unwrap();
    bytes.last_chunk_mut::<2>().unwrap().fill(0xff);
    fs::write(tiny.join("model.safetensors"), bytes).unwrap();
    let mut model = tiny.load(&Device::cpu(), Precision::F32);
    let mut tokens = model.generate(&[1, 2], &Sampling::default()).unwrap();
    assert_refused(tokens.next().unwrap(), &["not numbers", "damaged"]);
    assert!(tokens.next().is_none() && tokens.finish().is_none());
}

#[test]
fn a_file_that_is_truncated_during_loading_is_an_error() {
    let tiny = Tiny::new("llama");
    let truncate = |_, _| drop(fs::File::create(tiny.join("model.safetensors")).unwrap());
    let options = LoadOptions::default();
    let loaded = LanguageModel::load_with_progress(tiny.path(), &Device::cpu(), &options, truncate);
    assert_refused(loaded, &["model.safetensors", "truncated"]);
}

#[test]
fn a_weight_that_overflows_is_named_with_the_remedy() {
    const NAME: &str = "model.layers.1.mlp.down_proj.weight";
    let (tiny, cpu) = (Tiny::new("llama"), Device::cpu());
    tiny.set_first_weight(NAME, zelith::bf16::from_f32(1e6));

    let quantized = tiny.options(Precision::F32).quantize(Quantization::Int4);
    for (options, remedy) in [(tiny.options(Precision::F16), "bf16"), (quantized, "not quantize")] {
        let mut model = LanguageModel::load(tiny.path(), &cpu, &options).unwrap();
        let [warning] = &model.report().precision_warnings[..] else { panic!("not one warning") };
        assert!(warning.contains(NAME) && warning.contains(remedy), "{warning}");
        assert_refused(model.feed(&[1, 2]), &["overflow", "bf16"]);
        assert!(model.history().is_empty());
    }
    let mut model = tiny.load(&cpu, Precision::BF16);
    assert!(model.feed(&[1, 2]).is_ok() && model.report().precision_warnings.is_empty());
}
