//! What a new size of MiniLM costs the host, on Intel's driver in simulation.
//!
//! No kernel runs there, so a run's time is the host's alone. `cargo bench -p zelith --bench
//! planning` prints JSON, and fails if the target is missed.

mod support;

use std::env;
use std::time::Instant;

use serde_json::{Value, json};
use zelith::{Array, DType, Device, Model, Options, Result};
use zelith_graph::PlanOptions;
use zelith_onnx::Imported;
use zelith_rigs::{Rig, median, minilm};

use support::{is_measuring, measure_on};

const INPUTS: [&str; 3] = ["input_ids", "attention_mask", "token_type_ids"];
const TOKENS: std::ops::RangeInclusive<usize> = 28..=128;
const TARGET_MILLISECONDS: f64 = 5.0;

fn main() -> Result<()> {
    if is_measuring() {
        println!("{}", measure()?);
        return Ok(());
    }
    let figures = measure_on(&Rig::simulated("bmg"), &[&minilm().join("onnx/model.onnx")]);
    println!("{figures:#}");
    assert!(figures["plan_ms"].as_f64().unwrap() < TARGET_MILLISECONDS, "planning is too slow");
    Ok(())
}

fn measure() -> Result<Value> {
    let model = Model::load(env::args().nth(2).unwrap())?;
    let executable = Device::gpu(0)?.compile(model.clone(), &Options::default())?;
    let (mut plans, mut first_runs, mut later_runs) = (Vec::new(), Vec::new(), Vec::new());
    // From the longest down, so that the arena is allocated once.
    for tokens in TOKENS.rev() {
        let shape = [1, tokens];
        let given = INPUTS.map(|name| (name, DType::I64, &shape[..]));
        plans.push(milliseconds(|| {
            let Imported::Whole(graph) = model.stages(&given, |_| None, |_| None)? else {
                panic!("MiniLM has no cuts")
            };
            Ok(graph.plan(&PlanOptions::for_gpu(usize::MAX))?)
        })?);
        let zeros = Array::zeros(DType::I64, &shape)?;
        let inputs = INPUTS.map(|name| (name, zeros.clone()));
        first_runs.push(milliseconds(|| executable.run(&inputs))?);
        later_runs.push(milliseconds(|| executable.run(&inputs))?);
    }
    Ok(json!({
        "plan_ms": median(plans),
        "first_run_ms": median(first_runs),
        "later_run_ms": median(later_runs),
    }))
}

fn milliseconds<T>(work: impl FnOnce() -> Result<T>) -> Result<f64> {
    let start = Instant::now();
    work()?;
    Ok(start.elapsed().as_secs_f64() * 1e3)
}
