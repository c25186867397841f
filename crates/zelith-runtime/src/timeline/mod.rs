//! How far the device has come through a queue's work.
//!
//! Each command of a stream, and each replay of a list, is a numbered step. Steps finish in
//! order. Most have no signal of their own: a mark is placed behind them when somebody asks.

mod list;
mod signal;
mod wait;

use std::{
    collections::{HashMap, VecDeque},
    mem,
    sync::{
        Arc, Mutex, MutexGuard,
        atomic::{AtomicBool, AtomicU64, Ordering},
    },
    time::Duration,
};

use zelith_error::lock;
use zelith_sys::ze_kernel_handle_t;

use crate::{Error, Kernel, Result, error::require, ffi::Caller, handles::RawContext};
pub(crate) use list::{List, queue_description};
pub(crate) use signal::{EventSource, RawEvent, Signal};
use wait::{Outcome, Wait};

/// How long a destructor waits for the device before it leaks what is still in use.
const DROP_PATIENCE: Duration = Duration::from_secs(5);

pub(crate) struct Timeline {
    pub context: Arc<RawContext>,
    finished: AtomicU64,
    /// Whether a destructor has waited in vain, after which the others only look.
    stalled: AtomicBool,
    state: Mutex<State>,
}

/// A step of a timeline.
#[derive(Clone)]
pub(crate) struct Point {
    pub timeline: Arc<Timeline>,
    pub step: u64,
}

/// What a queue's unfinished steps refer to. Fields are dropped in the order of declaration.
#[derive(Default)]
pub(crate) struct State {
    /// The last step that the ledger may know of.
    pub submitted: u64,
    /// The list of an open stream, and the source of its marks.
    pub stream: Option<(List, EventSource)>,
    /// Signals that the device will set, each with the last step before it.
    pub marks: VecDeque<(u64, Arc<Signal>)>,
    /// Signals that have been set. A thread or a stream that waited may still hold one.
    spare: Vec<Arc<Signal>>,
    /// Other streams' signals, each with the step of ours that waits for it.
    pub awaited: VecDeque<(u64, Arc<Signal>)>,
    /// Steps of other streams that come before all of our future ones.
    pub follows: Vec<Point>,
    /// Kernels, each with the last step that launched it.
    pub kernels: HashMap<ze_kernel_handle_t, (u64, Kernel)>,
}

impl State {
    /// A reset signal that nobody else holds, if there is one.
    pub fn recycle(&mut self) -> Result<Option<Arc<Signal>>> {
        for index in 0..self.spare.len() {
            if let Some(signal) = Arc::get_mut(&mut self.spare[index]) {
                // SAFETY: it has been set, and a stream that waits for it holds it until done.
                unsafe { signal.reset() }?;
                return Ok(Some(self.spare.swap_remove(index)));
            }
        }
        Ok(None)
    }

    /// Lets the driver clean up after a stream's commands, if `finished` is the last of them.
    pub fn clean_up_after(&mut self, finished: u64, patience: Duration) -> Result<()> {
        match &mut self.stream {
            Some((list, _)) if finished >= self.submitted => list.clean_up(patience),
            _ => Ok(()),
        }
    }

    fn release_up_to(&mut self, finished: u64) {
        let is_finished = |(step, _): &mut (u64, _)| *step <= finished;
        while let Some((_, signal)) = self.marks.pop_front_if(is_finished) {
            self.spare.push(signal);
        }
        while self.awaited.pop_front_if(is_finished).is_some() {}
        self.follows.retain(|point| !point.timeline.has_finished(point.step));
        self.kernels.retain(|_, (step, _)| *step > finished);
    }
}

impl Timeline {
    pub fn new(context: &Arc<RawContext>, list: Option<List>) -> Arc<Self> {
        let state = State {
            kernels: HashMap::with_capacity(if list.is_some() { 64 } else { 0 }),
            stream: list.map(|list| (list, EventSource::new(false))),
            ..State::default()
        };
        Arc::new(Self {
            context: Arc::clone(context),
            finished: AtomicU64::new(0),
            stalled: AtomicBool::new(false),
            state: Mutex::new(state),
        })
    }

    pub fn lock(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    /// Whether the device is known to be past `step`. Asks the driver nothing.
    #[inline]
    pub fn has_finished(&self, step: u64) -> bool {
        self.finished.load(Ordering::Acquire) >= step
    }

    /// Notes that the device is past `step`, and lets go of what it no longer needs.
    pub fn finish(&self, state: &mut State, step: u64) {
        let before = self.finished.fetch_max(step, Ordering::AcqRel);
        state.release_up_to(before.max(step));
    }

    /// The first mark at or after `step`, placed now if there is none. `None` if the step has
    /// finished.
    pub fn mark(&self, state: &mut State, step: u64) -> Result<Option<(u64, Arc<Signal>)>> {
        self.context.alive()?;
        if self.has_finished(step) {
            return Ok(None);
        }
        let first = state.marks.partition_point(|(marked, _)| *marked < step);
        if let Some(mark) = state.marks.get(first) {
            return Ok(Some(mark.clone()));
        }
        if let Some((oldest, signal)) = state.marks.front()
            && signal.wait(Duration::ZERO)?
        {
            self.finish(state, *oldest);
        }
        let recycled = state.recycle()?;
        // Every unfinished replay has a mark, and a stream is closed only when it has finished.
        let (list, events) = state.stream.as_mut().expect("an unmarked step is a stream's");
        let signal = match recycled {
            Some(signal) => signal,
            // SAFETY: the signal stays in `marks` until it has been set.
            None => Arc::new(Signal::Event(unsafe { events.create(&self.context) }?)),
        };
        if let Signal::Event(raw) = &*signal {
            // SAFETY: the event is reset, and stays in `marks` until it has been set.
            unsafe { list.barrier(raw.event.handle) }?;
        }
        state.marks.push_back((state.submitted, signal));
        Ok(state.marks.back().cloned())
    }

    /// The latest step.
    pub fn end(self: &Arc<Self>) -> Point {
        let step = self.lock().submitted;
        Point { timeline: Arc::clone(self), step }
    }

    /// Waits for the queue as a destructor may, and releases its driver objects. Returns false,
    /// having leaked them and the context, if the device may still be using them.
    pub fn close(self: &Arc<Self>) -> bool {
        let end = self.end();
        if !end.settle() {
            let device = &self.context.device;
            tracing::warn!(
                "a queue of {device} was dropped with unfinished work: its memory stays reserved"
            );
            mem::forget(end);
            return false;
        }
        let closed = State { submitted: end.step, ..State::default() };
        let released = mem::replace(&mut *self.lock(), closed);
        drop(released);
        true
    }
}

impl Point {
    /// Whether the step has finished, without blocking.
    pub fn poll(&self) -> Result<bool> {
        Wait::begin(self, Duration::ZERO)?.map_or(Ok(true), |wait| wait.look(Duration::ZERO))
    }

    /// Waits for as long as the context's timeout allows.
    pub fn wait(&self) -> Result<()> {
        self.wait_timeout(self.default_timeout())
    }

    pub fn wait_timeout(&self, timeout: Duration) -> Result<()> {
        let _span = tracing::trace_span!("wait").entered();
        if self.wait_within(timeout)? { Ok(()) } else { Err(self.timed_out(timeout)) }
    }

    /// Waits for whichever of `points` finishes first, each for as long as its context's timeout
    /// allows, and returns its place.
    pub fn wait_any<'a>(points: impl IntoIterator<Item = &'a Self>) -> Result<usize> {
        let _span = tracing::trace_span!("wait").entered();
        let mut waits = Vec::new();
        for point in points {
            match Wait::begin(point, point.default_timeout())? {
                Some(wait) => waits.push(wait),
                None => return Ok(waits.len()),
            }
        }
        require!(!waits.is_empty(), "there is no event to wait for");
        match wait::first_of(&waits)? {
            Outcome::Finished(index) => Ok(index),
            Outcome::TimedOut(index) => Err(waits[index].timeout_error()),
        }
    }

    fn default_timeout(&self) -> Duration {
        self.timeline.context.timeout.unwrap_or(Duration::MAX)
    }

    fn timed_out(&self, timeout: Duration) -> Error {
        self.timeline.context.fail(Error::Timeout(timeout))
    }

    fn wait_within(&self, timeout: Duration) -> Result<bool> {
        let Some(wait) = Wait::begin(self, timeout)? else { return Ok(true) };
        Ok(matches!(wait::first_of(&[wait])?, Outcome::Finished(_)))
    }

    /// Waits as a destructor may: briefly, and keeping errors for later. Returns whether the
    /// device is done with the step, as it also is once lost.
    pub fn settle(&self) -> bool {
        let timeline = &self.timeline;
        let patience = match timeline.stalled.load(Ordering::Relaxed) {
            true => Duration::ZERO,
            false => timeline.context.timeout.map_or(DROP_PATIENCE, |own| own.min(DROP_PATIENCE)),
        };
        // A wait that fails says nothing about the work, so it is worth one more.
        for _ in 0..2 {
            match self.wait_within(patience) {
                Ok(true) => return true,
                Ok(false) => break,
                Err(Error::DeviceLost { .. }) => {
                    timeline.finish(&mut timeline.lock(), self.step);
                    return true;
                }
                Err(error) => timeline.context.report_later(Err(error)),
            }
        }
        timeline.stalled.store(true, Ordering::Relaxed);
        false
    }
}
