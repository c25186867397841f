//! Why a model cannot be read or specialised.

use std::io;
use std::path::PathBuf;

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
}

/// Inside the crate an error is a bare reason, until it is told which file or node it is about.
pub(crate) type Result<T = (), E = zelith_graph::Error> = std::result::Result<T, E>;

macro_rules! invalid {
    ($($message:tt)+) => {
        zelith_graph::Error::Invalid(format!($($message)+))
    };
}

macro_rules! refuse {
    ($($message:tt)+) => {
        return Err($crate::error::invalid!($($message)+))
    };
}

macro_rules! require {
    ($condition:expr, $($message:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            $crate::error::refuse!($($message)+);
        }
    };
}

pub(crate) use {invalid, refuse, require};
