//! Language models on Intel GPUs, from a GGUF file or a folder of Hugging Face safetensors: Llama,
//! Mistral, Mixtral, Qwen2 to Qwen3.5, Granite, Gemma 3 and 4, gpt-oss and Phi-3.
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
//! An [`Engine`] steps many sessions at once.
//!
//! The feature `text` adds `Tokenizer`, which applies the model's chat template and turns a stream
//! of tokens into one of text.

#![forbid(unsafe_code)]

mod architectures;
mod config;
mod engine;
mod error;
mod graph;
mod loading;
mod model;
mod options;
mod sampling;
mod settings;
#[cfg(feature = "text")]
mod text;
mod weights;

pub use config::Config;
pub use engine::{Engine, Session, Step};
pub use error::{Error, Result};
pub use loading::weight_files;
pub use model::{Finish, LanguageModel, Tokens};
#[doc(hidden)]
pub use options::MAX_SESSIONS;
pub use options::{LoadOptions, Quantization};
#[doc(hidden)]
pub use sampling::start_of_partial_marker;
pub use sampling::{LogProbabilities, Sampler, Sampling, StopStrings};
#[cfg(feature = "text")]
#[doc(hidden)]
pub use text::TokenText;
#[cfg(feature = "text")]
pub use text::{ChatOptions, Message, Text, TextDecoder, Tokenizer, ToolCall};
pub use zelith_error::ErrorKind;
