//! The normalisations.

use zelith_graph::{Combine, DType, Graph, Value, Var};

use super::operands::{axes_from, signed, widened};
use super::reduce::squares;
use super::row::{Operator, many, one};
use crate::error::{Result, require};
use crate::node::Node;

pub const OPERATORS: &[Operator] = &[
    many("BatchNormalization", 7, batch),
    one("GroupNormalization", 18, group),
    one("InstanceNormalization", 6, instance),
    one("LRN", 1, local_response),
    // Exporters wrote it into older opsets before it became standard.
    many("LayerNormalization", 1, layer),
    one("LpNormalization", 1, lp),
    one("MeanVarianceNormalization", 9, mean_variance),
    one("RMSNormalization", 23, root_mean_square),
    // onnxruntime's own, which it writes into the standard domain.
    many("SimplifiedLayerNormalization", 1, simplified),
];

fn epsilon(n: &Node) -> f32 {
    n.float("epsilon").unwrap_or(1e-5) as f32
}

fn channels(x: &Value) -> Result<usize> {
    Ok(x.shape()[x.axis(1)?])
}

/// The mean and the variance along `axes`, in at least `f32`.
pub fn moments(g: &Graph, x: &Value, axes: &[isize]) -> Result<[Value; 2]> {
    let x = widened(g, x)?;
    let mean = g.mean(&x, axes)?;
    let deviations = g.zip(x.dtype(), [&x, &mean], |[x, mean]| (x - mean).pow(2))?;
    Ok([mean, g.mean(&deviations, axes)?])
}

pub fn mean_square(g: &Graph, x: &Value, axes: &[isize]) -> Result<Value> {
    g.mean(&g.apply(&widened(g, x)?, |x| x * x)?, axes)
}

pub fn inverse_deviation(g: &Graph, variance: &Value, epsilon: f32) -> Result<Value> {
    g.apply(variance, |variance| inverse_root(variance, epsilon))
}

fn inverse_root(variance: Var, epsilon: f32) -> Var {
    variance.like(1) / (variance + f64::from(epsilon)).sqrt()
}

fn batch(g: &Graph, n: &Node) -> Result<Vec<Value>> {
    let [x, scale, bias, mean, variance] = n.inputs()?;
    if !n.flag("training_mode", false) && x.rank() == 1 {
        let one_channel = g.unsqueeze(x, &[1])?;
        let y = g.batch_norm(&one_channel, [scale, bias, mean, variance], epsilon(n))?;
        return Ok(vec![g.squeeze(&y, &[1])?]);
    }
    if !n.flag("training_mode", false) {
        return Ok(vec![g.batch_norm(x, [scale, bias, mean, variance], epsilon(n))?]);
    }
    let [own_mean, own_variance] = moments(g, x, &[vec![0], axes_from(2, x)].concat())?
        .map(|moment| g.reshape(&moment, &[channels(x)?]));
    let (own_mean, own_variance) = (own_mean?, own_variance?);
    let momentum = n.float("momentum").unwrap_or(0.9);
    let running = |old: &Value, new| {
        g.zip(old.dtype(), [old, new], |[old, new]| {
            old * momentum + new.cast(old.dtype()) * (1.0 - momentum)
        })
    };
    let y = g.batch_norm(x, [scale, bias, &own_mean, &own_variance], epsilon(n))?;
    Ok(vec![y, running(mean, &own_mean)?, running(variance, &own_variance)?])
}

fn group(g: &Graph, n: &Node) -> Result<Value> {
    let ([x, scale, bias], groups) = (n.inputs()?, n.size("num_groups", None)?);
    // Before opset 21 the parameters belong to the groups.
    let per_channel = |parameter: &Value| {
        if parameter.shape() != [groups] {
            return Ok(parameter.clone());
        }
        let each = g.broadcast(&g.unsqueeze(parameter, &[1])?, &[groups, channels(x)? / groups])?;
        g.reshape(&each, &[each.elements()])
    };
    g.group_norm(x, groups, &per_channel(scale)?, &per_channel(bias)?, epsilon(n))
}

fn instance(g: &Graph, n: &Node) -> Result<Value> {
    let [x, scale, bias] = n.inputs()?;
    g.group_norm(x, channels(x)?, scale, bias, epsilon(n))
}

fn layer(g: &Graph, n: &Node) -> Result<Vec<Value>> {
    let [x, scale] = n.inputs()?;
    let axes = axes_from(x.axis(n.axis(-1))?, x);
    let normalized = g.layer_norm(x, &axes, epsilon(n))?;
    let mut results = vec![match n.optional(2) {
        Some(bias) => g.affine(&normalized, scale, bias)?,
        None => g.mul(&normalized, scale)?,
    }];
    if n.output_count() > 1 {
        let dtype = n.dtype("stash_type")?.unwrap_or(DType::F32);
        let [mean, variance] = moments(g, x, &axes)?;
        results.push(g.cast(&mean, dtype)?);
        results.push(g.zip(dtype, [&variance], |[v]| inverse_root(v, epsilon(n)))?);
    }
    Ok(results)
}

fn root_mean_square(g: &Graph, n: &Node) -> Result<Value> {
    let [x, scale] = n.inputs()?;
    let normalized = g.rms_norm(x, &axes_from(x.axis(n.axis(-1))?, x), epsilon(n))?;
    g.mul(&g.cast(&normalized, scale.dtype())?, scale)
}

fn simplified(g: &Graph, n: &Node) -> Result<Vec<Value>> {
    let x = n.input(0)?;
    let squares = mean_square(g, x, &axes_from(x.axis(n.axis(-1))?, x))?;
    Ok(vec![root_mean_square(g, n)?, inverse_deviation(g, &squares, epsilon(n))?])
}

fn local_response(g: &Graph, n: &Node) -> Result<Value> {
    let (x, size) = (n.input(0)?, n.size("size", None)?);
    let [alpha, beta, bias] = [("alpha", 1e-4), ("beta", 0.75), ("bias", 1.0)]
        .map(|(name, default)| n.float(name).unwrap_or(default));
    let channels = channels(x)?;
    let sums = g.fold(Combine::Sum, x.dtype().computed_as(), x.shape(), &[size], |at| {
        let mut index = at.positions();
        index[1] = index[1] + index.remove(x.rank()) - (size - 1) / 2;
        index[1].is_within(channels).select(at.lookup(x, &index).pow(2), 0)
    })?;
    g.zip(x.dtype(), [x, &sums], |[x, sum]| x / (sum * (alpha / size as f64) + bias).pow(beta))
}

fn lp(g: &Graph, n: &Node) -> Result<Value> {
    let (x, axes, p) = (n.input(0)?, [n.axis(-1)], n.size("p", Some(2))?);
    require!(p <= 2, "its p must be 1 or 2, not {p}");
    // Dividing by the largest first keeps the squares from overflowing or vanishing.
    let largest = g.max(&g.abs(x)?, &axes)?;
    let scaled = g.zip(x.dtype().computed_as(), [x, &largest], |[x, largest]| {
        (largest.greater(0) & largest.less(f64::INFINITY)).select(x / largest, x)
    })?;
    let norm = match p {
        1 => g.sum(&g.abs(&scaled)?, &axes)?,
        _ => g.sqrt(&squares(g, &scaled, &axes)?)?,
    };
    g.zip(x.dtype(), [&scaled, &norm], |[x, norm]| norm.equal(0).select(x, x / norm))
}

fn mean_variance(g: &Graph, n: &Node) -> Result<Value> {
    let (x, axes) = (n.input(0)?, signed(n.ints("axes").unwrap_or(&[0, 2, 3])));
    let [mean, variance] = moments(g, x, &if axes.is_empty() { axes_from(0, x) } else { axes })?;
    let epsilon = n.float("epsilon").unwrap_or(1e-9);
    g.zip(x.dtype(), [x, &mean, &variance], |[x, mean, v]| (x - mean) / (v.sqrt() + epsilon))
}
