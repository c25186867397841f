//! The kernels of a decode step, as Intel's compiler builds them for real models' shapes.

use std::collections::HashSet;

use serde_json::{Value, json};
use zelith::{Graph, Options, Precision, Target};
use zelith_llm::{Config, LoadOptions, Quantization};
use zelith_rigs::{ModelShape, ocloc, spirv_val};

/// Hidden, intermediate, heads, key heads, head size and vocabulary. Layers are alike, so two do.
fn config(kind: &str, sizes: [usize; 6], tied: bool) -> Value {
    let [hidden, intermediate, heads, key_heads, head_size, vocabulary] = sizes;
    json!({
        "model_type": kind, "hidden_size": hidden, "intermediate_size": intermediate,
        "num_attention_heads": heads, "num_key_value_heads": key_heads, "head_dim": head_size,
        "vocab_size": vocabulary, "tie_word_embeddings": tied, "num_hidden_layers": 2,
        "max_position_embeddings": 8192,
    })
}

/// One with further settings.
fn variant(kind: &str, sizes: [usize; 6], settings: Value) -> Value {
    let mut config = config(kind, sizes, true);
    config.as_object_mut().unwrap().extend(settings.as_object().unwrap().clone());
    config
}

/// Qwen3.5 35B-A3B, Gemma 4 E2B and 26B-A4B, gpt-oss 20B and Phi-4-mini.
fn newer_families() -> [Value; 5] {
    let gemma = |sizes, settings| {
        let mut config = variant("gemma4_text", sizes, settings);
        config["layer_types"] = json!(["sliding_attention", "full_attention"]);
        config
    };
    [
        variant(
            "qwen3_5_moe_text",
            [2048, 512, 16, 2, 256, 248_320],
            json!({
                "layer_types": ["linear_attention", "full_attention"], "num_experts": 256,
                "num_experts_per_tok": 8, "moe_intermediate_size": 512,
                "shared_expert_intermediate_size": 512,
            }),
        ),
        gemma([1536, 6144, 8, 1, 256, 262_144], json!({})),
        gemma(
            [2816, 2112, 16, 8, 256, 262_144],
            json!({
                "hidden_size_per_layer_input": 0, "attention_k_eq_v": true,
                "num_global_key_value_heads": 2, "enable_moe_block": true, "num_experts": 128,
                "top_k_experts": 8, "moe_intermediate_size": 704,
            }),
        ),
        variant(
            "gpt_oss",
            [2880, 2880, 64, 8, 64, 201_088],
            json!({
                "num_local_experts": 32, "quantization_config": {"quant_method": "mxfp4"},
            }),
        ),
        variant("phi3", [3072, 8192, 24, 8, 128, 200_064], json!({"partial_rotary_factor": 0.75})),
    ]
}

/// The graphs for one token of real models, with each kind of weights.
fn decode_graphs() -> Vec<(String, Graph)> {
    use {Precision::*, Quantization::*};
    let smollm2 = config("llama", [576, 1536, 9, 3, 64, 49_152], true);
    let ModelShape { hidden, width, heads, key_heads, head_size, vocabulary, .. } =
        ModelShape::named("3B").unwrap();
    let llama_3b = config("llama", [hidden, width, heads, key_heads, head_size, vocabulary], true);
    let qwen2 = config("qwen2", [3584, 18_944, 28, 4, 128, 152_064], false);
    let qwen3 = config("qwen3", [2560, 9728, 32, 8, 128, 151_936], true);
    let mistral = config("mistral", [4096, 14_336, 32, 8, 128, 32_768], false);
    let cases = [
        (&smollm2, F32, None),
        (&smollm2, BF16, None),
        (&smollm2, BF16, Some(Int4)),
        (&llama_3b, F16, None),
        (&llama_3b, F16, Some(Int8)),
        (&llama_3b, F16, Some(Int4)),
        (&qwen2, BF16, Some(Int4)),
        (&qwen3, BF16, None),
        (&mistral, BF16, None),
    ];
    let (folder, newer) = (tempfile::tempdir().unwrap(), newer_families());
    let mut graphs = Vec::new();
    for (config, precision, quantization) in
        cases.into_iter().chain(newer.iter().map(|config| (config, BF16, Some(Int4))))
    {
        std::fs::write(folder.path().join("config.json"), config.to_string()).unwrap();
        let options = LoadOptions::default().precision(precision).quantize(quantization);
        let graph = Config::read(&folder).unwrap().decode_graph(&options).unwrap();
        graphs.push((format!("{precision} {quantization:?} for {config}"), graph));
    }
    // Of two layers, the second has Q6_K among its Q4_K.
    for (name, experts, quantizes_cache) in [("3B", None, false), ("30B-A3B", Some([16, 8]), true)]
    {
        let shape =
            ModelShape { layers: 2, vocabulary: 4096, experts, ..ModelShape::named(name).unwrap() };
        let path = folder.path().join("model.gguf");
        shape.write_q4_k_m(&path).unwrap();
        let options = LoadOptions::default().context(32_768).quantize_cache(quantizes_cache);
        let graph = Config::read(path).unwrap().decode_graph(&options).unwrap();
        graphs.push((format!("Q4_K_M for {name}"), graph));
    }
    graphs
}

fn assert_no_spills(name: &str) {
    let (target, mut seen, mut spills) = (Target::named(name).unwrap(), HashSet::new(), Vec::new());
    for (case, graph) in decode_graphs() {
        let modules = zelith::kernels_for(graph, &[], &Options::default(), &target).unwrap();
        for kind in ["gemv", "attention"] {
            assert!(modules.iter().any(|module| module.name().contains(kind)), "no {kind}");
        }
        for module in modules.into_iter().filter(|module| seen.insert(module.clone())) {
            spirv_val(module.spirv());
            let compiled = ocloc(module.spirv(), name, module.build_flags());
            if (compiled.spill_size, compiled.private_size) != (0, 0) {
                spills.push(format!("{} in {case}", module.name()));
            }
        }
    }
    assert!(spills.is_empty(), "these spill: {spills:#?}");
    println!("{} kernels on {name}", seen.len());
}

#[test]
fn no_decode_kernel_spills_on_acm_g10() {
    assert_no_spills("acm-g10");
}

#[test]
fn no_decode_kernel_spills_on_bmg() {
    assert_no_spills("bmg");
}

#[test]
fn no_decode_kernel_spills_on_pvc() {
    assert_no_spills("pvc");
}
