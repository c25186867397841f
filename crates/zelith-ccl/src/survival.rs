//! Keeps oneCCL from ending the process of a rank that outlives another.

use std::{
    io::{self, Write},
    process,
    sync::OnceLock,
    thread,
};

use libloading::Library;

use crate::abi::CCL_FILE;

/// The name of the one thread that calls oneCCL. The threads that oneCCL starts inherit it.
pub(crate) const THREAD_NAME: &str = "zelith-ccl";

/// `std::set_terminate`, as the linker spells it.
const SET_TERMINATE: &str = "_ZSt13set_terminatePFvvE";

type TerminateHandler = extern "C" fn();

static EARLIER_HANDLER: OnceLock<Option<TerminateHandler>> = OnceLock::new();

/// A thread of oneCCL's own calls `std::terminate` when a peer dies in the middle of a transfer.
/// From now on that stops only the thread, so the call times out as it does for any dead rank.
pub(crate) fn contain_terminate() -> Result<(), libloading::Error> {
    type SetTerminate = unsafe extern "C" fn(TerminateHandler) -> Option<TerminateHandler>;
    // SAFETY: oneCCL is loaded for good, and with it the C++ runtime that has this function.
    unsafe {
        let set_terminate: SetTerminate = *Library::new(CCL_FILE)?.get(SET_TERMINATE)?;
        EARLIER_HANDLER.get_or_init(|| set_terminate(on_terminate));
    }
    Ok(())
}

extern "C" fn on_terminate() {
    let name = std::fs::read_to_string("/proc/thread-self/comm");
    if name.is_ok_and(|name| name.trim_end() == THREAD_NAME) {
        // Like the handler that this replaces, it says that something went wrong.
        let _ = writeln!(io::stderr(), "a thread of oneCCL has failed, so its call will time out");
        skip_destructors_at_exit();
        // A handler must not return.
        loop {
            thread::park();
        }
    }
    if let Some(earlier) = EARLIER_HANDLER.wait() {
        earlier();
    }
    process::abort();
}

/// At exit oneCCL destroys its state under the thread that is stuck in it, and the process crashes.
/// Exit handlers run last to first, so this one ends the process before that, with its own status.
pub(crate) fn skip_destructors_at_exit() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    {
        use std::{
            ffi::{c_int, c_void},
            ptr,
        };

        unsafe extern "C" {
            fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
        }

        extern "C" fn end_now(status: c_int, _: *mut c_void) {
            // SAFETY: a null stream means every open one, and the process is ending anyway.
            unsafe {
                libc::fflush(ptr::null_mut());
                libc::_exit(status)
            }
        }

        // SAFETY: the handler ignores its argument.
        unsafe { on_exit(end_now, ptr::null_mut()) };
    }
}
