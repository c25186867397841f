//! Times a text encoder on the CPU executor, for `benchmarks/cpu.py`.
//!
//! Usage: `time_encoder MODEL.onnx BATCH TOKENS RUNS OUTPUT`. It prints one JSON object, and saves
//! the bytes of the model's first output.

use std::error::Error;
use std::time::Instant;

use zelith_graph::{Array, CpuExecutor, PlanOptions};
use zelith_onnx::Model;

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [model, batch, tokens, runs, output] = &arguments[..] else {
        return Err("usage: time_encoder MODEL.onnx BATCH TOKENS RUNS OUTPUT".into());
    };
    // SAFETY: the benchmark leaves the model's file alone.
    let model = unsafe { Model::map(model) }?;
    let shape = [batch.parse()?, tokens.parse()?];
    let (mut given, mut inputs) = (Vec::new(), Vec::new());
    for port in model.inputs() {
        let element = |place: usize| match port.name.as_str() {
            "input_ids" => (place * 7919 % 30000) as i64,
            name => i64::from(name == "attention_mask"),
        };
        inputs.push(Array::from_vec(&shape, (0..shape[0] * shape[1]).map(element).collect())?);
        given.push((port.name.as_str(), port.dtype, &shape[..]));
    }
    let plan = model.graph(&given, |_| None)?.graph.plan(&PlanOptions::default())?;
    let (executor, mut times, mut results) = (CpuExecutor::new(), Vec::new(), Vec::new());
    for _ in 0..runs.parse::<usize>()?.max(1) {
        results.clear();
        let start = Instant::now();
        results = executor.run(&plan, &inputs)?;
        times.push(start.elapsed().as_secs_f64() * 1e3);
    }
    std::fs::write(output, results[0].bytes())?;
    let activations = plan.arenas.iter().sum::<usize>() + results[0].bytes().len();
    println!(r#"{{"milliseconds": {times:?}, "activation_bytes": {activations}}}"#);
    Ok(())
}
