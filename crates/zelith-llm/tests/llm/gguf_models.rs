//! The small models as llama.cpp converts them to GGUF, and files that are damaged.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;
use zelith::{Device, Precision};
use zelith_gguf::{Gguf, TensorType, Writer};
use zelith_llm::{Config, LanguageModel, LoadOptions, Sampling};
use zelith_rigs::{
    Rig, assert_refused, installed, llama_cpp_source, llama_cpp_tools, python_with_pytorch,
    relative_error, succeeds,
};

use crate::families::CONVERTED;
use crate::reference::gpu;
use crate::tiny::Tiny;

/// A file that `convert.py` made.
fn converted(name: &str) -> PathBuf {
    let tests = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/llm");
    let sources = CONVERTED.map(|name| format!("references/{name}.json"));
    let sources = sources.iter().map(String::as_str).chain(["convert.py", "tiny.rs"]);
    let recipe: Vec<_> = sources.map(|name| fs::read(tests.join(name)).unwrap()).collect();
    let folder = installed("small-gguf", (recipe, llama_cpp_source()), |out| {
        let (models, mut convert) = (TempDir::new()?, Command::new(python_with_pytorch()));
        convert.arg(tests.join("convert.py")).arg(llama_cpp_source()).arg(out);
        for name in CONVERTED {
            let (tiny, folder) = (Tiny::new(name), models.path().join(name));
            tiny.write("config.json", &tiny.description.saved_config);
            fs::rename(tiny.path(), &folder)?;
            convert.arg(folder);
        }
        succeeds(&mut convert);
        Ok(())
    });
    folder.join(format!("{name}.gguf"))
}

fn load(tiny: &Tiny, file: &Path, device: &Device, precision: Precision) -> LanguageModel {
    LanguageModel::load(file, device, &tiny.options(precision)).unwrap()
}

#[test]
fn every_architecture_agrees_with_transformers_as_gguf() {
    for name in CONVERTED {
        let tiny = Tiny::new(name);
        for file in [name, &format!("{name}-fused")] {
            let mut model = load(&tiny, &converted(file), &Device::cpu(), Precision::F32);
            let error = tiny.run.error(&mut model, 64);
            assert!(error <= 1e-4, "{error} for {file}");
        }
    }
}

#[test]
fn every_architecture_agrees_with_transformers_as_gguf_on_the_bridge() {
    let _ = converted("llama");
    Rig::interpreted("bmg").run(|| {
        let device = gpu();
        for name in CONVERTED {
            let tiny = Tiny::new(name);
            let mut model = load(&tiny, &converted(name), &device, Precision::F32);
            let error = tiny.run.error(&mut model, 2);
            assert!(error <= 1e-4, "{error} for {name}");
            assert_eq!(model.report().host_ops, [""; 0]);
        }
    });
}

/// Compares a file of mixed block types with what PyPI's `gguf` expands it to.
fn check_mixed(name: &str, device: &Device, precision: Precision, limit: f64) {
    let tiny = Tiny::new(name);
    let logits = |suffix: &str, device: &Device, precision| {
        let mut model = load(&tiny, &converted(&format!("{name}-{suffix}")), device, precision);
        let tokens = &tiny.run.tokens;
        let logits = [model.feed(&tokens[..12]).unwrap(), model.feed(&tokens[12..13]).unwrap()];
        assert_eq!(model.report().host_ops, [""; 0]);
        (logits.concat(), model.report().weight_bytes)
    };
    let (got, bytes) = logits("mixed", device, precision);
    let (want, expanded_bytes) = logits("expanded", &Device::cpu(), Precision::F32);
    let error = relative_error(&got, &want);
    assert!(error <= limit, "{error} for {name} in {precision}");
    assert!(name == "llama_odd_sizes" || 2 * bytes < expanded_bytes, "{bytes} bytes for {name}");
}

#[test]
fn block_types_mix_freely_on_the_cpu() {
    for name in CONVERTED {
        check_mixed(name, &Device::cpu(), Precision::F32, 1e-4);
    }
}

#[test]
fn block_types_mix_freely_on_the_bridge() {
    let _ = converted("llama");
    Rig::interpreted("bmg").run(|| {
        for name in ["llama", "granite_moe", "qwen3_5", "gpt_oss_mxfp4"] {
            check_mixed(name, &gpu(), Precision::F16, 1e-2);
        }
    });
}

#[test]
fn a_split_file_gives_the_same_logits() {
    let (tiny, folder) = (Tiny::new("granite_moe"), TempDir::new().unwrap());
    let mut split = Command::new(llama_cpp_tools().join("llama-gguf-split"));
    split.args(["--split-max-tensors", "8"]).arg(converted("granite_moe"));
    succeeds(split.arg(folder.path().join("model")));
    let first = folder.path().join("model-00001-of-00003.gguf");
    assert!(tiny.run.error(&mut load(&tiny, &first, &Device::cpu(), Precision::F32), 2) <= 1e-4);
}

/// Writes a converted model to `path` without the tensor `dropped`, and after `change`.
fn rewrite(name: &str, path: &Path, dropped: &str, change: impl FnOnce(&mut Writer)) {
    let original = Gguf::open(converted(name)).unwrap();
    let mut writer = Writer::with_metadata_of(original.header());
    for tensor in original.header().tensors().iter().filter(|tensor| tensor.name != dropped) {
        let data = original.read(tensor, 0..tensor.byte_len()).unwrap();
        writer.tensor(&tensor.name, &tensor.shape, tensor.kind, &data);
    }
    change(&mut writer);
    fs::write(path, writer.to_bytes()).unwrap();
}

#[test]
fn metadata_counts_as_llama_cpp_reads_it() {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("model.gguf");
    let check = |name: &str, change: fn(&mut Writer) -> &mut Writer| {
        rewrite(name, &path, "", |writer| _ = change(writer));
        let tiny = Tiny::new(name);
        let mut model = load(&tiny, &path, &Device::cpu(), Precision::F32);
        assert!(tiny.run.error(&mut model, 2) <= 1e-4, "{name}");
        model.config().clone()
    };
    check("llama_odd_sizes", |file| file.remove("llama.rope.scaling.type"));
    check("llama_odd_sizes", |file| {
        let file = file.remove("llama.rope.scaling.type").remove("llama.rope.scaling.factor");
        file.set("llama.rope.scale_linear", 2.5f32)
    });
    check("llama", |file| {
        file.set("llama.rope.scaling.type", "linear").set("llama.rope.scaling.factor", 0f32)
    });
    check("llama_yarn", |file| file.set("llama.rope.scaling.yarn_attn_factor", 0.5f32));
    check("granite", |file| file.set("granite.attention.head_count_kv", vec![2i32; 2]));

    let config = check("phi3", |file| {
        file.set("tokenizer.ggml.tokens", vec!["a", "<|end|>", "b"]);
        file.set("tokenizer.ggml.eos_token_id", 2u32).set("general.sampling.top_k", 64i32)
    });
    assert_eq!(config.stop_tokens(), [1, 2]);
    assert_eq!(config.sampling(), Sampling::default().temperature(1.0).top_k(64));
    let config = check("gpt_oss", |file| {
        file.set("tokenizer.ggml.tokens", vec!["<|end|>", "<|return|>", "<|call|>"]);
        file.set("tokenizer.ggml.eot_token_id", 0u32)
    });
    assert_eq!(config.stop_tokens(), [1, 2]);
}

fn load_changed(
    dropped: &str,
    change: impl FnOnce(&mut Writer),
) -> zelith_llm::Result<LanguageModel> {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("changed.gguf");
    rewrite("llama", &path, dropped, change);
    let progress = |_, _| panic!("loading began");
    LanguageModel::load_with_progress(path, &Device::cpu(), &LoadOptions::default(), progress)
}

#[test]
fn a_file_that_cannot_be_run_is_refused_by_name_before_any_weight_is_read() {
    const UP: &str = "blk.1.ffn_up.weight";
    let add = |name: &'static str, shape: [usize; 2], kind: &str| {
        let kind = TensorType::named(kind).unwrap();
        let data = vec![0; shape[0] * shape[1] / kind.block_len() * kind.block_bytes()];
        move |writer: &mut Writer| _ = writer.tensor(name, &shape, kind, &data)
    };
    assert_refused(load_changed(UP, |_| {}), &["changed.gguf", "lack", UP]);
    assert_refused(load_changed("token_embd.weight", |_| {}), &["lack", "token_embd.weight"]);
    assert_refused(load_changed(UP, add(UP, [96, 32], "F16")), &[UP, "[96, 32]", "[96, 64]"]);
    assert_refused(load_changed(UP, add(UP, [96, 256], "IQ2_XXS")), &[UP, "IQ2_XXS", "Q4_0"]);
    let extra = "blk.0.attn_q_norm.weight";
    assert_refused(load_changed("", add(extra, [1, 16], "F32")), &["variant", extra]);
    let norm = "output_norm.weight";
    assert_refused(load_changed(norm, add(norm, [1, 64], "Q8_0")), &[norm, "floats"]);

    let set = |key: &str, value: u32| load_changed("", |writer| _ = writer.set(key, value));
    assert_refused(set("llama.block_count", u32::MAX), &["block_count", "1024"]);
    assert_refused(set("llama.block_count", 3), &["lack", "blk.2."]);
    assert_refused(set("llama.attention.head_count", 0), &["head_count", "not 0"]);
    assert_refused(set("llama.attention.head_count_kv", 3), &["head_count_kv", "divide"]);
    assert_refused(set("llama.rope.dimension_count", 8), &["RoPE", "part of a head"]);
    assert_refused(set("llama.expert_count", 4), &["expert_used_count"]);
    let mamba = load_changed("", |writer| _ = writer.set("general.architecture", "mamba"));
    assert_refused(mamba, &["mamba", "not supported"]);

    let (whole, folder) = (fs::read(converted("llama")).unwrap(), TempDir::new().unwrap());
    let cut = folder.path().join("cut.gguf");
    fs::write(&cut, &whole[..whole.len() - 100]).unwrap();
    assert_refused(Config::read(cut), &["cut.gguf", "cut short"]);
}
