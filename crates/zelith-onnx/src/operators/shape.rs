//! Operators that rearrange a tensor, or tell its shape.

use zelith_graph::{Array, Graph, PadMode, Value, broadcast_shape};

use super::operands::{axes_from, axis_set, dims, signed};
use super::row::{Operator, many, one};
use crate::checked;
use crate::error::{Result, invalid, require};
use crate::form::Form;
use crate::node::{Node, missing};

pub const OPERATORS: &[Operator] = &[
    one("CenterCropPad", 18, center_crop_pad),
    one("Concat", 4, concat),
    one("DepthToSpace", 1, depth_to_space),
    one("Expand", 8, expand),
    one("Flatten", 1, |g, n| flatten(g, n.input(0)?, n.axis(1))),
    one("Pad", 2, pad),
    one("Reshape", 5, reshape),
    one("Shape", 1, shape),
    one("Size", 1, size),
    one("Slice", 1, slice),
    one("SpaceToDepth", 1, space_to_depth),
    many("Split", 2, split),
    one("Squeeze", 1, squeeze),
    one("Tile", 6, tile),
    one("Transpose", 1, transpose),
    one("Unsqueeze", 1, unsqueeze),
];

/// A position in `0..=len`, where a negative one counts from the end.
fn bound(position: i64, len: usize) -> usize {
    (if position < 0 { position + len as i64 } else { position }).clamp(0, len as i64) as usize
}

fn shape(g: &Graph, n: &Node) -> Result<Value> {
    let shape = n.peek(0)?.value.shape();
    let [start, end] = [("start", 0), ("end", i64::MAX)]
        .map(|(name, default)| bound(n.int(name).unwrap_or(default), shape.len()));
    let lengths: Vec<i64> = shape.iter().take(end).skip(start).map(|&len| len as i64).collect();
    g.constant(Array::from_vec(&[lengths.len()], lengths)?)
}

fn size(g: &Graph, n: &Node) -> Result<Value> {
    g.constant(Array::from_vec(&[], vec![n.peek(0)?.value.elements() as i64])?)
}

fn concat(g: &Graph, n: &Node) -> Result<Value> {
    let mut parts = n.all_inputs()?;
    // onnxruntime does not compare the shape of an empty part with the others.
    if parts.iter().any(|part| part.elements() > 0) {
        parts.retain(|part| part.elements() > 0);
    }
    g.concat(&parts, n.axis(0))
}

fn reshape(g: &Graph, n: &Node) -> Result<Value> {
    let (x, asked) = (n.input(0)?, n.integers(1)?);
    let wrong = || invalid!("cannot reshape {:?} to {asked:?}", x.shape());
    let mut lengths = asked.clone();
    for (axis, len) in lengths.iter_mut().enumerate() {
        if *len == 0 && !n.flag("allowzero", false) {
            *len = *x.shape().get(axis).ok_or_else(wrong)? as i64;
        }
    }
    if let Some(open) = lengths.iter().position(|&len| len == -1) {
        lengths[open] = 1;
        let rest = checked::shape(&lengths)?.iter().product();
        lengths[open] = x.elements().checked_div(rest).ok_or_else(wrong)? as i64;
    }
    g.reshape(x, &checked::shape(&lengths)?).map_err(|_| wrong())
}

/// A matrix with a row for each position of the axes before `axis`.
pub fn flatten(g: &Graph, x: &Value, axis: isize) -> Result<Value> {
    let axis = if axis == x.rank() as isize { x.rank() } else { x.axis(axis)? };
    let (rows, columns) = x.shape().split_at(axis);
    g.reshape(x, &[rows.iter().product(), columns.iter().product()])
}

fn expand(g: &Graph, n: &Node) -> Result<Value> {
    let x = n.input(0)?;
    g.broadcast(x, &broadcast_shape(&[x.shape(), &checked::shape(&n.integers(1)?)?])?)
}

fn squeeze(g: &Graph, n: &Node) -> Result<Value> {
    let x = n.input(0)?;
    match n.list("axes", 1)?.filter(|axes| !axes.is_empty()) {
        Some(axes) => g.squeeze(x, &axis_set(x, &axes)?),
        None => g.reshape(x, &Vec::from_iter(x.shape().iter().copied().filter(|&len| len != 1))),
    }
}

fn unsqueeze(g: &Graph, n: &Node) -> Result<Value> {
    g.unsqueeze(n.input(0)?, &signed(&n.list("axes", 1)?.ok_or_else(|| missing("axes"))?))
}

fn transpose(g: &Graph, n: &Node) -> Result<Value> {
    let x = n.input(0)?;
    let order = n.ints("perm").map_or_else(|| (0..x.rank() as isize).rev().collect(), signed);
    let result = g.permute(x, &order)?;
    if let Some(Form::Dequantized { codes, tokens }) = n.form(0) {
        let order = order.iter().map(|&axis| x.axis(axis)).collect::<Result<Vec<_>>>()?;
        n.set_result_form(Form::Dequantized {
            codes: Box::new(codes.permuted(g, &order)?),
            tokens: tokens.clone(),
        });
    }
    Ok(result)
}

/// The distinct axes of `x` in the order given, or all of them.
pub fn chosen_axes(x: &Value, axes: Option<&[i64]>) -> Result<Vec<usize>> {
    let axes = axes.map_or_else(|| axes_from(0, x), signed);
    x.axes(&axes)?;
    axes.into_iter().map(|axis| x.axis(axis)).collect()
}

pub fn slice(g: &Graph, n: &Node) -> Result<Value> {
    let mut x = n.input(0)?.clone();
    let starts = n.list("starts", 1)?.ok_or_else(|| missing("starts"))?;
    let ends = n.list("ends", 2)?.ok_or_else(|| missing("ends"))?;
    let axes = n.list("axes", 3)?.unwrap_or_else(|| (0..starts.len() as i64).collect());
    let steps = n.optional_integers(4)?.unwrap_or_else(|| vec![1; starts.len()]);
    require!(
        [ends.len(), axes.len(), steps.len()] == [starts.len(); 3] && !steps.contains(&0),
        "cannot slice the axes {axes:?} from {starts:?} to {ends:?} in steps of {steps:?}"
    );
    for (place, axis) in chosen_axes(&x, Some(&axes))?.into_iter().enumerate() {
        let (len, step) = (x.shape()[axis] as i64, steps[place]);
        let [start, end] =
            [starts[place], ends[place]].map(|at| if at < 0 { at + len } else { at });
        let (start, distance) = if step > 0 {
            (start.clamp(0, len), end.clamp(0, len) - start.clamp(0, len))
        } else {
            let start = start.max(0).min(len - 1);
            // To onnxruntime the largest integer means "to the end" in either direction.
            let end = if [i64::MAX, i32::MAX.into()].contains(&end) { -1 } else { end };
            (start, start - end.clamp(-1, len - 1))
        };
        let count = (distance.max(0) as u64).div_ceil(step.unsigned_abs());
        x = g.slice_by(&x, axis as isize, start.max(0) as usize, count as usize, step as isize)?;
    }
    Ok(x)
}

fn split(g: &Graph, n: &Node) -> Result<Vec<Value>> {
    let (x, axis, parts) = (n.input(0)?, n.axis(0), n.output_count());
    let lengths: Vec<usize> = match n.list("split", 1)?.filter(|lengths| !lengths.is_empty()) {
        Some(lengths) => lengths.into_iter().map(|len| len as usize).collect(),
        None => {
            let len = x.shape()[x.axis(axis)?];
            let each = len.div_ceil(parts);
            (0..parts).map(|part| len.saturating_sub(part * each).min(each)).collect()
        }
    };
    g.split(x, axis, &lengths)
}

fn tile(g: &Graph, n: &Node) -> Result<Value> {
    let (x, repeats) = (n.input(0)?, n.integers(1)?);
    require!(repeats.len() == x.rank(), "cannot tile {:?} by {repeats:?}", x.shape());
    let lengths =
        repeats.iter().zip(x.shape()).map(|(times, &len)| times.saturating_mul(len as i64));
    g.map(x.dtype(), &checked::shape(&lengths.collect::<Vec<_>>())?, |at| {
        let index = at.positions().into_iter().zip(x.shape()).map(|(at, &len)| at % len);
        at.lookup(x, &index.collect::<Vec<_>>())
    })
}

fn pad(g: &Graph, n: &Node) -> Result<Value> {
    let x = n.input(0)?;
    let pads = n.list("pads", 1)?.ok_or_else(|| missing("pads"))?;
    let axes = chosen_axes(x, n.optional_integers(3)?.as_deref())?;
    require!(pads.len() == 2 * axes.len(), "{pads:?} is not two amounts for each padded axis");
    let mut amounts = vec![(0, 0); x.rank()];
    for (place, &axis) in axes.iter().enumerate() {
        amounts[axis] = (pads[place] as isize, pads[axes.len() + place] as isize);
    }
    let fill = match n.optional(2).filter(|fill| fill.elements() > 0) {
        Some(fill) => g.reshape(fill, &[])?,
        None => g.full(x.dtype(), &[], n.float("value").unwrap_or(0.0))?,
    };
    let modes = [
        ("constant", PadMode::Constant(&fill)),
        ("edge", PadMode::Edge),
        ("reflect", PadMode::Reflect),
        ("wrap", PadMode::Wrap),
    ];
    let mode = n.choice("mode", &modes)?;
    if !matches!(mode, PadMode::Constant(_)) {
        return g.pad(x, &amounts, mode);
    }
    // A constant is added first, because what is cut off may reach into it.
    let part = |of: fn(isize, isize) -> isize| {
        Vec::from_iter(amounts.iter().map(|&(before, after)| (of(before, 0), of(after, 0))))
    };
    g.pad(&g.pad(x, &part(isize::max), mode)?, &part(isize::min), mode)
}

fn center_crop_pad(g: &Graph, n: &Node) -> Result<Value> {
    let (x, lengths) = (n.input(0)?, checked::shape(&n.integers(1)?)?);
    let axes = chosen_axes(x, n.ints("axes"))?;
    require!(lengths.len() == axes.len(), "{lengths:?} is not one length for each chosen axis");
    let mut amounts = vec![(0, 0); x.rank()];
    for (axis, len) in axes.into_iter().zip(lengths) {
        let growth = len as isize - x.shape()[axis] as isize;
        amounts[axis] = (growth / 2, growth - growth / 2);
    }
    g.pad(x, &amounts, PadMode::Zero)
}

/// Whether channels, and not the places in a block, are the slower part of the depth.
fn channels_first(n: &Node) -> Result<bool> {
    n.choice("mode", &[("DCR", false), ("CRD", true)])
}

fn depth_to_space(g: &Graph, n: &Node) -> Result<Value> {
    let (x, block) = (n.input(0)?, n.size("blocksize", None)?);
    let [batch, depth, h, w] = dims(x)?;
    let c = depth / block / block;
    let (blocks, order) = match channels_first(n)? {
        true => ([batch, c, block, block, h, w], [0, 1, 4, 2, 5, 3]),
        false => ([batch, block, block, c, h, w], [0, 3, 4, 1, 5, 2]),
    };
    g.reshape(&g.permute(&g.reshape(x, &blocks)?, &order)?, &[batch, c, h * block, w * block])
}

fn space_to_depth(g: &Graph, n: &Node) -> Result<Value> {
    let (x, block) = (n.input(0)?, n.size("blocksize", None)?);
    let [batch, c, h, w] = dims(x)?;
    let blocks = g.reshape(x, &[batch, c, h / block, block, w / block, block])?;
    let order = if channels_first(n)? { [0, 1, 3, 5, 2, 4] } else { [0, 3, 5, 1, 2, 4] };
    g.reshape(&g.permute(&blocks, &order)?, &[batch, c * block * block, h / block, w / block])
}
