//! Embeds "a cat sat" with MiniLM: `cargo run --example minilm -- model.onnx`.

use zelith::{Array, Device, Model, Options};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let path = std::env::args().nth(1).ok_or("name the model.onnx of Xenova/all-MiniLM-L6-v2")?;
    let model = Device::auto().compile(Model::load(path)?, &Options::default())?;
    let row = |values: [i64; 5]| Array::from_slice(&[1, 5], &values);
    let outputs = model.run(&[
        ("input_ids", row([101, 1037, 4937, 2938, 102])?),
        ("attention_mask", row([1; 5])?),
        ("token_type_ids", row([0; 5])?),
    ])?;
    println!("{:?} on {}", outputs["last_hidden_state"], model.device().name());
    Ok(())
}
