//! What can go wrong, said as advice.

use crate::ErrorKind;

/// The result of anything in this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why an operation failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The libraries are reached only on Linux.
    #[error("unsupported platform: zelith uses oneDNN and oneMKL only on Linux")]
    UnsupportedPlatform,

    /// A library or its headers were not found.
    #[error(
        "{what} is not installed: `pip install {packages}`, or set ZELITH_ONEAPI to its prefix"
    )]
    NotInstalled {
        /// What was looked for.
        what: &'static str,
        /// The PyPI packages that hold it.
        packages: &'static str,
    },

    /// There is no shim for these libraries. [`Installation::build_shim`](crate::Installation::build_shim)
    /// makes one.
    #[error("the shim for Intel's libraries is not built: run `zelith oneapi --build`")]
    ShimNotBuilt,

    /// The shim could not be built, for this reason.
    #[error("cannot build the shim for Intel's libraries: {0}")]
    Build(String),

    /// A library is there, but the system's linker refuses it or it lacks a function.
    #[error("cannot load {0}")]
    Load(String),

    /// The library cannot work with this device, driver or stream, or lacks this operation on it.
    #[error("{0}")]
    Unsupported(String),

    /// A library returned an error, or threw an exception.
    #[error("{call} failed: {reason}")]
    Failed {
        /// What was called.
        call: &'static str,
        /// The library's own words.
        reason: String,
    },

    /// An argument is wrong.
    #[error("{0}")]
    Invalid(String),

    /// The driver or the device failed.
    #[error(transparent)]
    Runtime(#[from] zelith_runtime::Error),

    /// zelith refused a tensor, or its own part of the work failed.
    #[error(transparent)]
    Tensor(zelith::Error),
}

impl From<Error> for zelith::Error {
    fn from(error: Error) -> Self {
        match error {
            Error::Runtime(error) => Self::Runtime(error),
            Error::Tensor(error) => error,
            other => Self::External { kind: other.kind(), cause: Box::new(other) },
        }
    }
}

impl From<zelith::Error> for Error {
    fn from(error: zelith::Error) -> Self {
        match error {
            zelith::Error::Runtime(error) => Self::Runtime(error),
            zelith::Error::Invalid(advice) => Self::Invalid(advice),
            zelith::Error::External { kind, cause } => match cause.downcast() {
                Ok(own) => *own,
                Err(cause) => Self::Tensor(zelith::Error::External { kind, cause }),
            },
            other => Self::Tensor(other),
        }
    }
}

impl Error {
    /// What sort of failure this is.
    pub fn kind(&self) -> ErrorKind {
        match self {
            Self::UnsupportedPlatform | Self::Unsupported(_) => ErrorKind::Unsupported,
            Self::NotInstalled { .. } | Self::ShimNotBuilt | Self::Build(_) | Self::Load(_) => {
                ErrorKind::Unavailable
            }
            Self::Failed { .. } => ErrorKind::Backend,
            Self::Invalid(_) => ErrorKind::InvalidInput,
            Self::Runtime(error) => error.kind(),
            Self::Tensor(error) => error.kind(),
        }
    }
}

pub(crate) use {Error::Invalid, zelith_error::require};
