//! Quantisation, and products of quantised operands.

use zelith_graph::{DType, Graph, Value};

use super::convolution::biased;
use super::elementwise::require_saturation;
use super::integer::{self, Codes, by_row};
use super::{Operator, along, many, one};
use crate::error::{Result, require};
use crate::node::Node;

pub const OPERATORS: &[Operator] = &[
    one("ConvInteger", 10, conv),
    one("DequantizeLinear", 10, dequantize),
    many("DynamicQuantizeLinear", 11, |g, n| Ok(integer::quantize(g, n.input(0)?)?.into())),
    one("MatMulInteger", 10, matmul),
    one("QLinearConv", 10, linear_conv),
    one("QLinearMatMul", 10, linear_matmul),
    one("QuantizeLinear", 10, quantize),
];

/// Makes a parameter of the whole tensor, of an axis or of blocks broadcast to `x`.
fn spread(g: &Graph, n: &Node, parameter: &Value, x: &Value) -> Result<Value> {
    if n.int("block_size").unwrap_or(0) == 0 || parameter.elements() == 1 {
        return along(g, parameter, x, n.axis(1));
    }
    let (axis, block) = (x.axis(n.axis(1))?, n.size("block_size", None)?);
    let mut blocks = x.shape().to_vec();
    blocks[axis] = blocks[axis].div_ceil(block);
    require!(
        parameter.shape() == blocks,
        "it needs {blocks:?} parameters, not {:?}",
        parameter.shape()
    );
    g.map(parameter.dtype(), x.shape(), |at| {
        let mut index = at.positions();
        index[axis] = index[axis] / block;
        at.lookup(parameter, &index)
    })
}

/// The operand, its scale in the type that `precision` names, and its zero point.
fn parameters(g: &Graph, n: &Node, precision: &str, codes: DType) -> Result<[Value; 3]> {
    let [x, scale] = n.inputs()?;
    let scale = g.cast(scale, n.dtype(precision)?.unwrap_or(scale.dtype()))?;
    let zero = n.optional(2).map_or_else(|| g.full(codes, &[], 0.0), |zero| spread(g, n, zero, x));
    Ok([x.clone(), spread(g, n, &scale, x)?, zero?])
}

fn quantize(g: &Graph, n: &Node) -> Result<Value> {
    let codes = n.dtype("output_dtype")?.unwrap_or(DType::U8);
    let [x, scale, zero] = parameters(g, n, "precision", codes)?;
    require_saturation(n, zero.dtype())?;
    g.quantize(&x, &scale, &zero)
}

fn dequantize(g: &Graph, n: &Node) -> Result<Value> {
    let [x, scale, zero] = parameters(g, n, "output_dtype", n.input(0)?.dtype())?;
    g.dequantize(&x, &scale, &zero)
}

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
