//! [GGUF](https://github.com/ggml-org/ggml/blob/master/docs/gguf.md), the file format of
//! llama.cpp's models: versions 2 and 3, little-endian, whole or split into parts.
//!
//! This crate knows where a tensor's bytes are, and not what they mean. Nothing is mapped, and
//! memory grows with the data that a file really holds, whatever its header claims.
//!
//! ```no_run
//! let gguf = zelith_gguf::Gguf::open("model-00001-of-00003.gguf")?;
//! println!("{:?}", gguf.header().get("general.architecture"));
//! for tensor in gguf.header().tensors() {
//!     let first_block = gguf.read(tensor, 0..tensor.kind.block_bytes())?;
//!     println!("{} {} {:?}: {first_block:?}", tensor.name, tensor.kind, tensor.shape);
//! }
//! # Ok::<(), zelith_gguf::Error>(())
//! ```

#![forbid(unsafe_code)]

mod error;
mod fields;
mod file;
mod header;
mod split;
mod tensor;
mod tensor_type;
mod value;
mod writer;

pub use error::{Error, Result};
pub use file::{Gguf, is_gguf};
pub use header::Header;
#[doc(hidden)]
pub use split::PartName;
pub use tensor::TensorInfo;
pub use tensor_type::TensorType;
pub use value::Value;
#[doc(hidden)]
pub use writer::Writer;
pub use zelith_error::ErrorKind;
