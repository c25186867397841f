//! The standard operators, in a file for each family. Each file starts with its rows of the table.

mod attention;
mod cast;
mod control;
mod convolution;
mod dequantized;
mod einsum;
mod elementwise;
mod exponential;
mod fourier;
mod generate;
mod host;
mod index;
mod integer;
mod loss;
mod matrix;
pub mod microsoft;
mod normalize;
mod pool;
mod quantize;
mod random;
mod recurrent;
mod reduce;
mod resize;
mod sample;
mod sequence;
mod shape;
mod signal;
mod window;
mod withdrawn;

use std::collections::{BTreeSet, HashMap};
use std::sync::LazyLock;

use zelith_graph::{DType, Graph, Value};

pub use self::exponential::Exponential;
use crate::error::{Result, invalid, require};
use crate::node::Node;
use crate::traced::Traced;

const FAMILIES: &[&[Operator]] = &[
    attention::OPERATORS,
    control::OPERATORS,
    convolution::OPERATORS,
    einsum::OPERATORS,
    cast::OPERATORS,
    elementwise::OPERATORS,
    exponential::OPERATORS,
    generate::OPERATORS,
    host::OPERATORS,
    index::OPERATORS,
    loss::OPERATORS,
    matrix::OPERATORS,
    normalize::OPERATORS,
    pool::OPERATORS,
    quantize::OPERATORS,
    random::OPERATORS,
    recurrent::OPERATORS,
    reduce::OPERATORS,
    resize::OPERATORS,
    sample::OPERATORS,
    sequence::OPERATORS,
    shape::OPERATORS,
    signal::OPERATORS,
    withdrawn::OPERATORS,
];

pub struct Operator {
    pub name: &'static str,
    /// The oldest opset whose meaning of it is implemented.
    pub since: i64,
    pub lowering: Lowering,
}

type Lower<T> = fn(&Graph, &Node) -> Result<T>;

impl Operator {
    /// Whether the host computes it, at a cut in the plan.
    pub fn is_on_host(&self) -> bool {
        host::OPERATORS.iter().any(|operator| operator.name == self.name)
    }

    pub fn is_random(&self) -> bool {
        random::OPERATORS.iter().any(|operator| operator.name == self.name)
    }
}

pub enum Lowering {
    One(Lower<Value>),
    Many(Lower<Vec<Value>>),
    /// It passes on tensors or sequences, with what each depends on.
    Passing(Lower<Traced>),
    /// It runs subgraphs, which say themselves what each result depends on.
    Flow(Lower<Vec<Traced>>),
}

pub fn find(name: &str) -> Option<&'static Operator> {
    static BY_NAME: LazyLock<HashMap<&str, &Operator>> = LazyLock::new(|| {
        FAMILIES.iter().copied().flatten().map(|operator| (operator.name, operator)).collect()
    });
    BY_NAME.get(name).copied()
}

const fn one(name: &'static str, since: i64, lower: Lower<Value>) -> Operator {
    Operator { name, since, lowering: Lowering::One(lower) }
}

const fn many(name: &'static str, since: i64, lower: Lower<Vec<Value>>) -> Operator {
    Operator { name, since, lowering: Lowering::Many(lower) }
}

/// The lengths of a tensor that must have `N` axes.
fn dims<const N: usize>(x: &Value) -> Result<[usize; N]> {
    x.shape().try_into().map_err(|_| invalid!("it takes {N} axes here, not {:?}", x.shape()))
}

fn signed(axes: &[i64]) -> Vec<isize> {
    axes.iter().map(|&axis| axis as isize).collect()
}

/// The axes of `x` with these numbers. As in onnxruntime, one may be named twice.
fn axis_set(x: &Value, axes: &[i64]) -> Result<Vec<isize>> {
    let axes = axes.iter().map(|&axis| Ok(x.axis(axis as isize)? as isize));
    Ok(axes.collect::<Result<BTreeSet<_>>>()?.into_iter().collect())
}

fn axes_from(first: usize, x: &Value) -> Vec<isize> {
    (first as isize..x.rank() as isize).collect()
}

/// `x` in the type that it is computed in, so that the steps that follow round only once.
fn widened(g: &Graph, x: &Value) -> Result<Value> {
    g.cast(x, x.dtype().computed_as())
}

/// `x` plus an optional term.
fn plus(g: &Graph, x: &Value, term: Option<&Value>) -> Result<Value> {
    term.map_or_else(|| Ok(x.clone()), |term| g.add(x, term))
}

/// Views a scalar, or a vector along `axis` of `x`, so that it broadcasts to `x`.
fn along(g: &Graph, vector: &Value, x: &Value, axis: isize) -> Result<Value> {
    if vector.elements() == 1 {
        return g.reshape(vector, &[]);
    }
    let axis = x.axis(axis)?;
    g.reshape(vector, &[&[x.shape()[axis]][..], &vec![1; x.rank() - axis - 1]].concat())
}

/// One position of an axis, without that axis.
fn pick(g: &Graph, x: &Value, axis: isize, position: usize) -> Result<Value> {
    g.squeeze(&g.slice_by(x, axis, position, 1, 1)?, &[axis])
}

/// Joins `parts` along a new axis. If there are none, `like` tells what one would look like.
fn stack(g: &Graph, parts: &[Value], like: &Value, axis: isize) -> Result<Value> {
    if parts.is_empty() {
        return g.slice(&g.unsqueeze(like, &[axis])?, axis, 0..0);
    }
    let parts = parts.iter().map(|part| g.unsqueeze(part, &[axis])).collect::<Result<Vec<_>>>()?;
    g.concat(&parts.iter().collect::<Vec<_>>(), axis)
}

/// An optional operand of this shape, which is zeros if it is left out.
fn or_zeros(g: &Graph, given: Option<&Value>, dtype: DType, shape: &[usize]) -> Result<Value> {
    let Some(given) = given else { return g.full(dtype, shape, 0.0) };
    require!(given.shape() == shape, "it takes {shape:?} here, not {:?}", given.shape());
    Ok(given.clone())
}
