//! Convolutions.

use zelith_graph::{Combine, DType, Graph, Value, Window};

use super::dequantized;
use super::operands::{dims, or_zeros, widened};
use super::row::{Operator, many, one};
use super::window::{AutoPad, sizes, spatial, windows};
use crate::checked;
use crate::error::{Result, require};
use crate::node::Node;

pub const OPERATORS: &[Operator] = &[
    many("CausalConvWithState", 27, causal),
    one("Col2Im", 18, columns_to_image),
    one("Conv", 1, conv),
    one("ConvTranspose", 1, conv_transpose),
];

/// Adds an optional bias for each channel.
pub fn biased(g: &Graph, images: Value, bias: Option<&Value>) -> Result<Value> {
    match bias {
        Some(bias) => g.add(&images, &g.per_channel(bias, &images)?),
        None => Ok(images),
    }
}

pub fn conv(g: &Graph, n: &Node) -> Result<Value> {
    let [x, filters] = n.inputs()?;
    if let Some(images) = dequantized::conv(g, n)? {
        return biased(g, images, n.optional(2));
    }
    let windows = windows(n, spatial(x)?, spatial(filters)?)?;
    biased(g, g.conv(x, filters, &windows, n.size("group", Some(1))?)?, n.optional(2))
}

fn conv_transpose(g: &Graph, n: &Node) -> Result<Value> {
    let [x, filters] = n.inputs()?;
    let (lengths, taps, auto) = (spatial(x)?, spatial(filters)?, AutoPad::of(n)?);
    let mut windows = windows(n, lengths, taps)?;
    let mut extra = sizes(n, "output_padding", lengths.len(), 0)?;
    let asked = n.ints("output_shape").map(checked::shape).transpose()?;
    for (axis, window) in windows.iter_mut().enumerate() {
        // The asked shape may or may not start with batch and channels.
        let wanted =
            asked.as_ref().and_then(|shape| shape.iter().nth_back(lengths.len() - 1 - axis));
        let same = auto.keeps_size().then_some(lengths[axis] * window.stride);
        if let Some(wanted) = wanted.copied().or(same) {
            let steps = lengths[axis].saturating_sub(1) * window.stride;
            let whole = steps + window.span(taps[axis]) + extra[axis];
            window.padding = auto.split(whole.saturating_sub(wanted));
            extra[axis] += wanted.saturating_sub(whole);
        }
    }
    let groups = n.size("group", Some(1))?;
    biased(g, g.conv_transpose(x, filters, &windows, &extra, groups)?, n.optional(2))
}

fn causal(g: &Graph, n: &Node) -> Result<Vec<Value>> {
    let [x, filters] = n.inputs()?;
    let ([batch, channels, len], [_, _, taps]) = (dims(x)?, dims(filters)?);
    let window = Window { dilation: n.size("dilation", Some(1))?, ..Window::default() };
    let kept = window.span(taps) - 1;
    let past = or_zeros(g, n.optional(3), x.dtype(), &[batch, channels, kept])?;
    if len == 0 {
        return Ok(vec![x.clone(), past]);
    }
    let samples = g.concat(&[&past, x], 2)?;
    let [images, filters] = [&samples, filters].map(|x| widened(g, x));
    let bias = n.optional(2).map(|bias| widened(g, bias)).transpose()?;
    let mut y = biased(g, g.conv(&images?, &filters?, &[window], channels)?, bias.as_ref())?;
    if n.choice("activation", &[("none", false), ("silu", true), ("swish", true)])? {
        y = g.silu(&y)?;
    }
    Ok(vec![g.cast(&y, x.dtype())?, g.slice(&samples, 2, len..len + kept)?])
}

fn columns_to_image(g: &Graph, n: &Node) -> Result<Value> {
    let x = n.input(0)?;
    let (image, block) = (checked::shape(&n.integers(1)?)?, checked::shape(&n.integers(2)?)?);
    let ([batch, rows, _], windows, rank) = (dims(x)?, windows(n, &image, &block)?, image.len());
    require!(!block.contains(&0), "its block {block:?} is empty");
    let counts: Vec<_> = (0..rank).map(|a| windows[a].positions(image[a], block[a])).collect();
    let leading = [batch, rows / block.iter().product::<usize>()];
    let blocks = g.reshape(x, &[&leading[..], &block, &counts].concat())?;
    g.fold(Combine::Sum, x.dtype(), &[&leading[..], &image].concat(), &block, |at| {
        let (mut index, mut hit) = (at.positions(), at.integer(DType::Bool, 1));
        let pixel: Vec<_> = index.drain(2..2 + rank).collect();
        for (axis, window) in windows.iter().enumerate() {
            let start = pixel[axis] + window.padding.0 - index[2 + axis] * window.dilation;
            let place = start / window.stride;
            hit = hit & (start % window.stride).equal(0) & place.is_within(counts[axis]);
            index.push(place);
        }
        hit.select(at.lookup(&blocks, &index), 0)
    })
}
