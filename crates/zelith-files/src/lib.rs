//! Reads the settings and the safetensors in a model's folder.
//!
//! This crate is a part of `zelith-llm` and `zelith-embed`, and promises no stable interface.

#![forbid(unsafe_code)]

mod checkpoint;
mod error;
#[doc(hidden)]
pub mod mismatch;
mod settings;
mod text;
#[cfg(feature = "tokenizer")]
mod tokenizer;

#[cfg(feature = "tokenizer")]
#[doc(hidden)]
pub use tokenizer::read_tokenizer;
#[doc(hidden)]
pub use {
    checkpoint::{Checkpoint, PIECE_BYTES, Raw, SAFETENSORS, Saved, weight_files},
    error::{Error, Result},
    safetensors::Dtype,
    settings::{Settings, whole_number},
    text::{missing, read_json, read_text},
};
