//! Ctrl-C, for work that has something to tidy up.

use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::{error, fmt};

use anyhow::Result;
use signal_hook::consts::SIGINT;
use signal_hook::flag;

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
pub struct CtrlC(Arc<AtomicBool>);

/// From now on, Ctrl-C ends the process with [`Interrupted::STATUS`].
pub fn catch() -> Result<&'static CtrlC> {
    static CTRL_C: OnceLock<CtrlC> = OnceLock::new();
    if let Some(caught) = CTRL_C.get() {
        return Ok(caught);
    }
    let is_final = Arc::new(AtomicBool::new(true));
    flag::register_conditional_shutdown(SIGINT, Interrupted::STATUS.into(), is_final.clone())?;
    flag::register(SIGINT, is_final.clone())?;
    Ok(CTRL_C.get_or_init(|| CtrlC(is_final)))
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

    /// A writer that fails once it was pressed.
    pub fn guard(&self, out: impl Write) -> impl Write {
        Guarded { ctrl_c: self, out }
    }
}

struct Guarded<'a, W> {
    ctrl_c: &'a CtrlC,
    out: W,
}

impl<W: Write> Write for Guarded<'_, W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.ctrl_c.was_pressed() {
            Err(io::Error::other(Interrupted))
        } else {
            self.out.write(bytes)
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}
