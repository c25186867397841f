//! The peer in `benchmarks/provider.py`: `Executable::run`, with no onnxruntime around it.
//!
//! It takes a model with one `f32` input of a fixed shape, and a device. For each number on its
//! standard input it makes that many runs, and prints the microseconds of each on one line.

use std::error::Error;
use std::time::Instant;

use zelith::{Array, Device, Model, Options};

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [model, device] = &arguments[..] else {
        return Err("usage: time_executable MODEL DEVICE".into());
    };
    let model = Model::load(model)?;
    let [port] = model.inputs() else { return Err("the model must have one input".into()) };
    let shape = port.fixed_shape().ok_or("the input's shape must be fixed")?;
    let values = (0..shape.iter().product()).map(|_: usize| fastrand::f32() - 0.5).collect();
    let inputs = [(port.name.as_str(), Array::from_vec(&shape, values)?)];
    let executable = Device::open(device.parse()?)?.compile(model.clone(), &Options::default())?;

    for line in std::io::stdin().lines() {
        let mut times = Vec::new();
        for _ in 0..line?.parse::<usize>()? {
            let start = Instant::now();
            executable.run(&inputs)?;
            times.push(start.elapsed().as_secs_f64() * 1e6);
        }
        println!("{times:?}");
    }
    Ok(())
}
