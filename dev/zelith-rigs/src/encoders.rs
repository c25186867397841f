//! Sentence models and cross-encoders, as safetensors.

use std::path::PathBuf;

use crate::cache::installed;
use crate::system::capture;
use crate::{model_files, python};

const TINY: &str = include_str!("../tiny_encoders.py");
const WEIGHTS: &str = include_str!("../../../benchmarks/weights.py");
const ENCODER: [&str; 4] =
    ["config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"];

/// A folder of small models with seeded weights, which `tiny_encoders.py` names and describes.
pub fn tiny_encoders() -> PathBuf {
    installed("tiny-encoders", (TINY, WEIGHTS), |folder| {
        let modules = tempfile::tempdir()?;
        std::fs::write(modules.path().join("weights.py"), WEIGHTS)?;
        capture(python().env("PYTHONPATH", modules.path()).args(["-c", TINY]).arg(folder)).map(drop)
    })
}

/// The folder of sentence-transformers/all-MiniLM-L6-v2.
pub fn sentence_minilm() -> PathBuf {
    let modules = ["modules.json", "sentence_bert_config.json", "1_Pooling/config.json"];
    model_files("sentence-transformers/all-MiniLM-L6-v2", &[&ENCODER[..], &modules].concat())
}

/// The folder of cross-encoder/ms-marco-MiniLM-L6-v2.
pub fn ms_marco_reranker() -> PathBuf {
    model_files("cross-encoder/ms-marco-MiniLM-L6-v2", &ENCODER)
}
