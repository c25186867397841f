//! The bridge's counters, log and faults, for code inside [`Rig::run`](crate::Rig::run).

use std::ffi::{CString, c_char};

use zelith_sys::load_for_ever;

use crate::rig::LOG;

/// Calls one of the bridge's functions that take a string.
///
/// # Safety
/// The function returns an `R`.
unsafe fn call<R>(function: &str, argument: &str) -> R {
    let argument = CString::new(argument).expect("the text holds no NUL");
    // SAFETY: this is the bridge, and the caller vouches for the type. It is never unloaded, so
    // that faults set before the loader opens it still hold.
    unsafe {
        let bridge = load_for_ever(crate::bridge_library().as_os_str()).expect("the bridge loads");
        let function = bridge.get::<unsafe extern "C" fn(*const c_char) -> R>(function);
        function.expect("the bridge has this control")(argument.as_ptr())
    }
}

/// One of the bridge's counters, such as `live_objects` or the name of a Level Zero function.
pub fn counter(name: &str) -> u64 {
    // SAFETY: it returns a `uint64_t`.
    unsafe { call("zelithBridgeCounter", name) }
}

/// The bridge's calls so far, for code inside [`Rig::run_logged`](crate::Rig::run_logged).
pub fn bridge_log() -> String {
    let path = std::env::var_os(LOG).expect("the rig logs its calls");
    std::fs::read_to_string(path).expect("the log is readable")
}

/// Replaces the bridge's faults with a `ZELITH_BRIDGE_FAULTS` list, whose counts start now.
#[track_caller]
pub fn set_faults(faults: &str) {
    // SAFETY: it returns an `int`.
    assert_eq!(unsafe { call::<i32>("zelithBridgeSetFaults", faults) }, 0, "bad faults: {faults}");
}
