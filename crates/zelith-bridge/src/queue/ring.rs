//! The ring that all queues of one engine share. While a command there waits for an event, nothing
//! that was submitted after it starts, whichever queue it came through.
//!
//! Queues that do not wait still run side by side, so that a missing wait shows.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use zelith_error::lock;

use super::{Action, Entry, Flag, Job, Step};
use crate::device::Device;

/// One flag for each wait in the ring, which is set when that wait is over.
type Stalls = Arc<Mutex<Vec<Arc<Flag>>>>;

/// By the device's address, the queue group and the index in it.
static RINGS: Mutex<BTreeMap<(usize, u32, u32), Stalls>> = Mutex::new(BTreeMap::new());

/// One queue's way into its engine's ring.
pub struct Ring {
    stalls: Stalls,
    /// Those of the stalls that this queue causes.
    own: Mutex<Vec<Arc<Flag>>>,
}

impl Ring {
    pub fn join(device: &Arc<Device>, ordinal: u32, index: u32) -> Self {
        let engine = (Arc::as_ptr(device).addr(), ordinal, index);
        let stalls = match device.profile().is_native() {
            true => Stalls::default(),
            false => lock(&RINGS).entry(engine).or_default().clone(),
        };
        Self { stalls, own: Mutex::default() }
    }

    /// `jobs`, behind the waits that other queues have in the ring.
    pub fn admit(&self, jobs: impl IntoIterator<Item = Job>) -> Vec<Job> {
        let (mut stalls, mut own) = (lock(&self.stalls), lock(&self.own));
        stalls.retain(|stall| !stall.is_set());
        own.retain(|stall| !stall.is_set());
        let is_foreign = |stall: &&Arc<Flag>| !own.iter().any(|own| Arc::ptr_eq(own, stall));
        let mut ahead: Vec<_> = stalls.iter().filter(is_foreign).cloned().collect();
        let mut new_stall = || {
            let stall = Flag::new(false);
            stalls.push(stall.clone());
            own.push(stall.clone());
            stall
        };

        let mut admitted = Vec::new();
        for job in jobs {
            match job {
                Job::Entry(mut entry) => {
                    if entry.waits.iter().any(|event| !event.is_set()) {
                        let (waits, signal) = (entry.waits.clone(), Some(new_stall()));
                        admitted.push(Job::Entry(Entry { waits, action: Action::Barrier, signal }));
                    }
                    entry.waits.append(&mut ahead);
                    admitted.push(Job::Entry(entry));
                }
                Job::List(steps) => {
                    if !ahead.is_empty() {
                        admitted.push(Job::List(ahead.drain(..).map(Step::Wait).collect()));
                    }
                    let waits = |step: &Step| matches!(step, Step::Wait(event) if !event.is_set());
                    let stall = steps.iter().any(waits).then(&mut new_stall);
                    admitted.push(Job::List(steps));
                    admitted.extend(stall.map(Job::Fence));
                }
                Job::Fence(_) => admitted.push(job),
            }
        }
        admitted
    }
}

impl Drop for Ring {
    fn drop(&mut self) {
        lock(&self.own).iter().for_each(|stall| stall.set(true));
    }
}
