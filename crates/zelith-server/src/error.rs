//! Why a server could not start, or had to stop.

use std::io;
use std::net::SocketAddr;

use crate::ErrorKind;

/// The result of anything in this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a server could not start, or had to stop. What is wrong with a request goes to its client.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The address is open to other machines, and nothing says who may use it.
    #[error("anyone who can reach {0} could use the models, and there is no API key")]
    NoKey(SocketAddr),

    /// An option or a model's name is wrong.
    #[error("{0}")]
    Invalid(String),

    /// The system refused a thread or a socket.
    #[error("cannot serve: {0}")]
    Io(#[from] io::Error),

    /// A model can run no more, mostly because its GPU was lost.
    #[error("the model {name} has stopped")]
    #[non_exhaustive]
    Model {
        /// The name under which it was served.
        name: String,
        /// The kind of `source`.
        kind: ErrorKind,
        /// The model's own error.
        source: Box<dyn std::error::Error + Send + Sync>,
    },
}

impl Error {
    /// What sort of failure this is.
    pub fn kind(&self) -> ErrorKind {
        match self {
            Self::NoKey(_) | Self::Invalid(_) => ErrorKind::InvalidInput,
            Self::Io(error) => ErrorKind::of_io(error),
            Self::Model { kind, .. } => *kind,
        }
    }
}

/// After one of these, nothing more that the device computes can be trusted.
pub(crate) fn is_final(kind: ErrorKind) -> bool {
    matches!(kind, ErrorKind::DeviceLost | ErrorKind::TimedOut | ErrorKind::Backend)
}

pub(crate) use Error::Invalid;
pub(crate) use zelith_error::{invalid, require};
