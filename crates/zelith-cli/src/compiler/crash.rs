//! Notices when the driver's compiler exits or crashes, so that the user is told, and so that only
//! the kernel at fault is avoided afterwards: not one that Ctrl-C interrupted, nor another thread's.

use std::ffi::{c_int, c_void};
use std::sync::OnceLock;
use std::{mem, ptr};

use zelith_runtime::compiler::{blame_builds_on_request, blame_current_build};

use crate::ending;

/// The signals with which a process dies of its own faults.
pub const FAULTS: [c_int; 6] =
    [libc::SIGABRT, libc::SIGBUS, libc::SIGFPE, libc::SIGILL, libc::SIGSEGV, libc::SIGTRAP];

static EARLIER_ACTIONS: OnceLock<[libc::sigaction; FAULTS.len()]> = OnceLock::new();

/// Call it before the driver starts. The driver moves shared memory in a handler of its own for
/// `SIGSEGV`, which must come first.
pub fn announce_fatal_builds() {
    blame_builds_on_request(end_if_building);
    // SAFETY: all zeros is a valid action, and the handler calls only what is safe in one.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        action.sa_sigaction = on_fault as *const () as usize;
        action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
        EARLIER_ACTIONS.get_or_init(|| {
            FAULTS.map(|signal| {
                let mut earlier = mem::zeroed();
                libc::sigaction(signal, &action, &mut earlier);
                earlier
            })
        });
    }
}

fn end_if_building() {
    blame_current_build(|message| {
        // SAFETY: each pointer and length is that of a string.
        unsafe {
            for part in ["error: ", message, "\n"] {
                libc::write(libc::STDERR_FILENO, part.as_ptr().cast(), part.len());
            }
            ending::wait_for_tidying();
            libc::_exit(1)
        }
    });
}

extern "C" fn on_fault(signal: c_int, details: *mut libc::siginfo_t, _: *mut c_void) {
    end_if_building();
    ending::wait_for_tidying();
    let place = FAULTS.iter().position(|&fault| fault == signal);
    // SAFETY: the action is one that was in force before, and the kernel gives valid details.
    unsafe {
        match EARLIER_ACTIONS.get().zip(place) {
            Some((actions, place)) => _ = libc::sigaction(signal, &actions[place], ptr::null_mut()),
            None => _ = libc::signal(signal, libc::SIG_DFL),
        }
        // A faulting instruction runs again on return. A signal that was sent, or a trap, does not.
        if (*details).si_code <= 0 || signal == libc::SIGTRAP {
            libc::raise(signal);
        }
    }
}
