//! The boundary at which errors and panics become onnxruntime's statuses.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr;

use crate::api::call;
use crate::error::{Error, Result};
use crate::sys::OrtStatus;

fn error_of_panic(payload: Box<dyn Any + Send>) -> Error {
    let text = payload.downcast_ref::<String>().map(String::as_str);
    let text = text.or(payload.downcast_ref::<&str>().copied()).unwrap_or("no message");
    Error::failed(format!("an internal error, which is a bug to report: {text}"))
}

/// Turns a panic of `work` into an error.
pub fn catching<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|payload| Err(error_of_panic(payload)))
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
