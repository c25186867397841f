//! What can go wrong, said as advice.

use std::path::PathBuf;

use crate::ErrorKind;

/// The result of anything in this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a model could not be loaded or run.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A file of the model is missing or damaged.
    #[error("cannot read {}: {problem}", .path.display())]
    #[non_exhaustive]
    File {
        /// The file.
        path: PathBuf,
        /// What is wrong with it.
        problem: String,
    },

    /// The model is of a kind that this crate does not run.
    #[error("{0}")]
    Unsupported(String),

    /// An argument is wrong.
    #[error("{0}")]
    Invalid(String),

    /// The model cannot take one of the texts.
    #[error("text {} {problem}", .index + 1)]
    #[non_exhaustive]
    Text {
        /// Its place among the texts, from 0.
        index: usize,
        /// What is wrong with it.
        problem: String,
    },

    /// The model gave a value that is no number.
    #[error(
        "the result for text {} is not finite: the model's values overflow in this precision \
         (use bf16 or f32), or its weights are damaged",
        .index + 1
    )]
    #[non_exhaustive]
    NotFinite {
        /// The text's place among the texts, from 0.
        index: usize,
    },

    /// The device failed, or could not run the model.
    #[error(transparent)]
    Device(#[from] zelith::Error),
}

impl Error {
    /// What sort of failure this is.
    pub fn kind(&self) -> ErrorKind {
        match self {
            Self::File { .. } => ErrorKind::Io,
            Self::Unsupported(_) => ErrorKind::Unsupported,
            Self::Invalid(_) | Self::Text { .. } => ErrorKind::InvalidInput,
            Self::NotFinite { .. } => ErrorKind::LimitExceeded,
            Self::Device(error) => error.kind(),
        }
    }

    pub(crate) fn unsupported(what: &str, advice: &str) -> Self {
        Self::Unsupported(format!("{what} is not supported: {advice}"))
    }

    pub(crate) fn too_many_labels(labels: usize) -> Self {
        let what = format!("ranking by a classifier with {labels} labels");
        Self::unsupported(&what, "use a cross-encoder that gives one score")
    }

    pub(crate) fn device(error: impl Into<zelith::Error>) -> Self {
        Self::Device(error.into())
    }
}

#[doc(hidden)]
impl From<zelith_files::Error> for Error {
    fn from(zelith_files::Error { path, problem }: zelith_files::Error) -> Self {
        Self::File { path, problem }
    }
}

#[doc(hidden)]
impl From<zelith::graph::Error> for Error {
    fn from(error: zelith::graph::Error) -> Self {
        Self::device(error)
    }
}

pub(crate) use Error::Invalid;
pub(crate) use zelith_error::{invalid, require};
