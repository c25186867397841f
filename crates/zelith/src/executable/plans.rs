//! Finds the plan for a run's inputs, or makes it.

use std::sync::Arc;

use zelith_cpu::Array;
use zelith_graph::{Graph, Plan, PlanOptions, Port, Rows};

use super::Executable;
use super::computation::{Built, Signature};
use super::report::work_of;
use crate::cache::lock;
use crate::execution::{Batch, Input, slab_plans};
use crate::schedule::Prepared;
use crate::team::Team;
use crate::{Device, Error, Result};

/// How far a kind of run may spread over a team.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Reach {
    /// It has state on the first member, and is one replay that allocates nothing.
    First,
    /// Its inputs and outputs lie on the first member, so only large operations repay a move.
    Operations,
    /// It goes from the host to the host, so each member can take its own rows.
    Batch,
}

impl Reach {
    pub fn for_state<T>(state: &[T]) -> Self {
        if state.is_empty() { Self::Batch } else { Self::First }
    }
}

/// What runs for inputs of some shapes, and the inputs whose values it holds for.
pub(super) struct Variant {
    pub form: Form,
    /// Each member's arithmetic in one run.
    pub work: Vec<f64>,
    reach: Reach,
    inputs: Vec<Port>,
    values_read: Vec<(usize, Array)>,
    /// The device's [`Device::generation`] when the kernels were chosen.
    generation: u64,
}

pub(super) enum Form {
    /// One plan, and on a team the reason why it is not split by batch.
    Whole(Arc<Prepared>, Option<String>),
    Batch(Batch),
}

impl Form {
    /// Each plan, with the member that it is for.
    pub fn plans(&self) -> Vec<(usize, &Arc<Prepared>)> {
        match self {
            Self::Whole(prepared, _) => vec![(0, prepared)],
            Self::Batch(batch) => batch.slabs.iter().map(|it| (it.member, &it.prepared)).collect(),
        }
    }
}

impl Variant {
    fn takes_shapes_of(&self, inputs: &[Input<'_>]) -> bool {
        let ports = self.inputs.iter().map(|port| (port.dtype, &*port.shape));
        ports.eq(inputs.iter().map(Input::signature))
    }

    fn takes_values_of(&self, inputs: &[Input<'_>]) -> Result<bool> {
        for (index, value) in &self.values_read {
            if inputs[*index].to_array()? != *value {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

impl Executable {
    /// What runs for these inputs, and the inputs in its order.
    pub(super) fn prepare<'a>(
        &self,
        given: Vec<(&str, Input<'a>)>,
        reach: Reach,
    ) -> Result<(Arc<Variant>, Vec<Input<'a>>)> {
        let reach = if self.device.team().is_some() { reach } else { Reach::First };
        let inputs = self.in_order(given)?;
        inputs.iter().filter_map(Input::tensor).try_for_each(|it| it.require_on(&self.device))?;
        let variant = match self.find(&inputs, reach)? {
            Some(variant) => variant,
            None => self.specialize(&inputs, reach)?,
        };
        let variant = self.refreshed(variant)?;
        let mut variants = lock(&self.variants);
        variants.retain(|known| !Arc::ptr_eq(known, &variant));
        variants.push_front(Arc::clone(&variant));
        variants.truncate(self.options.plans);
        Ok((variant, inputs))
    }

    /// The graph for these inputs.
    pub(super) fn build(&self, inputs: &[Input<'_>]) -> Result<Built> {
        let given: Vec<_> =
            self.names.iter().zip(inputs).map(|(name, it)| signature(name, it)).collect();
        self.computation.build(&given, |index| inputs[index].to_array().map(Some))
    }

    /// The plans of a run on arrays, each with the device that runs it. Nothing is uploaded.
    pub(super) fn plans_of(&self, graph: &Graph) -> Result<Vec<(&Device, Plan)>> {
        let Ok((team, rows)) = self.rows_of(graph, Reach::Batch) else {
            return Ok(vec![(&self.device, graph.plan(&self.plan_options(&self.device))?)]);
        };
        let plans = slab_plans(team, graph, &rows, |gpu| self.options.over(gpu.plan_options()))?;
        Ok(plans
            .into_iter()
            .map(|(member, _, plan)| (&self.device.members()[member], plan))
            .collect())
    }

    fn plan_options(&self, device: &Device) -> PlanOptions {
        self.options.over(device.plan_options())
    }

    pub(super) fn in_order<'a>(&self, mut given: Vec<(&str, Input<'a>)>) -> Result<Vec<Input<'a>>> {
        given.sort_by_cached_key(|(name, _)| self.places.get(*name));
        if given.iter().map(|(name, _)| name).eq(&self.names) {
            return Ok(given.into_iter().map(|(_, input)| input).collect());
        }
        // The computation words the refusal, since it knows what it takes.
        let given: Vec<_> = given.iter().map(|(name, input)| signature(name, input)).collect();
        self.computation.build(&given, |_| Ok(None))?;
        Err(Error::Invalid(format!("the inputs must be {:?}", self.names)))
    }

    fn find(&self, inputs: &[Input<'_>], reach: Reach) -> Result<Option<Arc<Variant>>> {
        let fits = |it: &&Arc<Variant>| it.reach == reach && it.takes_shapes_of(inputs);
        let fitting: Vec<_> = lock(&self.variants).iter().filter(fits).cloned().collect();
        for variant in fitting {
            if variant.takes_values_of(inputs)? {
                return Ok(Some(variant));
            }
        }
        Ok(None)
    }

    /// The rows to divide, or, on a team, why there are none.
    fn rows_of(&self, graph: &Graph, reach: Reach) -> Result<(&Team, Rows), Option<String>> {
        let team = self.device.team().ok_or(None)?;
        let rows = match reach {
            Reach::First => Err("it has state".to_owned()),
            Reach::Operations => Err("its inputs lie on one GPU".to_owned()),
            Reach::Batch => graph.rows().map_err(|why| why.to_string()),
        };
        Ok((team, rows?))
    }

    fn specialize(&self, inputs: &[Input<'_>], reach: Reach) -> Result<Arc<Variant>> {
        let span = tracing::debug_span!("plan").entered();
        let generation = self.device.generation();
        let Built { graph, values_read, host_ops } = self.build(inputs)?;
        let form = match self.rows_of(&graph, reach) {
            Ok((team, rows)) => {
                let plans =
                    slab_plans(team, &graph, &rows, |gpu| self.options.over(gpu.plan_options()))?;
                drop(span);
                Form::Batch(Batch::new(&self.device, &rows, plans)?)
            }
            Err(why) => {
                let plan = graph.plan(&self.plan_options(&self.device))?;
                drop(span);
                require_host_memory(&self.device, &plan)?;
                Form::Whole(Prepared::new(self.within(reach), plan)?, why)
            }
        };
        for (_, prepared) in form.plans() {
            self.overflows.check_weights(&prepared.plan)?;
        }
        if self.device.is_gpu() {
            let plans = form.plans();
            let of_plans = plans.iter().flat_map(|(_, prepared)| prepared.host_ops());
            lock(&self.tally).host_ops.extend(host_ops.into_iter().chain(of_plans));
        }
        let work = work_of(&form, self.device.members().len());
        let variant =
            Variant { form, work, reach, inputs: graph.inputs(), values_read, generation };
        // Another thread may have got there first.
        Ok(self.find(inputs, reach)?.unwrap_or_else(|| Arc::new(variant)))
    }

    fn within(&self, reach: Reach) -> &Device {
        if reach == Reach::First { &self.device.members()[0] } else { &self.device }
    }

    /// Chooses the kernels again if the device was tuned since.
    fn refreshed(&self, variant: Arc<Variant>) -> Result<Arc<Variant>> {
        let generation = self.device.generation();
        if variant.generation == generation {
            return Ok(variant);
        }
        let form = match &variant.form {
            Form::Whole(prepared, why) => {
                let prepared = Prepared::new(self.within(variant.reach), prepared.plan.clone())?;
                Form::Whole(prepared, why.clone())
            }
            Form::Batch(batch) => Form::Batch(batch.refreshed(&self.device)?),
        };
        lock(&self.variants).retain(|known| !Arc::ptr_eq(known, &variant));
        let Variant { work, reach, inputs, values_read, .. } = &*variant;
        let (work, inputs, values_read) = (work.clone(), inputs.clone(), values_read.clone());
        Ok(Arc::new(Variant { form, work, reach: *reach, inputs, values_read, generation }))
    }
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

fn signature<'a>(name: &'a str, input: &'a Input<'_>) -> Signature<'a> {
    let (dtype, shape) = input.signature();
    (name, dtype, shape)
}
