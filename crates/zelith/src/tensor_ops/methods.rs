//! The operations of a [`Graph`], as methods of tensors. Each is defined and documented there.

use std::ops::Range;

use zelith_graph::{AttentionOptions, Graph, Interpolation, PadMode, Window};
use zelith_ops::{BinaryOp, Combine, DType, UnaryOp};

use crate::error::invalid;
use crate::{Error, Result, Tensor};

/// Each entry is a method's name, its further tensors, and its other arguments.
macro_rules! operations {
    ($($name:ident($($tensor:ident),* $(; $($argument:ident: $type:ty),+)?))*) => {$(
        #[doc = concat!("[`Graph::", stringify!($name), "`], with this tensor as the first operand.")]
        pub fn $name(&self $(, $tensor: &Self)* $($(, $argument: $type)+)?) -> Result<Self> {
            let arguments = ($($($argument.to_owned(),)+)?);
            Self::operate(stringify!($name), arguments, [self $(, $tensor)*], |g, [x $(, $tensor)*]| {
                g.$name(x $(, $tensor)* $($(, $argument)+)?)
            })
        }
    )*};
}

impl Tensor {
    operations! {
        neg() abs() sqrt() exp() log() sin() cos() tanh() erf() sigmoid()
        reciprocal() relu() silu() gelu() gelu_tanh()
        add(other) sub(other) mul(other) div(other) maximum(other) minimum(other) pow(other)
        atan2(other) equal(other) less(other) less_or_equal(other) greater(other)
        greater_or_equal(other)
        select(if_true, if_false)
        cast(; dtype: DType)
        scale(; factor: f64)
        clamp(; least: f64, greatest: f64)

        sum(; axes: &[isize])
        product(; axes: &[isize])
        max(; axes: &[isize])
        min(; axes: &[isize])
        mean(; axes: &[isize])
        arg_max(; axis: isize)
        arg_min(; axis: isize)

        softmax(; axis: isize)
        log_softmax(; axis: isize)
        layer_norm(; axes: &[isize], epsilon: f32)
        rms_norm(; axes: &[isize], epsilon: f32)
        affine(scale, bias)

        matmul(other)
        rope(cos, sin; interleaved: bool)
        conv(filters; windows: &[Window], groups: usize)
        conv_transpose(filters; windows: &[Window], extra: &[usize], groups: usize)
        max_pool(; size: &[usize], windows: &[Window])
        average_pool(; size: &[usize], windows: &[Window], count_padding: bool)
        resize(; shape: &[usize], interpolation: Interpolation)

        permute(; order: &[isize])
        transpose(; first: isize, second: isize)
        broadcast(; shape: &[usize])
        slice(; axis: isize, range: Range<usize>)
        slice_by(; axis: isize, start: usize, len: usize, step: isize)
        flip(; axis: isize)
        gather(indices; axis: isize)
        gather_elements(indices; axis: isize)
        scatter(indices, updates; axis: isize, combine: Option<Combine>)
        scatter_elements(indices, updates; axis: isize, combine: Option<Combine>)

        quantize(scale, zero_point)
        dequantize(scale, zero_point)
    }

    /// [`Graph::pad`], with this tensor as the first operand. [`PadMode::Number`] is the plain way
    /// to give a constant.
    pub fn pad(&self, amounts: &[(isize, isize)], mode: PadMode<'_>) -> Result<Self> {
        // A constant is known by its number, whichever graph made it.
        let fill = match mode {
            PadMode::Constant(fill) => format!("{:?}", fill.scalar().ok_or_else(not_a_number)?),
            _ => format!("{mode:?}"),
        };
        Self::operate("pad", (amounts, fill), [self], |g, [x]| g.pad(x, amounts, mode))
    }

    /// [`Graph::unary`]: any function of one value.
    pub fn unary(&self, op: UnaryOp) -> Result<Self> {
        Self::operate("unary", op, [self], |g, [x]| g.unary(op, x))
    }

    /// [`Graph::binary`]: any function of two values.
    pub fn binary(&self, op: BinaryOp, other: &Self) -> Result<Self> {
        Self::operate("binary", op, [self, other], |g, [x, y]| g.binary(op, x, y))
    }

    /// [`Graph::reduce`]: any way of combining the elements along `axes`.
    pub fn reduce(&self, combine: Combine, axes: &[isize]) -> Result<Self> {
        Self::operate("reduce", (combine, axes), [self], |g, [x]| g.reduce(combine, x, axes))
    }

    /// [`Graph::scan`]: running totals along `axis`.
    pub fn scan(&self, combine: Combine, axis: isize, exclusive: bool) -> Result<Self> {
        let arguments = (combine, axis, exclusive);
        Self::operate("scan", arguments, [self], |g, [x]| g.scan(combine, x, axis, exclusive))
    }

    /// [`Graph::top_k`]: the values, and their positions.
    pub fn top_k(&self, axis: isize, k: usize, largest: bool) -> Result<(Self, Self)> {
        let mut results = Self::operate_on_many("top_k", (axis, k, largest), &[self], |g, x| {
            g.top_k(&x[0], axis, k, largest).map(|(values, positions)| vec![values, positions])
        })?;
        Ok((results.remove(0), results.remove(0)))
    }

    /// [`Graph::split`]: consecutive parts of one axis.
    pub fn split(&self, axis: isize, lengths: &[usize]) -> Result<Vec<Self>> {
        Self::operate_on_many("split", (axis, lengths), &[self], |g, x| {
            g.split(&x[0], axis, lengths)
        })
    }

    /// [`Graph::concat`]: the parts, joined along `axis`.
    pub fn concat(parts: &[&Self], axis: isize) -> Result<Self> {
        let mut joined = Self::operate_on_many("concat", axis, parts, |g, parts| {
            Ok(vec![g.concat(&parts.iter().collect::<Vec<_>>(), axis)?])
        })?;
        Ok(joined.remove(0))
    }

    /// [`Graph::linear`]: `self · weightsᵀ + bias`.
    pub fn linear(&self, weights: &Self, bias: Option<&Self>) -> Result<Self> {
        let operands: Vec<_> = [self, weights].into_iter().chain(bias).collect();
        let mut result = Self::operate_on_many("linear", (), &operands, |g, x| {
            Ok(vec![g.linear(&x[0], &x[1], x.get(2))?])
        })?;
        Ok(result.remove(0))
    }

    /// [`Graph::attention`] of these queries. The `mask` and `causal` are as in [`AttentionOptions`].
    pub fn attention(
        &self,
        keys: &Self,
        values: &Self,
        mask: Option<&Self>,
        causal: Option<isize>,
    ) -> Result<Self> {
        let operands: Vec<_> = [self, keys, values].into_iter().chain(mask).collect();
        let mut result = Self::operate_on_many("attention", causal, &operands, |g, x| {
            let mut options = AttentionOptions::default();
            (options.mask, options.causal) = (x.get(3).cloned(), causal);
            Ok(vec![g.attention(&x[0], &x[1], &x[2], &options)?])
        })?;
        Ok(result.remove(0))
    }

    /// [`Graph::group_norm`], with this tensor as the first operand.
    pub fn group_norm(
        &self,
        groups: usize,
        scale: &Self,
        bias: &Self,
        epsilon: f32,
    ) -> Result<Self> {
        Self::operate(
            "group_norm",
            (groups, epsilon),
            [self, scale, bias],
            |g, [x, scale, bias]| g.group_norm(x, groups, scale, bias, epsilon),
        )
    }

    /// [`Graph::batch_norm`] by `[scale, bias, mean, variance]`.
    pub fn batch_norm(&self, parameters: [&Self; 4], epsilon: f32) -> Result<Self> {
        let [scale, bias, mean, variance] = parameters;
        let operands = [self, scale, bias, mean, variance];
        Self::operate("batch_norm", epsilon, operands, |g, [x, parameters @ ..]| {
            Graph::batch_norm(g, x, parameters, epsilon)
        })
    }
}

fn not_a_number() -> Error {
    invalid!("a tensor is padded with one fixed number: use `PadMode::Number`")
}
