//! Operators that read an image at computed, fractional positions.

use zelith_graph::{Combine, DType, Graph, Point, Value, Var};

use super::convolution::biased;
use super::operands::dims;
use super::row::{Operator, one};
use super::window::{spatial, windows};
use crate::checked;
use crate::error::{Result, require};
use crate::node::Node;
use crate::traced::Traced;

pub const OPERATORS: &[Operator] = &[
    one("AffineGrid", 20, affine_grid),
    one("DeformConv", 19, deformable),
    one("GridSample", 16, grid_sample),
    one("RoiAlign", 10, roi_align),
];

/// A whole position along one axis, still as a float, and how much it counts.
type Tap<'p> = (Var<'p>, Var<'p>);

fn nearest(at: Var) -> Vec<Tap> {
    vec![(at.round(), at.like(1))]
}

fn linear(at: Var) -> Vec<Tap> {
    let low = at.floor();
    vec![(low, low + 1 - at), (low + 1, at - low)]
}

fn cubic(at: Var) -> Vec<Tap> {
    const SLOPE: f64 = -0.75;
    let tap = |offset: i32| {
        let pixel = at.floor() + offset;
        let d = (pixel - at).abs();
        match offset {
            0 | 1 => (pixel, (d * (SLOPE + 2.0) - (SLOPE + 3.0)) * d * d + 1),
            _ => (pixel, (((d - 5) * d + 8) * d - 4) * SLOPE),
        }
    };
    (-1..=2).map(tap).collect()
}

/// Joins the weighted pixels of `x` at every combination of the axes' taps, which follow the axes
/// that `index` has already fixed. Pixels outside are zero.
fn blend<'p>(
    at: &'p Point<'p>,
    x: &Value,
    index: &[Var<'p>],
    axes: &[Vec<Tap<'p>>],
    join: fn(Var<'p>, Var<'p>) -> Var<'p>,
) -> Var<'p> {
    let Some((taps, rest)) = axes.split_first() else { return at.lookup(x, index) };
    let len = x.shape()[index.len()];
    let term = |&(pixel, weight): &Tap<'p>| {
        let inner = blend(at, x, &[index, &[pixel.cast(DType::I32)]].concat(), rest, join);
        pixel.is_within(len).select(inner * weight.cast(inner.dtype()), 0)
    };
    taps[1..].iter().map(term).fold(term(&taps[0]), join)
}

#[derive(Clone, Copy)]
enum Padding {
    Zeros,
    Border,
    Reflection,
}

/// Folds `at` into `low..=high`, as between two mirrors.
fn reflect(at: Var, low: f64, high: f64) -> Var {
    if low == high {
        return at.like(low);
    }
    let phase = (at - low).abs() % (2.0 * (high - low));
    phase.min(phase.like(2.0 * (high - low)) - phase) + low
}

fn grid_sample(g: &Graph, n: &Node) -> Result<Value> {
    type Kernel = for<'p> fn(Var<'p>) -> Vec<Tap<'p>>;
    let kernels: [(_, Kernel); 5] = [
        ("linear", linear),
        ("bilinear", linear),
        ("nearest", nearest),
        ("cubic", cubic),
        ("bicubic", cubic),
    ];
    let paddings = [
        ("zeros", Padding::Zeros),
        ("border", Padding::Border),
        ("reflection", Padding::Reflection),
    ];
    let (kernel, padding) = (n.choice("mode", &kernels)?, n.choice("padding_mode", &paddings)?);
    let [x, grid] = n.inputs()?;
    let (lengths, corners) = (spatial(x)?, n.flag("align_corners", false));
    let (rank, batch) = (lengths.len(), x.shape()[0]);
    require!(
        rank <= 3
            && grid.rank() == x.rank()
            && [grid.shape()[0], grid.shape()[rank + 1]] == [batch, rank],
        "the grid {:?} does not fit {:?}, or that has more than three spatial axes",
        grid.shape(),
        x.shape()
    );
    require!(
        x.dtype().is_float() || n.text("mode") == Some("nearest"),
        "only floats can be interpolated"
    );
    g.map(x.dtype(), &[&x.shape()[..2], &grid.shape()[1..=rank]].concat(), |at| {
        let index = at.positions();
        let axes = lengths.iter().enumerate().map(|(axis, &len)| {
            let part = at.integer(DType::I32, (rank - 1 - axis) as i64);
            let unit = at.lookup(grid, &[&index[..1], &index[2..], &[part]].concat()) + 1;
            let (last, margin) = (len as f64 - 1.0, if corners { 0.0 } else { 0.5 });
            let center = if corners { unit / 2 * last } else { (unit * len - 1) / 2 };
            let taps = kernel(center).into_iter().map(|(pixel, weight)| match padding {
                Padding::Zeros => (pixel, weight),
                Padding::Border => (pixel.max(0).min(last), weight),
                Padding::Reflection => (reflect(pixel, -margin, last + margin), weight),
            });
            taps.collect()
        });
        blend(at, x, &index[..2], &axes.collect::<Vec<_>>(), |a, b| a + b)
    })
}

fn affine_grid(g: &Graph, n: &Node) -> Result<Value> {
    let (theta, size) = (n.input(0)?, checked::shape(&n.integers(1)?)?);
    let (rank, corners) = (size.len().saturating_sub(2), n.flag("align_corners", false));
    require!(
        rank > 0 && theta.shape() == [size[0], rank, rank + 1],
        "the matrices {:?} do not fit images of {size:?}",
        theta.shape()
    );
    g.map(theta.dtype(), &[&size[..1], &size[2..], &[rank]].concat(), |at| {
        let entry = |column: usize| {
            let column = at.integer(DType::I32, column as i64);
            at.lookup(theta, &[at.position(0), at.position(rank + 1), column])
        };
        (0..rank).fold(entry(rank), |sum, column| {
            let (pixel, len) =
                (at.position(rank - column).cast(sum.dtype()), size[rank + 1 - column]);
            let twice = if corners { pixel * 2 / (len.max(2) - 1) } else { (pixel * 2 + 1) / len };
            sum + entry(column) * (twice - 1)
        })
    })
}

/// Samples every tap of every window, and multiplies those columns by the filters.
fn deformable(g: &Graph, n: &Node) -> Result<Value> {
    let [x, filters, offsets] = n.inputs()?;
    let ([batch, channels, h, w], [outputs, _, kh, kw]) = (dims(x)?, dims(filters)?);
    let windows = windows(n, &[h, w], &[kh, kw])?;
    let (oh, ow) = (windows[0].positions(h, kh), windows[1].positions(w, kw));
    let (groups, bands) = (n.size("group", Some(1))?, n.size("offset_group", Some(1))?);
    require!(channels.is_multiple_of(bands), "{channels} channels do not form {bands} groups");
    let offsets = g.reshape(offsets, &[batch, bands, kh, kw, 2, oh, ow])?;
    let mask =
        n.optional(4).map(|mask| g.reshape(mask, &[batch, bands, kh, kw, oh, ow])).transpose()?;
    let columns = g.map(x.dtype(), &[batch, channels, kh, kw, oh, ow], |at| {
        let mut index = at.positions();
        index[1] = index[1] / (channels / bands);
        let axes = [0, 1].map(|axis| {
            let (window, part) = (windows[axis], at.integer(DType::I32, axis as i64));
            let offset = at.lookup(&offsets, &[&index[..4], &[part], &index[4..]].concat());
            let pixel = window.index(index[4 + axis], index[2 + axis]);
            linear(pixel.cast(offset.dtype()) + offset)
        });
        let sample = blend(at, x, &[at.position(0), at.position(1)], &axes, |a, b| a + b);
        mask.as_ref().map_or(sample, |mask| sample * at.lookup(mask, &index))
    })?;
    let depth = channels / groups * kh * kw;
    let filters = g.reshape(filters, &[groups, outputs / groups, depth])?;
    let product = g.matmul(&filters, &g.reshape(&columns, &[batch, groups, depth, oh * ow])?)?;
    biased(g, g.reshape(&product, &[batch, outputs, oh, ow])?, n.optional(3))
}

/// The boxes of a `RoiAlign`, each cut into bins that are sampled on a grid.
struct Regions<'a> {
    boxes: &'a Value,
    scale: f64,
    half_pixel: bool,
    bins: [usize; 2],
    samples: Option<usize>,
}

impl Regions<'_> {
    /// Along `axis` of the current box: where it starts, the size of a bin, and the samples in one.
    fn grid<'p>(&self, at: &'p Point<'p>, axis: usize) -> [Var<'p>; 3] {
        let [start, end] = [1 - axis, 3 - axis].map(|part| {
            let index = [at.position(0), at.integer(DType::I32, part as i64)];
            at.lookup(self.boxes, &index) * self.scale - if self.half_pixel { 0.5 } else { 0.0 }
        });
        let bin =
            if self.half_pixel { end - start } else { (end - start).max(1) } / self.bins[axis];
        [start, bin, self.samples.map_or(bin.ceil(), |samples| bin.like(samples))]
    }
}

fn roi_align(g: &Graph, n: &Node) -> Result<Value> {
    let [x, boxes, images] = n.inputs()?;
    let ([batch, channels, h, w], [count]) = (dims(x)?, dims(images)?);
    require!(boxes.shape() == [count, 4], "it needs {count} boxes, not {:?}", boxes.shape());
    let transforms = [("half_pixel", true), ("output_half_pixel", false)];
    let regions = Regions {
        boxes,
        scale: n.float("spatial_scale").unwrap_or(1.0),
        half_pixel: n.choice("coordinate_transformation_mode", &transforms)? && n.opset() >= 16,
        bins: [n.size("output_height", Some(1))?, n.size("output_width", Some(1))?],
        samples: n
            .flag("sampling_ratio", false)
            .then(|| n.size("sampling_ratio", None))
            .transpose()?,
    };
    let averages = n.choice("mode", &[("avg", true), ("max", false)])?;
    let window = match regions.samples {
        Some(samples) => [samples; 2],
        None => adaptive_window(g, n, &regions, count)?,
    };
    let (shape, combine) = (
        [count, channels, regions.bins[0], regions.bins[1]],
        if averages { Combine::Sum } else { Combine::Max },
    );
    g.fold(combine, x.dtype(), &shape, &window, |at| {
        let (mut used, mut inside) = (at.integer(DType::Bool, 1), at.integer(DType::Bool, 1));
        let mut share = at.float(x.dtype(), 1.0);
        let axes = [(0, h), (1, w)].map(|(axis, len)| {
            let [start, bin, samples] = regions.grid(at, axis);
            let [place, sample] = [2, 4].map(|first| at.position(first + axis).cast(bin.dtype()));
            let center = start + place * bin + (sample + 0.5) * bin / samples.max(1);
            (used, share) = (used & sample.less(samples.max(1)), share / samples.max(1));
            inside = inside
                & samples.greater(0)
                & center.greater_or_equal(-1)
                & center.less_or_equal(len);
            linear(center.max(0).min(len as f64 - 1.0))
        });
        let index = [at.lookup(images, &[at.position(0)]).checked_index(batch), at.position(1)];
        match averages {
            true => (used & inside).select(blend(at, x, &index, &axes, |a, b| a + b) * share, 0),
            false => {
                let sample = inside.select(blend(at, x, &index, &axes, Var::max), 0);
                used.select(sample, f64::NEG_INFINITY)
            }
        }
    })
}

/// The most samples in any bin, down and across. They depend on the boxes, so those are read now.
fn adaptive_window(g: &Graph, n: &Node, regions: &Regions, count: usize) -> Result<[usize; 2]> {
    let most = |axis| {
        let samples = g.map(DType::F32, &[count], |at| regions.grid(at, axis)[2])?;
        let most = Traced::new(g.max(&samples, &[0])?, n.peek(1)?.source);
        Ok::<_, zelith_graph::Error>((n.evaluate(&most)?.to_f64_vec()[0] as usize).max(1))
    };
    Ok([most(0)?, most(1)?])
}
