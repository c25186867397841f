//! What the runs of an executable did, and what they cost.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;

use crate::Device;
use crate::execution::{Prepared, Schedule};
use crate::stopwatch::{median, milliseconds};

/// How many of the latest runs the median is taken over.
const TIMED_RUNS: usize = 4096;

/// An account of an [`Executable`](crate::Executable)'s runs so far. Sizes and counts are those of
/// the latest.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Report {
    /// The device's name.
    pub device: String,
    /// Kernel launches in one run; on the CPU, its steps.
    pub launches: usize,
    /// The operations that ran on the host in any run on a GPU.
    pub host_ops: Vec<String>,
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
}

/// The part that one tile or device had in the runs.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Share {
    /// Its name.
    pub device: String,
    /// Its part of the work, from 0 to 1.
    pub fraction: f64,
    /// How long it was waited for, over all runs.
    pub busy_ms: f64,
}

/// The time of one node, with all that was fused into it.
#[derive(Clone, Debug, Serialize)]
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
    latest: Option<Arc<Prepared>>,
    runs: u64,
    times: VecDeque<Duration>,
    busy: Duration,
}

impl Tally {
    pub fn count(&mut self, prepared: &Arc<Prepared>, time: Option<Duration>) {
        self.latest = Some(Arc::clone(prepared));
        self.runs += 1;
        self.busy += time.unwrap_or_default();
        self.times.extend(time);
        if self.times.len() > TIMED_RUNS {
            self.times.pop_front();
        }
    }

    pub fn report(&self, device: &Device) -> Report {
        let plan = self.latest.as_ref().map(|prepared| &prepared.plan);
        let schedule = self.latest.as_ref().and_then(|prepared| prepared.schedule.as_ref());
        let device = device.name().to_owned();
        let share =
            Share { device: device.clone(), fraction: 1.0, busy_ms: milliseconds(self.busy) };
        Report {
            device,
            launches: schedule.map_or(plan.map_or(0, |plan| plan.steps.len()), Schedule::launches),
            host_ops: self.host_ops.iter().cloned().collect(),
            kernels_compiled: zelith_runtime::modules_compiled(),
            arena_bytes: plan.iter().flat_map(|plan| &plan.arenas).sum(),
            scratch_bytes: schedule.iter().flat_map(|schedule| &schedule.scratch).sum(),
            weight_bytes: plan.iter().flat_map(|plan| &plan.constants).map(|it| it.bytes()).sum(),
            runs: self.runs,
            median_ms: milliseconds(median(self.times.iter().copied().collect())),
            shares: (self.runs > 0).then_some(share).into_iter().collect(),
        }
    }
}

/// Pairs each step of a plan with its time.
pub(super) fn node_times(prepared: &Prepared, times: Vec<Duration>) -> Vec<NodeTime> {
    let node = |(index, time): (usize, Duration)| {
        let step = &prepared.plan.steps[index];
        let routine = prepared.schedule.as_ref().map(|schedule| schedule.routines[index].as_ref());
        NodeTime {
            name: step.name.clone(),
            operation: step.call.op.name().to_owned(),
            on_host: matches!(routine, Some(None)),
            launches: routine.map_or(1, |routine| routine.map_or(0, |routine| routine.launches())),
            milliseconds: milliseconds(time),
        }
    };
    times.into_iter().enumerate().map(node).collect()
}
