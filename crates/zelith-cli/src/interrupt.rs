//! Ctrl-C and other signals, for work that has something to tidy up.

use std::ffi::c_int;
use std::panic;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicI32, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{error, fmt, thread};

use anyhow::Result;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::low_level;

/// How soon Ctrl-C is noticed while another thread works.
const POLL: Duration = Duration::from_millis(50);

/// The error with which Ctrl-C ends a command. Nothing is printed for it.
#[derive(Debug)]
pub struct Interrupted;

impl Interrupted {
    /// The exit status that shells give to Ctrl-C.
    pub const STATUS: u8 = 130;
}

impl fmt::Display for Interrupted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("interrupted")
    }
}

impl error::Error for Interrupted {}

/// Whether the next Ctrl-C ends the process at once. The first one within [`deferred`] sets it.
pub struct CtrlC(AtomicBool);

/// What must be done before a signal ends the process. It is too much for a handler, so a thread
/// looks out for `ENDING`.
static TIDY: OnceLock<fn()> = OnceLock::new();
/// The signal that is ending the process, `CRASH`, or 0.
static ENDING: AtomicI32 = AtomicI32::new(0);
const CRASH: c_int = -1;
static IS_TIDY: AtomicBool = AtomicBool::new(false);

/// From now on, Ctrl-C ends the process with [`Interrupted::STATUS`].
pub fn catch() -> Result<&'static CtrlC> {
    static CTRL_C: CtrlC = CtrlC(AtomicBool::new(true));
    static IS_CAUGHT: AtomicBool = AtomicBool::new(false);
    if !IS_CAUGHT.swap(true, Ordering::SeqCst) {
        let on_ctrl_c = || {
            if CTRL_C.0.swap(true, Ordering::SeqCst) {
                end_by(SIGINT);
            }
        };
        // SAFETY: the handler only uses atomics, and ends the process.
        unsafe { low_level::register(SIGINT, on_ctrl_c) }?;
    }
    Ok(&CTRL_C)
}

/// From now on, `tidy` runs before Ctrl-C or a request to terminate ends the process.
pub fn tidy_before_signals(tidy: fn()) -> Result<()> {
    if TIDY.get().is_some() {
        return Ok(());
    }
    thread::Builder::new().name("signals".to_owned()).spawn(move || {
        while ENDING.load(Ordering::SeqCst) == 0 {
            thread::sleep(POLL);
        }
        tidy();
        IS_TIDY.store(true, Ordering::SeqCst);
        match ENDING.load(Ordering::SeqCst) {
            CRASH => {}
            signal => end_at_once(signal),
        }
    })?;
    TIDY.get_or_init(|| tidy);
    catch()?;
    for signal in requests_to_terminate() {
        // SAFETY: the handler only uses atomics, and ends the process.
        unsafe { low_level::register(signal, move || end_by(signal)) }?;
    }
    Ok(())
}

/// The signals that are sent to end a process, less those that it inherited as ignored, as from `nohup`.
#[cfg(target_os = "linux")]
fn requests_to_terminate() -> Vec<c_int> {
    // SAFETY: all zeros is a valid action, and the call only reads the current one.
    let is_heeded = |&signal: &c_int| unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action);
        action.sa_sigaction != libc::SIG_IGN
    };
    [SIGTERM, libc::SIGHUP, libc::SIGQUIT].into_iter().filter(is_heeded).collect()
}

#[cfg(not(target_os = "linux"))]
fn requests_to_terminate() -> Vec<c_int> {
    vec![
        SIGTERM,
        #[cfg(windows)]
        signal_hook::consts::SIGBREAK,
    ]
}

fn end_by(signal: c_int) {
    match TIDY.get() {
        Some(_) => ENDING.store(signal, Ordering::SeqCst),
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

/// Has the tidying done while a thread crashes. A signal handler may call this. It waits only two
/// seconds, since the crashed thread may hold a lock that tidying needs.
#[cfg(target_os = "linux")]
pub fn tidy_for_crash() {
    if TIDY.get().is_none() {
        return;
    }
    let _ = ENDING.compare_exchange(0, CRASH, Ordering::SeqCst, Ordering::SeqCst);
    for _ in 0..40 {
        if !IS_TIDY.load(Ordering::SeqCst) {
            thread::sleep(POLL);
        }
    }
}

/// Does not return if a signal came while the command was finishing, so that it is not lost.
pub fn obey_pending_signal() {
    if let signal @ 1.. = ENDING.load(Ordering::SeqCst) {
        end_at_once(signal);
    }
}

/// Runs `work`, which is to return soon after Ctrl-C; the result is then [`Interrupted`]. A second
/// Ctrl-C does not wait.
pub fn deferred<T>(work: impl FnOnce(&CtrlC) -> Result<T>) -> Result<T> {
    let ctrl_c = catch()?;
    ctrl_c.0.store(false, Ordering::SeqCst);
    let result = work(ctrl_c);
    if ctrl_c.0.swap(true, Ordering::SeqCst) { Err(Interrupted.into()) } else { result }
}

impl CtrlC {
    pub fn was_pressed(&self) -> bool {
        self.0.load(Ordering::SeqCst)
    }

    /// Runs `work`, which may block for long, on a thread of its own. Once Ctrl-C is pressed, that
    /// is left to end with the process.
    pub fn abandon<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T> {
        let (running, ended) = mpsc::channel::<()>();
        let worker = thread::Builder::new().spawn(move || {
            let _running = running;
            work()
        })?;
        while ended.recv_timeout(POLL) == Err(RecvTimeoutError::Timeout) {
            if self.was_pressed() {
                return Err(Interrupted.into());
            }
        }
        Ok(worker.join().unwrap_or_else(|fault| panic::resume_unwind(fault)))
    }
}
