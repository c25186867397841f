//! Each architecture, small and with seeded weights.

use serde_json::json;
use zelith::{DType, Device, Precision};
use zelith_llm::Config;
use zelith_rigs::Rig;

use crate::reference::gpu;
use crate::tiny::Tiny;

/// Those that llama.cpp converts to GGUF without loss.
pub const CONVERTED: [&str; 19] = [
    "llama",
    "llama3",
    "llama_odd_sizes",
    "llama_yarn",
    "mixtral",
    "qwen2",
    "qwen3",
    "qwen3_moe",
    "qwen3_5",
    "qwen3_5_moe",
    "granite",
    "granite_moe",
    "gemma3",
    "gemma4",
    "gemma4_moe",
    "gpt_oss",
    "gpt_oss_mxfp4",
    "phi3",
    "phi3_long",
];
/// These have settings that the conversion drops, such as Mistral's window.
const OTHERS: [&str; 6] =
    ["qwen2_sliding", "mistral", "llama_int8", "qwen3_int4", "qwen3_moe_mixed", "gemma3_rescaled"];
const LIMITS: [(Precision, f64); 3] =
    [(Precision::F32, 1e-4), (Precision::F16, 1e-2), (Precision::BF16, 8e-2)];

fn families() -> impl Iterator<Item = Tiny> {
    CONVERTED.into_iter().chain(OTHERS).map(Tiny::new)
}

fn check_logits(tiny: &Tiny, device: &Device, (precision, limit): (Precision, f64), steps: usize) {
    let mut model = tiny.load(device, precision);
    let error = tiny.run.error(&mut model, steps);
    assert!(error <= limit, "{error} in {precision} for {}", tiny.description.config);
    assert_eq!(model.report().host_ops, [""; 0]);
}

#[test]
fn every_family_agrees_with_transformers_on_the_cpu() {
    for tiny in families() {
        LIMITS.into_iter().for_each(|limit| check_logits(&tiny, &Device::cpu(), limit, 64));
        tiny.run.assert_same_tokens(&mut tiny.load(&Device::cpu(), Precision::F32), 64);
    }
}

#[test]
fn every_family_agrees_with_transformers_on_the_bridge() {
    Rig::interpreted("bmg").run(|| {
        let device = gpu();
        for tiny in families() {
            LIMITS[..2].iter().for_each(|&limit| check_logits(&tiny, &device, limit, 2));
        }
    });
}

#[test]
fn the_way_a_model_is_stored_changes_nothing() {
    for (name, dtype, shards) in [("llama3", DType::F32, 3), ("qwen3_int4", DType::F16, 2)] {
        check_logits(&Tiny::stored_as(name, dtype, shards), &Device::cpu(), LIMITS[0], 64);
    }
}

#[test]
fn a_tied_table_may_be_saved_as_the_head() {
    let tiny = Tiny::new("llama");
    tiny.rename_tensors(|name| name.replace("model.embed_tokens", "lm_head"));
    check_logits(&tiny, &Device::cpu(), LIMITS[0], 2);
}

#[test]
fn the_text_model_is_found_within_one_that_also_sees_images() {
    for (name, class, prefixes) in [
        ("gemma3_rescaled", "Gemma3", ["language_model.model.", "language_model.lm_head"]),
        ("gemma4_moe", "Gemma4", ["model.language_model.", "lm_head"]),
        ("qwen3_5_moe", "Qwen3_5Moe", ["model.language_model.", "lm_head"]),
    ] {
        let tiny = Tiny::new(name);
        let class = format!("{class}ForConditionalGeneration");
        let config = json!({"architectures": [class], "text_config": tiny.description.config});
        tiny.write("config.json", &config);
        tiny.rename_tensors(|name| match name.strip_prefix("model.") {
            Some(rest) => format!("{}{rest}", prefixes[0]),
            None => name.replace("lm_head", prefixes[1]),
        });
        check_logits(&tiny, &Device::cpu(), LIMITS[0], 2);
    }
}

#[test]
fn a_saved_head_is_tied_only_if_it_is_a_copy() {
    let tiny = Tiny::new("llama3");
    tiny.configure(json!({"tie_word_embeddings": true}));
    check_logits(&tiny, &Device::cpu(), LIMITS[0], 2);

    let tiny = Tiny::new("llama");
    let weight_bytes = || tiny.load(&Device::cpu(), Precision::F32).report().weight_bytes;
    let (once, path) = (weight_bytes(), tiny.join("model.safetensors"));
    let bytes = std::fs::read(&path).unwrap();
    let saved = safetensors::SafeTensors::deserialize(&bytes).unwrap();
    let copy = ("lm_head.weight", saved.tensor("model.embed_tokens.weight").unwrap());
    safetensors::serialize_to_file(saved.iter().chain([copy]), None, &path).unwrap();
    assert_eq!(weight_bytes(), once);
}

#[test]
fn both_forms_of_a_configuration_mean_the_same() {
    for tiny in families() {
        let terse = Config::read(tiny.path()).unwrap();
        tiny.write("config.json", &tiny.description.saved_config);
        assert_eq!(Config::read(tiny.path()).unwrap(), terse);
    }
}

#[test]
fn mistral_slides_only_in_the_layers_that_it_lists() {
    let tiny = Tiny::new("ministral");
    for architecture in ["MinistralForCausalLM", "MistralForCausalLM"] {
        tiny.configure(json!({"architectures": [architecture], "rope_scaling": {}}));
        check_logits(&tiny, &Device::cpu(), LIMITS[0], 64);
    }
}
