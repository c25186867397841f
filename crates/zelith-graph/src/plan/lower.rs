//! Turns a program into a plan, by giving each tensor its buffer.

use super::arena::{self, Lifetime};
use super::{Buffer, Plan, Step};
use crate::error::require;
use crate::formula::Formula;
use crate::program::{Node, Origin, Program};
use crate::view::{TensorId, View};
use crate::{Array, Constant, Graph, PlanOptions, Result, passes};
use zelith_ops::{Op, Stage};

impl Graph {
    /// Compiles the graph. Weights are not read, so this is quick however large they are.
    #[doc(hidden)]
    pub fn plan(&self, options: &PlanOptions) -> Result<Plan> {
        let state = self.state().clone();
        let ports = state.output_ports().collect();
        let mut results = state.output_views();
        let mut program = state.program;
        results.extend(state.updates.values().cloned());
        passes::run(&mut program, &mut results, options);

        let mut places: Vec<Option<Buffer>> = vec![None; program.tensors.len()];
        let (outputs, updates) = results.split_at(state.outputs.len());
        for (index, output) in outputs.iter().enumerate() {
            places[output.tensor] = Some(Buffer::Output(index));
        }
        let mut inputs = state.inputs;
        let last_reads = last_reads(&program);
        for (&input, update) in state.updates.keys().zip(updates) {
            inputs[input].updated = true;
            let written = write_back(&mut program, input, update, &last_reads);
            places.resize(program.tensors.len(), None);
            places[written] = Some(Buffer::Input(input));
        }
        check_overwritten(&program, &places)?;
        let (constants, arenas, steps) = (Vec::new(), Vec::new(), Vec::new());
        let narrowing = program.narrowing.take();
        let plan =
            Plan { inputs, outputs: ports, constants, arenas, live_peak: 0, steps, narrowing };
        lower(program, places, plan, options)
    }
}

/// For each tensor, the last node that reads or writes it.
fn last_reads(program: &Program) -> Vec<usize> {
    let mut last = vec![0; program.tensors.len()];
    for (index, node) in program.nodes.iter().enumerate() {
        node.reads().chain(&node.outputs).for_each(|view| last[view.tensor] = index);
    }
    last
}

/// Makes `update` end up in an input, and returns the tensor that is to lie in that input.
///
/// A scatter into the input works in place when nothing reads the old contents afterwards, and an
/// append always does. Anything else is copied at the end.
fn write_back(
    program: &mut Program,
    input: usize,
    update: &View,
    last_reads: &[usize],
) -> TensorId {
    if let Some(index) = program.producer_index(update.tensor)
        && let Node { op: Op::Scatter(_), operands, .. } = &program.nodes[index]
        && let [data, others @ ..] = &operands[..]
        && program.is_input(data, input)
        && program.is_whole(data)
        && last_reads[data.tensor] == index
        && others.iter().all(|other| other.tensor != data.tensor)
    {
        program.nodes[index].operands.remove(0);
        return update.tensor;
    }
    if let Some(node) = program.producer(update.tensor)
        && node.overwritten().iter().any(|old| program.is_input(old, input))
    {
        return update.tensor;
    }
    let copy = Formula::of(update.clone());
    program.push_map("update".into(), copy, update.layout.dtype, &update.layout.shape).tensor
}

/// Checks that each cache which is appended to can be written in place.
fn check_overwritten(program: &Program, places: &[Option<Buffer>]) -> Result<()> {
    let last_reads = last_reads(program);
    for (index, node) in program.nodes.iter().enumerate() {
        for (old, new) in node.overwritten().iter().rev().zip(node.outputs.iter().rev()) {
            require!(
                matches!(places[new.tensor], Some(Buffer::Input(it)) if program.is_input(old, it))
                    && last_reads[old.tensor] == index
                    && node.reads().filter(|view| view.tensor == old.tensor).count() == 1,
                "node '{}' writes its cache in place, so the old contents cannot be read again, and the new ones cannot be an output",
                node.name
            );
        }
    }
    Ok(())
}

/// A step has something to write. What reads an empty result reads an empty constant instead.
fn drop_empty_nodes(program: &mut Program) -> Result<()> {
    let is_empty = |node: &Node| node.outputs[0].layout.elements() == 0;
    for view in program.nodes.iter().filter(|node| is_empty(node)).flat_map(|node| &node.outputs) {
        let nothing = Constant::new(Array::zeros(view.layout.dtype, &[0])?);
        program.tensors[view.tensor].origin = Origin::Constant(nothing);
    }
    program.retain(|node| !is_empty(node));
    Ok(())
}

fn lower(
    mut program: Program,
    mut places: Vec<Option<Buffer>>,
    mut plan: Plan,
    options: &PlanOptions,
) -> Result<Plan> {
    let limit = options.max_allocation;
    drop_empty_nodes(&mut program)?;
    let last_reads = last_reads(&program);
    let (mut temporaries, mut lifetimes) = (Vec::new(), Vec::new());
    for (index, node) in program.nodes.iter().enumerate() {
        for view in node.outputs.iter().filter(|view| places[view.tensor].is_none()) {
            let bytes = view.layout.packed_bytes();
            require!(
                arena::padded(bytes) <= limit,
                "node '{}' needs {bytes} bytes in one piece, but one allocation is limited to {limit}: use a smaller batch or a lower precision",
                node.name
            );
            temporaries.push(view.tensor);
            lifetimes.push(Lifetime { first: index, last: last_reads[view.tensor], bytes });
        }
    }
    let packing = arena::pack(&lifetimes, limit);
    (plan.arenas, plan.live_peak) = (packing.arenas, packing.live_peak);
    for (tensor, slot) in temporaries.into_iter().zip(packing.slots) {
        places[tensor] = Some(slot);
    }
    for node in &program.nodes {
        let (call, inputs) = node.call();
        call.validate()?;
        let mut buffer = |tensor: TensorId| {
            *places[tensor].get_or_insert_with(|| match &program.tensors[tensor].origin {
                Origin::Input(input) => Buffer::Input(*input),
                Origin::Constant(constant) => {
                    plan.constants.push(constant.clone());
                    Buffer::Constant(plan.constants.len() - 1)
                }
                Origin::Node(_) => unreachable!("every computed tensor has been placed"),
            })
        };
        let inputs = inputs.into_iter().map(&mut buffer).collect();
        let outputs = node.outputs.iter().map(|view| buffer(view.tensor)).collect();
        let step = Step { name: node.name.to_string(), call, inputs, outputs };
        if passes::few_rows_product(node, options.fused_rows).is_some() {
            plan.steps.push(step);
        } else {
            plan.steps.extend(unstacked(step));
        }
    }
    Ok(plan)
}

/// A stacked product as a step for each operand, which writes its own columns of the result and
/// gets the kernel that suits it. Any other step stays as it is.
fn unstacked(whole: Step) -> Vec<Step> {
    let Some(stages) = whole.call.stages().filter(|all| all.iter().all(|it| it.is_final)) else {
        return vec![whole];
    };
    let step = |Stage { call, inputs, .. }| Step {
        name: whole.name.clone(),
        call,
        inputs: inputs.iter().map(|&input| whole.inputs[input]).collect(),
        outputs: whole.outputs.clone(),
    };
    stages.into_iter().map(step).collect()
}
