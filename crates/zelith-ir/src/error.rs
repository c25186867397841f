//! What can go wrong while a kernel is recorded.

use zelith_hardware::Design;

use crate::ErrorKind;

/// Why no module could be made.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The kernel needs something that the target lacks.
    #[error("kernel `{kernel}` needs {feature}, which {target} lacks")]
    Unsupported {
        /// The kernel's name.
        kernel: String,
        /// What it needs.
        feature: String,
        /// The target's name.
        target: String,
    },
    /// The kernel is wrong on any target.
    #[error("kernel `{kernel}` is malformed: {reason}")]
    Malformed {
        /// The kernel's name.
        kernel: String,
        /// The first mistake.
        reason: String,
    },
    /// No target has this name.
    #[error("there is no target `{name}`: choose from {}", known_targets())]
    UnknownTarget {
        /// The name asked for.
        name: String,
    },
}

impl Error {
    /// What sort of failure this is.
    pub fn kind(&self) -> ErrorKind {
        match self {
            Self::Unsupported { .. } => ErrorKind::Unsupported,
            Self::Malformed { .. } | Self::UnknownTarget { .. } => ErrorKind::InvalidInput,
        }
    }
}

fn known_targets() -> String {
    Design::named().map(|design| design.name).collect::<Vec<_>>().join(", ")
}
