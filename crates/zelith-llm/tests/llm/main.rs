//! Tests against what Hugging Face transformers computes. `references.py` records that.

mod families;
mod generation;
#[cfg(feature = "text")]
mod gguf_tokenizers;
mod kernels;
mod processors;
mod reference;
mod refusals;
mod sampling;
mod smollm2;
#[cfg(feature = "text")]
mod templates;
#[cfg(feature = "text")]
mod text;
mod tiny;
#[cfg(feature = "text")]
mod tools;
