//! Failures, each with the code and the message that onnxruntime will get.

use std::ffi::CString;
use std::fmt;

use zelith::ErrorKind;

use crate::sys::{ORT_FAIL, ORT_INVALID_ARGUMENT, OrtErrorCode};

pub type Result<T = (), E = Error> = std::result::Result<T, E>;

/// Its code is never `ORT_EP_FAIL`, on which Python's session moves to the CPU instead of raising.
#[derive(Debug)]
pub struct Error {
    pub code: OrtErrorCode,
    message: String,
}

impl Error {
    pub fn failed(message: impl fmt::Display) -> Self {
        Self { code: ORT_FAIL, message: message.to_string() }
    }

    pub fn invalid(message: impl fmt::Display) -> Self {
        Self { code: ORT_INVALID_ARGUMENT, message: message.to_string() }
    }

    /// The message as onnxruntime takes it.
    pub fn to_c_string(&self) -> CString {
        c_string(&self.message)
    }
}

/// A message under our name, since onnxruntime's own seldom say which provider they are about.
pub fn c_string(message: &str) -> CString {
    CString::new(format!("zelith: {}", message.replace('\0', ""))).unwrap_or_default()
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.message.fmt(f)
    }
}

impl From<zelith::Error> for Error {
    fn from(error: zelith::Error) -> Self {
        match error.kind() {
            ErrorKind::InvalidInput => Self::invalid(error),
            _ => Self::failed(error),
        }
    }
}

impl From<zelith::onnx::Error> for Error {
    fn from(error: zelith::onnx::Error) -> Self {
        zelith::Error::from(error).into()
    }
}

impl From<zelith_cpu::Error> for Error {
    fn from(error: zelith_cpu::Error) -> Self {
        zelith::Error::from(error).into()
    }
}
