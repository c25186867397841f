//! The kernels that a run would launch, listed with no driver.

use std::collections::HashSet;

use zelith_cpu::Array;
use zelith_graph::{CpuExecutor, Graph, PlanOptions};
use zelith_ir::{Module, Target};
use zelith_onnx::stage::{HostStep, Operand, Stage};
use zelith_onnx::{Imported, random_key};

use super::computation::{Built, signatures_of};
use super::{Computation, Options};
use crate::Result;
use crate::error::invalid;
use crate::gpu::{first_program, plan_options};

/// The distinct modules that a run on `target` would launch, in order. Needs no driver.
///
/// `shapes` are those of the inputs; one that the computation fixes may be left out. The kernels
/// are the defaults, which a device keeps unless it is tuned or fails its first-use check.
pub fn kernels_for(
    computation: impl Into<Computation>,
    shapes: &[(&str, &[usize])],
    options: &Options,
    target: &Target,
) -> Result<Vec<Module>> {
    match computation.into().build_for_shapes(shapes)? {
        Built::Whole(graph) => modules_of([&*graph], options, target),
        Built::FirstStage(stage) => {
            let node = stage.host.node().map_or("", |node| &node.name);
            Err(invalid!("the kernels from node {node:?} on depend on the values of the inputs"))
        }
    }
}

/// As [`kernels_for`], for a run on these arrays, whose values may decide shapes and branches.
///
/// Where computed data decides them, the model runs on the CPU up to its last cut.
pub fn kernels_for_inputs(
    computation: impl Into<Computation>,
    inputs: &[(&str, Array)],
    options: &Options,
    target: &Target,
) -> Result<Vec<Module>> {
    let computation = computation.into();
    let given = signatures_of(inputs);
    // The import refuses a missing input before it asks for any value.
    let named = |wanted: &str| inputs.iter().find(|(name, _)| *name == wanted);
    let ordered = computation.inputs().into_iter().filter_map(|(name, ..)| named(&name));
    let ordered: Vec<Array> = ordered.map(|(_, array)| array.clone()).collect();

    let (mut slots, mut graphs) = (ordered.clone(), Vec::new());
    slots
        .extend(computation.is_random().then(|| random_key::for_run(options.seed.unwrap_or(0), 0)));
    let cpu_options = options.over(PlanOptions::default());
    let imported = computation.import(
        &given,
        |index| Ok(Some(ordered[index].clone())),
        |stage| {
            let results = run_on_cpu(&stage, &mut slots, &cpu_options)?;
            graphs.extend(stage.stretch.map(|stretch| stretch.graph));
            Ok(Some(results))
        },
    )?;
    graphs.extend(match imported {
        Imported::Whole(graph) => Some(graph),
        Imported::LastStage(stage) => stage.stretch.map(|stretch| stretch.graph),
    });
    modules_of(graphs.iter().map(|graph| &**graph), options, target)
}

/// Adds what a stage computes to `slots`, and returns the results of its host step.
fn run_on_cpu(stage: &Stage, slots: &mut Vec<Array>, options: &PlanOptions) -> Result<Vec<Array>> {
    if let Some(stretch) = &stage.stretch {
        let inputs: Vec<Array> = stretch.inputs.iter().map(|&slot| slots[slot].clone()).collect();
        slots.extend(CpuExecutor::new().run(&stretch.graph.plan(options)?, &inputs)?);
    }
    let array = |operand: &Operand| operand.array(|slot| Ok(slots[slot].clone()));
    let results = stage.host.run(stage.operands.iter().map(array).collect::<Result<_>>()?)?;
    if matches!(stage.host, HostStep::Compute { .. }) {
        slots.extend(results.iter().cloned());
    }
    Ok(results)
}

fn modules_of<'a>(
    graphs: impl IntoIterator<Item = &'a Graph>,
    options: &Options,
    target: &Target,
) -> Result<Vec<Module>> {
    let options = options.over(plan_options(target, usize::MAX));
    let (mut calls, mut seen, mut modules) = (HashSet::new(), HashSet::new(), Vec::new());
    for graph in graphs {
        for step in graph.plan(&options)?.steps {
            if !calls.insert(step.call.clone()) {
                continue;
            }
            let program = first_program(&step.call, target)?;
            let launched = program.into_iter().flat_map(|it| it.launches).map(|it| it.module);
            modules.extend(launched.filter(|module| seen.insert(module.clone())));
        }
    }
    Ok(modules)
}
