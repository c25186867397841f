//! Bars that show how far long work has come.

use anyhow::Result;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::console::{self, printable};

/// A bar for work on bytes, which is hidden unless standard error is a terminal.
pub fn byte_progress(label: &str, size: Option<u64>) -> Result<ProgressBar> {
    let template = "{msg} {wide_bar} {bytes} of {total_bytes}, {bytes_per_sec}, {eta} left";
    let bar = size.map_or_else(ProgressBar::no_length, ProgressBar::new);
    let bar = bar.with_style(ProgressStyle::with_template(template)?);
    Ok(bar.with_message(printable(label)).with_finish(ProgressFinish::AndClear))
}

/// A bar on a terminal, and a line for each tenth of the work anywhere else.
pub struct Progress(ProgressBar);

impl Progress {
    pub fn new(label: String) -> Result<Self> {
        let style = ProgressStyle::with_template("{msg} {wide_bar} {pos} of {len}, {elapsed}")?;
        let bar = ProgressBar::no_length().with_style(style).with_message(label);
        Ok(Self(bar.with_finish(ProgressFinish::AndClear)))
    }

    pub fn show(&self, done: usize, total: usize) {
        self.0.set_length(total as u64);
        self.0.set_position(done as u64);
        if self.0.is_hidden() && done.is_multiple_of(total.div_ceil(10).max(1)) {
            console::line(format_args!("{}: {done} of {total}", self.0.message()));
        }
    }

    /// Clears the bar while `print` writes.
    pub fn above<T>(&self, print: impl FnOnce() -> T) -> T {
        self.0.suspend(print)
    }
}
