//! The products and convolutions whose operands are codes.

use zelith_graph::{DType, Graph, Value};

use super::convolution::biased;
use super::integer::{self, Codes, by_row};
use super::operands::along;
use super::row::{Operator, one};
use crate::error::Result;
use crate::node::Node;

pub const OPERATORS: &[Operator] = &[
    one("ConvInteger", 10, conv),
    one("MatMulInteger", 10, matmul),
    one("QLinearConv", 10, linear_conv),
    one("QLinearMatMul", 10, linear_matmul),
];

fn matmul(g: &Graph, n: &Node) -> Result<Value> {
    integer::matmul(g, &Codes::of(n, 0, 2)?, &Codes::of(n, 1, 3)?)
}

fn conv(g: &Graph, n: &Node) -> Result<Value> {
    integer::conv(g, n, &Codes::of(n, 0, 2)?, &Codes::of(n, 1, 3)?)
}

/// Takes sums in units of the two operands' `scales` to the output's scale and zero point.
fn requantize(g: &Graph, n: &Node, sums: &Value, scales: [&Value; 2]) -> Result<Value> {
    let (scale, zero) = (g.reshape(n.input(6)?, &[])?, g.reshape(n.input(7)?, &[])?);
    let steps = g.zip(DType::F32, [sums, scales[0], scales[1], &scale], |[sum, a, b, y]| {
        sum.cast(DType::F32) * (a * b / y)
    })?;
    g.quantize(&steps, &g.full(DType::F32, &[], 1.0)?, &zero)
}

fn linear_matmul(g: &Graph, n: &Node) -> Result<Value> {
    let [a, a_scale, _, _, b_scale] = n.inputs()?;
    let sums = integer::matmul(g, &Codes::of(n, 0, 2)?, &Codes::of(n, 3, 5)?)?;
    requantize(g, n, &sums, [&by_row(g, a_scale, a)?, b_scale])
}

fn linear_conv(g: &Graph, n: &Node) -> Result<Value> {
    let sums = integer::conv(g, n, &Codes::of(n, 0, 2)?, &Codes::of(n, 3, 5)?)?;
    let sums = biased(g, sums, n.optional(8))?;
    requantize(g, n, &sums, [&g.reshape(n.input(1)?, &[])?, &along(g, n.input(4)?, &sums, 1)?])
}
