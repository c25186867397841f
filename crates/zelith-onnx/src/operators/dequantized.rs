//! Nodes that take the result of a `DequantizeLinear`, computed from its codes.
//!
//! Each gives `None` where the codes do not allow that, and the node then takes the floats.
//!
//! An integer product needs scales that do not vary along the sum, and at most 33,025 terms. A
//! `Transpose` may lie between the `DequantizeLinear` and the product.

use zelith_graph::{Graph, Value};

use super::integer::{self, Codes};
use super::operands::along;
use crate::error::Result;
use crate::node::Node;
use crate::packed::Stored;
use crate::quantized::{Quantized, Zero};
use crate::traced::Source;

/// The most products of two differences of bytes that an `i32` is sure to hold the sum of.
const MAX_DEPTH: usize = i32::MAX as usize / (255 * 255);

/// The product of the first two operands, each perhaps with its last two axes swapped. `x` is the
/// first one as floats, with that done.
///
/// It is an integer product if both are bytes. Otherwise constant weights stay in their codes.
pub fn matmul(g: &Graph, n: &Node, x: &Value, transposed: [bool; 2]) -> Result<Option<Value>> {
    let [left, right] = n.inputs()?;
    let Some(b) = matrices(g, n, 1, transposed[1])?.filter(|_| left.dtype() == right.dtype())
    else {
        return Ok(None);
    };
    if let Some(a) = matrices(g, n, 0, transposed[0])?
        && let Some(product) = integer_matmul(g, &a, &b)?
    {
        return Ok(Some(product));
    }
    if n.peek(1)?.source != Source::Constant || right.rank() != 2 {
        return Ok(None);
    }
    let weights = b.permuted(g, &[1, 0])?;
    if !weights.fits_block_format() || x.shape().last() != weights.shape().last() {
        return Ok(None);
    }
    weights.linear(g, x, &weights.packed_by_rows(g)?).map(Some)
}

fn matrices(g: &Graph, n: &Node, index: usize, transposed: bool) -> Result<Option<Quantized>> {
    let Some(codes) = n.dequantized(index).filter(|codes| codes.shape().len() >= 2) else {
        return Ok(None);
    };
    let rank = codes.shape().len();
    let mut order: Vec<usize> = (0..rank).collect();
    if transposed {
        order.swap(rank - 2, rank - 1);
    }
    codes.permuted(g, &order).map(Some)
}

/// `x` as an operand of an integer product, if it is bytes whose scales broadcast to them.
fn as_bytes(g: &Graph, x: &Quantized) -> Result<Option<Codes>> {
    let has_blocks = |axis| x.varies_along(axis) && x.spans[axis] != 1;
    let Stored::Plain(values) = &x.codes else { return Ok(None) };
    if (0..values.rank()).any(has_blocks) {
        return Ok(None);
    }
    let zero = match &x.zero {
        Zero::Uniform(0) => None,
        Zero::Uniform(zero) => Some(g.full(values.dtype(), &[], *zero as f64)?),
        Zero::Table(Stored::Plain(zeros)) => Some(zeros.clone()),
        Zero::Table(Stored::Packed(_)) => return Ok(None),
    };
    Ok(Some(Codes { values: values.clone(), zero }))
}

fn integer_matmul(g: &Graph, a: &Quantized, b: &Quantized) -> Result<Option<Value>> {
    let (a_depth, b_depth) = (a.shape().len() - 1, b.shape().len() - 2);
    if a.varies_along(a_depth) || b.varies_along(b_depth) || a.shape()[a_depth] > MAX_DEPTH {
        return Ok(None);
    }
    let (Some(left), Some(right)) = (as_bytes(g, a)?, as_bytes(g, b)?) else { return Ok(None) };
    let sums = integer::matmul(g, &left, &right)?;
    integer::scaled(g, a.scale.dtype(), &sums, [&a.scale, &b.scale]).map(Some)
}

/// An integer convolution, for images with one scale and filters with at most one each.
pub fn conv(g: &Graph, n: &Node) -> Result<Option<Value>> {
    let (Some(x), Some(filters)) = (n.dequantized(0), n.dequantized(1)) else { return Ok(None) };
    let inner = 1..filters.shape().len();
    let depth: usize = inner.clone().map(|axis| filters.shape()[axis]).product();
    if x.scale.elements() != 1
        || inner.into_iter().any(|axis| filters.varies_along(axis))
        || depth > MAX_DEPTH
    {
        return Ok(None);
    }
    let (Some(left), Some(right)) = (as_bytes(g, x)?, as_bytes(g, filters)?) else {
        return Ok(None);
    };
    let sums = integer::conv(g, n, &left, &right)?;
    let scales = [&g.reshape(&x.scale, &[])?, &along(g, &filters.scale, &sums, 1)?];
    integer::scaled(g, x.scale.dtype(), &sums, scales).map(Some)
}

/// Rows of a constant table, such as the embeddings of a vocabulary.
pub fn gather(g: &Graph, n: &Node, axis: usize) -> Result<Option<Value>> {
    let is_constant = n.peek(0)?.source == Source::Constant;
    match n.dequantized(0) {
        Some(table) if is_constant && table.shape()[axis] > 0 => {
            table.gather(g, n.input(1)?, axis).map(Some)
        }
        _ => Ok(None),
    }
}
