//! Compiles one graph for a device, whole or in slabs of its batch.

use std::sync::Arc;

use tracing::span::EnteredSpan;
use zelith_error::lock;
use zelith_graph::{Graph, Plan, PlanOptions, Port, Rows};

use super::Executable;
use crate::execution::{Batch, slab_plans};
use crate::schedule::{Action, Prepared};
use crate::team::{Team, arithmetic};
use crate::{Device, Result};

/// How a kind of run may be split among several GPUs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Parallelism {
    /// It has state on the first member, and is one replay that allocates nothing.
    None,
    /// Its inputs and outputs lie on the first member, so only large operations repay a move.
    Operations,
    /// It goes from the host to the host, so each member can take its own rows.
    Batch,
}

impl Parallelism {
    pub fn for_state<T>(state: &[T]) -> Self {
        if state.is_empty() { Self::Batch } else { Self::None }
    }
}

/// One graph, ready to run: all of a computation, or a stretch between two cuts.
pub(super) struct Compiled {
    pub form: Form,
    /// Each member's arithmetic in one run.
    pub work: Vec<f64>,
}

pub(super) enum Form {
    /// One plan, and on a team the reason why it is not split by batch.
    Whole(Arc<Prepared>, Option<String>),
    Batch(Batch),
}

impl Form {
    /// The plan, or that of the first slab.
    pub fn plan(&self) -> &Plan {
        match self {
            Self::Whole(prepared, _) => &prepared.plan,
            Self::Batch(batch) => &batch.slabs[0].prepared.plan,
        }
    }

    /// Each plan, with the member that it is for.
    pub fn plans(&self) -> Vec<(usize, &Arc<Prepared>)> {
        match self {
            Self::Whole(prepared, _) => vec![(0, prepared)],
            Self::Batch(batch) => batch.slabs.iter().map(|it| (it.member, &it.prepared)).collect(),
        }
    }
}

impl Compiled {
    pub fn new(device: &Device, form: Form) -> Arc<Self> {
        Arc::new(Self { work: work_of(&form, device.members().len()), form })
    }

    /// Whether `team` would still divide its rows as it did.
    pub fn is_current(&self, team: &Team) -> bool {
        match &self.form {
            Form::Whole(prepared, _) => prepared.is_current(team),
            Form::Batch(batch) => team.is_current(&batch.division),
        }
    }
}

impl Executable {
    /// The plans of a run on arrays, each with the device that runs it. Nothing is uploaded.
    pub(super) fn plans_of(&self, graph: &Graph) -> Result<Vec<(&Device, Plan)>> {
        let Ok((team, rows)) = self.rows_of(graph, Parallelism::Batch) else {
            return Ok(vec![(&self.device, graph.plan(&self.plan_options(&self.device))?)]);
        };
        let slabs = slab_plans(team, graph, &rows, |gpu| self.options.over(gpu.plan_options()))?;
        let members = self.device.members();
        Ok(slabs.plans.into_iter().map(|(member, _, plan)| (&members[member], plan)).collect())
    }

    fn plan_options(&self, device: &Device) -> PlanOptions {
        self.options.over(device.plan_options())
    }

    /// The rows to divide, or, on a team, why there are none.
    fn rows_of(
        &self,
        graph: &Graph,
        parallelism: Parallelism,
    ) -> Result<(&Team, Rows), Option<String>> {
        let team = self.device.team().ok_or(None)?;
        let rows = match parallelism {
            Parallelism::None => Err("it has state".to_owned()),
            Parallelism::Operations => Err("its inputs lie on one GPU".to_owned()),
            Parallelism::Batch => graph.rows().map_err(|why| why.to_string()),
        };
        Ok((team, rows?))
    }

    /// Plans a graph, builds its kernels and uploads its weights. `planning` ends with the plan.
    pub(super) fn compile_graph(
        &self,
        graph: &Graph,
        parallelism: Parallelism,
        planning: EnteredSpan,
    ) -> Result<Arc<Compiled>> {
        let form = match self.rows_of(graph, parallelism) {
            Ok((team, rows)) => {
                let plans =
                    slab_plans(team, graph, &rows, |gpu| self.options.over(gpu.plan_options()))?;
                drop(planning);
                Form::Batch(Batch::new(&self.device, &rows, plans)?)
            }
            Err(why) => {
                let plan = graph.plan(&self.plan_options(&self.device))?;
                drop(planning);
                require_host_memory(&self.device, &plan)?;
                Form::Whole(Prepared::new(self.within(parallelism), plan)?, why)
            }
        };
        for (_, prepared) in form.plans() {
            self.overflows.check_weights(&prepared.plan)?;
            lock(&self.tally).host_ops.extend(prepared.host_ops());
        }
        Ok(Compiled::new(&self.device, form))
    }

    pub(super) fn within(&self, parallelism: Parallelism) -> &Device {
        if parallelism == Parallelism::None { &self.device.members()[0] } else { &self.device }
    }
}

pub(super) fn planning_span() -> EnteredSpan {
    tracing::debug_span!("plan").entered()
}

/// Refuses a plan that the CPU has no room for. The system grants more memory than it has, and
/// kills the process that goes on to use it.
fn require_host_memory(device: &Device, plan: &Plan) -> Result<()> {
    const WORTH_ASKING: usize = 256 << 20;
    let bytes = plan.arenas.iter().copied().chain(plan.outputs.iter().map(Port::bytes)).sum();
    let must_ask = !device.is_gpu() && bytes >= WORTH_ASKING;
    if must_ask && device.memory_available().is_some_and(|available| available < bytes as u64) {
        return Err(zelith_cpu::Error::OutOfMemory { bytes }.into());
    }
    Ok(())
}

/// The arithmetic of each of `members` in one run. It is never nothing in all.
fn work_of(form: &Form, members: usize) -> Vec<f64> {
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
            for (step, action) in prepared.plan.steps.iter().zip(prepared.actions()) {
                let Action::Split(split) = action else { continue };
                let all = arithmetic(&step.call);
                work[0] -= all;
                split.fractions().for_each(|(member, fraction)| work[member] += all * fraction);
            }
        }
    }
    work
}
