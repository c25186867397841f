//! Failures, and the boundary at which they and panics become onnxruntime's statuses.

use std::any::Any;
use std::ffi::CString;
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr;

use zelith::ErrorKind;

use crate::api::call;
use crate::sys::{ORT_FAIL, ORT_INVALID_ARGUMENT, OrtErrorCode, OrtStatus};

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

    pub fn out_of_memory(bytes: usize) -> Self {
        Self::failed(format!("cannot allocate {bytes} bytes on the host"))
    }

    fn of_panic(payload: Box<dyn Any + Send>) -> Self {
        let text = payload.downcast_ref::<String>().map(String::as_str);
        let text = text.or(payload.downcast_ref::<&str>().copied()).unwrap_or("no message");
        Self::failed(format!("an internal error, which is a bug to report: {text}"))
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

/// Turns a panic of `work` into an error.
pub fn catching<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|payload| Err(Error::of_panic(payload)))
}

/// Runs the body of a function that onnxruntime calls, and gives the status to return.
pub fn boundary(work: impl FnOnce() -> Result) -> *mut OrtStatus {
    match catching(work) {
        Ok(()) => ptr::null_mut(),
        // SAFETY: it copies the message.
        Err(error) => unsafe { call!(CreateStatus(error.code, error.to_c_string().as_ptr())) },
    }
}

/// Frees what was handed to onnxruntime, in a function that cannot report a failure.
///
/// # Safety
/// `object` is null, or came from `Box::<T>::into_raw` and is not used again.
pub unsafe fn release<T>(object: *mut T) {
    if !object.is_null() {
        // SAFETY: the caller gives up the box. The panic hook has printed any panic.
        let _ = catch_unwind(AssertUnwindSafe(|| drop(unsafe { Box::from_raw(object) })));
    }
}
