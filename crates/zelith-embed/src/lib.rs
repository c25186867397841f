//! Sentence embeddings and reranking on Intel GPUs, with the results of sentence-transformers.
//!
//! A model is a folder as Hugging Face lays it out: an ONNX file, or the safetensors of a BERT,
//! RoBERTa, XLM-RoBERTa or MPNet encoder. This crate downloads nothing.
//!
//! ```no_run
//! use zelith::Device;
//! use zelith_embed::{Embedder, LoadOptions, Reranker};
//!
//! let (device, options) = (Device::auto(), LoadOptions::default());
//! let texts = ["a kitten rested", "tax law"];
//!
//! let embedder = Embedder::load("all-MiniLM-L6-v2", &device, &options)?;
//! for embedding in embedder.embed(&texts)? {
//!     println!("{:?}", embedding.vector);
//! }
//!
//! let reranker = Reranker::load("ms-marco-MiniLM-L6-v2", &device, &options)?;
//! for (text, scored) in texts.iter().zip(reranker.score("Where is the cat?", &texts)?) {
//!     println!("{:.3} {text}", scored.score);
//! }
//! # Ok::<(), zelith_embed::Error>(())
//! ```

#![forbid(unsafe_code)]

mod batch;
mod config;
mod cut;
mod embedder;
mod encoder;
mod error;
mod job;
mod kind;
mod layers;
mod length;
mod modules;
mod network;
mod onnx;
mod options;
mod overrides;
mod pooling;
mod reranker;
mod stages;
mod tokenizer;

pub use cut::Cut;
pub use embedder::{Embedder, Embedding};
pub use error::{Error, Result};
pub use options::LoadOptions;
pub use pooling::Pooling;
pub use reranker::{Reranker, Score};
pub use zelith::ErrorKind;
// The command fetches a model's files, and tunes and profiles its runs.
#[doc(hidden)]
pub use {config::Config, job::Job, kind::ModelKind, modules::Modules};
