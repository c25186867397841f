//! Decides whether zelith runs a node, by trying it as a model of its own.
//!
//! So the provider has no list of operators, and cannot disagree with the importer.

use std::cell::Cell;
use std::collections::HashSet;

use zelith::Model;

use crate::error::{Error, Result};
use crate::sys::OrtNode;
use crate::translate;

/// The lengths that are tried for axes that the model leaves open.
const TRIAL_LENGTHS: [usize; 3] = [1, 32, 48];

/// Fails with the reason why `node` is left to onnxruntime.
pub fn check(node: &OrtNode, opsets: &[(String, i64)]) -> Result {
    if node.has_subgraphs()? {
        return Err(Error::failed("it has subgraphs, whose nodes are claimed by themselves"));
    }
    let (mut inputs, mut dims, mut seen) = (Vec::new(), Vec::new(), HashSet::new());
    for value in node.uses()? {
        if !value.is_constant()? && seen.insert(value.name()?) {
            inputs.push(value);
            dims.push(value.tensor_type()?.and_then(|tensor| tensor.dims));
        }
    }
    let model = translate::model(&[node], opsets, &inputs, &node.results()?)?;

    // Loading has checked the operator and the types. Only lowering checks the attributes, and
    // that takes shapes. A refusal that no length changes is about the node, and not the guess.
    let Some(dims) = dims.into_iter().collect::<Option<Vec<_>>>() else { return Ok(()) };
    let mut reasons = TRIAL_LENGTHS.into_iter().map(|open| refusal(&model, &dims, open));
    match reasons.next().flatten() {
        Some(first) if reasons.all(|other| other.as_ref() == Some(&first)) => {
            Err(Error::failed(first))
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
