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
mod heads;
mod host;
mod index;
mod integer;
mod linear_attention;
mod loss;
mod matrix;
mod microsoft;
mod normalize;
mod pool;
mod quantize;
mod random;
mod recurrent;
mod reduce;
mod resize;
mod rotary;
mod sample;
mod sequence;
mod shape;
mod signal;
mod window;
mod withdrawn;

use std::collections::{BTreeSet, HashMap};
use std::sync::LazyLock;

use zelith_graph::{DType, Graph, Value};

use crate::body::Signature;
use crate::error::{Result, invalid, require};
use crate::node::{Lower, Lowering};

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
    linear_attention::OPERATORS,
    loss::OPERATORS,
    matrix::OPERATORS,
    normalize::OPERATORS,
    pool::OPERATORS,
    quantize::OPERATORS,
    random::OPERATORS,
    recurrent::OPERATORS,
    reduce::OPERATORS,
    resize::OPERATORS,
    rotary::OPERATORS,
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

/// Every operator, with its domain.
static TABLE: LazyLock<Vec<(&str, &Operator)>> = LazyLock::new(|| {
    let standard = FAMILIES.iter().copied().flatten().map(|operator| ("", operator));
    let others = microsoft::FAMILIES.iter().copied().flatten();
    standard.chain(others.map(|operator| (microsoft::DOMAIN, operator))).collect()
});

/// The operator of this name. The standard domain is the empty one.
pub fn find(domain: &str, name: &str) -> Option<Signature> {
    static ROWS: LazyLock<HashMap<(&str, &str), usize>> = LazyLock::new(|| {
        let rows = TABLE.iter().enumerate();
        rows.map(|(row, &(domain, operator))| ((domain, operator.name), row)).collect()
    });
    let row = *ROWS.get(&(domain, name))?;
    let Operator { name, since, ref lowering } = *TABLE[row].1;
    let is_in = |family: &[Operator]| family.iter().any(|operator| operator.name == name);
    Some(Signature {
        name,
        row,
        since,
        is_on_host: is_in(host::OPERATORS),
        is_random: is_in(random::OPERATORS),
        runs_subgraphs: matches!(lowering, Lowering::Flow(_)),
    })
}

pub fn lowering(operator: Signature) -> &'static Lowering {
    &TABLE[operator.row].1.lowering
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
