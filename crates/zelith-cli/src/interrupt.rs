//! Ctrl-C, for work that has something to tidy up.

use std::panic;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{error, fmt, thread};

use anyhow::Result;
use signal_hook::consts::SIGINT;
use signal_hook::low_level;

use crate::ending;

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

/// From now on, Ctrl-C ends the process with [`Interrupted::STATUS`].
pub fn catch() -> Result<&'static CtrlC> {
    static CTRL_C: CtrlC = CtrlC(AtomicBool::new(true));
    static IS_CAUGHT: AtomicBool = AtomicBool::new(false);
    if !IS_CAUGHT.swap(true, Ordering::SeqCst) {
        let on_ctrl_c = || {
            if CTRL_C.0.swap(true, Ordering::SeqCst) {
                ending::end_by(SIGINT);
            }
        };
        // SAFETY: the handler only uses atomics, and ends the process.
        unsafe { low_level::register(SIGINT, on_ctrl_c) }?;
    }
    Ok(&CTRL_C)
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
