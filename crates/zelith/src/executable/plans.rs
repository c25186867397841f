//! Finds the plan for a run's inputs, or makes it.

use std::sync::Arc;

use zelith_cpu::Array;

use super::Executable;
use super::computation::{Planned, Signature};
use crate::cache::lock;
use crate::execution::{Input, Prepared};
use crate::gpu::Gpu;
use crate::{Error, Result};

/// A plan, and the inputs whose values it holds for.
pub(super) struct Variant {
    prepared: Arc<Prepared>,
    values_read: Vec<(usize, Array)>,
}

impl Variant {
    fn takes_shapes_of(&self, inputs: &[Input<'_>]) -> bool {
        let ports = self.prepared.plan.inputs.iter().map(|port| (port.dtype, &*port.shape));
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
    /// The plan for these inputs, and the inputs in its order.
    pub(super) fn prepare<'a>(
        &self,
        given: Vec<(&str, Input<'a>)>,
    ) -> Result<(Arc<Prepared>, Vec<Input<'a>>)> {
        let inputs = self.in_order(given)?;
        inputs.iter().filter_map(Input::tensor).try_for_each(|it| it.require_on(&self.device))?;
        let variant = match self.find(&inputs)? {
            Some(variant) => variant,
            None => self.specialize(&inputs)?,
        };
        let variant = self.refreshed(variant)?;
        let mut variants = lock(&self.variants);
        variants.retain(|known| !Arc::ptr_eq(known, &variant));
        variants.push_front(Arc::clone(&variant));
        variants.truncate(self.options.plans);
        Ok((Arc::clone(&variant.prepared), inputs))
    }

    /// Plans without building or uploading anything.
    pub(super) fn plan(&self, inputs: &[Input<'_>]) -> Result<Planned> {
        let given: Vec<_> =
            self.names.iter().zip(inputs).map(|(name, it)| signature(name, it)).collect();
        self.computation.plan(
            &given,
            |index| inputs[index].to_array().map(Some),
            &self.plan_options(),
        )
    }

    pub(super) fn plan_options(&self) -> zelith_graph::PlanOptions {
        self.options.over(self.device.plan_options())
    }

    pub(super) fn in_order<'a>(&self, mut given: Vec<(&str, Input<'a>)>) -> Result<Vec<Input<'a>>> {
        given.sort_by_cached_key(|(name, _)| self.places.get(*name));
        if given.iter().map(|(name, _)| name).eq(&self.names) {
            return Ok(given.into_iter().map(|(_, input)| input).collect());
        }
        // The computation words the refusal, since it knows what it takes.
        let given: Vec<_> = given.iter().map(|(name, input)| signature(name, input)).collect();
        self.computation.plan(&given, |_| Ok(None), &self.plan_options())?;
        Err(Error::Invalid(format!("the inputs must be {:?}", self.names)))
    }

    fn find(&self, inputs: &[Input<'_>]) -> Result<Option<Arc<Variant>>> {
        let variants = lock(&self.variants);
        let fitting: Vec<_> =
            variants.iter().filter(|it| it.takes_shapes_of(inputs)).cloned().collect();
        drop(variants);
        for variant in fitting {
            if variant.takes_values_of(inputs)? {
                return Ok(Some(variant));
            }
        }
        Ok(None)
    }

    fn specialize(&self, inputs: &[Input<'_>]) -> Result<Arc<Variant>> {
        let Planned { plan, values_read, host_ops } = self.plan(inputs)?;
        let prepared = Prepared::new(&self.device, plan)?;
        if self.device.is_gpu() {
            lock(&self.tally).host_ops.extend(host_ops.into_iter().chain(prepared.host_ops()));
        }
        // Another thread may have got there first.
        Ok(self.find(inputs)?.unwrap_or_else(|| Arc::new(Variant { prepared, values_read })))
    }

    /// Chooses the kernels again if the device was tuned since.
    fn refreshed(&self, variant: Arc<Variant>) -> Result<Arc<Variant>> {
        let chosen = variant.prepared.schedule.as_ref().map(|schedule| schedule.generation);
        if chosen == self.device.as_gpu().map(Gpu::generation) {
            return Ok(variant);
        }
        let prepared = Prepared::new(&self.device, variant.prepared.plan.clone())?;
        lock(&self.variants).retain(|known| !Arc::ptr_eq(known, &variant));
        Ok(Arc::new(Variant { prepared, values_read: variant.values_read.clone() }))
    }
}

fn signature<'a>(name: &'a str, input: &'a Input<'_>) -> Signature<'a> {
    let (dtype, shape) = input.signature();
    (name, dtype, shape)
}
