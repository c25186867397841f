//! The two usual shapes of a Level Zero call, with failures turned into reasons.
//!
//! The macros are sound for handles that the driver gave out and that are still alive. Those of
//! Sysman and of metric groups live as long as the process.
//!
//! The runtime's macros cannot serve: it is optional here, and its failures are errors, not reasons.

use zelith_sys::*;

use crate::reading::Outcome;
use crate::{Cause, ErrorKind, Missing};

/// More than any driver has of anything, processes included.
const MAX_COUNT: u32 = 1 << 16;

/// Calls a function whose last argument is one structure that it fills.
macro_rules! get {
    ($api:expr, $function:ident($($argument:expr),*)) => {{
        let mut out = Default::default();
        // SAFETY: the handles are the driver's own, and `out` has the right type and tag.
        let result = unsafe { $api.$function($($argument,)* &raw mut out) };
        $crate::sysman::calls::check(stringify!($function), result).map(|()| out)
    }};
}

/// Calls a function whose last two arguments are a count and a list that it fills.
macro_rules! list {
    ($api:expr, $function:ident($($argument:expr),*)) => {
        $crate::sysman::calls::fill_list(stringify!($function), |count, items| {
            // SAFETY: the handles are the driver's own, and `items` is null or holds `count` items.
            unsafe { $api.$function($($argument,)* count, items) }
        })
    };
}

pub(crate) use {get, list};

pub(crate) fn check(call: &str, result: ze_result_t) -> Outcome<()> {
    let missing = |cause| Missing::new(cause, format!("{call} gave {result:?}"));
    Err(match result {
        ZE_RESULT_SUCCESS => return Ok(()),
        ZE_RESULT_ERROR_UNSUPPORTED_FEATURE | ZE_RESULT_ERROR_NOT_AVAILABLE => {
            missing(Cause::Unsupported)
        }
        ZE_RESULT_ERROR_INSUFFICIENT_PERMISSIONS => {
            missing(Cause::Denied).with_fix("run as root or administrator")
        }
        ZE_RESULT_ERROR_DEVICE_IN_LOW_POWER_STATE => missing(Cause::Asleep),
        ZE_RESULT_ERROR_DEVICE_LOST | ZE_RESULT_ERROR_DEVICE_REQUIRES_RESET => {
            missing(Cause::Failed)
                .with_fix("reset the card, or reboot")
                .with_error_kind(ErrorKind::DeviceLost)
        }
        ZE_RESULT_ERROR_INVALID_ARGUMENT => {
            missing(Cause::Failed).with_error_kind(ErrorKind::InvalidInput)
        }
        _ => missing(Cause::Failed),
    })
}

pub(crate) fn fill_list<T: Clone + Default>(
    name: &str,
    call: impl Fn(&mut u32, *mut T) -> ze_result_t,
) -> Outcome<Vec<T>> {
    let mut tries_left = 3;
    loop {
        let mut has_grown = false;
        let listed = count_then_fill(|count, items| {
            let result = call(count, items);
            // A list of processes can grow between the two calls.
            has_grown = !items.is_null() && result == ZE_RESULT_ERROR_INVALID_SIZE;
            check(name, result)?;
            if items.is_null() && *count > MAX_COUNT {
                return Err(Missing::invalid(format!("{name} lists {count} items")));
            }
            Ok(())
        });
        if !has_grown || tries_left == 0 {
            return listed;
        }
        tries_left -= 1;
    }
}
