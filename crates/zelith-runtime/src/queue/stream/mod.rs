//! Streams: queues that hand each command to the device at once.

mod across;
mod relay;
mod transfer;

use std::{
    fmt,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use bytemuck::Pod;
use zelith_sys::*;

use super::{
    Arg, Commands, Event,
    commands::{Command, Operation, Sink},
};
use crate::{
    Buffer, Context, DeviceBuffer, QueueGroup, Result,
    error::require,
    ffi::{Caller, call},
    memory::Allocation,
    pool::Access,
    timeline::{List, Point, Signal, State, Timeline},
};
pub use across::Route;
use relay::Relay;
use transfer::Staging;

/// A stream places a mark after this many commands, so that it learns of their end.
const CHECKPOINT_STEPS: u64 = 1024;
/// At a checkpoint it waits until the device is at most this far behind, which bounds the memory
/// that queued commands take.
const MAX_LEAD_STEPS: u64 = 4 * CHECKPOINT_STEPS;
/// The driver keeps the pattern of each fill until the stream is idle. Past this many, it is made so.
const MAX_FILL_PATTERNS: u32 = 1024;
/// How long the driver may take to see for itself that a stream is idle.
const CLEAN_UP_PATIENCE: Duration = Duration::from_millis(2);

/// An in-order queue that starts each of its [`Commands`] without waiting for it.
///
/// Where two streams use one buffer and either writes it, the later command waits on the device
/// for the earlier. Otherwise streams on different engines overlap. Those on one engine may share
/// its ring, where a command that waits holds back all that were queued after it. Threads may share
/// a stream.
///
/// Dropping a stream waits for its work, but no longer than five seconds or the context's
/// timeout. What is still in use after that is leaked.
///
/// ```no_run
/// # let context = zelith_runtime::Context::new(&zelith_runtime::Device::preferred()?)?;
/// use zelith_runtime::Commands;
///
/// let (first, second) = (context.stream()?, context.copy_stream()?);
/// let (source, copy) = (first.alloc::<u32>(1024)?, second.alloc::<u32>(1024)?);
/// first.fill(&source, 7)?;
/// second.copy(&copy, &source)?; // Waits for the fill, with no event.
/// assert_eq!(second.to_vec(&copy)?, [7; 1024]);
/// # Ok::<(), zelith_runtime::Error>(())
/// ```
pub struct Stream {
    context: Context,
    timeline: Arc<Timeline>,
    group: QueueGroup,
    staging: Mutex<Staging>,
    relay: Mutex<Option<Relay>>,
}

impl Context {
    /// Creates a stream that runs kernels and copies.
    pub fn stream(&self) -> Result<Stream> {
        self.stream_on(self.compute_group()?.ordinal, 0)
    }

    /// Creates a stream on a copy engine, whose copies overlap other streams' kernels. On a
    /// device without one, it is an ordinary stream.
    pub fn copy_stream(&self) -> Result<Stream> {
        let groups = &self.device().info().queue_groups;
        match groups.iter().find(|group| group.copy && !group.compute && group.engines > 0) {
            Some(group) => self.stream_on(group.ordinal, 0),
            None => self.stream(),
        }
    }

    /// Creates a stream on one engine of the [queue group](crate::DeviceInfo::queue_groups)
    /// `ordinal`.
    pub fn stream_on(&self, ordinal: u32, engine: u32) -> Result<Stream> {
        let _span = tracing::debug_span!("stream", ordinal, engine).entered();
        let group = self.queue_group(ordinal)?;
        require!(
            engine < group.engines,
            "queue group {ordinal} has only {} engines",
            group.engines
        );
        // SAFETY: the engine exists, and the timeline releases the list only when it is idle.
        let list = unsafe { List::immediate(&self.0.raw, group, engine) }?;
        Stream::around(self, list)
    }

    fn queue_group(&self, ordinal: u32) -> Result<QueueGroup> {
        self.0.raw.alive()?;
        let group = self.device().info().queue_groups.get(ordinal as usize).copied();
        group.ok_or_else(|| self.device().lacks(format!("queue group {ordinal}")))
    }

    pub(super) fn compute_group(&self) -> Result<QueueGroup> {
        let group = self.device().info().queue_groups.iter().find(|group| group.compute);
        self.queue_group(group.ok_or_else(|| self.device().lacks("running kernels"))?.ordinal)
    }
}

impl Stream {
    fn around(context: &Context, list: List) -> Result<Self> {
        let stream = Self {
            context: context.clone(),
            group: list.group,
            timeline: Timeline::new(&context.0.raw, Some(list)),
            staging: Mutex::default(),
            relay: Mutex::default(),
        };
        // Until a list has had a barrier that signals an event, Intel's driver does its small copies
        // on the host, after an endless wait for all earlier commands. So the first step is a mark.
        let mut state = stream.timeline.lock();
        state.submitted = 1;
        stream.mark_end(&mut state).inspect_err(|_| stream.timeline.finish(&mut state, 1))?;
        drop(state);
        Ok(stream)
    }

    /// Queues on an immediate command list that another library owns. It is not destroyed here.
    ///
    /// # Safety
    /// `list` is an immediate list of `context` and its device, on the queue group `ordinal`, and
    /// outlives the work queued here. No other thread appends to it during a call on the stream,
    /// its events, or the buffers that it has used.
    pub unsafe fn from_raw(
        context: &Context,
        list: ze_command_list_handle_t,
        ordinal: u32,
    ) -> Result<Self> {
        let group = context.queue_group(ordinal)?;
        // SAFETY: the caller vouches for the list. Barriers order it, whatever its flags.
        let list = unsafe { List::around(&context.0.raw, list, group, false, None) };
        Self::around(context, list)
    }

    /// The context that it belongs to.
    pub fn context(&self) -> &Context {
        &self.context
    }

    /// The engines that it runs on.
    pub fn queue_group(&self) -> QueueGroup {
        self.group
    }

    /// Whether the driver itself orders what [`with_raw`](Self::with_raw) appends. It does from
    /// Level Zero 1.7 on, but is not known to for a stream made by [`from_raw`](Self::from_raw).
    pub fn is_natively_ordered(&self) -> bool {
        self.timeline.lock().stream.as_ref().is_some_and(|(list, _)| list.in_order)
    }

    /// As [`Context::alloc_device`], but may also reuse memory that only this stream's queued
    /// work still touches. A loop that allocates, launches and drops therefore needs no waits,
    /// and its memory stays flat.
    pub fn alloc<T: Pod>(&self, len: usize) -> Result<DeviceBuffer<T>> {
        Buffer::allocate(&self.context, len, Some(&self.timeline))
    }

    /// Returns an event that completes with everything queued so far.
    pub fn event(&self) -> Result<Event> {
        let _span = tracing::trace_span!("event").entered();
        let point = self.timeline.end();
        self.timeline.mark(&mut self.timeline.lock(), point.step)?;
        Ok(Event { point })
    }

    /// Makes later commands wait for `event`, which belongs to the same context. The device waits
    /// for a stream's event; the host waits for a [`CommandList`](crate::CommandList)'s.
    pub fn wait_for(&self, event: &Event) -> Result<()> {
        let _span = tracing::trace_span!("wait_for").entered();
        self.context.0.raw.accept("event", &event.point.timeline.context)?;
        self.follow(&event.point)
    }

    /// Blocks until everything queued so far has finished, or the context's timeout passes.
    /// The driver then prints what kernels gave to `printf`.
    pub fn synchronize(&self) -> Result<()> {
        let _span = tracing::trace_span!("synchronize").entered();
        self.drain()?;
        self.context.0.raw.take_unreported()
    }

    /// Waits for the work so far, and lets the driver clean up after it.
    fn drain(&self) -> Result<()> {
        let end = self.timeline.end();
        end.wait()?;
        self.timeline.lock().clean_up_after(end.step, CLEAN_UP_PATIENCE)
    }

    /// Lets another library append to the stream's Level Zero list, as one command that uses
    /// `buffers`: it is ordered and tracked like a launch with those arguments.
    ///
    /// `append` runs under the stream's lock, so it must not call into this crate.
    ///
    /// # Safety
    /// The appended work keeps the rules of [`Commands::launch`], and whatever else it refers to
    /// lives until it has run. Nothing appends to the list after `append` returns.
    pub unsafe fn with_raw<R>(
        &self,
        buffers: &[Arg<'_>],
        append: impl FnOnce(ze_command_list_handle_t) -> R,
    ) -> Result<R> {
        let _span = tracing::trace_span!("with_raw").entered();
        let mut state = self.begin_step(buffers.iter().flat_map(Arg::uses))?;
        Ok(append(list_of(&mut state).next()?))
    }

    /// Locks the stream and enters a new step in the ledger, once it is ordered after every
    /// conflicting use of its buffers.
    fn begin_step<'a>(
        &self,
        uses: impl Iterator<Item = (&'a Arc<Allocation>, Access)> + Clone,
    ) -> Result<MutexGuard<'_, State>> {
        let (timeline, context) = (&self.timeline, &self.context.0);
        let claims = uses.map(|(allocation, access)| allocation.claim(access));
        loop {
            context.raw.alive()?;
            let mut state = timeline.lock();
            let marked = state.marks.back().map_or(0, |(step, _)| *step);
            let unmarked_since = state.submitted.saturating_sub(CHECKPOINT_STEPS);
            if marked < unmarked_since && !timeline.has_finished(unmarked_since) {
                self.mark_end(&mut state)?;
            }
            let overdue = state.submitted.saturating_sub(MAX_LEAD_STEPS);
            if !timeline.has_finished(overdue) {
                drop(state);
                Point { timeline: Arc::clone(timeline), step: overdue }.wait()?;
                continue;
            }

            let step = state.submitted + 1;
            let is_ordered = |other: &_, step| {
                let mut follows = state.follows.iter();
                follows.any(|point| Arc::ptr_eq(&point.timeline, other) && point.step >= step)
            };
            let Some(blocker) = context.memory.claim(timeline, step, claims.clone(), is_ordered)?
            else {
                state.submitted = step;
                return Ok(state);
            };
            // Holding one stream's lock while taking another's could deadlock.
            drop(state);
            self.follow(&blocker)?;
        }
    }

    /// Orders all later commands after `point`.
    fn follow(&self, point: &Point) -> Result<()> {
        let (other, context) = (&point.timeline, &self.context.0.raw);
        if Arc::ptr_eq(other, &self.timeline) {
            return Ok(());
        }
        let Some((marked, signal)) = other.mark(&mut other.lock(), point.step)? else {
            return Ok(());
        };
        let Signal::Event(raw) = &*signal else {
            return point.wait();
        };
        let mut event = raw.event.handle;
        let mut state = self.timeline.lock();
        let list = list_of(&mut state).next()?;
        state.submitted += 1;
        let step = state.submitted;
        state.awaited.push_back((step, signal));
        // SAFETY: the lock keeps other threads off the list. The event is of this context, is
        // already queued to be set, and cannot be reset or destroyed while `awaited` holds it.
        unsafe { call!(context, zeCommandListAppendWaitOnEvents(list, 1, &mut event)) }?;
        match state.follows.iter_mut().find(|known| Arc::ptr_eq(&known.timeline, other)) {
            Some(known) => known.step = known.step.max(marked),
            None => state.follows.push(Point { timeline: Arc::clone(other), step: marked }),
        }
        Ok(())
    }

    /// Marks the latest step, so that a wait for it need not cover later ones.
    fn mark_end(&self, state: &mut State) -> Result<()> {
        self.timeline.mark(state, state.submitted).map(drop)
    }
}

fn list_of(state: &mut State) -> &mut List {
    &mut state.stream.as_mut().expect("a stream is open until it is dropped").0
}

impl Sink for Stream {
    fn submit(&self, Command(operation): Command<'_>) -> Result<()> {
        let context = &self.context.0.raw;
        operation.check_queue(context, self.group)?;
        let has_pattern = matches!(operation, Operation::Fill { pattern, .. } if pattern.len() > 1);
        if has_pattern && list_of(&mut self.timeline.lock()).fill_patterns() >= MAX_FILL_PATTERNS {
            self.drain()?;
        }
        let mut state = self.begin_step(operation.uses())?;
        let step = state.submitted;
        if has_pattern {
            list_of(&mut state).count_fill_pattern();
        }
        if let Some(kernel) = operation.kernel() {
            state.kernels.entry(kernel.as_raw()).or_insert_with(|| (step, kernel.clone())).0 = step;
        }
        let list = list_of(&mut state).next()?;
        // SAFETY: the lock keeps other threads off the list; the ledger reserves the buffers, and
        // `kernels` the kernel, until this step has finished.
        unsafe { operation.append(context, list, ze_event_handle_t::NULL) }?;
        // A kernel that needs this copy should not also wait for the copies queued after it.
        if !self.group.compute {
            self.mark_end(&mut state)?;
        }
        Ok(())
    }
}

impl Commands for Stream {}

impl Drop for Stream {
    fn drop(&mut self) {
        self.timeline.close();
    }
}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Stream").field(self.context.device()).field(&self.group).finish()
    }
}
