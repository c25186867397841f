//! Pooling.

use zelith_graph::{Combine, DType, Graph, PadMode, Value, Window};

use super::operands::{axes_from, widened};
use super::row::{Operator, many, one};
use super::window::{AutoPad, amounts, sizes, spatial, windows};
use crate::checked;
use crate::error::{Result, require};
use crate::node::{Node, missing};

pub const OPERATORS: &[Operator] = &[
    one("AveragePool", 1, average),
    one("GlobalAveragePool", 1, |g, n| global(g, n.input(0)?, Graph::mean)),
    one("GlobalLpPool", 2, |g, n| norm(g, n, |powers| global(g, powers, Graph::sum))),
    one("GlobalMaxPool", 1, |g, n| global(g, n.input(0)?, Graph::max)),
    one("LpPool", 2, lp),
    many("MaxPool", 1, max),
    one("MaxUnpool", 9, max_unpool),
];

struct Pool {
    size: Vec<usize>,
    windows: Vec<Window>,
    /// How far past the padding the last window of each axis reaches, in `ceil_mode`.
    overhang: Vec<usize>,
}

impl Pool {
    fn new(n: &Node, x: &Value) -> Result<Self> {
        n.ints("kernel_shape").ok_or_else(|| missing("kernel_shape"))?;
        let lengths = spatial(x)?;
        let size = sizes(n, "kernel_shape", lengths.len(), 1)?;
        let windows = windows(n, lengths, &size)?;
        let rounds_up = n.flag("ceil_mode", false) && AutoPad::of(n)? == AutoPad::Explicit;
        let overhang = windows.iter().enumerate().map(|(axis, &window)| {
            let (end, span) = (window.padding.0 + lengths[axis], window.span(size[axis]));
            let padded = end + window.padding.1;
            let last = padded.saturating_sub(span).next_multiple_of(window.stride);
            // onnxruntime rounds the count of windows towards zero, so an axis that is less than a
            // stride too short still has one.
            let is_just_short = padded < span && span - padded < window.stride;
            // A window that would start in the padding is dropped.
            if (rounds_up || is_just_short) && last < end { last + span - padded } else { 0 }
        });
        Ok(Self { overhang: overhang.collect(), size, windows })
    }

    /// The windows with the overhang as padding, besides their own or in its place.
    fn reaching(&self, padded: bool) -> Vec<Window> {
        let reach = |(window, overhang): (&Window, &usize)| {
            let (before, after) = if padded { window.padding } else { (0, 0) };
            Window { padding: (before, after + overhang), ..*window }
        };
        self.windows.iter().zip(&self.overhang).map(reach).collect()
    }
}

fn global(
    g: &Graph,
    x: &Value,
    pool: fn(&Graph, &Value, &[isize]) -> Result<Value>,
) -> Result<Value> {
    pool(g, x, &axes_from(2, x))
}

fn average(g: &Graph, n: &Node) -> Result<Value> {
    let x = n.input(0)?;
    let (pool, counts_padding) = (Pool::new(n, x)?, n.flag("count_include_pad", false));
    if counts_padding && pool.overhang.iter().any(|&overhang| overhang > 0) {
        // PyTorch and onnxruntime leave the overhang out, and ONNX's reference counts it. The
        // former is what exported models mean, but nothing exports a dilated average.
        require!(
            pool.windows.iter().all(|window| window.dilation == 1),
            "dilations with ceil_mode and count_include_pad are not supported: runtimes disagree on them"
        );
        let padded = g.pad(x, &amounts(&pool.windows), PadMode::Zero)?;
        return g.average_pool(&padded, &pool.size, &pool.reaching(false), false);
    }
    g.average_pool(x, &pool.size, &pool.reaching(true), counts_padding)
}

/// The `p`-th root of what `sum` makes of the `p`-th powers.
fn norm(g: &Graph, n: &Node, sum: impl FnOnce(&Value) -> Result<Value>) -> Result<Value> {
    let (x, p) = (n.input(0)?, n.size("p", Some(2))? as f64);
    let sums = sum(&g.apply(&widened(g, x)?, |x| x.abs().pow(p))?)?;
    g.zip(x.dtype(), [&sums], |[sum]| sum.pow(1.0 / p))
}

fn lp(g: &Graph, n: &Node) -> Result<Value> {
    norm(g, n, |powers| {
        let pool = Pool::new(n, powers)?;
        let means = g.average_pool(powers, &pool.size, &pool.reaching(true), true)?;
        g.scale(&means, pool.size.iter().product::<usize>() as f64)
    })
}

fn max(g: &Graph, n: &Node) -> Result<Vec<Value>> {
    let x = n.input(0)?;
    let pool = Pool::new(n, x)?;
    let largest = g.max_pool(x, &pool.size, &pool.reaching(true))?;
    if !n.wants(1) {
        return Ok(vec![largest]);
    }
    let first = g.fold(Combine::Min, DType::I32, largest.shape(), &pool.size, |at| {
        let mut index = at.positions();
        let taps = index.split_off(x.rank());
        let (wanted, mut inside) = (at.lookup(&largest, &index), at.integer(DType::Bool, 1));
        for (axis, (window, tap)) in (2..).zip(pool.windows.iter().zip(taps)) {
            index[axis] = window.index(index[axis], tap);
            inside = inside & index[axis].is_within(x.shape()[axis]);
        }
        let element = at.lookup(x, &index);
        let wins = element.equal(wanted) | !element.equal(element);
        (inside & wins).select(at.flat_position(&index, x.shape()), i32::MAX)
    })?;
    let indices = g.zip(DType::I64, [&first], |[mut rest]| {
        if !n.flag("storage_order", false) {
            return rest;
        }
        let mut column_major = rest.like(0);
        for &len in x.shape()[2..].iter().rev() {
            (column_major, rest) = (column_major * len + rest % len, rest / len);
        }
        rest * x.shape()[2..].iter().product::<usize>() + column_major
    })?;
    Ok(vec![largest, indices])
}

fn max_unpool(g: &Graph, n: &Node) -> Result<Value> {
    let [x, indices] = n.inputs()?;
    require!(x.shape() == indices.shape(), "it needs one index for each value");
    let pool = Pool::new(n, x)?;
    let natural = x.shape().iter().enumerate().map(|(axis, &len)| match axis.checked_sub(2) {
        None => len as i64,
        Some(axis) => {
            let Window { stride, padding, .. } = pool.windows[axis];
            (len * stride + pool.size[axis]) as i64 - (stride + padding.0 + padding.1) as i64
        }
    });
    let shape = checked::shape(&n.optional_integers(2)?.unwrap_or_else(|| natural.collect()))?;
    let zeros = g.full(x.dtype(), &shape, 0.0)?;
    let positions =
        g.zip(DType::I32, [indices], |[index]| index.checked_index(zeros.elements()))?;
    g.scatter_flat(&zeros, &positions, x, None)
}
