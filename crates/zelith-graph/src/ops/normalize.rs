//! Softmax and the norms. Their statistics are at least `f32`, whatever the type.

use zelith_ops::{Expr, Normalization, Normalize, Op};

use super::convolution::channels_per_group;
use crate::error::require;
use crate::formula::Formula;
use crate::{Graph, Result, Value};

pub(crate) fn normalize_op(normalization: Normalization, axes: usize) -> Op {
    Op::Normalize(Normalize {
        normalization,
        axes,
        value: Expr::default(),
        epilogue: Expr::default(),
    })
}

impl Graph {
    /// `exp(x) / Σ exp(x)` along `axis`.
    pub fn softmax(&self, x: &Value, axis: isize) -> Result<Value> {
        self.normalize(Normalization::Softmax, x, &[axis])
    }

    /// The logarithm of [`softmax`](Self::softmax), without its underflow.
    pub fn log_softmax(&self, x: &Value, axis: isize) -> Result<Value> {
        self.normalize(Normalization::LogSoftmax, x, &[axis])
    }

    /// `(x - mean) / sqrt(variance + epsilon)` over `axes`. Follow it with [`affine`](Self::affine).
    pub fn layer_norm(&self, x: &Value, axes: &[isize], epsilon: f32) -> Result<Value> {
        self.normalize(Normalization::Layer { epsilon }, x, axes)
    }

    /// `x / sqrt(mean(x²) + epsilon)` over `axes`.
    pub fn rms_norm(&self, x: &Value, axes: &[isize], epsilon: f32) -> Result<Value> {
        self.normalize(Normalization::Rms { epsilon }, x, axes)
    }

    /// `x · scale + bias`, in the type of `x`.
    pub fn affine(&self, x: &Value, scale: &Value, bias: &Value) -> Result<Value> {
        self.zip(x.dtype(), [x, scale, bias], |[x, scale, bias]| x * scale + bias)
    }

    /// Layer norm of each of `groups` runs of channels in `[n, c, ..]`, then a scale and a bias `[c]`.
    pub fn group_norm(
        &self,
        x: &Value,
        groups: usize,
        scale: &Value,
        bias: &Value,
        epsilon: f32,
    ) -> Result<Value> {
        let (scale, bias) = (self.per_channel(scale, x)?, self.per_channel(bias, x)?);
        let (batch, per_group) = (x.shape()[0], channels_per_group(x.shape()[1], groups)?);
        let grouped = [batch, groups, per_group, x.shape()[2..].iter().product()];
        let normalized = self.layer_norm(&self.reshape(x, &grouped)?, &[2, 3], epsilon)?;
        self.affine(&self.reshape(&normalized, x.shape())?, &scale, &bias)
    }

    /// Normalises `[n, c, ..]` by stored statistics: `[scale, bias, mean, variance]`, each `[c]`.
    pub fn batch_norm(&self, x: &Value, parameters: [&Value; 4], epsilon: f32) -> Result<Value> {
        let dtype = x.dtype().computed_as();
        let [scale, bias, mean, variance] =
            parameters.map(|p| self.per_channel(&self.cast(p, dtype)?, x));
        let factor = self.zip(dtype, [&scale?, &variance?], |[scale, variance]| {
            scale / (variance + f64::from(epsilon)).sqrt()
        })?;
        self.zip(x.dtype(), [x, &mean?, &factor, &bias?], |[x, mean, factor, bias]| {
            (x - mean) * factor + bias
        })
    }

    /// Views `[c]` so that it broadcasts along the channels of `images`, `[n, c, ..]`.
    #[doc(hidden)]
    pub fn per_channel(&self, vector: &Value, images: &Value) -> Result<Value> {
        require!(
            images.shape().get(1..2) == Some(vector.shape()),
            "{:?} is not one value for each channel of {:?}",
            vector.shape(),
            images.shape()
        );
        self.reshape(vector, &[vector.shape(), &vec![1; images.rank() - 2]].concat())
    }

    fn normalize(&self, normalization: Normalization, x: &Value, axes: &[isize]) -> Result<Value> {
        let (rows, back) = x.with_last(&x.axes(axes)?);
        let value = Formula::of(self.view(&rows)?);
        let node = self.node(normalize_op(normalization, axes.len()), &[], Some(value))?;
        Ok(self.add_one(node, x.dtype(), rows.shape())?.permuted(&back))
    }
}
