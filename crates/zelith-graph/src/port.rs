//! The inputs and outputs of a graph.

use zelith_cpu::Array;
use zelith_ops::DType;

use crate::Result;
use crate::error::require;

/// An input or output: row-major, in a buffer of its own.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Port {
    /// Its name.
    pub name: String,
    /// The type of its elements.
    pub dtype: DType,
    /// The length of each axis.
    pub shape: Vec<usize>,
    /// Whether this is an input that a run overwrites, such as a key-value cache.
    pub updated: bool,
}

impl Port {
    /// Its size in bytes.
    pub fn bytes(&self) -> usize {
        self.shape.iter().product::<usize>() * self.dtype.size()
    }

    /// Refuses an array of another type or shape.
    #[doc(hidden)]
    pub fn check(&self, array: &Array) -> Result<()> {
        let Self { name, dtype, shape, .. } = self;
        require!(
            (array.dtype(), array.shape()) == (*dtype, shape),
            "input '{name}' must be {dtype} {shape:?}, not {} {:?}",
            array.dtype(),
            array.shape()
        );
        Ok(())
    }
}
