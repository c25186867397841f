//! What can fail outright. A value that cannot be read is not an error but a [`crate::Missing`].

use std::path::PathBuf;

use crate::ErrorKind;

/// A request that could not be carried out.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The folder given as the root is not a copy of a Linux system's tree.
    #[error("cannot read {}: the root must be a folder that holds sys/ and proc/, on Unix", .0.display())]
    Root(PathBuf),
    /// The text is not a PCI address.
    #[error("{0:?} is not a PCI address: write it like 0000:03:00.0")]
    PciAddress(String),
    /// The driver refused or lacks something that was asked for.
    #[error("cannot {action}: {why}")]
    Driver {
        /// What was being done.
        action: String,
        /// Why it could not be, and the fix if there is one.
        why: crate::Missing,
    },
}

impl Error {
    /// What sort of failure this is.
    pub fn kind(&self) -> ErrorKind {
        match self {
            Self::Root(_) | Self::PciAddress(_) => ErrorKind::InvalidInput,
            Self::Driver { why, .. } => why.error_kind(),
        }
    }
}
