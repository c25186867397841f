//! What can go wrong, said as advice.

use std::{io, sync::Arc, time::Duration};

use zelith_sys::*;

use crate::{Bytes, ErrorKind, Finding};

/// The result of anything in this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why an operation failed.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// Level Zero exists only on Linux and Windows.
    #[error("{}", LoadError::UnsupportedPlatform)]
    UnsupportedPlatform,

    /// No GPU can be used, for these reasons.
    #[error("no usable GPU: {}", .0.iter().map(Finding::to_string).collect::<Vec<_>>().join("; "))]
    NoGpu(Vec<Finding>),

    /// A driver call failed.
    #[error("{call} failed with {code:?}")]
    Driver {
        /// The Level Zero function.
        call: &'static str,
        /// What it returned.
        code: ze_result_t,
    },

    /// The GPU was reset or removed. Everything in the context fails with this from now on.
    #[error(
        "the GPU was lost ({call} returned {code:?}) and its results are void: the kernel driver \
         resets work that runs too long or faults; see dmesg, and restart the program"
    )]
    DeviceLost {
        /// The Level Zero function that first reported it.
        call: &'static str,
        /// What it returned.
        code: ze_result_t,
    },

    /// The driver ran out of memory. It may say so on submission, long after the allocation.
    #[error("{call} failed with {code:?}: free some buffers or use smaller ones")]
    OutOfMemory {
        /// The Level Zero function.
        call: &'static str,
        /// Whether host or device memory ran out.
        code: ze_result_t,
    },

    /// One allocation is larger than the device allows.
    #[error(
        "cannot allocate {} on {device}: one allocation is limited to {} ({limit} bytes); enable \
         large buffers or split the tensor", Bytes(*.requested), Bytes(*.limit)
    )]
    AllocationTooLarge {
        /// The device's name.
        device: String,
        /// Bytes asked for.
        requested: u64,
        /// The most that one allocation may hold.
        limit: u64,
    },

    /// An allocation would take the context past its budget.
    #[error(
        "cannot allocate {} on {device}: {} of the budget of {} is in use; free some buffers, \
         close other programs or raise the budget", Bytes(*.requested), Bytes(*.in_use), Bytes(*.budget)
    )]
    OverBudget {
        /// The device's name.
        device: String,
        /// Bytes asked for.
        requested: u64,
        /// Bytes already held.
        in_use: u64,
        /// The most that the context may hold.
        budget: u64,
    },

    /// Work did not finish in time. It may still be running, and its memory stays reserved.
    #[error("the GPU did not finish within {0:?}: a kernel may be stuck, or need a longer timeout")]
    Timeout(Duration),

    /// The host holds a view of a buffer that conflicts with this use of it.
    #[error("the buffer is borrowed by the host: drop the view from `read` or `write` first")]
    Borrowed,

    /// A buffer, kernel or event was given to a queue of another context.
    #[error(
        "this {what} belongs to another context (on {owner}) than the queue (on {user}): create \
         it there, or move data with `Stream::copy_across`"
    )]
    WrongContext {
        /// The kind of object.
        what: &'static str,
        /// The name of its device.
        owner: String,
        /// The name of the queue's device.
        user: String,
    },

    /// The device or its driver lacks something. The driver was not asked to try.
    #[error("{device} does not support {feature}")]
    Unsupported {
        /// The device's name.
        device: String,
        /// What is lacking.
        feature: String,
    },

    /// The driver's compiler refused a module.
    #[error("zeModuleCreate failed with {code:?}; build log: {log}")]
    Build {
        /// What it returned.
        code: ze_result_t,
        /// The compiler's own words.
        log: String,
    },

    /// An argument is wrong.
    #[error("{0}")]
    Invalid(String),

    /// The driver answered with something impossible.
    #[error("{call} reported {count} items, more than the limit of {limit}: the driver is faulty")]
    AbsurdCount {
        /// The Level Zero function.
        call: &'static str,
        /// What it reported.
        count: u64,
        /// The most that is believed.
        limit: u64,
    },

    /// A system call failed.
    #[error("cannot {action}: {cause}")]
    Io {
        /// What was being done.
        action: &'static str,
        /// The system's error.
        cause: Arc<io::Error>,
    },
}

impl Error {
    /// What sort of failure this is.
    pub fn kind(&self) -> ErrorKind {
        match self {
            Self::Borrowed | Self::WrongContext { .. } | Self::Invalid(_) => {
                ErrorKind::InvalidInput
            }
            Self::UnsupportedPlatform | Self::Unsupported { .. } => ErrorKind::Unsupported,
            Self::NoGpu(_) => ErrorKind::Unavailable,
            Self::OutOfMemory { .. }
            | Self::AllocationTooLarge { .. }
            | Self::OverBudget { .. } => ErrorKind::LimitExceeded,
            Self::Timeout(_) => ErrorKind::TimedOut,
            Self::DeviceLost { .. } => ErrorKind::DeviceLost,
            Self::Io { cause, .. } => ErrorKind::of_io(cause),
            Self::Driver { .. } | Self::Build { .. } | Self::AbsurdCount { .. } => {
                ErrorKind::Backend
            }
        }
    }

    /// The Level Zero function that failed, if one did.
    pub fn call(&self) -> Option<&'static str> {
        match self {
            Self::Driver { call, .. }
            | Self::DeviceLost { call, .. }
            | Self::OutOfMemory { call, .. }
            | Self::AbsurdCount { call, .. } => Some(call),
            Self::Build { .. } => Some("zeModuleCreate"),
            _ => None,
        }
    }

    /// The error for a result code of the driver's.
    #[cold]
    #[doc(hidden)]
    pub fn from_code(call: &'static str, code: ze_result_t) -> Self {
        match code {
            ZE_RESULT_ERROR_DEVICE_LOST | ZE_RESULT_ERROR_DEVICE_REQUIRES_RESET => {
                Self::DeviceLost { call, code }
            }
            ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY | ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY => {
                Self::OutOfMemory { call, code }
            }
            _ => Self::Driver { call, code },
        }
    }

    pub(crate) fn io(action: &'static str, cause: impl Into<io::Error>) -> Self {
        Self::Io { action, cause: Arc::new(cause.into()) }
    }

    /// Whether this is how a loader or a driver says that it lacks the function.
    pub(crate) fn is_absent_function(&self) -> bool {
        matches!(
            self,
            Self::Driver {
                code: ZE_RESULT_ERROR_UNSUPPORTED_FEATURE
                    | ZE_RESULT_ERROR_UNSUPPORTED_VERSION
                    | ZE_RESULT_ERROR_UNINITIALIZED,
                ..
            }
        )
    }
}

pub(crate) use Error::Invalid;
pub(crate) use zelith_error::{invalid, require};
