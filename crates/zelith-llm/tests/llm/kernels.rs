//! The kernels of a decode step, as Intel's compiler builds them for real models' shapes.

use std::collections::HashSet;

use serde_json::{Value, json};
use zelith::{Options, Precision, Target};
use zelith_llm::{Config, LoadOptions, Quantization};
use zelith_rigs::{ocloc, spirv_val};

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

fn assert_no_spills(name: &str) {
    use {Precision::*, Quantization::*};
    let smollm2 = config("llama", [576, 1536, 9, 3, 64, 49_152], true);
    let llama_3b = config("llama", [3072, 8192, 24, 8, 128, 128_256], true);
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
    let (target, folder) = (Target::named(name).unwrap(), tempfile::tempdir().unwrap());
    let mut seen = HashSet::new();
    for (config, precision, quantization) in cases {
        std::fs::write(folder.path().join("config.json"), config.to_string()).unwrap();
        let options = LoadOptions::default().precision(precision).quantize(quantization);
        let graph = Config::read(&folder).unwrap().decode_graph(&options).unwrap();
        let modules = zelith::kernels_for(graph, &[], &Options::default(), &target).unwrap();
        for kind in ["gemv", "attention"] {
            assert!(modules.iter().any(|module| module.name().contains(kind)), "no {kind}");
        }
        for module in modules.into_iter().filter(|module| seen.insert(module.clone())) {
            spirv_val(module.spirv());
            let compiled = ocloc(module.spirv(), name, module.build_flags());
            let case = format!("{} in {precision} {quantization:?} for {config}", module.name());
            assert_eq!((compiled.spill_size, compiled.private_size), (0, 0), "{case}");
        }
    }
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
