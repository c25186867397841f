//! Operators that pick or place elements by index.

use zelith_graph::{Combine, DType, Graph, Point, Value, Var};

use super::dequantized;
use super::operands::{along, pick};
use super::row::{Operator, one};
use crate::error::{Result, invalid, require};
use crate::node::Node;

pub const OPERATORS: &[Operator] = &[
    one("Gather", 1, gather),
    one("GatherElements", 11, |g, n| g.gather_elements(n.input(0)?, n.input(1)?, n.axis(0))),
    one("GatherND", 11, gather_nd),
    one("ReverseSequence", 10, reverse_sequence),
    one("Scatter", 9, scatter_elements),
    one("ScatterElements", 11, scatter_elements),
    one("ScatterND", 11, scatter_nd),
    one("TensorScatter", 24, tensor_scatter),
    one("Trilu", 14, triangle),
];

fn gather(g: &Graph, n: &Node) -> Result<Value> {
    let ([x, indices], axis) = (n.inputs()?, n.axis(0));
    // One fixed index is a view, which costs nothing.
    if indices.rank() == 0
        && let Some(index) = n.constant(1)?
    {
        let (index, len) = (index.to_i64_vec()[0], x.shape()[x.axis(axis)?] as i64);
        require!(
            (-len..len).contains(&index),
            "index {index} is out of range for an axis of {len}"
        );
        return pick(g, x, axis, index.rem_euclid(len) as usize);
    }
    dequantized::gather(g, n, x.axis(axis)?)?.map_or_else(|| g.gather(x, indices, axis), Ok)
}

/// The slices of a tensor that are named by tuples along the last axis of another.
struct Slices<'a> {
    of: &'a [usize],
    batch_axes: usize,
    /// Each part of the tuples, aligned with `shape`.
    parts: Vec<Value>,
    /// The axes that count the tuples, then those of one slice.
    shape: Vec<usize>,
    tuple_axes: usize,
}

impl<'a> Slices<'a> {
    fn new(g: &Graph, x: &'a Value, indices: &Value, batch_axes: usize) -> Result<Self> {
        let wrong = || invalid!("the indices {:?} do not fit {:?}", indices.shape(), x.shape());
        let (&depth, tuples) = indices.shape().split_last().ok_or_else(wrong)?;
        let slice = x.shape().get(batch_axes.saturating_add(depth)..).ok_or_else(wrong)?;
        let shape = [tuples, slice].concat();
        let fits = |(&len, &own): (&usize, &usize)| len == own || own == 1;
        let batches_fit = tuples.iter().zip(x.shape()).take(batch_axes).all(fits);
        if batch_axes > tuples.len() || !batches_fit || x.elements() == 0 && !shape.contains(&0) {
            return Err(wrong());
        }
        let aligned = [tuples, &vec![1; slice.len()]].concat();
        let parts = (0..depth).map(|part| g.reshape(&pick(g, indices, -1, part)?, &aligned));
        let parts = parts.collect::<Result<_>>()?;
        Ok(Self { of: x.shape(), batch_axes, parts, shape, tuple_axes: tuples.len() })
    }

    fn index<'p>(&self, at: &'p Point<'p>) -> Vec<Var<'p>> {
        let named = self.parts.iter().zip(&self.of[self.batch_axes..]);
        let mut index = at.positions();
        let named = named.map(|(part, &len)| at.read(part).checked_index(len));
        index.splice(self.batch_axes..self.tuple_axes, named);
        index
    }
}

fn gather_nd(g: &Graph, n: &Node) -> Result<Value> {
    let [x, indices] = n.inputs()?;
    let slices = Slices::new(g, x, indices, n.int("batch_dims").unwrap_or(0) as usize)?;
    g.map(x.dtype(), &slices.shape, |at| at.lookup(x, &slices.index(at)))
}

/// Scatters the updates into the data with `place`, reduced as the node says.
fn scatter(
    g: &Graph,
    n: &Node,
    place: impl Fn(&Value, &Value, Option<Combine>) -> Result<Value>,
) -> Result<Value> {
    let [x, _, updates] = n.inputs()?;
    if n.text("reduction") != Some("mean") {
        let reductions = [
            ("none", None),
            ("add", Some(Combine::Sum)),
            ("mul", Some(Combine::Product)),
            ("max", Some(Combine::Max)),
            ("min", Some(Combine::Min)),
        ];
        return place(x, updates, n.choice("reduction", &reductions)?);
    }
    let dtype = x.dtype();
    let wide = if dtype.is_float() || dtype.size() == 8 { dtype.computed_as() } else { DType::I64 };
    let sums = place(&g.cast(x, wide)?, &g.cast(updates, wide)?, Some(Combine::Sum))?;
    let ones = |like: &Value| g.full(DType::I32, like.shape(), 1.0);
    let counts = place(&ones(x)?, &ones(updates)?, Some(Combine::Sum))?;
    g.zip(dtype, [&sums, &counts], |[sum, count]| {
        let count = count.cast(wide);
        // Integers round down.
        if wide.is_float() { sum / count } else { sum / count - (sum % count).less(0).cast(wide) }
    })
}

fn scatter_elements(g: &Graph, n: &Node) -> Result<Value> {
    let indices = n.input(1)?;
    scatter(g, n, |x, updates, combine| g.scatter_elements(x, indices, updates, n.axis(0), combine))
}

fn scatter_nd(g: &Graph, n: &Node) -> Result<Value> {
    let [x, indices] = n.inputs()?;
    let slices = Slices::new(g, x, indices, 0)?;
    let positions =
        g.map(DType::I32, &slices.shape, |at| at.flat_position(&slices.index(at), x.shape()))?;
    scatter(g, n, |x, updates, combine| g.scatter_flat(x, &positions, updates, combine))
}

fn tensor_scatter(g: &Graph, n: &Node) -> Result<Value> {
    let [cache, updates] = n.inputs()?;
    let axis = cache.axis(n.axis(-2))?;
    require!(
        updates.rank() == cache.rank(),
        "{:?} cannot update {:?}",
        updates.shape(),
        cache.shape()
    );
    let (len, wraps) =
        (cache.shape()[axis], n.choice("mode", &[("linear", false), ("circular", true)])?);
    let starts =
        n.optional(2).map_or_else(|| g.full(DType::I64, &[], 0.0), |x| along(g, x, updates, 0))?;
    let indices = g.map(DType::I64, updates.shape(), |at| {
        let index = at.read(&starts) + at.position(axis).cast(DType::I64);
        if wraps { index % len } else { index }
    })?;
    g.scatter_elements(cache, &indices, updates, axis as isize, None)
}

fn reverse_sequence(g: &Graph, n: &Node) -> Result<Value> {
    let [x, lengths] = n.inputs()?;
    let time = x.axis(n.int("time_axis").unwrap_or(0) as isize)?;
    let lengths = along(g, lengths, x, n.int("batch_axis").unwrap_or(1) as isize)?;
    g.map(x.dtype(), x.shape(), |at| {
        let (mut index, len) =
            (at.positions(), at.read(&lengths).checked_index(x.shape()[time] + 1));
        index[time] = index[time].less(len).select(len - 1 - index[time], index[time]);
        at.lookup(x, &index)
    })
}

fn triangle(g: &Graph, n: &Node) -> Result<Value> {
    let x = n.input(0)?;
    let (row, column) = (x.axis(-2)?, x.axis(-1)?);
    let edge = n.optional(1).map_or_else(|| g.full(DType::I64, &[], 0.0), |k| g.reshape(k, &[]))?;
    g.map(x.dtype(), x.shape(), |at| {
        let (diagonal, edge) =
            ((at.position(column) - at.position(row)).cast(DType::I64), at.read(&edge));
        let (low, high) = if n.flag("upper", true) { (edge, diagonal) } else { (diagonal, edge) };
        low.less_or_equal(high).select(at.read(x), 0)
    })
}
