//! Models and arguments that are refused, with the cause.

use std::fs;

use serde_json::json;
use zelith::Device;
use zelith_embed::{Embedder, Error, ErrorKind, LoadOptions, Pooling, Reranker, Result};
use zelith_rigs::{assert_says, overwrite_weight};

use crate::support::{Changed, embedder, tiny};

#[track_caller]
fn assert_names<T>(result: Result<T>, kind: ErrorKind, words: &str) {
    let error = assert_says(result, &[words]);
    assert_eq!(error.kind(), kind, "{error}");
}

fn load(model: &Changed) -> Result<Embedder> {
    Embedder::load(model.path(), &Device::cpu(), &LoadOptions::default())
}

#[test]
fn what_is_unsupported_is_refused_by_name() {
    let (pooling, dense) = ("1_Pooling/config.json", "2_Dense/config.json");
    for (file, pointer, name) in [
        ("modules.json", "/2/type", "sentence_transformers.models.LSTM"),
        ("modules.json", "/2/type", "mine.Dense"),
        // It comes before any pooling.
        ("modules.json", "/1/type", "sentence_transformers.models.Dense"),
        ("config.json", "/model_type", "distilbert"),
        ("config.json", "/position_embedding_type", "alibi"),
        ("config.json", "/hidden_act", "mish"),
        (pooling, "/pooling_mode", "median"),
        (dense, "/activation_function", "torch.nn.modules.activation.ELU"),
        (dense, "/module_input_name", "token_embeddings"),
    ] {
        let model = Changed::copy_of("xlm_roberta").set(file, pointer, json!(name));
        assert_names(load(&model), ErrorKind::Unsupported, name);
    }
    let model = Changed::copy_of("mpnet").set(pooling, "/pooling_mode_median", json!(true));
    assert_names(load(&model), ErrorKind::Unsupported, "pooling_mode_median");
}

#[test]
fn damaged_files_are_named() {
    let pipeline = "config_sentence_transformers.json";
    for (file, pointer, value, words) in [
        ("modules.json", "/1/path", json!("../1_Pooling"), "not a folder inside the model"),
        ("modules.json", "/1/path", json!("/1_Pooling"), "not a folder inside the model"),
        ("modules.json", "/1/path", json!("other"), "other/config.json: there is no such file"),
        ("modules.json", "/1/type", json!(3), "modules.json"),
        ("config.json", "/num_attention_heads", json!(5), "must divide hidden_size"),
        ("config.json", "/num_hidden_layers", json!(3), "lack encoder.layer.2"),
        ("config.json", "/intermediate_size", json!(1 << 24), "is [48, 32], but"),
        ("config.json", "/hidden_size", json!("32"), "hidden_size must be a number"),
        ("1_Pooling/config.json", "/pooling_mode", json!([]), "pooling_mode must be a name"),
        (pipeline, "/default_prompt_name", json!("passage"), "the name of a prompt"),
        (pipeline, "/prompts", json!(["query"]), "prompts must be an object"),
        (pipeline, "/truncate_dim", json!(0), "truncate_dim must be"),
    ] {
        let model = Changed::copy_of("prompts").set(file, pointer, value);
        assert_names(load(&model), ErrorKind::Io, words);
    }
    for (file, words) in [
        ("2_Dense/model.safetensors", "2_Dense/: it has no model.safetensors"),
        ("model.safetensors", "it has no onnx/model.onnx or model.onnx or model.safetensors"),
        ("tokenizer.json", "tokenizer.json: there is no such file"),
    ] {
        let model = Changed::copy_of("xlm_roberta");
        fs::remove_file(model.path().join(file)).unwrap();
        assert_names(load(&model), ErrorKind::Io, words);
    }
}

#[test]
fn a_model_of_the_other_kind_is_refused() {
    let (cpu, options) = (Device::cpu(), LoadOptions::default());
    let kind = ErrorKind::Unsupported;
    assert_names(Embedder::load(tiny("bert_reranker"), &cpu, &options), kind, "is a cross-encoder");
    assert_names(Reranker::load(tiny("mpnet"), &cpu, &options), kind, "is not a cross-encoder");
    let pipeline = "config_sentence_transformers.json";
    let model = Changed::copy_of("prompts").set(pipeline, "/model_type", json!("CrossEncoder"));
    let model = Reranker::load(model.path(), &cpu, &options).unwrap();
    assert_names(model.score("cat", &["sat"]), kind, "32 labels");
}

#[test]
fn options_that_the_model_cannot_follow_are_refused() {
    let load = |options| Embedder::load(tiny("xlm_roberta"), &Device::cpu(), &options);
    let (options, kind) = (LoadOptions::default, ErrorKind::InvalidInput);
    assert_eq!(load(options().max_length(160)).unwrap().max_length(), 160);
    assert_names(load(options().max_length(161)), kind, "positions for 160 tokens");
    assert_names(load(options().max_length(2)), kind, "2 special tokens");
    assert_names(load(options().weights("pytorch_model.bin")), kind, "ends in .onnx");
    let narrower = load(options().pooling(Pooling::Mean)).unwrap();
    assert_names(narrower.embed(&["cat"]), kind, "Dense module takes 64 values");
    let model = embedder("unpooled_prompt", options());
    assert_names(model.embed_with_prompt(&"cat ".repeat(39), &["sat"]), kind, "prompt alone");
}

#[test]
fn a_damaged_tokenizer_is_an_error_wherever_the_damage_is() {
    let charsmap = json!({"type": "Precompiled", "precompiled_charsmap": null});
    let normalizer = json!({"type": "Sequence", "normalizers": [charsmap]});
    let model = Changed::copy_of("bert").set("tokenizer.json", "/normalizer", normalizer);
    assert_names(load(&model), ErrorKind::Io, "tokenizer.json");
    fs::write(model.path().join("tokenizer.json"), r#"{"decoder": {"type": "Wor"#).unwrap();
    assert_names(load(&model), ErrorKind::Io, "tokenizer.json");
}

#[test]
fn tokens_that_the_model_cannot_take_are_refused() {
    let model = embedder("bert", LoadOptions::default());
    for (tokens, words) in [
        (vec![], "text 2 has no tokens"),
        (vec![5; 41], "text 2 has 41 tokens, but the model takes 40"),
        (vec![5, 6, 2], "text 2 lacks the model's opening and closing tokens"),
        (vec![1, u32::MAX], "text 2 has the token 4294967295"),
    ] {
        assert_names(model.embed_tokens(&[vec![1, 2], tokens]), ErrorKind::InvalidInput, words);
    }
}

#[test]
fn a_weight_that_is_no_number_spoils_only_its_own_text_and_is_not_hidden() {
    for name in ["bert", "xlm_roberta"] {
        let model = Changed::copy_of(name);
        let path = model.path().join("model.safetensors");
        // Token 3 stands for what is unknown.
        overwrite_weight(
            &path,
            "embeddings.word_embeddings.weight",
            3 * 32,
            &f32::NAN.to_le_bytes(),
        );
        let result = load(&model).unwrap().embed(&["the cat sat the cat", "😀"]);
        assert!(matches!(result, Err(Error::NotFinite { index: 1, .. })), "{name}: {result:?}");
    }
}
