//! What the runs of an executable did, and what they cost.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use super::compiled::{Compiled, Form};
use crate::Device;
use crate::execution::Times;
use crate::schedule::{Action, Schedule};
use crate::stopwatch::{median, milliseconds};

/// How many of the latest runs the median is taken over.
const TIMED_RUNS: usize = 4096;

/// An account of an [`Executable`](crate::Executable)'s runs so far. Sizes and counts are those of
/// the latest, summed over the GPUs that each had a plan in it.
#[derive(Clone, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Report {
    /// The device's name.
    pub device: String,
    /// Kernel launches in one run; on the CPU, its steps.
    pub launches: usize,
    /// The nodes that the host computed in any run on a GPU, or for which it read a computed value.
    pub host_ops: Vec<String>,
    /// Each weight that [`Options::precision`](crate::Options::precision) has spoilt, and each
    /// output that was not finite under it in any run, in words that end in advice.
    pub precision_warnings: Vec<String>,
    /// How many modules this process has compiled from SPIR-V, rather than found in the cache.
    pub kernels_compiled: u64,
    /// The memory for results between nodes.
    pub arena_bytes: usize,
    /// The memory that kernels need besides, for partial sums and repacked operands.
    pub scratch_bytes: usize,
    /// The memory for weights and other constants.
    pub weight_bytes: usize,
    /// How many runs there have been.
    pub runs: u64,
    /// The median time from inputs to outputs, with the host's work but without compilation. Runs
    /// that only queue their work do not count, and without any other it is 0.
    pub median_ms: f64,
    /// Each tile or device that did work.
    pub shares: Vec<Share>,
    /// How the latest run was split among several GPUs.
    pub split: Sharing,
    /// Why it was not split by batch, where there are several GPUs.
    pub not_by_batch: Option<String>,
}

/// How a run was split among several GPUs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[cfg_attr(feature = "serde", serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum Sharing {
    /// The first or only one did it all.
    None,
    /// Each ran the whole computation on its own rows.
    Batch,
    /// The first ran the computation, and shared out its large operations.
    Operations,
}

/// The part that one tile or device had in the runs.
#[derive(Clone, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Share {
    /// Its place among the device's [members](Device::members).
    pub index: usize,
    /// Its name.
    pub device: String,
    /// Its part of the arithmetic of all runs, from 0 to 1.
    pub fraction: f64,
    /// Its part of the arithmetic of the latest run. A split by speed changes it between runs.
    pub latest_fraction: f64,
    /// How long it was waited for, over all runs.
    pub busy_ms: f64,
}

#[derive(Default)]
pub(super) struct Tally {
    pub host_ops: BTreeSet<String>,
    /// What the latest run went through: one graph, or each stretch of a model that is cut.
    latest: Vec<Arc<Compiled>>,
    runs: u64,
    times: VecDeque<Duration>,
    /// Each member's arithmetic, and how long it was waited for.
    members: Vec<(f64, Duration)>,
}

impl Tally {
    pub fn count(&mut self, compiled: Vec<Arc<Compiled>>, times: Option<Times>) {
        self.runs += 1;
        for Compiled { work, .. } in compiled.iter().map(Arc::as_ref) {
            self.members.resize(work.len(), Default::default());
            self.members.iter_mut().zip(work).for_each(|(sums, work)| sums.0 += work);
        }
        self.latest = compiled;
        let Some(Times { whole, busy }) = times else { return };
        self.members.iter_mut().zip(busy).for_each(|(sums, busy)| sums.1 += busy);
        self.times.push_back(whole);
        if self.times.len() > TIMED_RUNS {
            self.times.pop_front();
        }
    }

    pub fn report(&self, device: &Device, precision_warnings: Vec<String>) -> Report {
        let (mut launches, mut arena_bytes, mut scratch_bytes) = (0, 0, 0);
        let mut weights = HashMap::new();
        for compiled in &self.latest {
            let (mut arenas, mut scratch) = (0, 0);
            for (member, prepared) in compiled.form.plans() {
                let (plan, schedule) = (&prepared.plan, prepared.schedule.as_ref());
                launches += schedule.map_or(plan.steps.len(), Schedule::launches);
                arenas += plan.arenas.iter().sum::<usize>();
                scratch += schedule.map_or(0, |schedule| schedule.scratch.iter().sum());
                weights.extend(plan.constants.iter().map(|it| ((member, it.id()), it.bytes())));
            }
            // Stretches run one after another, in the same memory.
            arena_bytes = arena_bytes.max(arenas);
            scratch_bytes = scratch_bytes.max(scratch);
        }
        let total_work = |compiled: &&Arc<Compiled>| compiled.work.iter().sum::<f64>();
        let largest = self.latest.iter().max_by(|a, b| total_work(a).total_cmp(&total_work(b)));
        let (split, not_by_batch) = match largest {
            Some(compiled) => sharing(&compiled.form),
            None => (Sharing::None, None),
        };
        Report {
            device: device.name().to_owned(),
            launches,
            host_ops: self.host_ops.iter().cloned().collect(),
            precision_warnings,
            kernels_compiled: zelith_runtime::modules_compiled(),
            arena_bytes,
            scratch_bytes,
            weight_bytes: weights.values().sum(),
            runs: self.runs,
            median_ms: milliseconds(median(self.times.iter().copied().collect())),
            shares: self.shares(device),
            split,
            not_by_batch,
        }
    }

    fn shares(&self, device: &Device) -> Vec<Share> {
        let total: f64 = self.members.iter().map(|(work, _)| work).sum();
        let latest_total: f64 = self.latest.iter().flat_map(|compiled| &compiled.work).sum();
        let latest = |member: usize| -> f64 {
            self.latest.iter().map(|compiled| compiled.work[member] / latest_total).sum()
        };
        let share = |(index, &(work, busy)): (usize, &(f64, Duration))| Share {
            index,
            device: device.members()[index].name().to_owned(),
            fraction: work / total,
            latest_fraction: latest(index),
            busy_ms: milliseconds(busy),
        };
        self.members.iter().enumerate().map(share).filter(|share| share.fraction > 0.0).collect()
    }
}

/// How a graph is split among several GPUs, and why not by batch.
fn sharing(form: &Form) -> (Sharing, Option<String>) {
    let Form::Whole(prepared, why) = form else { return (Sharing::Batch, None) };
    let is_split = prepared.actions().any(|action| matches!(action, Action::Split(_)));
    (if is_split { Sharing::Operations } else { Sharing::None }, why.clone())
}
