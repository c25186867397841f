use std::fmt::Display;
use std::path::{Path, PathBuf};

/// The result of reading a file.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A file of a model is missing or damaged.
#[derive(Debug, thiserror::Error)]
#[error("cannot read {}: {problem}", .path.display())]
pub struct Error {
    /// The file.
    pub path: PathBuf,
    /// What is wrong with it.
    pub problem: String,
}

impl Error {
    /// The error for a file that has this problem.
    pub fn new(path: &Path, problem: impl Display) -> Self {
        Self { path: path.to_owned(), problem: problem.to_string() }
    }
}
