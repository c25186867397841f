//! The kinds of error that all of zelith's crates share. Each of them exports [`ErrorKind`] again.

#![forbid(unsafe_code)]

mod macros;
mod paths;
mod poison;
mod range;

#[doc(hidden)]
pub use {
    paths::leads_downward,
    poison::{lock, unpoisoned},
    range::read_range,
};

/// What sort of failure an error is, and so who can mend it.
///
/// Every error of zelith's has a `kind()`, which stays the same as the error passes from one crate
/// to the next.
///
/// ```
/// use zelith_error::ErrorKind;
///
/// fn http_status(kind: ErrorKind) -> u16 {
///     match kind {
///         ErrorKind::InvalidInput => 400,
///         ErrorKind::LimitExceeded => 413,
///         ErrorKind::TimedOut | ErrorKind::DeviceLost => 503,
///         _ => 500,
///     }
/// }
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The caller's mistake: an argument, a shape, an index in the data, or a call out of turn.
    InvalidInput,
    /// The request is sound, but zelith, the platform or the device cannot do it.
    Unsupported,
    /// Something that is needed is absent, asleep or forbidden: a GPU, a library or a privilege.
    Unavailable,
    /// The request is too large for memory, a budget, a context length or a number's type. A
    /// smaller one may succeed.
    LimitExceeded,
    /// A wait reached its deadline. The work may still be running.
    TimedOut,
    /// The GPU was reset or removed, and everything on it is void.
    DeviceLost,
    /// A file is missing or damaged, or a system call failed.
    Io,
    /// The driver, its compiler, one of Intel's libraries or another rank failed, or gave a wrong
    /// answer.
    Backend,
}

impl ErrorKind {
    /// The kind of an error from the operating system.
    #[doc(hidden)]
    pub fn of_io(error: &std::io::Error) -> Self {
        match error.kind() {
            std::io::ErrorKind::OutOfMemory => Self::LimitExceeded,
            std::io::ErrorKind::TimedOut => Self::TimedOut,
            _ => Self::Io,
        }
    }
}
