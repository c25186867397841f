//! What must be done before a signal, a crash or a library's `exit` ends the process.

use std::ffi::c_int;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicI32, Ordering};
use std::thread;
use std::time::Duration;

use anyhow::Result;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::low_level;

const POLL: Duration = Duration::from_millis(50);
/// Tidying gets five seconds. It may wait on a wedged card, or for a lock that a crashed thread holds.
const MOST_POLLS: usize = 100;

/// It is too much for a handler, so a thread looks out for `IS_ENDING`.
static TIDY: OnceLock<fn()> = OnceLock::new();
static IS_ENDING: AtomicBool = AtomicBool::new(false);
static IS_TIDY: AtomicBool = AtomicBool::new(false);
/// The signal that is ending the process, or 0.
static SIGNAL: AtomicI32 = AtomicI32::new(0);
/// Whether the next SIGTERM is only noted, for a command that then ends by itself.
static DEFERS_SIGTERM: AtomicBool = AtomicBool::new(false);
static WAS_TERMINATED: AtomicBool = AtomicBool::new(false);

/// From now on, `tidy` runs before a request to terminate, a crash or `exit` ends the process.
pub fn tidy_first(tidy: fn()) -> Result<()> {
    if TIDY.get().is_some() {
        return Ok(());
    }
    thread::Builder::new().name("tidy".to_owned()).spawn(move || {
        while !IS_ENDING.load(Ordering::SeqCst) {
            thread::sleep(POLL);
        }
        tidy();
        IS_TIDY.store(true, Ordering::SeqCst);
    })?;
    thread::Builder::new().name("signals".to_owned()).spawn(|| {
        loop {
            thread::sleep(POLL);
            obey_pending_signal();
        }
    })?;
    TIDY.get_or_init(|| tidy);
    catch_requests_to_terminate()?;
    #[cfg(target_os = "linux")]
    // SAFETY: the function only uses atomics, and sleeps.
    unsafe {
        libc::atexit(wait_for_tidying);
    }
    Ok(())
}

/// From now on, the first SIGTERM only makes [`was_terminated`] true.
pub fn defer_termination() -> Result<()> {
    DEFERS_SIGTERM.store(true, Ordering::SeqCst);
    catch_requests_to_terminate()
}

pub fn was_terminated() -> bool {
    WAS_TERMINATED.load(Ordering::SeqCst)
}

fn catch_requests_to_terminate() -> Result<()> {
    static ARE_CAUGHT: AtomicBool = AtomicBool::new(false);
    if ARE_CAUGHT.swap(true, Ordering::SeqCst) {
        return Ok(());
    }
    for signal in requests_to_terminate() {
        let on_signal = move || {
            if signal == SIGTERM && DEFERS_SIGTERM.swap(false, Ordering::SeqCst) {
                WAS_TERMINATED.store(true, Ordering::SeqCst);
            } else {
                end_by(signal);
            }
        };
        // SAFETY: the handler only uses atomics, and ends the process.
        unsafe { low_level::register(signal, on_signal) }?;
    }
    Ok(())
}

/// The signals that are sent to end a process, but for Ctrl-C.
fn requests_to_terminate() -> impl Iterator<Item = c_int> {
    #[cfg(target_os = "linux")]
    let others = {
        use libc::{SIGALRM, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2, SIGXCPU, SIGXFSZ};
        [SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2, SIGALRM, SIGXCPU, SIGXFSZ]
    };
    #[cfg(windows)]
    let others = [signal_hook::consts::SIGBREAK];
    #[cfg(not(any(target_os = "linux", windows)))]
    let others = [];
    others.into_iter().chain([SIGTERM]).filter(|&signal| !is_ignored(signal))
}

/// Whether the process inherited a signal as ignored, as from `nohup` or a script's `&`.
#[cfg(target_os = "linux")]
pub fn is_ignored(signal: c_int) -> bool {
    // SAFETY: all zeros is a valid action, and the call only reads the current one.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action);
        action.sa_sigaction == libc::SIG_IGN
    }
}

#[cfg(not(target_os = "linux"))]
pub fn is_ignored(_: c_int) -> bool {
    false
}

/// Ends the process as `signal` would, once it is tidy. A signal handler may call this.
pub fn end_by(signal: c_int) {
    match TIDY.get() {
        Some(_) => SIGNAL.store(signal, Ordering::SeqCst),
        None => end_at_once(signal),
    }
}

fn end_at_once(signal: c_int) -> ! {
    if signal != SIGINT {
        // The parent then sees which signal it was.
        let _ = low_level::emulate_default_handler(signal);
    }
    low_level::exit(128 + signal)
}

/// Has the tidying done, if there is any. A signal handler may call this.
pub extern "C" fn wait_for_tidying() {
    if TIDY.get().is_none() {
        return;
    }
    IS_ENDING.store(true, Ordering::SeqCst);
    for _ in 0..MOST_POLLS {
        if IS_TIDY.load(Ordering::SeqCst) {
            return;
        }
        thread::sleep(POLL);
    }
}

/// Does not return if a signal has come, so that one is not lost while the command finishes.
pub fn obey_pending_signal() {
    if let signal @ 1.. = SIGNAL.load(Ordering::SeqCst) {
        wait_for_tidying();
        end_at_once(signal);
    }
}
