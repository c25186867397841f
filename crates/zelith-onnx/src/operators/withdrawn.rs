//! Operators that ONNX withdrew in opset 10, or never had, and that onnxruntime takes as standard.

use zelith_graph::{Array, Graph, Value};

use super::elementwise::softplus;
use super::operands::{along, dims};
use super::row::{Operator, one};
use crate::checked::length;
use crate::error::{Result, require};
use crate::node::{Node, missing};

pub const OPERATORS: &[Operator] = &[
    one("Crop", 1, crop),
    one("DynamicSlice", 1, super::shape::slice),
    one("ImageScaler", 1, image_scaler),
    // onnxruntime leaves these in a model that it has optimised for a GPU.
    one("MemcpyFromHost", 1, |_, n| n.input(0).cloned()),
    one("MemcpyToHost", 1, |_, n| n.input(0).cloned()),
    one("ParametricSoftplus", 1, |g, n| {
        let [alpha, beta] = ["alpha", "beta"].map(|name| n.float(name).unwrap_or(1.0));
        g.apply(n.input(0)?, |x| softplus(x * beta) * alpha)
    }),
    one("Scale", 1, |g, n| g.scale(n.input(0)?, n.float("scale").unwrap_or(1.0))),
];

/// `border` is left, top, right and bottom. A `scale`, a height and a width, replaces the last two.
fn crop(g: &Graph, n: &Node) -> Result<Value> {
    let x = n.input(0)?;
    let [_, _, height, width] = dims(x)?;
    let border = n.ints("border").ok_or_else(|| missing("border"))?;
    let size = n.ints("scale").unwrap_or_default();
    require!(
        border.len() == 4 && matches!(size.len(), 0 | 2),
        "it takes a border of 4 numbers and a scale of 2, not {border:?} and {size:?}"
    );
    let (left, top) = (length(border[0])?, length(border[1])?);
    let (bottom, right) = match *size {
        [rows, columns] => (top + length(rows)?, left + length(columns)?),
        _ => (height.saturating_sub(length(border[3])?), width.saturating_sub(length(border[2])?)),
    };
    g.slice(&g.slice(x, 2, top..bottom)?, 3, left..right)
}

fn image_scaler(g: &Graph, n: &Node) -> Result<Value> {
    let (x, bias) = (n.input(0)?, n.floats("bias").unwrap_or(&[0.0]));
    let bias = g.constant(Array::from_slice(&[bias.len()], bias)?.cast(x.dtype())?)?;
    g.add(&g.scale(x, n.float("scale").unwrap_or(1.0))?, &along(g, &bias, x, 1)?)
}
