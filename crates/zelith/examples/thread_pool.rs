//! One compiled model that a pool of threads shares: `cargo run --example thread_pool -- model.onnx`.

use rayon::prelude::*;
use zelith::{Array, Device, Executable, Model, Options, Result};

/// "a cat sat", "a kitten rested" and "tax law", as MiniLM's tokens.
pub const REQUESTS: [&[i64]; 3] =
    [&[101, 1037, 4937, 2938, 102], &[101, 1037, 18401, 8614, 102], &[101, 4171, 2375, 102]];

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let path = std::env::args().nth(1).ok_or("name the model.onnx of Xenova/all-MiniLM-L6-v2")?;
    let model = Device::auto().compile(Model::load(path)?, &Options::default())?;
    for (tokens, state) in REQUESTS.iter().zip(serve(&model, &REQUESTS)?) {
        println!("{tokens:?}: {:.3?}", &state[..4]);
    }
    Ok(())
}

/// The hidden states for each request. Runs that overlap share the weights and kernels.
pub fn serve(model: &Executable, requests: &[&[i64]]) -> Result<Vec<Vec<f32>>> {
    requests.par_iter().map(|tokens| hidden_states(model, tokens)).collect()
}

fn hidden_states(model: &Executable, tokens: &[i64]) -> Result<Vec<f32>> {
    let row = |values: &[i64]| Array::from_slice(&[1, tokens.len()], values);
    let outputs = model.run(&[
        ("input_ids", row(tokens)?),
        ("attention_mask", row(&vec![1; tokens.len()])?),
        ("token_type_ids", row(&vec![0; tokens.len()])?),
    ])?;
    Ok(outputs["last_hidden_state"].to_vec()?)
}
