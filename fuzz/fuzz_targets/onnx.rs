//! Any bytes are refused, or give a model that can be asked for its graph.

#![no_main]

use zelith_onnx::{Dim, Model, Port};

/// The declared shape, with 2 for each length that is left open.
fn some_shape(input: &Port) -> Vec<usize> {
    let length = |dim: &Dim| if let Dim::Fixed(length) = *dim { length } else { 2 };
    input.shape.iter().flatten().map(length).collect()
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(model) = Model::from_bytes(bytes.to_vec()) else { return };
    let shapes: Vec<Vec<usize>> = model.inputs().iter().map(some_shape).collect();
    let inputs = model.inputs().iter().zip(&shapes);
    let given: Vec<_> =
        inputs.map(|(input, shape)| (&*input.name, input.dtype, &**shape)).collect();
    drop(model.graph(&given, |_| None));
});
