//! What can go wrong, said as advice.

use std::path::PathBuf;

use zelith::runtime::Bytes;

use crate::ErrorKind;

/// The result of anything in this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a model could not be loaded or run.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A file of the model is missing or damaged.
    #[error("cannot read {}: {problem}", .path.display())]
    File {
        /// The file.
        path: PathBuf,
        /// What is wrong with it.
        problem: String,
    },

    /// The model is of a kind that this crate does not run.
    #[error("{0}")]
    Unsupported(String),

    /// The model does not fit the device.
    #[error(
        "the model needs {} ({} of them for a context of {context} tokens), but {device} has {} \
         free: quantize it, shorten the context or use a smaller model",
        Bytes(*.needed), Bytes(*.cache), Bytes(*.available)
    )]
    #[non_exhaustive]
    TooLarge {
        /// The device's name.
        device: String,
        /// The bytes of the weights, the cache and working memory.
        needed: u64,
        /// The bytes of the cache.
        cache: u64,
        /// How many tokens the cache would hold.
        context: usize,
        /// The bytes that the device can give.
        available: u64,
    },

    /// There are more tokens than the context holds.
    #[error("the prompt has {tokens} tokens, but the context length is {context}: shorten it")]
    PromptTooLong {
        /// How many there are, with those that were fed before.
        tokens: usize,
        /// How many fit.
        context: usize,
    },

    /// A text has so many more tokens than the context holds that they were not all counted.
    #[error(
        "the prompt has more than {tokens} tokens, but the context length is {context}: shorten it"
    )]
    #[non_exhaustive]
    TextTooLong {
        /// How many were counted.
        tokens: usize,
        /// How many fit.
        context: usize,
    },

    /// The model gave a score that is no number.
    #[error(
        "the model's scores are infinite or not numbers: its values overflow in this precision \
         (use bf16 or f32), or its weights are damaged"
    )]
    NotFinite,

    /// The chat template is missing or faulty, or refused the messages.
    #[error("cannot apply the chat template: {0}")]
    Template(String),

    /// An argument is wrong.
    #[error("{0}")]
    Invalid(String),

    /// The device failed.
    #[error(transparent)]
    Device(#[from] zelith::Error),
}

impl Error {
    /// What sort of failure this is.
    pub fn kind(&self) -> ErrorKind {
        match self {
            Self::File { .. } => ErrorKind::Io,
            Self::Unsupported(_) => ErrorKind::Unsupported,
            Self::TooLarge { .. }
            | Self::PromptTooLong { .. }
            | Self::TextTooLong { .. }
            | Self::NotFinite => ErrorKind::LimitExceeded,
            Self::Template(_) | Self::Invalid(_) => ErrorKind::InvalidInput,
            Self::Device(error) => error.kind(),
        }
    }

    pub(crate) fn unsupported(what: &str, advice: &str) -> Self {
        Self::Unsupported(format!("{what} is not supported: {advice}"))
    }
}

#[doc(hidden)]
impl From<zelith_files::Error> for Error {
    fn from(zelith_files::Error { path, problem }: zelith_files::Error) -> Self {
        Self::File { path, problem }
    }
}

#[doc(hidden)]
impl From<zelith_gguf::Error> for Error {
    fn from(error: zelith_gguf::Error) -> Self {
        match (error.kind(), error.path()) {
            (ErrorKind::Unsupported, _) => Self::Unsupported(error.to_string()),
            (_, Some(path)) => Self::File { path: path.into(), problem: error.reason().into() },
            (_, None) => Self::Invalid(error.to_string()),
        }
    }
}

impl From<zelith::graph::Error> for Error {
    fn from(error: zelith::graph::Error) -> Self {
        Self::Device(error.into())
    }
}

pub(crate) use Error::Invalid;
pub(crate) use zelith_error::{invalid, require};
