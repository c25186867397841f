//! Runs a launch: its work-groups side by side on every core, and each one's threads in turns.
//!
//! Every instruction finishes before the next begins, so the scoreboard is not checked.

mod alu;
mod atomic;
mod barrier;
mod block2d;
mod control;
mod float;
mod group;
mod integer;
mod matrix;
mod memory;
mod message;
mod registers;
mod rounding;
mod sources;
mod thread;

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::cost::{Cost, Measurement, Occupancy, Sample};
use crate::dispatch::Dispatch;
use crate::isa::{Access, Instruction, Operation, Space};
use crate::launch::{Launch, Options};
use crate::{Error, Kernel, Result};
use group::Worker;

/// What a launch leaves besides its results.
#[derive(Debug)]
pub struct Outcome {
    /// If it was asked for.
    pub cost: Option<Cost>,
    /// The rules that foreign code broke.
    pub notes: BTreeSet<&'static str>,
}

impl Dispatch<'_> {
    /// Intel promises no progress to a work-group that waits for another, but oneDNN does wait, through
    /// atomic counters, in launches that fit on the GPU at once. All their groups run side by side.
    fn is_cooperative(&self) -> bool {
        let is_global_atomic = |instruction: &Instruction| match &instruction.operation {
            Operation::Message(message) => {
                matches!(message.access, Access::Atomic(..)) && message.space != Space::Local
            }
            _ => false,
        };
        self.options.is_foreign
            && self.groups() <= Occupancy::new(self).resident_groups()
            && self.kernel.instructions.iter().any(is_global_atomic)
    }
}

impl Kernel {
    /// Runs to the end.
    ///
    /// # Safety
    /// Each allocation's `host` range must be writable until this returns. Races on it, among the
    /// kernel's work-groups or with other threads, are the caller's to rule out.
    pub unsafe fn run(&self, launch: &Launch, options: &Options) -> Result<Outcome> {
        let fault = |problem| Error::Fault { kernel: self.info.name.clone(), problem };
        let dispatch = Dispatch::new(self, launch, *options).map_err(fault)?;
        let is_cooperative = dispatch.is_cooperative();
        let sample = Sample::new(dispatch.groups(), options.sample.filter(|_| !is_cooperative));
        let next = AtomicUsize::new(0);
        let work = || {
            let mut worker = Worker::new(&dispatch);
            let mut measurement = Measurement::default();
            while let Some((group, weight)) = sample.get(next.fetch_add(1, Relaxed))
                && !dispatch.has_failed.load(Relaxed)
            {
                worker.run(group).inspect_err(|_| dispatch.has_failed.store(true, Relaxed))?;
                if options.costs {
                    measurement.add(std::mem::take(&mut worker.tally), weight);
                }
            }
            Ok(worker.finish(measurement))
        };
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let workers = if is_cooperative { sample.len() } else { cores.min(sample.len()) };
        let results: Vec<crate::Step<Measurement>> = std::thread::scope(|scope| {
            let helpers: Vec<_> = (1..workers).map(|_| scope.spawn(work)).collect();
            let own = work();
            let join = |helper: std::thread::ScopedJoinHandle<_>| {
                helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            };
            [own].into_iter().chain(helpers.into_iter().map(join)).collect()
        });
        let mut total = Measurement::default();
        for result in results {
            total.merge(result.map_err(fault)?);
        }
        let cost = options.costs.then(|| Cost::new(&dispatch, &sample, &total, is_cooperative));
        Ok(Outcome { cost, notes: total.notes })
    }
}
