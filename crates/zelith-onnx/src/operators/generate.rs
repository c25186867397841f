//! Operators that make a tensor out of a few numbers.

use zelith_graph::{Array, DType, Graph, Value};

use super::operands::dims;
use super::row::{Operator, one};
use crate::checked;
use crate::error::{Result, refuse, require};
use crate::node::Node;

pub const OPERATORS: &[Operator] = &[
    one("Constant", 1, constant),
    one("ConstantOfShape", 9, constant_of_shape),
    one("EyeLike", 9, eye_like),
    one("OneHot", 9, one_hot),
    one("Range", 11, range),
];

fn constant(g: &Graph, n: &Node) -> Result<Value> {
    g.constant(if let Some(array) = n.tensor("value") {
        array.clone()
    } else if let Some(value) = n.int("value_int") {
        Array::from_slice(&[], &[value])?
    } else if let Some(value) = n.float("value_float") {
        Array::from_slice(&[], &[value as f32])?
    } else if let Some(values) = n.ints("value_ints") {
        Array::from_slice(&[values.len()], values)?
    } else if let Some(values) = n.floats("value_floats") {
        Array::from_slice(&[values.len()], values)?
    } else {
        refuse!("it has no dense numeric value: strings and sparse tensors are not supported")
    })
}

fn constant_of_shape(g: &Graph, n: &Node) -> Result<Value> {
    let shape = checked::shape(&n.integers(0)?)?;
    match n.tensor("value") {
        Some(value) => g.broadcast(&g.constant(value.clone().reshape(&[])?)?, &shape),
        None => g.full(DType::F32, &shape, 0.0),
    }
}

fn eye_like(g: &Graph, n: &Node) -> Result<Value> {
    let like = &n.peek(0)?.value;
    let diagonal = n.int("k").unwrap_or(0).clamp(i32::MIN.into(), i32::MAX.into());
    g.map(n.dtype("dtype")?.unwrap_or(like.dtype()), &dims::<2>(like)?, |at| {
        (at.position(1) - at.position(0)).equal(diagonal)
    })
}

fn one_hot(g: &Graph, n: &Node) -> Result<Value> {
    let (depth, values) = (checked::length(n.integer(1)?)?, n.input(2)?);
    require!(values.shape() == [2], "it takes two values, not {:?}", values.shape());
    let indices = g.unsqueeze(n.input(0)?, &[n.axis(-1)])?;
    let (axis, mut shape) = (indices.axis(n.axis(-1))?, indices.shape().to_vec());
    shape[axis] = depth;
    g.map(values.dtype(), &shape, |at| {
        let (index, class) =
            (at.read(&indices).cast(DType::I64), at.position(axis).cast(DType::I64));
        at.lookup(values, &[(index.equal(class) | index.equal(class - depth)).cast(DType::I32)])
    })
}

fn range(g: &Graph, n: &Node) -> Result<Value> {
    let dtype = n.peek(0)?.value.dtype();
    let [start, limit, step] = [n.integer(0)?, n.integer(1)?, n.integer(2)?];
    if !dtype.is_float() {
        require!(step != 0, "its step is zero");
        let distance = (i128::from(limit) - i128::from(start)) * i128::from(step.signum());
        let count = (distance.max(0) as u128).div_ceil(step.unsigned_abs().into());
        let shape = checked::shape(&[count.try_into().unwrap_or(i64::MAX)])?;
        return g.map(dtype, &shape, |at| at.position(0).cast(dtype) * step + start);
    }
    let number = |index| n.optional_number(index).map(Option::unwrap_or_default);
    let [start, limit, step] = [number(0)?, number(1)?, number(2)?];
    let count = ((limit - start) / step).ceil();
    require!(count.is_finite(), "cannot count from {start} to {limit} in steps of {step}");
    let shape = checked::shape(&[count.max(0.0) as i64])?;
    g.map(dtype, &shape, |at| at.position(0).cast(dtype.computed_as()) * step + start)
}
