//! Products and convolutions of bytes that have zero points.

use zelith_graph::{DType, Graph, PadMode, Value, Window};

use super::operands::{along, axes_from};
use super::window::{amounts, spatial, windows};
use crate::error::Result;
use crate::node::Node;

/// An operand that stands for `values - zero`.
pub struct Codes {
    pub values: Value,
    pub zero: Option<Value>,
}

impl Codes {
    /// The node's operands at these two places.
    pub fn of(n: &Node, values: usize, zero: usize) -> Result<Self> {
        Ok(Self { values: n.input(values)?.clone(), zero: zero_point(n, zero)?.cloned() })
    }
}

/// An operand that is a zero point, unless it is absent or known to be zero.
pub fn zero_point<'a>(n: &Node<'a, '_>, index: usize) -> Result<Option<&'a Value>> {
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
pub fn by_row(g: &Graph, parameter: &Value, a: &Value) -> Result<Value> {
    if parameter.rank() == 1 { along(g, parameter, a, -2) } else { Ok(parameter.clone()) }
}

/// The bytes go to the matrix engine as they are, and the zero points are taken off afterwards:
/// `(a - p)(b - q) = ab - q·Σa - p·Σ(b - q)`.
pub fn matmul(g: &Graph, left: &Codes, right: &Codes) -> Result<Value> {
    let (a, b, b_zero) = (&left.values, &right.values, right.zero.as_ref());
    let (rows, columns) = (a.rank() == 1, b.rank() == 1);
    let a = if rows { g.unsqueeze(a, &[0])? } else { a.clone() };
    let b = if columns { g.unsqueeze(b, &[1])? } else { b.clone() };
    let mut product = g.matmul(&a, &b)?;
    if let Some(zero) = b_zero {
        product = less_offset(g, &product, zero, &g.sum(&centered(g, &a, None)?, &[-1])?)?;
    }
    if let Some(zero) = &left.zero {
        let sums = g.sum(&centered(g, &b, b_zero)?, &[-2])?;
        product = less_offset(g, &product, &by_row(g, zero, &a)?, &sums)?;
    }
    let added = [rows.then_some(-2), columns.then_some(-1)];
    g.squeeze(&product, &added.into_iter().flatten().collect::<Vec<_>>())
}

/// As [`matmul`], on images that are padded with their zero point.
pub fn conv(g: &Graph, n: &Node, left: &Codes, right: &Codes) -> Result<Value> {
    let (mut x, filters) = (left.values.clone(), &right.values);
    let mut windows = windows(n, spatial(&x)?, spatial(filters)?)?;
    let x_zero = left.zero.as_ref().map(|zero| g.reshape(zero, &[])).transpose()?;
    if let Some(zero) = &x_zero {
        x = g.pad(&x, &amounts(&windows), PadMode::Constant(zero))?;
        windows = windows.into_iter().map(|window| Window { padding: (0, 0), ..window }).collect();
    }
    let (groups, filter_zero) = (n.size("group", Some(1))?, right.zero.as_ref());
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

/// Sums in units of the product of two `scales`, as floats.
pub fn scaled(g: &Graph, dtype: DType, sums: &Value, scales: [&Value; 2]) -> Result<Value> {
    g.zip(dtype, [sums, scales[0], scales[1]], |[sum, a, b]| sum.cast(DType::F32) * (a * b))
}

/// The floats `x`, quantized as a whole, times weights that have a scale or one for each column.
pub fn dynamic_matmul(g: &Graph, x: &Value, weights: &Codes, scale: &Value) -> Result<Value> {
    let [values, x_scale, zero] = quantize(g, x)?;
    let sums = matmul(g, &Codes { values, zero: Some(zero) }, weights)?;
    scaled(g, x.dtype(), &sums, [&x_scale, scale])
}

/// `x` as `u8` codes that span its range, with their scale and their zero point.
pub fn quantize(g: &Graph, x: &Value) -> Result<[Value; 3]> {
    let (axes, steps) = (axes_from(0, x), f64::from(u8::MAX));
    let (least, most) = (g.reshape(&g.min(x, &axes)?, &[])?, g.reshape(&g.max(x, &axes)?, &[])?);
    let scale = g.zip(x.dtype(), [&least, &most], |[least, most]| {
        let range = most.max(0) - least.min(0);
        (!range.equal(0)).select(range / steps, 1)
    })?;
    let zero = g.zip(DType::U8, [&least, &scale], |[least, scale]| {
        (-least / scale).max(0).min(steps).round()
    })?;
    Ok([g.quantize(x, &scale, &zero)?, scale, zero])
}
