//! Window functions, and the operators that take Fourier transforms.

use std::f64::consts::TAU;

use zelith_cpu::try_collect;
use zelith_graph::{Array, DType, Graph, Value};

use super::fourier::{Direction, transform};
use super::operands::dims;
use super::row::{Operator, one};
use crate::checked;
use crate::error::{Result, require};
use crate::node::Node;

pub const OPERATORS: &[Operator] = &[
    one("BlackmanWindow", 17, |g, n| window(g, n, &[0.42, -0.5, 0.08])),
    one("DFT", 17, dft),
    one("HammingWindow", 17, hamming),
    one("HannWindow", 17, |g, n| window(g, n, &[0.5, -0.5])),
    one("STFT", 17, stft),
];

const MAX_WINDOW: usize = 1 << 24;

/// The host works out a table as long as the transform, or four times that for a prime length.
const MAX_TRANSFORM: usize = 1 << 22;

fn length(len: i64, limit: usize) -> Result<usize> {
    require!((1..=limit as i64).contains(&len), "its length {len} is outside 1..={limit}");
    Ok(len as usize)
}

/// A sum of cosines with these weights.
fn window(g: &Graph, n: &Node, weights: &[f64]) -> Result<Value> {
    let len = length(n.integer(0)?, MAX_WINDOW)?;
    let period = (len - usize::from(!n.flag("periodic", true))) as f64;
    let value = |at: usize| -> f64 {
        let wave = |(harmonic, weight): (usize, &f64)| {
            weight * (TAU * (harmonic * at) as f64 / period).cos()
        };
        weights.iter().enumerate().map(wave).sum()
    };
    let dtype = n.dtype("output_datatype")?.unwrap_or(DType::F32);
    g.constant(Array::from_vec(&[len], try_collect((0..len).map(value))?)?.cast(dtype)?)
}

fn hamming(g: &Graph, n: &Node) -> Result<Value> {
    let level = if n.opset() < 29 { 25.0 / 46.0 } else { 0.54 };
    window(g, n, &[n.float("alpha").unwrap_or(level), -n.float("beta").unwrap_or(1.0 - level)])
}

fn dft(g: &Graph, n: &Node) -> Result<Value> {
    let (x, inverse, one_sided) =
        (n.input(0)?, n.flag("inverse", false), n.flag("onesided", false));
    let axis =
        if n.opset() < 20 { n.axis(1) } else { n.optional_number(2)?.unwrap_or(-2.0) as isize };
    require!(x.axis(axis)? + 1 < x.rank(), "the last axis holds the parts of each number");
    let samples = x.shape()[x.axis(axis)?] as i64;
    let natural = if inverse && one_sided { 2 * (samples - 1) } else { samples };
    let len = length(n.optional_number(1)?.map_or(natural, |len| len as i64), MAX_TRANSFORM)?;
    let direction = if inverse { Direction::Inverse } else { Direction::Forward };
    g.transpose(&transform(g, &g.transpose(x, axis, -2)?, len, direction, one_sided)?, axis, -2)
}

fn stft(g: &Graph, n: &Node) -> Result<Value> {
    let (x, weights, hop) = (n.input(0)?, n.optional(2), checked::length(n.integer(1)?)?);
    // PyTorch's exporter leaves out a real signal's last axis, and onnxruntime accepts that.
    let x = &if x.rank() == 2 { g.unsqueeze(x, &[2])? } else { x.clone() };
    let [batch, samples, parts] = dims(x)?;
    let natural = weights.map_or(samples, Value::elements) as i64;
    let len = length(n.optional_number(3)?.map_or(natural, |len| len as i64), MAX_TRANSFORM)?;
    require!(hop > 0 && len <= samples, "cannot take frames of {len}, {hop} apart, from {samples}");
    let weights = weights.map(|weights| g.reshape(weights, &[len, 1])).transpose()?;
    let frames = g.map(x.dtype(), &[batch, (samples - len) / hop + 1, len, parts], |at| {
        let index = [at.position(0), at.position(1) * hop + at.position(2), at.position(3)];
        let sample = at.lookup(x, &index);
        weights.as_ref().map_or(sample, |weights| sample * at.read(weights))
    })?;
    let spectrum = transform(g, &frames, len, Direction::Forward, n.flag("onesided", true))?;
    off_the_real_axis(g, &spectrum)
}

/// Puts the least normal `f32` in place of each imaginary part that is exactly zero.
///
/// PyTorch exports a phase as `atan(y / x)`, with π added where `y > 0`. On the real axis that is
/// −π for π, and NaN for an empty bin. onnxruntime's rounding errors keep its results off the axis.
fn off_the_real_axis(g: &Graph, spectrum: &Value) -> Result<Value> {
    g.map(spectrum.dtype(), spectrum.shape(), |at| {
        let part = at.read(spectrum);
        let least = part.like(f64::from(f32::MIN_POSITIVE));
        (at.position(3).equal(1) & part.equal(0)).select(least, part)
    })
}
