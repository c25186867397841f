//! Runs all-MiniLM-L6-v2 on zelith's provider, from the `ort` crate.

use std::error::Error;

use ort::session::Session;
use ort::value::Tensor;

const PROVIDER: &str = "ZelithExecutionProvider";

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [onnxruntime, plugin, model, device] = &arguments[..] else {
        return Err("usage: ort-crate LIBONNXRUNTIME LIBZELITH_ORT MODEL DEVICE".into());
    };
    let environment = ort::init_from(onnxruntime)?.build()?;

    environment.register_ep_library("zelith", plugin)?;
    let devices = environment.devices().filter(|it| it.ep().is_ok_and(|name| name == PROVIDER));
    let options = [(format!("{PROVIDER}.device"), device.clone())];
    let mut session = Session::builder(&environment)?
        .with_devices(devices, Some(&options))?
        // Without this line, onnxruntime runs whatever the provider leaves.
        .with_config_entry("session.disable_cpu_ep_fallback", "1")?
        .commit_from_file(model)?;

    let row = |values: [i64; 5]| Tensor::from_array(([1, 5], values.to_vec()));
    let outputs = session.run(ort::inputs![
        "input_ids" => row([101, 1037, 4937, 2938, 102])?,
        "attention_mask" => row([1; 5])?,
        "token_type_ids" => row([0; 5])?,
    ])?;
    let (shape, states) = outputs["last_hidden_state"].try_extract_tensor::<f32>()?;
    println!("{shape} {:?} ...", &states[..4]);
    Ok(())
}
