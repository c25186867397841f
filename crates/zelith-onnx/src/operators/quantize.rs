//! Quantisation, and products of quantised operands.

use zelith_graph::{DType, Graph, PadMode, Value, Window};

use super::convolution::biased;
use super::elementwise::require_saturation;
use super::window::{amounts, spatial, windows};
use super::{Operator, along, axes_from, many, one};
use crate::error::{Result, require};
use crate::node::Node;

pub const OPERATORS: &[Operator] = &[
    one("ConvInteger", 10, |g, n| conv(g, n, [0, 2], [1, 3])),
    one("DequantizeLinear", 10, dequantize),
    many("DynamicQuantizeLinear", 11, dynamic),
    one("MatMulInteger", 10, |g, n| matmul(g, n, [0, 2], [1, 3])),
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

fn dynamic(g: &Graph, n: &Node) -> Result<Vec<Value>> {
    let (x, steps) = (n.input(0)?, f64::from(u8::MAX));
    let axes = axes_from(0, x);
    let (least, most) = (g.reshape(&g.min(x, &axes)?, &[])?, g.reshape(&g.max(x, &axes)?, &[])?);
    let scale = g.zip(x.dtype(), [&least, &most], |[least, most]| {
        let range = most.max(0) - least.min(0);
        (!range.equal(0)).select(range / steps, 1)
    })?;
    let zero = g.zip(DType::U8, [&least, &scale], |[least, scale]| {
        (-least / scale).max(0).min(steps).round()
    })?;
    Ok(vec![g.quantize(x, &scale, &zero)?, scale, zero])
}

/// An operand that is a zero point, unless it is absent or known to be zero.
fn zero_point<'a>(n: &Node<'a, '_>, index: usize) -> Result<Option<&'a Value>> {
    let is_zero = n.constant(index)?.is_some_and(|zero| zero.bytes().iter().all(|&byte| byte == 0));
    Ok(n.optional(index).filter(|_| !is_zero))
}

/// `product - zero · sums`, in `i32`.
fn less_offset(g: &Graph, product: &Value, zero: &Value, sums: &Value) -> Result<Value> {
    g.zip(DType::I32, [product, zero, sums], |[product, zero, sum]| {
        product - zero.cast(DType::I32) * sum
    })
}

/// `codes - zero`, in `i32`.
fn centered(g: &Graph, codes: &Value, zero: Option<&Value>) -> Result<Value> {
    let codes = g.cast(codes, DType::I32)?;
    zero.map_or_else(|| Ok(codes.clone()), |zero| g.sub(&codes, &g.cast(zero, DType::I32)?))
}

/// A parameter of the left operand of a product, where a vector has one value for each row.
fn by_row(g: &Graph, parameter: &Value, a: &Value) -> Result<Value> {
    if parameter.rank() == 1 { along(g, parameter, a, -2) } else { Ok(parameter.clone()) }
}

/// The bytes go to the matrix engine as they are, and the zero points are taken off afterwards:
/// `(a - p)(b - q) = ab - q·Σa - p·Σ(b - q)`. Each pair says where an operand and its zero point are.
fn matmul(g: &Graph, n: &Node, left: [usize; 2], right: [usize; 2]) -> Result<Value> {
    let (a, b, b_zero) = (n.input(left[0])?, n.input(right[0])?, zero_point(n, right[1])?);
    let (rows, columns) = (a.rank() == 1, b.rank() == 1);
    let a = if rows { g.unsqueeze(a, &[0])? } else { a.clone() };
    let b = if columns { g.unsqueeze(b, &[1])? } else { b.clone() };
    let mut product = g.matmul(&a, &b)?;
    if let Some(zero) = b_zero {
        product = less_offset(g, &product, zero, &g.sum(&centered(g, &a, None)?, &[-1])?)?;
    }
    if let Some(zero) = zero_point(n, left[1])? {
        let sums = g.sum(&centered(g, &b, b_zero)?, &[-2])?;
        product = less_offset(g, &product, &by_row(g, zero, &a)?, &sums)?;
    }
    let added = [rows.then_some(-2), columns.then_some(-1)];
    g.squeeze(&product, &added.into_iter().flatten().collect::<Vec<_>>())
}

/// As [`matmul`], on images that are padded with their zero point.
fn conv(g: &Graph, n: &Node, left: [usize; 2], right: [usize; 2]) -> Result<Value> {
    let (mut x, filters) = (n.input(left[0])?.clone(), n.input(right[0])?);
    let mut windows = windows(n, spatial(&x)?, spatial(filters)?)?;
    let x_zero = zero_point(n, left[1])?.map(|zero| g.reshape(zero, &[])).transpose()?;
    if let Some(zero) = &x_zero {
        x = g.pad(&x, &amounts(&windows), PadMode::Constant(zero))?;
        windows = windows.into_iter().map(|window| Window { padding: (0, 0), ..window }).collect();
    }
    let (groups, filter_zero) = (n.size("group", Some(1))?, zero_point(n, right[1])?);
    let mut product = g.conv(&x, filters, &windows, groups)?;
    if let Some(zero) = filter_zero {
        let ones = g.full(filters.dtype(), filters.shape(), 1.0)?;
        let sums = g.conv(&x, &ones, &windows, groups)?;
        product = less_offset(g, &product, &along(g, zero, &product, 1)?, &sums)?;
    }
    if let Some(zero) = &x_zero {
        let filter_zero = filter_zero.map(|zero| along(g, zero, filters, 0)).transpose()?;
        let sums = g.sum(&centered(g, filters, filter_zero.as_ref())?, &axes_from(1, filters))?;
        product = less_offset(g, &product, zero, &along(g, &sums, &product, 1)?)?;
    }
    Ok(product)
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
    requantize(g, n, &matmul(g, n, [0, 2], [3, 5])?, [&by_row(g, a_scale, a)?, b_scale])
}

fn linear_conv(g: &Graph, n: &Node) -> Result<Value> {
    let sums = biased(g, conv(g, n, [0, 2], [3, 5])?, n.optional(8))?;
    requantize(g, n, &sums, [&g.reshape(n.input(1)?, &[])?, &along(g, n.input(4)?, &sums, 1)?])
}
