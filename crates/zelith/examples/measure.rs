//! Times ONNX models on a GPU, with their inputs and outputs left on the device.
//!
//! Each line of standard input is a [`Request`] in JSON, and gets one line in answer. This is
//! zelith's side of `benchmarks/gpu.py`, whose `timing.py` times PyTorch by the same rule.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use serde::Deserialize;
use serde_json::{Value, json};
use zelith::{Array, DType, Device, Model, Options, Precision, Tensor};
use zelith_rigs::median;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const WARM_UP_RUNS: usize = 3;
const PATIENCE: Duration = Duration::from_secs(2);

#[derive(Deserialize)]
struct Request {
    model: PathBuf,
    /// An `.npy` file for each input, which is cast to the type that the model takes.
    inputs: HashMap<String, PathBuf>,
    /// The `.npy` file that gets every `stride`th element of the first output, as `f32`.
    output: PathBuf,
    stride: usize,
    /// How many runs a sample queues before it waits.
    burst: usize,
    samples: usize,
    tune: bool,
    /// Whether to run at `Precision::F16`.
    #[serde(default)]
    half: bool,
    /// Whether to time runs from and to host memory too.
    #[serde(default)]
    from_host: bool,
    /// Whether to time each node too.
    #[serde(default)]
    profile: bool,
}

fn main() -> Result<()> {
    let device = Device::gpu(0);
    for line in io::stdin().lines() {
        let request = serde_json::from_str(&line?)?;
        let answer = match &device {
            Ok(device) => measure(device, &request).map_err(|error| error.to_string()),
            Err(error) => Err(error.to_string()),
        };
        writeln!(io::stdout(), "{}", answer.unwrap_or_else(|error| json!({ "error": error })))?;
    }
    Ok(())
}

fn measure(device: &Device, request: &Request) -> Result<Value> {
    let model = Model::load(&request.model)?;
    let (mut arrays, mut tensors) = (Vec::new(), Vec::new());
    for (name, path) in &request.inputs {
        let input = model.inputs().iter().find(|input| input.name == *name);
        let array =
            zelith_npy::read(File::open(path)?)?.cast(input.ok_or("no such input")?.dtype)?;
        tensors.push((name.as_str(), Tensor::from_array(device, &array)?));
        arrays.push((name.as_str(), array));
    }
    let options = Options::default().precision(request.half.then_some(Precision::F16));
    let executable = device.compile(model, &options)?;
    let tuning = if request.tune { executable.tune(&arrays, |_, _| {})? } else { Vec::new() };

    let tensors: Vec<(&str, &Tensor)> = tensors.iter().map(|(name, on)| (*name, on)).collect();
    let milliseconds = median_ms(device, request, || executable.run_on_device(&tensors))?;
    let from_host = || median_ms(device, request, || executable.run(&arrays));
    let from_host_ms = request.from_host.then(from_host).transpose()?;

    let output = executable.run_on_device(&tensors)?[0].to_array()?;
    zelith_npy::write(File::create(&request.output)?, &thin_out(&output, request.stride)?)?;
    Ok(json!({
        "milliseconds": milliseconds,
        "from_host_ms": from_host_ms,
        "report": executable.report(),
        "profile": request.profile.then(|| executable.profile(&arrays)).transpose()?,
        "tuning": tuning,
    }))
}

fn median_ms<T>(
    device: &Device,
    request: &Request,
    run: impl Fn() -> zelith::Result<T>,
) -> Result<f64> {
    let sample = |runs: usize| -> Result<f64> {
        let start = Instant::now();
        (0..runs).try_for_each(|_| run().map(drop))?;
        device.synchronize()?;
        Ok(start.elapsed().as_secs_f64() * 1e3 / runs as f64)
    };
    sample(WARM_UP_RUNS)?;
    let deadline = Instant::now() + PATIENCE;
    let mut times = vec![sample(request.burst)?];
    while times.len() < request.samples && Instant::now() < deadline {
        times.push(sample(request.burst)?);
    }
    Ok(median(times))
}

fn thin_out(array: &Array, stride: usize) -> Result<Array> {
    let elements = array.bytes().chunks(array.dtype().size()).step_by(stride);
    let bytes: Vec<u8> = elements.flatten().copied().collect();
    let kept = Array::from_bytes(array.dtype(), &[array.len().div_ceil(stride)], bytes)?;
    Ok(kept.cast(DType::F32)?)
}
