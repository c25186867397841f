//! What a command list holds, and the order in which it runs.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex, OnceLock};

use zelith_sys::ze_kernel_timestamp_data_t;

use crate::allocation::Allocation;
use crate::engine::{Batch, Command};
use crate::migration::Migration;
use crate::sync;

/// The state of an event or a fence.
#[derive(Default)]
pub struct Flag {
    is_set: AtomicBool,
    /// Present for an event of a kernel-timestamp pool.
    pub timestamps: Option<Mutex<ze_kernel_timestamp_data_t>>,
}

impl Flag {
    pub fn new(is_timed: bool) -> Arc<Self> {
        Arc::new(Self { timestamps: is_timed.then(Mutex::default), ..Self::default() })
    }

    pub fn is_set(&self) -> bool {
        self.is_set.load(SeqCst)
    }

    pub fn set(&self, is_set: bool) {
        self.is_set.store(is_set, SeqCst);
        sync::wake();
    }
}

/// Commands that run in order, with what the driver watches around them.
#[derive(Default)]
pub struct Work {
    pub commands: Vec<Command>,
    /// The names of the kernels among them.
    pub kernels: Vec<Arc<str>>,
    pub allocations: Vec<Arc<Allocation>>,
    /// How many times they name another card's memory.
    pub peer_accesses: u64,
    /// The engine's form of `commands`, made when a closed list first runs.
    pub batch: OnceLock<Option<Box<dyn Batch>>>,
}

impl Work {
    pub fn migrations(&self) -> impl Iterator<Item = &Migration> {
        self.allocations.iter().filter_map(|allocation| allocation.migration.as_ref())
    }
}

pub enum Action {
    Work(Work),
    /// Everything before it finishes before anything after it starts.
    Barrier,
    /// A step that also acts as a barrier.
    Other(Step),
}

/// One append call.
pub struct Entry {
    pub waits: Vec<Arc<Flag>>,
    pub action: Action,
    pub signal: Option<Arc<Flag>>,
}

#[derive(Clone)]
pub enum Step {
    Wait(Arc<Flag>),
    Run(Arc<Work>),
    /// Notes the start time for the next `Signal`.
    StartClock,
    Signal(Arc<Flag>),
    Reset(Arc<Flag>),
    WriteGlobalTimestamp(usize),
    /// Writes each event's kernel timestamps to its address.
    WriteKernelTimestamps(Vec<(Arc<Flag>, usize)>),
}

/// Orders a list's entries, and merges neighbouring work so that an engine can replay it as one.
///
/// Unless the list is in order, commands with no barrier or wait between them run last to first.
/// A GPU may overlap them in any way; this way a missing barrier always shows.
pub fn schedule(mut entries: Vec<Entry>, is_in_order: bool) -> Vec<Step> {
    if !is_in_order {
        let is_work = |entry: &Entry| matches!(entry.action, Action::Work(_));
        for unordered in entries.chunk_by_mut(|earlier, later| {
            is_work(earlier) && is_work(later) && later.waits.is_empty()
        }) {
            let waits = std::mem::take(&mut unordered[0].waits);
            unordered.reverse();
            unordered[0].waits = waits;
        }
    }
    let mut steps = Vec::new();
    for Entry { waits, action, signal } in entries {
        steps.extend(waits.into_iter().map(Step::Wait));
        if signal.as_ref().is_some_and(|event| event.timestamps.is_some()) {
            steps.push(Step::StartClock);
        }
        match action {
            Action::Work(work) => add_work(&mut steps, work),
            Action::Barrier => {}
            Action::Other(step) => steps.push(step),
        }
        steps.extend(signal.map(Step::Signal));
    }
    steps
}

fn add_work(steps: &mut Vec<Step>, work: Work) {
    if let Some(Step::Run(last)) = steps.last_mut()
        && let Some(last) = Arc::get_mut(last)
    {
        last.commands.extend(work.commands);
        last.kernels.extend(work.kernels);
        last.allocations.extend(work.allocations);
        last.peer_accesses += work.peer_accesses;
    } else {
        steps.push(Step::Run(Arc::new(work)));
    }
}
