//! Why a model cannot be read or specialised.

use std::io;
use std::path::PathBuf;

use crate::ErrorKind;

/// Why a model cannot be read, or cannot take the given inputs.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The model's file, or one that holds its weights, cannot be read.
    #[error("cannot read {}: {cause}", path.display())]
    Io {
        /// The file.
        path: PathBuf,
        /// The system's error.
        cause: io::Error,
    },
    /// The file is not an ONNX model, or breaks ONNX's rules or zelith's limits.
    #[error("cannot load {model}: {reason}")]
    Malformed {
        /// What messages call the model.
        model: String,
        /// The first fault that was found.
        reason: String,
    },
    /// The model uses operators or types that zelith lacks. All of them are listed.
    #[error("{model} uses what zelith does not support: {}", features.join(", "))]
    Unsupported {
        /// What messages call the model.
        model: String,
        /// Each operator or type.
        features: Vec<String>,
    },
    /// The given inputs are not those that the model declares.
    #[error("{0}")]
    Input(String),
    /// A node cannot take the operands or attributes that reach it.
    #[error("{operator} node {name:?}: {reason}")]
    Node {
        /// The node's operator.
        operator: String,
        /// The node's name.
        name: String,
        /// What does not fit.
        reason: String,
    },
    /// The host has too little memory for the model, or for one of its nodes.
    #[error("{place}: {cause}")]
    #[non_exhaustive]
    OutOfMemory {
        /// The model or the node.
        place: String,
        /// What could not be allocated.
        cause: zelith_graph::Error,
    },
}

impl Error {
    /// What sort of failure this is.
    pub fn kind(&self) -> ErrorKind {
        match self {
            Self::Io { cause, .. } => ErrorKind::of_io(cause),
            Self::Malformed { .. } => ErrorKind::Io,
            Self::Unsupported { .. } => ErrorKind::Unsupported,
            Self::Input(_) | Self::Node { .. } => ErrorKind::InvalidInput,
            Self::OutOfMemory { .. } => ErrorKind::LimitExceeded,
        }
    }

    pub(crate) fn in_model(model: String, cause: zelith_graph::Error) -> Self {
        match cause.kind() {
            ErrorKind::LimitExceeded => {
                Self::OutOfMemory { place: format!("cannot load {model}"), cause }
            }
            _ => Self::Malformed { model, reason: cause.to_string() },
        }
    }

    pub(crate) fn in_node(operator: &str, name: &str, cause: zelith_graph::Error) -> Self {
        match cause.kind() {
            ErrorKind::LimitExceeded => {
                Self::OutOfMemory { place: format!("{operator} node {name:?}"), cause }
            }
            _ => Self::Node {
                operator: operator.into(),
                name: name.into(),
                reason: cause.to_string(),
            },
        }
    }

    /// This failure of a function or a branch, as the reason why the node that holds it fails.
    pub(crate) fn into_reason(self) -> zelith_graph::Error {
        match self {
            Self::OutOfMemory { cause, .. } => cause,
            other => zelith_graph::Error::Invalid(other.to_string()),
        }
    }
}

/// Inside the crate an error is a bare reason, until it is told which file or node it is about.
pub(crate) type Result<T = (), E = zelith_graph::Error> = std::result::Result<T, E>;

macro_rules! refuse {
    ($($message:tt)+) => {
        return Err($crate::error::invalid!($($message)+))
    };
}

pub(crate) use refuse;
pub(crate) use zelith_error::{invalid, require};
pub(crate) use zelith_graph::Error::Invalid;

#[cfg(test)]
mod tests {
    use super::{Error, ErrorKind};

    #[test]
    fn a_shortage_of_memory_stays_one_through_nested_nodes() {
        let shortage = zelith_cpu::Error::OutOfMemory { bytes: 1 << 60 };
        let inner = Error::in_node("Expand", "inner", shortage.into());
        let outer = Error::in_node("If", "outer", inner.into_reason());
        assert_eq!(outer.kind(), ErrorKind::LimitExceeded);
        assert!(outer.to_string().starts_with("If node \"outer\": cannot allocate"), "{outer}");
    }
}
