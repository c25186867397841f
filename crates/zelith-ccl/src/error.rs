//! What can go wrong, said as advice.

use std::{io, path::PathBuf, time::Duration};

use zelith::runtime::sys::load_failure;

use crate::ErrorKind;

/// The result of anything in this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why ranks could not meet, or a collective failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// oneCCL exists only on Linux.
    #[error("unsupported platform: oneCCL exists only on Linux")]
    UnsupportedPlatform,

    /// oneCCL or MPI could not be loaded.
    #[error(
        "cannot load {library} ({reason}): `pip install oneccl`, and put the `lib` folder of its \
         prefix in LD_LIBRARY_PATH"
    )]
    NotInstalled {
        /// The name of its file.
        library: &'static str,
        /// What the system said.
        reason: String,
    },

    /// A call into oneCCL or MPI failed. The communicator is [`Broken`](Self::Broken) from now on.
    #[error("{call} failed: {reason}")]
    Library {
        /// The function.
        call: &'static str,
        /// What the library said.
        reason: String,
    },

    /// The other ranks did not do their part in time. The communicator is
    /// [`Broken`](Self::Broken) from now on.
    #[error(
        "{during} did not finish within {timeout:?}: another rank has died, is stuck or needs a \
         longer timeout; end this process"
    )]
    Timeout {
        /// What was waited for.
        during: &'static str,
        /// For how long.
        timeout: Duration,
    },

    /// An earlier call left the ranks out of step.
    #[error("the ranks are out of step after an earlier failure, so end this process: {0}")]
    Broken(String),

    /// The ranks made different calls. Each gets this error, and may go on.
    #[error("every rank must make the same call, but rank 0 made {first} and rank {rank} {other}")]
    Mismatch {
        /// The call of rank 0.
        first: String,
        /// The first rank that differs.
        rank: usize,
        /// Its call.
        other: String,
    },

    /// Another rank could not take part, and got an error of its own. The ranks may go on.
    #[error("rank {rank} could not take part: {reason}")]
    RankFailed {
        /// The first such rank.
        rank: usize,
        /// The start of its error.
        reason: String,
    },

    /// The file through which ranks meet could not be used.
    #[error("cannot meet the other ranks through {}: {cause}", .path.display())]
    Rendezvous {
        /// The file.
        path: PathBuf,
        /// Why not.
        cause: io::Error,
    },

    /// An argument or an environment variable is wrong.
    #[error("{0}")]
    Invalid(String),

    /// Data could not be moved between the device and the host.
    #[error(transparent)]
    Device(#[from] zelith::Error),
}

impl Error {
    /// What sort of failure this is.
    pub fn kind(&self) -> ErrorKind {
        match self {
            Self::UnsupportedPlatform => ErrorKind::Unsupported,
            Self::NotInstalled { .. } => ErrorKind::Unavailable,
            Self::Library { .. } | Self::Broken(_) | Self::RankFailed { .. } => ErrorKind::Backend,
            Self::Timeout { .. } => ErrorKind::TimedOut,
            Self::Mismatch { .. } | Self::Invalid(_) => ErrorKind::InvalidInput,
            Self::Rendezvous { cause, .. } => ErrorKind::of_io(cause),
            Self::Device(error) => error.kind(),
        }
    }
}

impl From<zelith::runtime::Error> for Error {
    fn from(error: zelith::runtime::Error) -> Self {
        Self::Device(error.into())
    }
}

impl From<zelith_cpu::Error> for Error {
    fn from(error: zelith_cpu::Error) -> Self {
        Self::Device(error.into())
    }
}

pub(crate) fn not_installed(library: &'static str) -> impl Fn(libloading::Error) -> Error {
    move |error| Error::NotInstalled { library, reason: load_failure(&error) }
}

pub(crate) use {
    Error::Invalid,
    zelith_error::{invalid, require},
};
