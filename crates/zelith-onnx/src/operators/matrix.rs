//! Matrix products.

use zelith_graph::{Combine, DType, Graph, Value};

use super::dequantized;
use super::operands::{dims, widened};
use super::row::{Operator, one};
use crate::error::{Result, require};
use crate::node::Node;

pub const OPERATORS: &[Operator] = &[
    one("Gemm", 7, gemm),
    one("GroupedMatMul", 29, grouped),
    one("MatMul", 1, |g, n| product(g, n, [false; 2])),
];

/// A product in the operands' own type, even if they are bytes.
pub fn matmul(g: &Graph, a: &Value, b: &Value) -> Result<Value> {
    g.cast(&g.matmul(a, b)?, a.dtype())
}

fn operand(g: &Graph, n: &Node, index: usize, transposed: bool) -> Result<Value> {
    let x = n.input(index)?;
    if transposed && x.rank() > 1 { g.transpose(x, -1, -2) } else { Ok(x.clone()) }
}

/// The product of the node's first two operands, each perhaps transposed.
pub fn product(g: &Graph, n: &Node, transposed: [bool; 2]) -> Result<Value> {
    let left = operand(g, n, 0, transposed[0])?;
    match dequantized::matmul(g, n, &left, transposed)? {
        Some(product) => Ok(product),
        None => matmul(g, &left, &operand(g, n, 1, transposed[1])?),
    }
}

pub fn gemm(g: &Graph, n: &Node) -> Result<Value> {
    let product = product(g, n, ["transA", "transB"].map(|name| n.flag(name, false)))?;
    let [alpha, beta] = ["alpha", "beta"].map(|name| n.float(name).unwrap_or(1.0));
    let exact = product.dtype().is_float() || alpha.fract() == 0.0 && beta.fract() == 0.0;
    let dtype = if exact { product.dtype().computed_as() } else { DType::F64 };
    match n.optional(2).filter(|_| beta != 0.0) {
        None if alpha == 1.0 => Ok(product),
        bias => g.map(product.dtype(), product.shape(), |at| {
            let scaled = at.read(&product).cast(dtype) * alpha;
            bias.map_or(scaled, |bias| scaled + at.read(bias).cast(dtype) * beta)
        }),
    }
}

fn grouped(g: &Graph, n: &Node) -> Result<Value> {
    let ([x, _, groups], weights) = (n.inputs()?, operand(g, n, 1, n.flag("transB", false))?);
    let ([rows, depth], [count, _, columns], [_, picks]) =
        (dims(x)?, dims(&weights)?, dims(groups)?);
    require!(
        (weights.shape()[1], groups.shape()[0]) == (depth, rows),
        "{:?}, the weights {:?} and the groups {:?} do not fit together",
        x.shape(),
        weights.shape(),
        groups.shape()
    );
    let (dtype, shape) = (x.dtype().computed_as(), [rows, picks, columns]);
    let (tokens, chosen) = (g.unsqueeze(x, &[1, 2])?, g.unsqueeze(groups, &[2, 3])?);
    let mut product = g.fold(Combine::Sum, dtype, &shape, &[depth], |at| {
        let index = [at.read(&chosen).checked_index(count), at.position(3), at.position(2)];
        at.read(&tokens) * at.lookup(&weights, &index)
    })?;
    if let Some(bias) = n.optional(3) {
        product = g.add(&product, &widened(g, &g.gather(bias, groups, 0)?)?)?;
    }
    g.cast(&product, x.dtype())
}
