//! What can go wrong.

use crate::ErrorKind;

/// Why a graph could not be built, planned or run.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// Operands or arguments do not fit the operation.
    #[error("{0}")]
    Invalid(String),
    /// An index in the data lies outside its axis.
    #[error("{0}")]
    IndexOutOfRange(String),
    /// A value was needed while building, but depends on this input, whose data is not known.
    #[error("the values of input '{0}' decide a shape or a branch, so they must be given")]
    UnknownInput(String),
    /// An array could not be made or read.
    #[error(transparent)]
    Host(#[from] zelith_cpu::Error),
}

impl Error {
    /// What sort of failure this is.
    pub fn kind(&self) -> ErrorKind {
        match self {
            Self::Invalid(_) | Self::IndexOutOfRange(_) | Self::UnknownInput(_) => {
                ErrorKind::InvalidInput
            }
            Self::Host(error) => error.kind(),
        }
    }
}

impl From<zelith_ops::InvalidCall> for Error {
    fn from(error: zelith_ops::InvalidCall) -> Self {
        Self::Invalid(error.to_string())
    }
}

/// A result with this crate's [`Error`].
pub type Result<T> = std::result::Result<T, Error>;

pub(crate) use Error::Invalid;
pub(crate) use zelith_error::{invalid, require};
