//! OpenAI's HTTP API for language, embedding and reranking models: what `zelith serve --model` runs.
//!
//! ```no_run
//! use zelith::Device;
//! use zelith_llm::{Engine, LoadOptions, Tokenizer};
//! use zelith_server::{Options, Server};
//!
//! let folder = "SmolLM2-135M-Instruct";
//! let engine = Engine::load(folder, &Device::auto(), &LoadOptions::default().sessions(8))?;
//! let server = Server::new(Options::default()).language_model("smol", engine, Tokenizer::load(folder)?);
//! server.run(std::net::TcpListener::bind("127.0.0.1:9836")?, || false)?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![forbid(unsafe_code)]

mod api;
mod blocking;
mod encoder;
mod error;
mod health;
mod http;
mod language;
mod metrics;
mod options;
mod places;
mod response;
mod server;
mod state;
mod syntax;

pub use error::{Error, Result};
pub use options::Options;
pub use server::Server;
pub use zelith_error::ErrorKind;
#[doc(hidden)]
pub use {metrics::METRICS_CONTENT_TYPE, syntax::Transcript};
