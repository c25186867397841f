//! What can go wrong, said as advice.

use zelith_ops::InvalidCall;

use crate::ErrorKind;

/// The result of anything in this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why an operation failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A word that names no device.
    #[error("{0:?} is not a device: choose auto, cpu, gpu, gpu:N or gpu:all")]
    UnknownDevice(String),

    /// There are GPUs, but not so many.
    #[error("there is no gpu:{index}: choose from {}", numbered(.found))]
    NoSuchGpu {
        /// The place that was asked for.
        index: usize,
        /// The names of those that there are.
        found: Vec<String>,
    },

    /// A tensor was given to work on another device.
    #[error(
        "a tensor on {found} cannot be used on another device ({wanted}): move it with \
         `Tensor::to_device`"
    )]
    WrongDevice {
        /// Where the tensor is.
        found: String,
        /// Where the work is.
        wanted: String,
    },

    /// An index in the data lies outside its axis. Nothing outside a buffer was touched.
    #[error("{0}")]
    IndexOutOfRange(String),

    /// The device gave back something that no run can produce.
    #[error("the GPU returned corrupt data: run `zelith selftest`, and update the driver")]
    Corrupted,

    /// Every kernel that could serve an operation gave wrong answers, or did not build.
    #[error(
        "no {operation} kernel works on {device} ({}): update the driver, run `zelith selftest` \
         and attach its report to a bug, or use the CPU", first_failure(.failures)
    )]
    NoWorkingKernel {
        /// The device's name.
        device: String,
        /// The kind of operation.
        operation: &'static str,
        /// Each kernel's name, and what was wrong with it.
        failures: Vec<(String, String)>,
    },

    /// A tuning result could not be written to the cache folder.
    #[error(
        "cannot store a tuning result: {0}; set ZELITH_CACHE_DIR to a folder that you can write"
    )]
    StoreTuning(#[source] std::io::Error),

    /// An argument is wrong.
    #[error("{0}")]
    Invalid(String),

    /// Code from outside this crate failed: another library's product, or a measurement of yours.
    #[error("{cause}")]
    External {
        /// What sort of failure it was.
        kind: ErrorKind,
        /// Its own error.
        cause: Box<dyn std::error::Error + Send + Sync>,
    },

    /// A model could not be read, or does not take these inputs.
    #[error(transparent)]
    Model(#[from] zelith_onnx::Error),

    /// A host array could not be made or read.
    #[error(transparent)]
    Host(#[from] zelith_cpu::Error),

    /// A kernel could not be generated.
    #[error(transparent)]
    Kernel(#[from] zelith_ir::Error),

    /// The driver or the device failed, or there is none.
    #[error(transparent)]
    Runtime(#[from] zelith_runtime::Error),
}

impl Error {
    /// What sort of failure this is.
    pub fn kind(&self) -> ErrorKind {
        match self {
            Self::UnknownDevice(_)
            | Self::WrongDevice { .. }
            | Self::IndexOutOfRange(_)
            | Self::Invalid(_) => ErrorKind::InvalidInput,
            Self::NoSuchGpu { .. } => ErrorKind::Unavailable,
            Self::Corrupted | Self::NoWorkingKernel { .. } => ErrorKind::Backend,
            Self::StoreTuning(cause) => ErrorKind::of_io(cause),
            Self::External { kind, .. } => *kind,
            Self::Model(error) => error.kind(),
            Self::Host(error) => error.kind(),
            Self::Kernel(error) => error.kind(),
            Self::Runtime(error) => error.kind(),
        }
    }
}

impl From<InvalidCall> for Error {
    fn from(error: InvalidCall) -> Self {
        Self::Invalid(error.to_string())
    }
}

impl From<zelith_graph::Error> for Error {
    fn from(error: zelith_graph::Error) -> Self {
        match error {
            zelith_graph::Error::IndexOutOfRange(message) => Self::IndexOutOfRange(message),
            zelith_graph::Error::Host(error) => Self::Host(error),
            other => Self::Invalid(other.to_string()),
        }
    }
}

pub(crate) use Error::Invalid;
pub(crate) use zelith_error::{invalid, require};

fn numbered(names: &[String]) -> String {
    let entries = names.iter().enumerate().map(|(index, name)| format!("gpu:{index} ({name})"));
    entries.collect::<Vec<_>>().join(", ")
}

fn first_failure(failures: &[(String, String)]) -> String {
    let first = failures.first().map(|(kernel, why)| format!("; {kernel}: {why}"));
    format!("{} tried{}", failures.len(), first.unwrap_or_default())
}
