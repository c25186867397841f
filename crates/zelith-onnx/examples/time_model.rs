//! Times a model on the CPU executor, for `benchmarks/cpu.py`.
//!
//! Usage: `time_model MODEL INPUTS OUTPUT`, where the folder `INPUTS` has a `NAME.npy` for each input.
//! It saves the bytes of the model's first output. Then it runs the model once for each line of
//! standard input, and answers with the milliseconds that the run took.

use std::error::Error;
use std::fs::File;
use std::path::Path;
use std::time::Instant;

use zelith_graph::{CpuExecutor, PlanOptions};
use zelith_onnx::Model;

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [model, folder, output] = &arguments[..] else {
        return Err("usage: time_model MODEL INPUTS OUTPUT".into());
    };
    let model = Model::load(model)?;
    let mut inputs = Vec::new();
    for port in model.inputs() {
        let file = File::open(Path::new(folder).join(format!("{}.npy", port.name)))?;
        inputs.push(zelith_npy::read(file)?);
    }
    let ports = model.inputs().iter().zip(&inputs);
    let given: Vec<_> = ports.map(|(port, x)| (port.name.as_str(), x.dtype(), x.shape())).collect();
    let plan = model.graph(&given, |_| None)?.graph.plan(&PlanOptions::default())?;
    let executor = CpuExecutor::new();
    std::fs::write(output, executor.run(&plan, &inputs)?[0].bytes())?;
    for request in std::io::stdin().lines() {
        request?;
        let start = Instant::now();
        executor.run(&plan, &inputs)?;
        println!("{}", start.elapsed().as_secs_f64() * 1e3);
    }
    Ok(())
}
