//! What crosses the C boundary: checked arguments, handles, and a call's status.

mod arguments;
#[macro_use]
pub mod handles;

pub use arguments::{FromRaw, Items, Slots, read_extension, set_text, update_extension};
use zelith_sys::*;

use crate::engine;

/// Why a call did not succeed.
#[derive(Clone, Debug)]
pub struct Refusal {
    pub code: ze_result_t,
    /// Printed, and kept for `zeDriverGetLastErrorDescription`.
    pub explanation: Option<String>,
}

pub type Status<T = ()> = Result<T, Refusal>;

impl From<ze_result_t> for Refusal {
    fn from(code: ze_result_t) -> Self {
        Self { code, explanation: None }
    }
}

impl From<engine::Error> for Refusal {
    fn from(error: engine::Error) -> Self {
        let code = match error {
            engine::Error::OutOfMemory => return ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY.into(),
            engine::Error::Unavailable(_) => ZE_RESULT_ERROR_UNSUPPORTED_FEATURE,
            engine::Error::Build(_) => ZE_RESULT_ERROR_MODULE_BUILD_FAILURE,
            engine::Error::Failed(_) => ZE_RESULT_ERROR_DEVICE_LOST,
        };
        explain(code, error.to_string())
    }
}

pub fn explain(code: ze_result_t, explanation: impl Into<String>) -> Refusal {
    Refusal { code, explanation: Some(explanation.into()) }
}

/// A mistake of the client's.
pub fn misuse(explanation: impl Into<String>) -> Refusal {
    explain(ZE_RESULT_ERROR_INVALID_ARGUMENT, explanation)
}

/// Refuses with `code` unless `condition` holds.
pub fn ensure(condition: bool, code: ze_result_t) -> Status {
    if condition { Ok(()) } else { Err(code.into()) }
}

/// Refuses as a [`misuse`] unless `condition` holds.
pub fn demand(condition: bool, explanation: &str) -> Status {
    if condition { Ok(()) } else { Err(misuse(explanation)) }
}
