//! Operators that are computed on the host while the graph is built: those whose data decides the
//! shape of their result, and the reinterpretation of floats.

use std::cmp::Ordering;

use zelith_cpu::{try_collect, try_reserve, try_zeros};
use zelith_graph::{Array, DType, Graph, Value};

use super::{Operator, dims, many, one};
use crate::error::{Result, require};
use crate::node::{Node, missing};

pub const OPERATORS: &[Operator] = &[
    one("BitCast", 26, bit_cast),
    one("Compress", 9, compress),
    one("NonMaxSuppression", 10, suppress),
    one("NonZero", 9, non_zero),
    many("Unique", 11, unique),
];

fn indices(g: &Graph, shape: &[usize], values: impl IntoIterator<Item = usize>) -> Result<Value> {
    let mut indices: Vec<i64> = try_zeros(shape.iter().product())?;
    indices.iter_mut().zip(values).for_each(|(index, value)| *index = value as i64);
    g.constant(Array::from_vec(shape, indices)?)
}

fn bit_cast(g: &Graph, n: &Node) -> Result<Value> {
    let (x, dtype) = (n.input(0)?, n.dtype("to")?.ok_or_else(|| missing("to"))?);
    require!(dtype.size() == x.dtype().size(), "{} and {dtype} differ in width", x.dtype());
    if dtype == x.dtype() || !dtype.is_float() && !x.dtype().is_float() {
        return g.cast(x, dtype);
    }
    require!(dtype != DType::Bool, "the bits of {} are not bools", x.dtype());
    let bytes = try_collect(n.on_host(0)?.bytes().iter().copied())?;
    g.constant(Array::from_bytes(dtype, x.shape(), bytes)?)
}

/// The row-major positions of an operand's elements that are not zero.
fn true_positions(n: &Node, operand: usize) -> Result<Vec<usize>> {
    let flags = n.on_host(operand)?.cast(DType::Bool)?;
    let flags = flags.bytes();
    Ok(try_collect((0..flags.len()).filter(|&position| flags[position] != 0))?)
}

fn non_zero(g: &Graph, n: &Node) -> Result<Value> {
    let (shape, found) = (n.peek(0)?.value.shape(), true_positions(n, 0)?);
    let coordinates = (0..shape.len()).flat_map(|axis| {
        let stride: usize = shape[axis + 1..].iter().product();
        found.iter().map(move |position| position / stride % shape[axis])
    });
    indices(g, &[shape.len(), found.len()], coordinates)
}

/// The first operand and the axis that the node names, or else that operand as a vector.
fn items(g: &Graph, n: &Node) -> Result<(Value, isize)> {
    let x = n.input(0)?;
    match n.int("axis") {
        Some(axis) => Ok((x.clone(), axis as isize)),
        None => Ok((g.reshape(x, &[x.elements()])?, 0)),
    }
}

fn compress(g: &Graph, n: &Node) -> Result<Value> {
    let ((x, axis), kept) = (items(g, n)?, true_positions(n, 1)?);
    g.gather(&x, &indices(g, &[kept.len()], kept)?, axis)
}

/// For each element, a number that sorts as it does. Zeros are one value, and so are NaNs.
fn sort_keys(array: &Array) -> Result<Vec<i64>> {
    let of_float = |value: f64| match value.partial_cmp(&0.0) {
        Some(Ordering::Less) => -((-value).to_bits() as i64),
        Some(_) => value.abs().to_bits() as i64,
        None => i64::MAX,
    };
    Ok(match array.dtype() {
        dtype if dtype.is_float() => {
            try_collect(array.cast(DType::F64)?.to_vec()?.into_iter().map(of_float))?
        }
        DType::U64 => try_collect(array.to_vec::<u64>()?.iter().map(|&x| x as i64 ^ i64::MIN))?,
        _ => array.cast(DType::I64)?.to_vec()?,
    })
}

fn unique(g: &Graph, n: &Node) -> Result<Vec<Value>> {
    let (x, axis) = items(g, n)?;
    let (array, first) = (n.on_host(0)?.reshape(x.shape())?, x.axis(axis)?);
    let order: Vec<_> = [first].into_iter().chain((0..x.rank()).filter(|&a| a != first)).collect();
    let (keys, len) =
        (sort_keys(&array.gather(&array.layout().permuted(&order))?)?, x.shape()[first]);
    let key = |item: usize| &keys[item * (keys.len() / len)..][..keys.len() / len];
    // Stable sorts allocate, so ties are broken by position instead.
    let mut sorted = try_collect(0..len)?;
    sorted.sort_unstable_by_key(|&item| (key(item), item));
    let mut runs: Vec<&[usize]> = try_collect(sorted.chunk_by(|&a, &b| key(a) == key(b)))?;
    if !n.flag("sorted", true) {
        runs.sort_unstable_by_key(|run| run[0]);
    }
    let mut inverse = try_zeros(len)?;
    for (place, run) in runs.iter().enumerate() {
        run.iter().for_each(|&item| inverse[item] = place);
    }
    let firsts = indices(g, &[runs.len()], runs.iter().map(|run| run[0]))?;
    let counts = indices(g, &[runs.len()], runs.iter().map(|run| run.len()))?;
    Ok(vec![g.gather(&x, &firsts, axis)?, firsts, indices(g, &[len], inverse)?, counts])
}

/// The low and high end along each of two axes.
type Rectangle = [[f32; 2]; 2];

fn intersection_over_union(a: Rectangle, b: Rectangle) -> f32 {
    let area = |sides: Rectangle| sides.iter().map(|[low, high]| (high - low).max(0.0)).product();
    let shared: f32 = area([0, 1].map(|i| [a[i][0].max(b[i][0]), a[i][1].min(b[i][1])]));
    if shared > 0.0 { shared / (area(a) + area(b) - shared) } else { 0.0 }
}

fn suppress(g: &Graph, n: &Node) -> Result<Value> {
    let ([batch, classes, count], shape) = (dims(&n.peek(1)?.value)?, n.peek(0)?.value.shape());
    require!(shape == [batch, count, 4], "the boxes {shape:?} do not fit their scores");
    let (boxes, scores) = (n.on_host(0)?.to_vec::<f32>()?, n.on_host(1)?.to_vec::<f32>()?);
    let most = n.optional_number(2)?.unwrap_or(0.0) as usize;
    let (overlap, least) = (n.optional_number(3)?.unwrap_or(0.0) as f32, n.optional_number(4)?);
    let centered = n.flag("center_point_box", false);
    let rectangles = boxes.chunks_exact(4).map(|numbers| {
        [0, 1].map(|axis| match (numbers[axis], numbers[2 + axis]) {
            (center, size) if centered => [center - size / 2.0, center + size / 2.0],
            (one, other) => [one.min(other), one.max(other)],
        })
    });
    let (rectangles, mut selected): (Vec<Rectangle>, _) = (try_collect(rectangles)?, Vec::new());
    for (row, scores) in scores.chunks_exact(count.max(1)).enumerate() {
        let (image, class) = (row / classes, row % classes);
        let passes = |&index: &usize| least.is_none_or(|least| f64::from(scores[index]) > least);
        let mut candidates = try_collect((0..count).filter(passes))?;
        candidates.sort_unstable_by(|&a, &b| scores[b].total_cmp(&scores[a]).then(a.cmp(&b)));
        let mut kept: Vec<Rectangle> = Vec::new();
        for index in candidates {
            let own = rectangles[image * count + index];
            if kept.len() < most && kept.iter().all(|&k| intersection_over_union(k, own) <= overlap)
            {
                try_reserve(&mut kept, 1)?;
                try_reserve(&mut selected, 3)?;
                kept.push(own);
                selected.extend([image, class, index]);
            }
        }
    }
    indices(g, &[selected.len() / 3, 3], selected)
}
