//! Reads the settings and the safetensors in a model's folder.
//!
//! This crate serves zelith's other crates, and promises no stable interface.

#![forbid(unsafe_code)]

mod checkpoint;
mod error;
mod json;
#[doc(hidden)]
pub mod mismatch;
#[doc(hidden)]
pub mod names;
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
    json::{map_strings, one_or_many, whole_number},
    safetensors::Dtype,
    settings::{MAX_COUNT, MAX_SIZE, Settings},
    text::{read_json, read_text},
};
