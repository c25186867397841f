//! Finds the plan for a run's inputs, or makes it.

use std::sync::Arc;

use zelith_cpu::Array;
use zelith_error::lock;
use zelith_onnx::Imported;
use zelith_onnx::stage::Stage;
use zelith_ops::DType;

use super::Executable;
use super::compiled::{Compiled, Form, Parallelism, planning_span};
use super::computation::{Built, Signature};
use super::stages::Paths;
use crate::Result;
use crate::cache::put_first;
use crate::error::invalid;
use crate::execution::Input;
use crate::schedule::Prepared;
use crate::team::Team;

/// What runs for inputs of some shapes, and the inputs whose values it holds for.
pub(super) struct Variant {
    pub route: Route,
    parallelism: Parallelism,
    inputs: Vec<(DType, Vec<usize>)>,
    values_read: Vec<(usize, Array)>,
    /// The device's [`Device::generation`](crate::Device::generation) when the kernels were chosen.
    generation: u64,
}

pub(super) enum Route {
    Whole(Arc<Compiled>),
    /// Data decides a shape or a branch, so the model runs in stages.
    Staged(Paths),
}

impl Variant {
    /// One that is not stays in the cache, with its weights, since its division may come back.
    fn is_current(&self, team: Option<&Team>) -> bool {
        team.is_none_or(|team| match &self.route {
            Route::Whole(compiled) => compiled.is_current(team),
            Route::Staged(paths) => paths.is_current(team),
        })
    }

    fn takes_shapes_of(&self, inputs: &[Input<'_>]) -> bool {
        let ports = self.inputs.iter().map(|(dtype, shape)| (*dtype, shape.as_slice()));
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
        parallelism: Parallelism,
    ) -> Result<(Arc<Variant>, Vec<Input<'a>>)> {
        let parallelism =
            if self.device.team().is_some() { parallelism } else { Parallelism::None };
        let inputs = self.in_order(given)?;
        inputs.iter().filter_map(Input::tensor).try_for_each(|it| it.require_on(&self.device))?;
        let variant = match self.find(&inputs, parallelism)? {
            Some(variant) => variant,
            None => self.specialize(&inputs, parallelism)?,
        };
        let variant = self.refreshed(variant, &inputs)?;
        put_first(&mut lock(&self.variants), &variant, self.options.plans);
        Ok((variant, inputs))
    }

    /// Builds the computation for these inputs. It also gives those whose values were read.
    pub(super) fn build(&self, inputs: &[Input<'_>]) -> Result<(Built, Vec<(usize, Array)>)> {
        let mut values_read = Vec::new();
        let built = self.computation.build(&self.signatures(inputs), |index| {
            let array = inputs[index].to_array()?;
            values_read.push((index, array.clone()));
            Ok(Some(array))
        })?;
        Ok((built, values_read))
    }

    /// Imports a model that has cuts, with `run_stage` for each. Returns the stage after the last.
    pub(super) fn import(
        &self,
        inputs: &[Input<'_>],
        mut run_stage: impl FnMut(Stage) -> Result<Vec<Array>>,
    ) -> Result<Stage> {
        let _span = tracing::debug_span!("import").entered();
        let values = |index: usize| inputs[index].to_array().map(Some);
        let given = self.signatures(inputs);
        match self.computation.import(&given, values, |stage| run_stage(stage).map(Some))? {
            Imported::LastStage(stage) => Ok(stage),
            Imported::Whole(_) => unreachable!("the same inputs lead to the same first cut"),
        }
    }

    fn signatures<'a>(&'a self, inputs: &'a [Input<'_>]) -> Vec<Signature<'a>> {
        self.names.iter().zip(inputs).map(|(name, input)| signature(name, input)).collect()
    }

    pub(super) fn in_order<'a>(&self, mut given: Vec<(&str, Input<'a>)>) -> Result<Vec<Input<'a>>> {
        given.sort_by_cached_key(|(name, _)| self.places.get(*name));
        if given.iter().map(|(name, _)| name).eq(&self.names) {
            return Ok(given.into_iter().map(|(_, input)| input).collect());
        }
        // The computation words the refusal, since it knows what it takes.
        let given: Vec<_> = given.iter().map(|(name, input)| signature(name, input)).collect();
        self.computation.build(&given, |_| Ok(None))?;
        Err(invalid!("the inputs must be {:?}", self.names))
    }

    fn find(&self, inputs: &[Input<'_>], parallelism: Parallelism) -> Result<Option<Arc<Variant>>> {
        let fits = |it: &&Arc<Variant>| it.parallelism == parallelism && it.takes_shapes_of(inputs);
        let fitting: Vec<_> = lock(&self.variants).iter().filter(fits).cloned().collect();
        for variant in fitting {
            if variant.is_current(self.device.team()) && variant.takes_values_of(inputs)? {
                return Ok(Some(variant));
            }
        }
        Ok(None)
    }

    fn specialize(&self, inputs: &[Input<'_>], parallelism: Parallelism) -> Result<Arc<Variant>> {
        let planning = planning_span();
        let generation = self.device.generation();
        let (built, values_read) = self.build(inputs)?;
        let route = match built {
            Built::Whole(graph) => {
                Route::Whole(self.compile_graph(&graph, parallelism, planning)?)
            }
            Built::FirstStage(stage) => {
                drop(planning);
                Route::Staged(self.paths_from(stage, parallelism)?)
            }
        };
        let shapes = inputs.iter().map(Input::signature);
        let shapes = shapes.map(|(dtype, shape)| (dtype, shape.to_vec())).collect();
        let variant = Variant { route, parallelism, inputs: shapes, values_read, generation };
        // Another thread may have got there first.
        Ok(self.find(inputs, parallelism)?.unwrap_or_else(|| Arc::new(variant)))
    }

    /// Chooses the kernels again if the device was tuned since.
    fn refreshed(&self, variant: Arc<Variant>, inputs: &[Input<'_>]) -> Result<Arc<Variant>> {
        let generation = self.device.generation();
        if variant.generation == generation {
            return Ok(variant);
        }
        lock(&self.variants).retain(|known| !Arc::ptr_eq(known, &variant));
        let Route::Whole(compiled) = &variant.route else {
            return self.specialize(inputs, variant.parallelism);
        };
        let form = match &compiled.form {
            Form::Whole(prepared, why) => {
                let prepared =
                    Prepared::new(self.within(variant.parallelism), prepared.plan.clone())?;
                Form::Whole(prepared, why.clone())
            }
            Form::Batch(batch) => Form::Batch(batch.refreshed(&self.device)?),
        };
        Ok(Arc::new(Variant {
            route: Route::Whole(Compiled::new(&self.device, form)),
            parallelism: variant.parallelism,
            inputs: variant.inputs.clone(),
            values_read: variant.values_read.clone(),
            generation,
        }))
    }
}

fn signature<'a>(name: &'a str, input: &'a Input<'_>) -> Signature<'a> {
    let (dtype, shape) = input.signature();
    (name, dtype, shape)
}
