//! The operation library and the compiler, through the CPU executor.

mod agree;
mod append;
mod channels_last;
mod compiler;
mod few_rows;
mod memory;
mod networks;
mod operations;
mod random;
mod refusals;
mod rows;
mod spelt_out;

use zelith_graph::{Array, CpuExecutor, DType, Graph, Plan, PlanOptions, Result, Value};

fn options(change: impl FnOnce(&mut PlanOptions)) -> PlanOptions {
    let mut options = PlanOptions::default();
    change(&mut options);
    options
}

fn floats(shape: &[usize], values: &[f32]) -> Array {
    Array::from_slice(shape, values).unwrap()
}

/// 0, 1, 2 and so on.
fn counting(shape: &[usize]) -> Array {
    Array::from_vec(shape, (0..shape.iter().product()).map(|i: usize| i as f32).collect()).unwrap()
}

/// Seeded values in -0.5..0.5.
fn noise(seed: u64, shape: &[usize]) -> Array {
    let mut rng = fastrand::Rng::with_seed(seed);
    Array::from_vec(shape, (0..shape.iter().product()).map(|_: usize| rng.f32() - 0.5).collect())
        .unwrap()
}

/// The graph with one input for each array, and one output.
fn graph_of<const N: usize>(
    inputs: &[Array; N],
    build: impl FnOnce(&Graph, [&Value; N]) -> Result<Value>,
) -> Result<Graph> {
    let g = Graph::new();
    let values: [Value; N] = std::array::from_fn(|i| {
        g.input(&format!("x{i}"), inputs[i].dtype(), inputs[i].shape()).unwrap()
    });
    g.output("y", &build(&g, values.each_ref())?)?;
    Ok(g)
}

fn run(plan: &Plan, inputs: &[Array]) -> Vec<Array> {
    CpuExecutor::new().run(plan, inputs).unwrap()
}

fn primitives(plan: &Plan) -> Vec<&'static str> {
    plan.steps.iter().map(|step| step.call.op.name()).collect()
}

fn indices(shape: &[usize], values: &[f32]) -> Array {
    floats(shape, values).cast(DType::I64).unwrap()
}
