//! Tests against what Hugging Face transformers computes. `references.py` records that.

mod edits;
#[cfg(feature = "text")]
mod examples;
mod families;
mod generation;
mod gguf_models;
#[cfg(feature = "text")]
mod gguf_tokenizers;
mod kernels;
mod processors;
mod reference;
mod refusals;
mod sampling;
mod sessions;
mod several_gpus;
#[cfg(feature = "text")]
mod templates;
#[cfg(feature = "text")]
mod text;
mod tiny;
#[cfg(feature = "text")]
mod tools;
mod trained;
