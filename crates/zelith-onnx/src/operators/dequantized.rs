//! Nodes that take the result of a `DequantizeLinear`, computed from its codes.
//!
//! Each gives `None` where the codes do not allow that, and the node then takes the floats.
//!
//! An integer product needs scales that do not vary along the sum, and at most 33,025 terms. A
//! `Transpose` may lie between the `DequantizeLinear` and the product.

use zelith_graph::{Graph, Value};

use super::quantized::Quantized;
use super::{along, integer, matrix};
use crate::error::Result;
use crate::import::Source;
use crate::node::Node;

/// The most products of two differences of bytes that an `i32` is sure to hold the sum of.
const MAX_DEPTH: usize = i32::MAX as usize / (255 * 255);

/// The product of the first two operands, each perhaps with its last two axes swapped.
///
/// It is an integer product if both are bytes. Otherwise constant weights stay in their codes.
pub fn matmul(g: &Graph, n: &Node, transposed: [bool; 2]) -> Result<Option<Value>> {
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
    let (x, weights) = (matrix::operand(g, n, 0, transposed[0])?, b.permuted(g, &[1, 0])?);
    if !weights.fits_block_format() || x.shape().last() != weights.shape().last() {
        return Ok(None);
    }
    weights.linear(g, &x, &weights.packed_by_rows(g)?).map(Some)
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

fn integer_matmul(g: &Graph, a: &Quantized, b: &Quantized) -> Result<Option<Value>> {
    let (a_depth, b_depth) = (a.shape().len() - 1, b.shape().len() - 2);
    if a.varies_along(a_depth) || b.varies_along(b_depth) || a.shape()[a_depth] > MAX_DEPTH {
        return Ok(None);
    }
    let (Some(left), Some(right)) = (a.as_bytes(g)?, b.as_bytes(g)?) else { return Ok(None) };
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
    let (Some(left), Some(right)) = (x.as_bytes(g)?, filters.as_bytes(g)?) else { return Ok(None) };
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
