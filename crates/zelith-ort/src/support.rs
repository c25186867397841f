//! Decides whether zelith runs a node, by trying it as a model of its own.
//!
//! So the provider has no list of operators, and claims nothing that the importer lacks.

use std::cell::Cell;
use std::collections::HashSet;

use zelith::Model;

use crate::error::{Error, Result};
use crate::sys::OrtNode;
use crate::translate;

/// Fails with the reason why `node` is left to onnxruntime.
pub fn check(node: &OrtNode, opsets: &[(String, i64)]) -> Result {
    let (mut inputs, mut dims, mut seen) = (Vec::new(), Vec::new(), HashSet::new());
    for value in node.uses()? {
        if !value.is_constant()? && seen.insert(value.name()?) {
            inputs.push(value);
            dims.push(value.tensor_type()?.and_then(|tensor| tensor.dims));
        }
    }
    let model = translate::model(&[node], opsets, &inputs, &node.results()?)?;

    // Loading has checked the operator and the types. Only lowering checks the attributes, and
    // that takes shapes. A refusal that reads the same at two lengths is about the node and not
    // the guess, unless the open axes had to be 1.
    let Some(dims) = dims.into_iter().collect::<Option<Vec<_>>>() else { return Ok(()) };
    let at_length = |open| refusal(&model, &dims, open);
    match at_length(32) {
        Some(reason) if at_length(48).as_ref() == Some(&reason) && at_length(1).is_some() => {
            Err(Error::failed(reason))
        }
        _ => Ok(()),
    }
}

/// Why the model cannot be lowered with `open` for each open length, if that shows without data.
fn refusal(model: &Model, dims: &[Vec<i64>], open: usize) -> Option<String> {
    let length = |&len: &i64| usize::try_from(len).unwrap_or(open);
    let shapes: Vec<Vec<usize>> = dims.iter().map(|it| it.iter().map(length).collect()).collect();
    let ports = model.inputs().iter().zip(&shapes);
    let given: Vec<_> = ports.map(|(port, shape)| (&*port.name, port.dtype, &**shape)).collect();
    let needs_data = Cell::new(false);
    let values = |_| {
        needs_data.set(true);
        None
    };
    let run_stage = |_| {
        needs_data.set(true);
        None
    };
    let error = model.stages(&given, values, run_stage).err()?;
    (!needs_data.get()).then(|| error.to_string())
}
