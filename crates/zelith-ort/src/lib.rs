//! `libzelith_ort.so`, a plugin execution provider that gives onnxruntime an Intel GPU.
//!
//! This crate has no Rust API. onnxruntime loads the library, and calls it in this order:
//!
//! | When | Module | Does |
//! |---|---|---|
//! | The library is registered | `factory` | Checks onnxruntime's version, and offers one device |
//! | A session is created | `provider`, `settings` | Reads the options, and opens the device |
//! | | `support`, `grouping` | Finds the nodes that zelith runs, and joins them into partitions |
//! | | `translate` | Turns each partition into a [`zelith::Model`] |
//! | The session runs | `partition` | Runs a partition's [`zelith::Executable`] on onnxruntime's tensors |
//!
//! `docs/onnxruntime.md` is the manual.

#[cfg(panic = "abort")]
compile_error!("a panic has to unwind, to become an error instead of ending the host program");

mod api;
mod boundary;
mod error;
mod factory;
mod grouping;
mod log;
mod partition;
mod pin;
mod provider;
mod settings;
mod support;
mod sys;
mod translate;
