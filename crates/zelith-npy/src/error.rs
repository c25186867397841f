//! Why a file cannot be read or written.

use zelith_ops::DType;

use crate::ErrorKind;

/// Why a file cannot be read or written.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// It is some other kind of file.
    #[error("it is not a NumPy file: write it with numpy.save or numpy.savez")]
    NotNumpy,
    /// The header is damaged, or beyond a limit.
    #[error("its header {0}")]
    Header(String),
    /// The elements are objects, text, records, dates or complex numbers.
    #[error("it holds {0}, but only booleans, integers and floats of up to 64 bits can be read")]
    UnreadableType(String),
    /// The data ends early.
    #[error("it is cut short: its header promises {wanted} bytes of data, but only {found} follow")]
    Truncated {
        /// Bytes that the shape calls for.
        wanted: usize,
        /// Bytes present.
        found: usize,
    },
    /// NumPy lacks the array's type.
    #[error("NumPy has no {0} type: cast the array to f32 first")]
    UnwritableType(DType),
    /// The archive has no array of this name.
    #[error("it holds no array named `{0}`")]
    NoSuchArray(String),
    /// The zip structure of an archive is at fault.
    #[error("the .npz archive is damaged, cut short or of an unknown kind: {0}")]
    Archive(String),
    /// The array could not be built.
    #[error(transparent)]
    Array(#[from] zelith_cpu::Error),
    /// Reading or writing failed.
    #[error(transparent)]
    Io(#[from] std::io::Error),
}

impl Error {
    /// What sort of failure this is.
    pub fn kind(&self) -> ErrorKind {
        match self {
            Self::NotNumpy | Self::Header(_) | Self::Truncated { .. } | Self::Archive(_) => {
                ErrorKind::Io
            }
            Self::UnreadableType(_) | Self::UnwritableType(_) => ErrorKind::Unsupported,
            Self::NoSuchArray(_) => ErrorKind::InvalidInput,
            Self::Array(error) => error.kind(),
            Self::Io(cause) => ErrorKind::of_io(cause),
        }
    }
}
