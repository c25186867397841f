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
mod payload;
mod registers;
mod rounding;
mod thread;

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::cost::{Cost, Measurement, Occupancy, Sample};
use crate::isa::{Access, Instruction, Operation, Space};
use crate::{Error, Kernel, Result};
use group::Worker;
pub(crate) use payload::Dispatch;

/// Memory that a kernel may touch.
#[derive(Clone, Copy, Debug)]
pub struct Allocation {
    /// Where the kernel sees it.
    pub address: u64,
    /// Its size.
    pub bytes: usize,
    /// Where this process sees it.
    pub host: usize,
}

/// The value of one parameter.
#[derive(Clone, Copy, Debug)]
pub enum Argument<'a> {
    /// An address in global memory, or 0.
    Pointer(u64),
    /// That many bytes of local memory.
    Local(usize),
    /// A scalar, vector or structure.
    Value(&'a [u8]),
}

/// One run of a kernel.
#[derive(Clone, Copy, Debug)]
pub struct Launch<'a> {
    /// Work-groups in each dimension; none is 0.
    pub group_count: [u32; 3],
    /// Work-items in each dimension of a work-group; none is 0.
    pub group_size: [u32; 3],
    /// One for each parameter.
    pub arguments: &'a [Argument<'a>],
    /// Any other address is an error.
    pub memory: &'a [Allocation],
}

/// How to run it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    /// Whether to count what it does.
    pub costs: bool,
    /// Runs only this many work-groups, or 3 if that is more, and scales their counts. The others'
    /// results are never written.
    pub sample: Option<usize>,
    /// The code is known to work on hardware, so a written rule that the hardware does not enforce
    /// is noted instead of refused.
    pub is_foreign: bool,
    /// A mistake to make on purpose.
    pub misreading: Option<Misreading>,
}

/// A plausible wrong model of the hardware, with which to show that a test would catch it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Misreading {
    /// `dpas` takes its right operand's lanes in the opposite order.
    DpasLaneOrder,
    /// `mach` leaves out what `mul` put in the accumulator.
    Mach,
}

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
    pub fn is_cooperative(&self) -> bool {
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
        let cost = options.costs.then(|| Cost::new(&dispatch, &sample, &total));
        Ok(Outcome { cost, notes: total.notes })
    }
}
