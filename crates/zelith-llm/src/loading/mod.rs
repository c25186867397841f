//! Opens a model's files, and moves their weights to a device.

mod source;
mod upload;

pub(crate) use source::Source;
pub use source::weight_files;
pub(crate) use upload::{Named, Uploader};
