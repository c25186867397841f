//! An asynchronous queue: clients submit, and one worker thread feeds an engine's stream.

mod plan;
mod ring;
mod worker;

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;

pub use plan::{Action, Entry, Flag, Step, Work, schedule};
use ring::Ring;
use zelith_error::{lock, unpoisoned};
use zelith_sys::*;

use crate::abi::{Status, demand};
use crate::device::{Device, wait_for};
use crate::sync;

pub enum Job {
    /// Appended to an immediate list.
    Entry(Entry),
    /// A closed list.
    List(Arc<[Step]>),
    Fence(Arc<Flag>),
}

struct Shared {
    device: Arc<Device>,
    is_in_order: bool,
    is_copy_engine: bool,
    inbox: Mutex<Vec<Job>>,
    doorbell: Condvar,
    submitted: AtomicU64,
    finished: AtomicU64,
    is_closed: AtomicBool,
    has_stopped: AtomicBool,
}

pub struct Queue {
    shared: Arc<Shared>,
    ring: Ring,
    is_synchronous: bool,
}

impl Queue {
    pub fn new(device: &Arc<Device>, desc: &ze_command_queue_desc_t) -> Status<Self> {
        device.card.check()?;
        let group = device.queue_group(desc.ordinal)?;
        demand(desc.index < group.queues, "the queue group has no queue of that index")?;
        let shared = Arc::new(Shared {
            device: device.clone(),
            is_in_order: honours_in_order(desc.flags & ZE_COMMAND_QUEUE_FLAG_IN_ORDER),
            is_copy_engine: !group.computes,
            inbox: Mutex::default(),
            doorbell: Condvar::new(),
            submitted: AtomicU64::new(0),
            finished: AtomicU64::new(0),
            is_closed: AtomicBool::new(false),
            has_stopped: AtomicBool::new(false),
        });
        let (stream, for_worker) = (device.card.engine.stream()?, shared.clone());
        // The CPU engine runs work-groups on this thread too, with their private memory on its stack.
        let thread = std::thread::Builder::new().name("zelith-bridge".into()).stack_size(64 << 20);
        thread
            .spawn(move || worker::run(&for_worker, stream))
            .map_err(|_| ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY)?;
        Ok(Self {
            shared,
            ring: Ring::join(device, desc.ordinal, desc.index),
            is_synchronous: desc.mode == ZE_COMMAND_QUEUE_MODE_SYNCHRONOUS,
        })
    }

    pub fn submit(&self, jobs: impl IntoIterator<Item = Job>) -> Status {
        let Shared { device, inbox, submitted, doorbell, .. } = &*self.shared;
        device.card.check()?;
        device.check_residency()?;
        let jobs = self.ring.admit(jobs);
        let mut inbox = lock(inbox);
        let before = inbox.len();
        inbox.extend(jobs);
        submitted.fetch_add((inbox.len() - before) as u64, SeqCst);
        drop(inbox);
        doorbell.notify_one();
        if self.is_synchronous { self.synchronize(u64::MAX) } else { Ok(()) }
    }

    pub fn is_in_order(&self) -> bool {
        self.shared.is_in_order
    }

    /// Waits for everything submitted so far.
    pub fn synchronize(&self, nanoseconds: u64) -> Status {
        let Shared { device, submitted, finished, .. } = &*self.shared;
        let goal = submitted.load(SeqCst);
        wait_for(std::slice::from_ref(&device.card), nanoseconds, || {
            finished.load(SeqCst) >= goal
        })?;
        device.card.check()
    }
}

/// Older drivers do not know the in-order flags, and ignore them.
pub fn honours_in_order(flag: u32) -> bool {
    flag != 0 && crate::settings::SETTINGS.has_in_order_lists()
}

impl Drop for Queue {
    fn drop(&mut self) {
        let inbox = lock(&self.shared.inbox);
        self.shared.is_closed.store(true, SeqCst);
        drop(inbox);
        self.shared.doorbell.notify_one();
        sync::wake();
        // The engine must be idle before the process exits, but a kernel may spin for ever.
        sync::wait(Duration::from_secs(5), || self.shared.has_stopped.load(SeqCst));
    }
}

impl Shared {
    /// Blocks until more than `taken` jobs have been submitted; false if the queue closes first.
    fn await_jobs(&self, taken: u64) -> bool {
        let has_jobs = || self.submitted.load(SeqCst) > taken;
        let is_due = || has_jobs() || self.is_closed.load(SeqCst);
        if !sync::spin(Duration::MAX, is_due) {
            drop(unpoisoned(self.doorbell.wait_while(lock(&self.inbox), |_| !is_due())));
        }
        has_jobs()
    }
}
