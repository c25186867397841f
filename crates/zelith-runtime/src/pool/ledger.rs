//! Who is using each block: the record on which the crate's safety rests.
//!
//! Work is written down before the driver sees it, and struck out only when the device has been
//! seen to finish it. Nothing depends on a destructor, so `mem::forget` can only leak.

use std::sync::Arc;

use crate::{
    Error, Result,
    timeline::{Point, Timeline},
};

/// What is done to memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Access {
    Read,
    /// Reads and writes.
    Write,
}

/// The last steps of one timeline that used a block. Step 0 is always complete.
struct DeviceUse {
    timeline: Arc<Timeline>,
    last: u64,
    last_write: u64,
}

/// The users of one block.
pub(super) struct Entry {
    device: Vec<DeviceUse>,
    host_readers: usize,
    host_writer: bool,
    /// Shared memory migrates, so the host and the device may not even read it together.
    migrates: bool,
}

impl Entry {
    /// An unfinished step that must come before `access`, and that `is_ordered` does not excuse.
    pub fn blocker(
        &self,
        access: Access,
        is_ordered: impl Fn(&Arc<Timeline>, u64) -> bool,
    ) -> Option<Point> {
        self.device.iter().find_map(|DeviceUse { timeline, last, last_write }| {
            let step = if access == Access::Write { *last } else { *last_write };
            let blocks = !timeline.has_finished(step) && !is_ordered(timeline, step);
            blocks.then(|| Point { timeline: Arc::clone(timeline), step })
        })
    }

    /// On each timeline, the last unfinished step that uses the block.
    pub fn pending(&self) -> impl Iterator<Item = Point> {
        let unfinished =
            self.device.iter().filter(|known| !known.timeline.has_finished(known.last));
        unfinished.map(|known| Point { timeline: Arc::clone(&known.timeline), step: known.last })
    }

    /// Fails if a view of the host conflicts with `access` by the device.
    pub fn admit_device(&self, access: Access) -> Result<()> {
        self.admit(self.across_the_bus(access))
    }

    pub fn record_device(&mut self, timeline: &Arc<Timeline>, step: u64, access: Access) {
        let written = if access == Access::Write { step } else { 0 };
        match self.device.iter_mut().find(|known| Arc::ptr_eq(&known.timeline, timeline)) {
            Some(known) => (known.last, known.last_write) = (step, known.last_write.max(written)),
            None => {
                self.device.retain(|known| !known.timeline.has_finished(known.last));
                let timeline = Arc::clone(timeline);
                self.device.push(DeviceUse { timeline, last: step, last_write: written });
            }
        }
    }

    /// Lends the block to the host, or returns the step to wait for before trying again.
    pub fn lend_to_host(&mut self, access: Access) -> Result<Option<Point>> {
        self.admit(access)?;
        let blocker = self.blocker(self.across_the_bus(access), |_, _| false);
        match (&blocker, access) {
            (Some(_), _) => {}
            (None, Access::Read) => self.host_readers += 1,
            (None, Access::Write) => self.host_writer = true,
        }
        Ok(blocker)
    }

    pub fn return_from_host(&mut self, access: Access) {
        match access {
            Access::Read => self.host_readers -= 1,
            Access::Write => self.host_writer = false,
        }
    }

    /// Clears views that were forgotten. They borrowed a buffer that no longer exists.
    pub fn end_host_views(&mut self) {
        (self.host_readers, self.host_writer) = (0, false);
    }

    fn admit(&self, access: Access) -> Result<()> {
        if self.host_writer || (self.host_readers > 0 && access == Access::Write) {
            return Err(Error::Borrowed);
        }
        Ok(())
    }

    fn across_the_bus(&self, access: Access) -> Access {
        if self.migrates { Access::Write } else { access }
    }
}

/// An entry for each block of a context.
#[derive(Default)]
pub(super) struct Ledger {
    pub entries: Vec<Entry>,
    vacant: Vec<usize>,
}

impl Ledger {
    pub fn open(&mut self, migrates: bool) -> usize {
        let entry = Entry {
            // Room for a copy stream, a compute stream and a list, so that launches allocate nothing.
            device: Vec::with_capacity(3),
            host_readers: 0,
            host_writer: false,
            migrates,
        };
        match self.vacant.pop() {
            Some(index) => {
                self.entries[index] = entry;
                index
            }
            None => {
                self.entries.push(entry);
                self.entries.len() - 1
            }
        }
    }

    pub fn close(&mut self, index: usize) {
        self.entries[index].device.clear();
        self.vacant.push(index);
    }
}
