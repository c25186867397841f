//! How the host waits for the device.
//!
//! A finite wait in Intel's driver is a bare loop that occupies a core, and an endless one never
//! returns after a reset. So the driver waits only for the first moments, in which waking a thread
//! would cost too large a share. After that the thread sleeps, and looks in between.

use std::{
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use super::{Point, signal::Signal};
use crate::{Error, Result};

/// How long a wait spins before it first sleeps.
const SPIN: Duration = Duration::from_millis(2);
/// While spinning for several devices, how long each is watched in its turn.
const TURN: Duration = Duration::from_micros(20);
/// A sleep is this many times shorter than the wait so far, which bounds the share that it adds.
const SLEEP_DIVISOR: u32 = 64;
const LONGEST_SLEEP: Duration = Duration::from_millis(4);
/// A wait this long is worth a warning, and then each one that is twice as long.
const LONG_SILENCE: Duration = Duration::from_secs(10);
/// Intel's driver looks for a reset after half a second of one wait. An old one does nowhere else.
const RESET_CHECK: Duration = Duration::from_millis(600);

/// A wait for one step that has not been seen to finish.
pub(super) struct Wait<'a> {
    point: &'a Point,
    /// The step that `signal` stands for, which may be a later one.
    marked: u64,
    signal: Arc<Signal>,
    timeout: Duration,
}

/// How waiting ended, with the place of the wait that ended it.
pub(super) enum Outcome {
    Finished(usize),
    TimedOut(usize),
}

impl<'a> Wait<'a> {
    /// `None` if the step has finished.
    pub fn begin(point: &'a Point, timeout: Duration) -> Result<Option<Self>> {
        let mark = point.timeline.mark(&mut point.timeline.lock(), point.step)?;
        Ok(mark.map(|(marked, signal)| Self { point, marked, signal, timeout }))
    }

    /// Whether the step has finished, after spinning in the driver for at most `spin`.
    pub fn look(&self, spin: Duration) -> Result<bool> {
        if !self.signal.wait(spin)? {
            return Ok(false);
        }
        let timeline = &self.point.timeline;
        let mut state = timeline.lock();
        let cleaned = state.clean_up_after(self.marked, Duration::ZERO);
        timeline.finish(&mut state, self.marked);
        cleaned.and(timeline.context.alive()).map(|()| true)
    }

    pub fn timeout_error(&self) -> Error {
        self.point.timed_out(self.timeout)
    }
}

/// Waits until one of `waits`, which is not empty, finishes or reaches its timeout.
pub(super) fn first_of(waits: &[Wait<'_>]) -> Result<Outcome> {
    let start = Instant::now();
    let deadline = waits.iter().map(|wait| wait.timeout).min().unwrap_or_default();
    let mut next_warning = LONG_SILENCE;
    loop {
        let waited = start.elapsed();
        let left = deadline.saturating_sub(waited);
        let mut spin = SPIN.saturating_sub(waited);
        if waits.len() > 1 {
            spin = spin.min(TURN);
        }
        if waited >= next_warning && !left.is_zero() {
            waits.iter().for_each(|wait| warn_of_silence(wait, next_warning));
            (spin, next_warning) = (RESET_CHECK, 2 * next_warning);
        }
        for (index, wait) in waits.iter().enumerate() {
            if wait.look(spin.min(left))? {
                return Ok(Outcome::Finished(index));
            }
        }
        if let Some(index) = waits.iter().position(|wait| wait.timeout <= waited) {
            // A reset is the better explanation, if there has been one.
            waits[index].point.timeline.context.probe()?;
            return Ok(Outcome::TimedOut(index));
        }
        if waited >= SPIN {
            waits.iter().try_for_each(|wait| wait.point.timeline.context.probe_now_and_then())?;
            thread::sleep((waited / SLEEP_DIVISOR).min(LONGEST_SLEEP).min(left));
        }
    }
}

fn warn_of_silence(wait: &Wait<'_>, silence: Duration) {
    let device = &wait.point.timeline.context.device;
    let plan = match wait.timeout {
        Duration::MAX => "still waiting".to_owned(),
        timeout => format!("giving up after {timeout:?}"),
    };
    tracing::warn!("{device} has been silent for {silence:?}, and may be stuck: {plan}");
}
