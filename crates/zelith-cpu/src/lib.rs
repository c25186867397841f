//! Host arrays, and zelith's primitive operations on the CPU.
//!
//! This is the executor where there is no GPU, and the reference for the GPU kernels.
//! Use it through `zelith`. Its hidden items may change in any release.
//!
//! It uses every core, unless `RAYON_NUM_THREADS` limits that, and chooses AVX2, AVX-512 and VNNI
//! at run time. Other processors get 128-bit vectors, with no integer dot products. Weights are
//! read where they lie, mapped or not. Beyond a plan's memory, each thread keeps up to 4 MiB of
//! tiles, and a convolution may take its operands and result again in 32-bit elements.
//!
//! ```
//! use zelith_cpu::Array;
//! use zelith_ops::DType;
//!
//! let matrix = Array::from_vec(&[2, 2], vec![1.5f32, 2.0, 3.0, 4.0])?;
//! assert_eq!(matrix.cast(DType::I32)?.to_vec::<i32>()?, [1, 2, 3, 4]);
//! # Ok::<(), zelith_cpu::Error>(())
//! ```

mod allocation;
mod arithmetic;
mod array;
#[cfg(target_arch = "x86_64")]
mod avx2;
mod divisor;
mod float8;
mod formula;
mod gguf;
mod host_buffer;
mod lanes;
mod magnitudes;
mod math;
mod matrix;
mod memory;
mod microkernel;
mod ops;
mod pieces;
mod real;
mod scratch;
mod storage;

pub use array::{Array, Element};
pub use bytes::Bytes;
pub use half::{bf16, f16};
pub use zelith_error::ErrorKind;
use zelith_ops::{DType, InvalidCall};
#[doc(hidden)]
pub use {
    allocation::{require_room, try_collect, try_reserve, try_zeros},
    array::evaluate,
    divisor::greatest_common_divisor,
    gguf::GgufType,
    host_buffer::HostBuffer,
    magnitudes::Magnitudes,
    ops::{run_call, run_valid_call},
    pieces::pieces,
};

/// Why an array could not be made or read, or a call could not run.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The operands do not fit the operation, each other or their buffers.
    #[error(transparent)]
    Invalid(#[from] InvalidCall),
    /// An index in the data lies outside its axis.
    #[error("index {index} is out of range for an axis of length {len}")]
    IndexOutOfRange {
        /// The index, as the data holds it.
        index: i128,
        /// The length of the axis.
        len: usize,
    },
    /// There is more or less data than the shape holds.
    #[error("{bytes} bytes of data do not make a {dtype} array of shape {shape:?}")]
    WrongSize {
        /// The type asked for.
        dtype: DType,
        /// The shape asked for.
        shape: Vec<usize>,
        /// How much data there is.
        bytes: usize,
    },
    /// An array was read as a type that it does not have.
    #[error("the array holds {found}, not {wanted}: cast it first")]
    WrongType {
        /// The array's type.
        found: DType,
        /// The type that it was read as.
        wanted: DType,
    },
    /// The host has too little memory.
    #[error("cannot allocate {bytes} bytes of host memory")]
    OutOfMemory {
        /// Bytes asked for.
        bytes: usize,
    },
}

impl Error {
    /// What sort of failure this is.
    pub fn kind(&self) -> ErrorKind {
        match self {
            Self::Invalid(_)
            | Self::IndexOutOfRange { .. }
            | Self::WrongSize { .. }
            | Self::WrongType { .. } => ErrorKind::InvalidInput,
            Self::OutOfMemory { .. } => ErrorKind::LimitExceeded,
        }
    }
}

type Result<T = ()> = std::result::Result<T, Error>;
