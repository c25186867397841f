//! What the runs of an executable did, and what they cost.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use super::plans::{Form, Variant};
use crate::Device;
use crate::execution::Times;
use crate::schedule::{Action, Prepared, Schedule};
use crate::stopwatch::{median, milliseconds};
use crate::team::arithmetic;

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
    /// The operations that ran on the host in any run on a GPU.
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
    /// The median time from inputs to outputs, without compilation. Runs that only queue their
    /// work do not count, and without any other it is 0.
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
    /// How long it was waited for, over all runs.
    pub busy_ms: f64,
}

/// The time of one node, with all that was fused into it.
#[derive(Clone, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct NodeTime {
    /// The node's name.
    pub name: String,
    /// The primitive that it came down to, such as `gemm`.
    pub operation: String,
    /// Whether it ran on the host although the device is a GPU.
    pub on_host: bool,
    /// How many kernels it launched; 1 on the CPU.
    pub launches: usize,
    /// Its time, by the device's clock where it ran on a GPU.
    pub milliseconds: f64,
}

#[derive(Default)]
pub(super) struct Tally {
    pub host_ops: BTreeSet<String>,
    latest: Option<Arc<Variant>>,
    runs: u64,
    times: VecDeque<Duration>,
    /// Each member's arithmetic, and how long it was waited for.
    members: Vec<(f64, Duration)>,
}

impl Tally {
    pub fn count(&mut self, variant: &Arc<Variant>, times: Option<Times>) {
        self.latest = Some(Arc::clone(variant));
        self.runs += 1;
        self.members.resize(variant.work.len(), Default::default());
        self.members.iter_mut().zip(&variant.work).for_each(|(sums, work)| sums.0 += work);
        let Some(Times { whole, busy }) = times else { return };
        self.members.iter_mut().zip(busy).for_each(|(sums, busy)| sums.1 += busy);
        self.times.push_back(whole);
        if self.times.len() > TIMED_RUNS {
            self.times.pop_front();
        }
    }

    pub fn report(&self, device: &Device, precision_warnings: Vec<String>) -> Report {
        let form = self.latest.as_ref().map(|variant| &variant.form);
        let prepared = form.map_or(Vec::new(), Form::plans);
        let plans = || prepared.iter().map(|(_, prepared)| &prepared.plan);
        let schedules = || prepared.iter().flat_map(|(_, prepared)| &prepared.schedule);
        let mut actions = schedules().flat_map(|schedule| &schedule.actions);
        let (split, not_by_batch) = match form {
            Some(Form::Batch(_)) => (Sharing::Batch, None),
            Some(Form::Whole(_, why)) if actions.any(|it| matches!(it, Action::Split(_))) => {
                (Sharing::Operations, why.clone())
            }
            Some(Form::Whole(_, why)) => (Sharing::None, why.clone()),
            None => (Sharing::None, None),
        };
        Report {
            device: device.name().to_owned(),
            launches: match device.is_gpu() {
                true => schedules().map(Schedule::launches).sum(),
                false => plans().map(|plan| plan.steps.len()).sum(),
            },
            host_ops: self.host_ops.iter().cloned().collect(),
            precision_warnings,
            kernels_compiled: zelith_runtime::modules_compiled(),
            arena_bytes: plans().flat_map(|plan| &plan.arenas).sum(),
            scratch_bytes: schedules().flat_map(|schedule| &schedule.scratch).sum(),
            weight_bytes: plans().flat_map(|plan| &plan.constants).map(|it| it.bytes()).sum(),
            runs: self.runs,
            median_ms: milliseconds(median(self.times.iter().copied().collect())),
            shares: self.shares(device),
            split,
            not_by_batch,
        }
    }

    fn shares(&self, device: &Device) -> Vec<Share> {
        let total: f64 = self.members.iter().map(|(work, _)| work).sum();
        let share = |(index, &(work, busy)): (usize, &(f64, Duration))| Share {
            index,
            device: device.members()[index].name().to_owned(),
            fraction: work / total,
            busy_ms: milliseconds(busy),
        };
        self.members.iter().enumerate().map(share).filter(|share| share.fraction > 0.0).collect()
    }
}

/// The arithmetic of each of `members` in one run. It is never nothing in all.
pub(super) fn work_of(form: &Form, members: usize) -> Vec<f64> {
    let mut work = vec![0.0; members];
    let plans = form.plans();
    let steps = plans.iter().flat_map(|(_, prepared)| &prepared.plan.steps);
    let total = steps.map(|step| arithmetic(&step.call)).sum::<f64>().max(1.0);
    match form {
        Form::Batch(batch) => {
            for slab in &batch.slabs {
                work[slab.member] = total * slab.rows.len() as f64 / batch.count as f64;
            }
        }
        Form::Whole(prepared, _) => {
            work[0] = total;
            let actions = prepared.schedule.iter().flat_map(|schedule| &schedule.actions);
            for (step, action) in prepared.plan.steps.iter().zip(actions) {
                let Action::Split(split) = action else { continue };
                let all = arithmetic(&step.call);
                work[0] -= all;
                split.fractions().for_each(|(member, fraction)| work[member] += all * fraction);
            }
        }
    }
    work
}

/// Pairs each step of a plan with its time.
pub(super) fn node_times(prepared: &Prepared, times: Vec<Duration>) -> Vec<NodeTime> {
    let node = |(index, time): (usize, Duration)| {
        let step = &prepared.plan.steps[index];
        let action = prepared.schedule.as_ref().map(|schedule| &schedule.actions[index]);
        NodeTime {
            name: step.name.clone(),
            operation: step.call.op.name().to_owned(),
            on_host: matches!(action, Some(Action::OnHost)),
            launches: action.map_or(1, Action::launches),
            milliseconds: milliseconds(time),
        }
    };
    times.into_iter().enumerate().map(node).collect()
}
