//! Command lists that are recorded once and replayed many times.

use std::{
    cell::RefCell,
    collections::HashMap,
    fmt,
    mem::ManuallyDrop,
    sync::Arc,
    time::{SystemTime, UNIX_EPOCH},
};

use zelith_sys::*;

use super::{
    Commands, Event, KernelTime,
    commands::{Command, Operation, Sink},
    timing::{TimedLaunch, kernel_times},
};
use crate::{
    Context, DEVICE_TRACE_TARGET, Kernel, Result,
    error::require,
    ffi::{Caller, call, fetch},
    handles::Owned,
    memory::Allocation,
    pool::Access,
    timeline::{EventSource, List, Signal, State, Timeline, queue_description},
};

/// A list and everything that its commands refer to. The list is dropped first.
struct Recording {
    list: List,
    /// Each allocation once, with the strongest access to it, by address.
    uses: HashMap<usize, (Arc<Allocation>, Access)>,
    kernels: HashMap<ze_kernel_handle_t, Kernel>,
    timestamps: Option<EventSource>,
    timed: Vec<TimedLaunch>,
}

/// Collects [`Commands`] into a [`CommandList`]. Nothing runs while recording.
///
/// Like a Level Zero list, a recorder may move between threads but not be shared by them.
pub struct Recorder {
    recording: RefCell<Recording>,
    context: Context,
}

impl Context {
    /// Starts to record a list.
    pub fn record(&self) -> Result<Recorder> {
        Recorder::new(self, is_device_traced())
    }

    /// Starts to record a list that times each of its launches, for
    /// [`CommandList::kernel_times`].
    pub fn record_timed(&self) -> Result<Recorder> {
        Recorder::new(self, true)
    }
}

fn is_device_traced() -> bool {
    tracing::event_enabled!(target: DEVICE_TRACE_TARGET, tracing::Level::TRACE)
}

impl Recorder {
    fn new(context: &Context, timed: bool) -> Result<Self> {
        let _span = tracing::debug_span!("record").entered();
        let recording = Recording {
            // SAFETY: the group exists, and a `CommandList` drops its recording only when idle.
            list: unsafe { List::recorded(&context.0.raw, context.compute_group()?) }?,
            uses: HashMap::new(),
            kernels: HashMap::new(),
            timestamps: timed.then(|| EventSource::new(true)),
            timed: Vec::new(),
        };
        Ok(Self { recording: RefCell::new(recording), context: context.clone() })
    }

    /// Closes the list, ready to run.
    pub fn finish(self) -> Result<CommandList> {
        let _span = tracing::debug_span!("finish").entered();
        let recording = self.recording.into_inner();
        let raw = &self.context.0.raw;
        let description = queue_description(recording.list.group, 0);
        // SAFETY: the list is open and ours alone. The queue is on the list's group; its fences
        // hold it, and a `CommandList` drops it only when idle.
        let queue = unsafe {
            call!(raw, zeCommandListClose(recording.list.handle))?;
            Owned::new(
                raw,
                fetch!(raw, zeCommandQueueCreate(raw.handle, raw.device.as_raw(), &description))?,
            )
        };
        Ok(CommandList {
            in_use: ManuallyDrop::new((Arc::new(queue), recording)),
            timeline: Timeline::new(raw, None),
            untraced_start: None,
            context: self.context,
        })
    }
}

impl Sink for Recorder {
    fn submit(&self, Command(operation): Command<'_>) -> Result<()> {
        let raw = &self.context.0.raw;
        let recording = &mut *self.recording.borrow_mut();
        raw.alive()?;
        operation.check_queue(raw, recording.list.group)?;
        for (allocation, _) in operation.uses() {
            raw.accept("buffer", &allocation.context.0.raw)?;
        }
        for (allocation, access) in operation.uses() {
            let known = recording.uses.entry(Arc::as_ptr(allocation).addr());
            let (_, strongest) = known.or_insert_with(|| (Arc::clone(allocation), access));
            *strongest = access.max(*strongest);
        }
        let mut timed = None;
        if let Operation::Launch(launch) = &operation {
            let kernel = launch.kernel;
            recording.kernels.entry(kernel.as_raw()).or_insert_with(|| kernel.clone());
            if let Some(source) = &mut recording.timestamps {
                // SAFETY: the recording holds the event for as long as the list refers to it.
                let event = unsafe { source.create(raw) }?;
                timed = Some(TimedLaunch { kernel: kernel.clone(), grid: launch.grid, event });
            }
        }
        let timestamp =
            timed.as_ref().map_or(ze_event_handle_t::NULL, |timed| timed.event.event.handle);
        // SAFETY: a recorder is not `Sync`. The recording holds what the command refers to, and
        // each replay reserves the buffers in the ledger.
        unsafe { operation.append(raw, recording.list.next()?, timestamp) }?;
        recording.timed.extend(timed);
        Ok(())
    }
}

impl Commands for Recorder {}

/// Recorded commands, which one driver call replays. It holds the buffers and kernels they use.
///
/// Between replays the host rewrites pinned inputs with [`write`](crate::Buffer::write), and
/// gets pinned outputs with [`read`](crate::Buffer::read). Both wait for a replay in progress.
///
/// ```no_run
/// use zelith_runtime::{Commands, Context, Device};
///
/// let context = Context::new(&Device::preferred()?)?;
/// let (input, output) = (context.alloc_host::<f32>(4)?, context.alloc_host(4)?);
/// let scratch = context.alloc_device(4)?;
///
/// let recorder = context.record()?;
/// recorder.copy(&scratch, &input)?;
/// recorder.copy(&output, &scratch)?;
/// let mut list = recorder.finish()?;
///
/// for round in 0..100 {
///     input.write()?.fill(round as f32);
///     list.run()?;
///     assert_eq!(output.read()?[0], round as f32);
/// }
/// # Ok::<(), zelith_runtime::Error>(())
/// ```
pub struct CommandList {
    /// Leaked if a replay outlasts the destructor's patience.
    in_use: ManuallyDrop<(Arc<Owned<ze_command_queue_handle_t>>, Recording)>,
    timeline: Arc<Timeline>,
    /// When the replay began whose launches the trace has yet to see.
    untraced_start: Option<SystemTime>,
    context: Context,
}

impl CommandList {
    /// Replays the list and waits for it.
    pub fn run(&mut self) -> Result<()> {
        let _span = tracing::trace_span!("run").entered();
        self.submit()?;
        self.wait_for_replay()
    }

    /// Starts a replay, and returns its fence as an event.
    ///
    /// First the host waits for the previous replay, and for conflicting work of other queues on
    /// the list's buffers. Fails with [`Borrowed`](crate::Error::Borrowed) if a host view
    /// conflicts.
    pub fn submit(&mut self) -> Result<Event> {
        let _span = tracing::trace_span!("submit").entered();
        self.wait_for_replay()?;
        let (queue, recording) = &*self.in_use;
        let (timeline, context) = (&self.timeline, &self.context.0);
        for launch in &recording.timed {
            // SAFETY: the only list that refers to the event is idle.
            unsafe { launch.event.reset() }?;
        }
        let signal = self.next_fence(&mut timeline.lock())?;
        let Signal::Fence { fence, .. } = &*signal else {
            unreachable!("a list's timeline has only fences");
        };

        let uses = recording.uses.values().map(|(allocation, access)| allocation.claim(*access));
        let (mut state, step) = loop {
            let state = timeline.lock();
            let step = state.submitted + 1;
            let Some(blocker) = context.memory.claim(timeline, step, uses.clone(), |_, _| false)?
            else {
                break (state, step);
            };
            drop(state);
            blocker.wait()?;
        };
        state.submitted = step;
        let started = (!recording.timed.is_empty()).then(SystemTime::now);
        let lists = &mut { recording.list.handle };
        // SAFETY: the list is closed and idle, the fence is reset and of this queue, and the ledger
        // reserves the buffers until the fence is set.
        let executed = unsafe {
            call!(
                context.raw,
                zeCommandQueueExecuteCommandLists(queue.handle, 1, lists, fence.handle)
            )
        };
        executed.inspect_err(|_| timeline.finish(&mut state, step))?;
        state.marks.push_back((step, signal));
        drop(state);
        self.untraced_start = started;
        Ok(Event { point: timeline.end() })
    }

    /// Waits for the last replay, and returns the time of each of its launches, in order. The
    /// list must come from [`Context::record_timed`].
    pub fn kernel_times(&mut self) -> Result<Vec<KernelTime>> {
        require!(
            self.in_use.1.timestamps.is_some(),
            "record with `record_timed` to get kernel times"
        );
        require!(self.timeline.end().step > 0, "run the list before asking for its kernel times");
        self.wait_for_replay()?;
        kernel_times(&self.in_use.1.timed)
    }

    fn next_fence(&self, state: &mut State) -> Result<Arc<Signal>> {
        if let Some(signal) = state.recycle()? {
            return Ok(signal);
        }
        let (raw, queue) = (&self.context.0.raw, &self.in_use.0);
        let description = ze_fence_desc_t::default();
        // SAFETY: the fence holds its queue, and stays in `marks` while a replay refers to it.
        let fence =
            unsafe { Owned::new(raw, fetch!(raw, zeFenceCreate(queue.handle, &description))?) };
        Ok(Arc::new(Signal::Fence { fence, _queue: Arc::clone(queue) }))
    }

    fn wait_for_replay(&mut self) -> Result<()> {
        let end = self.timeline.end();
        if !self.timeline.has_finished(end.step) {
            end.wait()?;
        }
        self.context.0.raw.alive()?;
        self.trace_replay();
        Ok(())
    }

    /// Reports the launches of a finished replay, placing the first at the moment of submission.
    fn trace_replay(&mut self) {
        let Some(submitted) = self.untraced_start.take().filter(|_| is_device_traced()) else {
            return;
        };
        let origin = submitted.duration_since(UNIX_EPOCH).unwrap_or_default();
        let times = kernel_times(&self.in_use.1.timed).inspect_err(|error| {
            tracing::debug!("the trace lacks a replay's kernel times: {error}")
        });
        for time in times.unwrap_or_default() {
            tracing::trace!(
                target: DEVICE_TRACE_TARGET,
                kernel = time.name,
                global_size = ?time.grid.global_size(),
                device = self.context.device().info().name,
                context = self.context.as_raw().0.addr(),
                start_unix_ns = (origin + time.start).as_nanos() as u64,
                duration_ns = time.duration.as_nanos() as u64,
            );
        }
    }
}

impl Drop for CommandList {
    fn drop(&mut self) {
        if self.timeline.close() {
            if self.context.0.raw.alive().is_ok() {
                self.trace_replay();
            }
            // SAFETY: the field is not used again, and no replay is in progress.
            unsafe { ManuallyDrop::drop(&mut self.in_use) };
        }
    }
}

impl fmt::Debug for Recorder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Recorder").field(self.context.device()).finish()
    }
}

impl fmt::Debug for CommandList {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("CommandList").field(self.context.device()).finish()
    }
}
