//! Why a kernel cannot serve, where another one may.

use std::fmt;

use zelith_runtime::Error;
use zelith_runtime::sys::{
    ZE_RESULT_ERROR_INVALID_GROUP_SIZE_DIMENSION, ZE_RESULT_ERROR_INVALID_NATIVE_BINARY,
    ZE_RESULT_ERROR_MODULE_BUILD_FAILURE, ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY,
};

/// Whether a kernel can serve.
pub(crate) type Fitness<T = ()> = Result<T, Refusal>;

#[derive(Clone, Debug)]
pub(crate) enum Refusal {
    /// It gives wrong answers or does not build, and always will with this driver and compiler.
    Unfit(String),
    /// Intel's driver says this of a kernel with too much local memory, but also of a full device.
    OutOfMemory(Error),
    /// An earlier process died building it.
    Fatal(String),
}

impl Refusal {
    /// `None` for an error that is not about the kernel, such as a lost device.
    pub fn of(error: &Error) -> Option<Self> {
        match *error {
            Error::Unsupported { .. }
            | Error::Build { code: ZE_RESULT_ERROR_MODULE_BUILD_FAILURE, .. }
            // The second is the driver's answer to more scratch memory than a thread can have.
            | Error::Driver {
                call: "zeKernelCreate",
                code: ZE_RESULT_ERROR_INVALID_GROUP_SIZE_DIMENSION | ZE_RESULT_ERROR_INVALID_NATIVE_BINARY,
            } => Some(Self::Unfit(error.to_string())),
            Error::Build { code: ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY, .. }
            | Error::OutOfMemory {
                call: "zeKernelCreate" | "zeModuleCreate",
                code: ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY,
            } => Some(Self::OutOfMemory(error.clone())),
            _ => None,
        }
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unfit(why) | Self::Fatal(why) => f.write_str(why),
            Self::OutOfMemory(error) => write!(f, "it may need too much local memory: {error}"),
        }
    }
}
