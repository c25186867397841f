//! Operators that are computed on the host, between two stretches of the device's work: those whose
//! data decides the shape of their result, and the reinterpretation of floats.

use std::cmp::Ordering;

use zelith_cpu::{try_collect, try_reserve, try_zeros};
use zelith_graph::{Array, DType, Graph, Value};

use super::operands::dims;
use super::row::{Operator, many, one};
use crate::error::{Result, require};
use crate::node::{Node, missing};

pub const OPERATORS: &[Operator] = &[
    one("BitCast", 26, bit_cast),
    one("Compress", 9, compress),
    one("NonMaxSuppression", 10, suppress),
    one("NonZero", 9, non_zero),
    many("Unique", 11, unique),
];

fn indices(shape: &[usize], values: impl IntoIterator<Item = usize>) -> Result<Array> {
    let mut indices: Vec<i64> = try_zeros(shape.iter().product())?;
    indices.iter_mut().zip(values).for_each(|(index, value)| *index = value as i64);
    Ok(Array::from_vec(shape, indices)?)
}

fn bit_cast(g: &Graph, n: &Node) -> Result<Value> {
    let (x, dtype) = (n.input(0)?, n.dtype("to")?.ok_or_else(|| missing("to"))?);
    require!(dtype.size() == x.dtype().size(), "{} and {dtype} differ in width", x.dtype());
    if dtype == x.dtype() || !dtype.is_float() && !x.dtype().is_float() {
        return g.cast(x, dtype);
    }
    require!(dtype != DType::Bool, "the bits of {} are not bools", x.dtype());
    let mut results = n.on_host(&[0], move |operands| {
        let bytes = try_collect(operands[0].bytes().iter().copied())?;
        Ok(vec![Array::from_bytes(dtype, operands[0].shape(), bytes)?])
    })?;
    Ok(results.remove(0))
}

/// The row-major positions of the elements that are not zero.
fn true_positions(array: &Array) -> Result<Vec<usize>> {
    let flags = array.cast(DType::Bool)?;
    let flags = flags.bytes();
    Ok(try_collect((0..flags.len()).filter(|&position| flags[position] != 0))?)
}

fn non_zero(_: &Graph, n: &Node) -> Result<Value> {
    let mut results = n.on_host(&[0], |operands| {
        let (shape, found) = (operands[0].shape(), true_positions(&operands[0])?);
        let coordinates = (0..shape.len()).flat_map(|axis| {
            let stride: usize = shape[axis + 1..].iter().product();
            found.iter().map(move |position| position / stride % shape[axis])
        });
        Ok(vec![indices(&[shape.len(), found.len()], coordinates)?])
    })?;
    Ok(results.remove(0))
}

/// The host sees only the condition. The data stays on the device, which gathers from it.
fn compress(g: &Graph, n: &Node) -> Result<Value> {
    let x = n.input(0)?;
    let axis = n.int("axis").map(|axis| x.axis(axis as isize)).transpose()?;
    let len = axis.map_or(x.elements(), |axis| x.shape()[axis]);
    let kept = n.on_host(&[1], move |operands| {
        let mut positions = true_positions(&operands[0])?;
        // onnxruntime ignores the rest of a condition that is too long.
        positions.retain(|&position| position < len);
        Ok(vec![indices(&[positions.len()], positions)?])
    })?;
    match axis {
        Some(axis) => g.gather(x, &kept[0], axis as isize),
        None => g.gather(&g.reshape(x, &[x.elements()])?, &kept[0], 0),
    }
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

fn unique(_: &Graph, n: &Node) -> Result<Vec<Value>> {
    let x = &n.peek(0)?.value;
    let axis = n.int("axis").map(|axis| x.axis(axis as isize)).transpose()?;
    let ascending = n.flag("sorted", true);
    n.on_host(&[0], move |operands| match (&operands[0], axis) {
        (x, Some(axis)) => unique_items(x, axis, ascending),
        (x, None) => unique_items(&x.clone().reshape(&[x.len()])?, 0, ascending),
    })
}

/// The distinct items along an axis, where each first is, which each item is, and their counts.
fn unique_items(x: &Array, axis: usize, ascending: bool) -> Result<Vec<Array>> {
    let others = (0..x.shape().len()).filter(|&other| other != axis);
    let order: Vec<_> = [axis].into_iter().chain(others).collect();
    let (keys, len) = (sort_keys(&x.gather(&x.layout().permuted(&order))?)?, x.shape()[axis]);
    let key = |item: usize| &keys[item * (keys.len() / len)..][..keys.len() / len];
    // Stable sorts allocate, so ties are broken by position instead.
    let mut sorted = try_collect(0..len)?;
    sorted.sort_unstable_by_key(|&item| (key(item), item));
    let mut runs: Vec<&[usize]> = try_collect(sorted.chunk_by(|&a, &b| key(a) == key(b)))?;
    if !ascending {
        runs.sort_unstable_by_key(|run| run[0]);
    }
    let mut inverse = try_zeros(len)?;
    for (place, run) in runs.iter().enumerate() {
        run.iter().for_each(|&item| inverse[item] = place);
    }
    let firsts = try_collect(runs.iter().map(|run| run[0]))?;
    let counts = indices(&[runs.len()], runs.iter().map(|run| run.len()))?;
    let items = take(x, axis, &firsts)?;
    Ok(vec![items, indices(&[firsts.len()], firsts)?, indices(&[len], inverse)?, counts])
}

/// The items at these places along an axis.
fn take(x: &Array, axis: usize, places: &[usize]) -> Result<Array> {
    let item_bytes = x.shape()[axis + 1..].iter().product::<usize>() * x.dtype().size();
    let mut bytes = Vec::new();
    for items in x.bytes().chunks_exact((x.shape()[axis] * item_bytes).max(1)) {
        try_reserve(&mut bytes, places.len() * item_bytes)?;
        for place in places {
            bytes.extend_from_slice(&items[place * item_bytes..][..item_bytes]);
        }
    }
    let mut shape = x.shape().to_vec();
    shape[axis] = places.len();
    Ok(Array::from_bytes(x.dtype(), &shape, bytes)?)
}

/// The low and high end along each of two axes.
type Rectangle = [[f32; 2]; 2];

fn intersection_over_union(a: Rectangle, b: Rectangle) -> f32 {
    let area = |sides: Rectangle| sides.iter().map(|[low, high]| (high - low).max(0.0)).product();
    let shared: f32 = area([0, 1].map(|i| [a[i][0].max(b[i][0]), a[i][1].min(b[i][1])]));
    if shared > 0.0 { shared / (area(a) + area(b) - shared) } else { 0.0 }
}

/// Which boxes NonMaxSuppression keeps.
struct Limits {
    /// How many of each class.
    most: usize,
    /// The largest intersection over union with a box that is kept already.
    overlap: f32,
    /// The score that a box must exceed.
    least: Option<f64>,
}

fn suppress(_: &Graph, n: &Node) -> Result<Value> {
    let ([batch, classes, count], shape) = (dims(&n.peek(1)?.value)?, n.peek(0)?.value.shape());
    require!(shape == [batch, count, 4], "the boxes {shape:?} do not fit their scores");
    let given: Vec<usize> = (0..5).filter(|&operand| n.peek(operand).is_ok()).collect();
    for &operand in &given[2..] {
        let is_single = n.peek(operand)?.value.elements() == 1;
        require!(is_single, "its operand {} must be a single value", operand + 1);
    }
    let [most, overlap, least] =
        [2, 3, 4].map(|operand| given.iter().position(|&it| it == operand));
    let centered = n.flag("center_point_box", false);
    let mut results = n.on_host(&given, move |operands| {
        let number = |place: Option<usize>| Some(operands[place?].to_f64_vec()[0]);
        let limits = Limits {
            most: number(most).unwrap_or(0.0) as usize,
            overlap: number(overlap).unwrap_or(0.0) as f32,
            least: number(least),
        };
        let (boxes, scores) = (operands[0].to_vec()?, operands[1].to_vec()?);
        Ok(vec![select_boxes(&boxes, &scores, [classes, count], centered, limits)?])
    })?;
    Ok(results.remove(0))
}

/// The image, the class and the place of each box that is kept.
fn select_boxes(
    boxes: &[f32],
    scores: &[f32],
    [classes, count]: [usize; 2],
    centered: bool,
    Limits { most, overlap, least }: Limits,
) -> Result<Array> {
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
    indices(&[selected.len() / 3, 3], selected)
}
