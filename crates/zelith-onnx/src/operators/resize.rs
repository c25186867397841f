//! Resizing, one axis at a time, by tables of positions and weights.
//!
//! Sizes and positions are worked out in `f32`, step for step as onnxruntime does. Scales are stored
//! so, and only the same rounding makes 0.7 of 10 pixels the 7 that the exporter meant.

use zelith_cpu::{try_collect, try_reserve};
use zelith_graph::{Array, Combine, DType, Graph, Point, Value, Var};

use super::operands::along;
use super::row::{Operator, one};
use super::shape::chosen_axes;
use crate::checked;
use crate::error::{Result, refuse, require};
use crate::node::Node;

pub const OPERATORS: &[Operator] = &[one("Resize", 10, resize), one("Upsample", 7, resize)];

/// The most entries in the table of one axis.
const MAX_TABLE: usize = 1 << 24;

/// The most taps that are written out, in place of a reduction.
const UNROLLED_TAPS: usize = 8;

/// How near a position must be to the midpoint of two pixels to count as a tie.
const TIE: f32 = 1e-6;

#[derive(Clone, Copy)]
struct Axis {
    number: usize,
    from: f32,
    to: f32,
    scale: f32,
    /// The part that is kept, as fractions of the axis.
    region: [f32; 2],
}

impl Axis {
    /// For an output of one pixel there is no distance between corners to divide by.
    fn between_corners(&self, at: f32, [start, end]: [f32; 2], single: f32) -> f32 {
        let last = self.from - 1.0;
        if self.to > 1.0 {
            start * last + at * (end - start) * last / (self.to - 1.0)
        } else {
            single * (start + end) * last
        }
    }

    fn half_pixel(&self, at: f32) -> f32 {
        (at + 0.5) / self.scale - 0.5
    }

    /// Centres the output where its length was rounded down. The last steps are in `f64`.
    fn half_pixel_symmetric(&self, at: f32) -> f32 {
        let shift = self.from / 2.0 * (1.0 - self.to / (self.scale * self.from));
        (f64::from(shift) + (f64::from(at) + 0.5) / f64::from(self.scale) - 0.5) as f32
    }
}

/// From a position in the output to one in the input.
type Transform = fn(&Axis, f32) -> f32;

const ASYMMETRIC: Transform = |axis, at| at / axis.scale;
const CROPPING: &str = "tf_crop_and_resize";
const TRANSFORMS: [(&str, Transform); 7] = [
    ("half_pixel", Axis::half_pixel),
    ("half_pixel_symmetric", Axis::half_pixel_symmetric),
    ("pytorch_half_pixel", |axis, at| if axis.to > 1.0 { axis.half_pixel(at) } else { 0.0 }),
    ("align_corners", |axis, at| axis.between_corners(at, [0.0, 1.0], 0.0)),
    ("asymmetric", ASYMMETRIC),
    ("tf_half_pixel_for_nn", |axis, at| (at + 0.5) / axis.scale),
    (CROPPING, |axis, at| axis.between_corners(at, axis.region, 0.5)),
];

type Rounding = fn(f32) -> f32;

const ROUNDINGS: [(&str, Rounding); 4] = [
    ("round_prefer_floor", |at| if is_tie(at) { at.floor() } else { at.round() }),
    ("round_prefer_ceil", |at| if is_tie(at) { at.ceil() } else { at.round() }),
    ("floor", f32::floor),
    ("ceil", f32::ceil),
];

fn is_tie(at: f32) -> bool {
    (at - at.floor() - 0.5).abs() <= TIE
}

fn numbers(n: &Node, index: usize) -> Result<Option<Vec<f32>>> {
    let given = n.setting(index)?.filter(|array| !array.is_empty());
    Ok(given.map(|array| array.cast(DType::F32)?.to_vec()).transpose()?)
}

/// The axes that are resized.
fn geometry(n: &Node, x: &Value, crops: bool) -> Result<Vec<Axis>> {
    let axes = chosen_axes(x, n.ints("axes"))?;
    let lengths: Vec<f32> = axes.iter().map(|&axis| x.shape()[axis] as f32).collect();
    let scales = match n.floats("scales") {
        Some(scales) => Some(scales.to_vec()),
        None => numbers(n, if n.opset() < 11 { 1 } else { 2 })?,
    };
    let pairs = |scales: &[f32], round: Rounding| -> Vec<(f32, f32)> {
        scales.iter().zip(&lengths).map(|(&scale, len)| (scale, round(scale * len))).collect()
    };
    let targets = match (scales, numbers(n, 3)?) {
        (Some(scales), None) if scales.len() == axes.len() => pairs(&scales, f32::floor),
        (None, Some(sizes)) if sizes.len() == axes.len() => {
            let ratios = sizes.iter().zip(&lengths).map(|(size, len)| size / len);
            let policies = [
                ("stretch", None),
                ("not_larger", ratios.clone().reduce(f32::min)),
                ("not_smaller", ratios.clone().reduce(f32::max)),
            ];
            match n.choice("keep_aspect_ratio_policy", &policies)? {
                Some(scale) => pairs(&vec![scale; axes.len()], f32::round),
                None => ratios.zip(sizes.iter().copied()).collect(),
            }
        }
        _ => refuse!("it needs either a scale or a size for each of {} axes", axes.len()),
    };
    let regions = if crops { numbers(n, 1)? } else { None };
    require!(
        regions.as_ref().is_none_or(|all| all.len() == 2 * axes.len()),
        "its roi does not fit"
    );
    let axis = |(place, (scale, to)): (usize, (f32, f32))| {
        let region = regions.as_ref().map_or([0.0, 1.0], |r| [r[place], r[axes.len() + place]]);
        let from = lengths[place];
        let possible = to == 0.0 || scale > 0.0 && from > 0.0 && to <= MAX_TABLE as f32;
        require!(possible, "cannot resize an axis of {from} to {to}; the limit is {MAX_TABLE}");
        Ok(Axis { number: axes[place], from, to, scale, region })
    };
    targets.into_iter().enumerate().map(axis).collect()
}

fn resize(g: &Graph, n: &Node) -> Result<Value> {
    let (x, modern) = (n.input(0)?, n.opset() >= 11);
    let transform = n.choice("coordinate_transformation_mode", &TRANSFORMS)?;
    let crops = n.text("coordinate_transformation_mode") == Some(CROPPING);
    let radius = n.choice("mode", &[("nearest", 0.0), ("linear", 1.0), ("cubic", 2.0)])?;
    let axes = geometry(n, x, crops)?;
    let mut shape: Vec<i64> = x.shape().iter().map(|&len| len as i64).collect();
    axes.iter().for_each(|axis| shape[axis.number] = axis.to as i64);
    if checked::shape(&shape)?.contains(&0) {
        return g.full(x.dtype(), &checked::shape(&shape)?, 0.0);
    }
    // As in onnxruntime, a scale too near 1 to change any length moves no pixel.
    if !crops && axes.iter().all(|axis| axis.to == axis.from) {
        return Ok(x.clone());
    }

    let exact = radius == 0.0 || x.dtype().is_float();
    let mut y = if exact { x.clone() } else { g.cast(x, DType::F32)? };
    for axis in axes.iter().filter(|a| (a.scale, a.to, a.region) != (1.0, a.from, [0.0, 1.0])) {
        let transform = if modern { transform } else { ASYMMETRIC };
        let centers = try_collect((0..axis.to as usize).map(|at| transform(axis, at as f32)))?;
        y = if radius == 0.0 {
            let old: Rounding = if axis.scale < 1.0 { f32::ceil } else { f32::floor };
            let round = if modern { n.choice("nearest_mode", &ROUNDINGS)? } else { old };
            nearest(g, &y, axis.number, try_collect(centers.iter().map(|&at| round(at) as i32))?)?
        } else {
            interpolate(g, n, &y, axis, &centers, radius)?
        };
        if crops {
            let inside =
                try_collect(centers.iter().map(|at| (0.0..=axis.from - 1.0).contains(at)))?;
            let inside = g.constant(Array::from_vec::<bool>(&[centers.len()], inside)?)?;
            let fill = g.full(y.dtype(), &[], n.float("extrapolation_value").unwrap_or(0.0))?;
            y = g.select(&along(g, &inside, &y, axis.number as isize)?, &y, &fill)?;
        }
    }
    match exact {
        true => g.cast(&y, x.dtype()),
        false => g.quantize(&y, &g.full(DType::F32, &[], 1.0)?, &g.full(x.dtype(), &[], 0.0)?),
    }
}

fn resized(x: &Value, axis: usize, len: usize) -> Vec<usize> {
    [&x.shape()[..axis], &[len], &x.shape()[axis + 1..]].concat()
}

fn nearest(g: &Graph, x: &Value, axis: usize, sources: Vec<i32>) -> Result<Value> {
    let sources = g.constant(Array::from_vec(&[sources.len()], sources)?)?;
    g.map(x.dtype(), &resized(x, axis, sources.elements()), |at| {
        let mut index = at.positions();
        index[axis] = at.lookup(&sources, &[index[axis]]);
        at.lookup(x, &index)
    })
}

/// Keys' cubic convolution kernel, whose slope at a distance of 1 is `a`.
fn cubic(distance: f64, a: f64) -> f64 {
    match distance {
        ..=1.0 => ((a + 2.0) * distance - (a + 3.0)) * distance * distance + 1.0,
        ..2.0 => (((distance - 5.0) * distance + 8.0) * distance - 4.0) * a,
        _ => 0.0,
    }
}

/// Weighs the pixels within `radius` of each center: 1 for the linear kernel, 2 for the cubic.
fn interpolate(
    g: &Graph,
    n: &Node,
    x: &Value,
    axis: &Axis,
    centers: &[f32],
    radius: f64,
) -> Result<Value> {
    let squeeze = if n.flag("antialias", false) { f64::from(axis.scale).min(1.0) } else { 1.0 };
    let (reach, len) = ((radius / squeeze).ceil(), centers.len());
    let taps = (2.0 * reach) as usize;
    require!(taps.saturating_mul(len) <= MAX_TABLE, "an axis needs more than {MAX_TABLE} weights");
    let (slope, excludes) =
        (n.float("cubic_coeff_a").unwrap_or(-0.75), n.flag("exclude_outside", false));
    let (mut firsts, mut weights) = (Vec::new(), Vec::new());
    try_reserve(&mut firsts, len)?;
    try_reserve(&mut weights, len * taps)?;
    for center in centers.iter().map(|&center| f64::from(center)) {
        let first = center.ceil() - reach;
        let row = (0..taps).map(|tap| first + tap as f64).map(|pixel| {
            let distance = (pixel - center).abs() * squeeze;
            match radius {
                _ if excludes && !(0.0..f64::from(axis.from)).contains(&pixel) => 0.0,
                1.0 => (1.0 - distance).max(0.0),
                _ => cubic(distance, slope),
            }
        });
        let total: f64 = row.clone().sum();
        weights.extend(row.map(|weight| if total == 0.0 { weight } else { weight / total }));
        firsts.push(first as i32);
    }
    let (dtype, number) = (x.dtype().computed_as(), axis.number);
    let firsts = g.constant(Array::from_vec(&[len], firsts)?)?;
    let weights = g.constant(Array::from_vec(&[len, taps], weights)?.cast(dtype)?)?;
    let table = Table { x, axis: number, firsts, weights };
    let shape = resized(x, number, len);
    if taps > UNROLLED_TAPS {
        return g.fold(Combine::Sum, dtype, &shape, &[taps], |at| {
            table.term(at, at.position(x.rank()))
        });
    }
    g.map(dtype, &shape, |at| {
        let term = |tap| table.term(at, at.integer(DType::I32, tap as i64));
        (1..taps).fold(term(0), |sum, tap| sum + term(tap))
    })
}

/// For each output pixel along an axis, the first input pixel that counts and the weights from there.
struct Table<'a> {
    x: &'a Value,
    axis: usize,
    firsts: Value,
    weights: Value,
}

impl Table<'_> {
    fn term<'p>(&self, at: &'p Point<'p>, tap: Var<'p>) -> Var<'p> {
        let (mut index, pixel) = (at.positions(), at.position(self.axis));
        index[self.axis] = at.lookup(&self.firsts, &[pixel]) + tap;
        at.lookup(self.x, &index[..self.x.rank()]) * at.lookup(&self.weights, &[pixel, tap])
    }
}
