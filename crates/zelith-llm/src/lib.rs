//! Llama-family language models on Intel GPUs: Llama 3, SmolLM2, Qwen2, Qwen3 and Mistral, from a
//! folder of Hugging Face safetensors.
//!
//! ```no_run
//! use zelith::Device;
//! use zelith_llm::{LanguageModel, LoadOptions, Sampling};
//!
//! let mut model = LanguageModel::load("SmolLM2-135M", &Device::auto(), &LoadOptions::default())?;
//! for token in model.generate(&[504, 6376, 314], &Sampling::default())?.take(20) {
//!     println!("{}", token?);
//! }
//! # Ok::<(), zelith_llm::Error>(())
//! ```
//!
//! The feature `text` adds `Tokenizer`, which applies the model's chat template and turns a stream
//! of tokens into one of text.

#![forbid(unsafe_code)]

mod checkpoint;
mod config;
mod error;
mod layers;
mod model;
mod options;
mod rotary;
mod sampling;
mod stream;
#[cfg(feature = "text")]
mod text;
mod upload;
mod weights;

pub use checkpoint::weight_files;
pub use config::Config;
pub use error::{Error, Result};
pub use model::LanguageModel;
pub use options::{LoadOptions, Quantization};
pub use sampling::{LogProbabilities, Sampler, Sampling, StopStrings};
pub use stream::{Finish, Tokens};
#[cfg(feature = "text")]
pub use text::{ChatOptions, Message, Text, TextDecoder, Tokenizer, ToolCall};
pub use zelith_error::ErrorKind;
