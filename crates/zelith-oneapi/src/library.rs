//! What oneDNN and oneMKL share as libraries of a zelith device.

use std::ffi::c_void;
use std::ops::Deref;
use std::sync::Arc;

use zelith::library::{Memory, Product};
use zelith_runtime::{Arg, Stream};

use crate::{Error, Result};

/// Only Intel's own driver has this extension.
const INTEL_DRIVER: &str = "ZE_intel_get_driver_version_string";

/// A stream that is the caller's, or that a device shares with its libraries.
pub(crate) enum StreamRef<'a> {
    Borrowed(&'a Stream),
    Shared(Arc<Stream>),
}

impl Deref for StreamRef<'_> {
    type Target = Stream;

    fn deref(&self) -> &Stream {
        match self {
            Self::Borrowed(stream) => stream,
            Self::Shared(stream) => stream,
        }
    }
}

pub(crate) fn uses([a, b, c]: [&Memory; 3]) -> [Arg<'_>; 3] {
    [a.to_read(), b.to_read(), c.to_write()]
}

/// The first elements of `A`, `B` and `C`, in buffers that start at `buffers`.
pub(crate) fn first_elements(product: &Product, buffers: [*mut u8; 3]) -> [*mut c_void; 3] {
    let offsets = byte_offsets(product);
    std::array::from_fn(|index| buffers[index].wrapping_add(offsets[index]).cast())
}

pub(crate) fn byte_offsets(product: &Product) -> [usize; 3] {
    product.layouts().map(|layout| layout.offset * layout.dtype.size())
}

/// The libraries emit machine code for Intel's GPUs, so no other driver is even shown to them.
pub(crate) fn require_intel_driver(stream: &Stream) -> Result<()> {
    let device = stream.context().device();
    if device.driver_info().has_extension(INTEL_DRIVER) {
        return Ok(());
    }
    Err(Error::Unsupported(format!(
        "Intel's libraries need a recent GPU driver of Intel's own, which {} does not have",
        device.info().name
    )))
}
