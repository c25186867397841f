//! Matrix products with the norms before them and the activations after them.
//!
//! For a few tokens, a GPU's plan folds a norm and a gate into the products that read them. So
//! nothing may stand between a norm's scales and its products.
//!
//! A dense layer thus takes seven launches for a token, and Gemma's two further norms one each.

use zelith::graph::{Operand, Var};
use zelith::{DType, Value};

use super::Builder;
use crate::Result;

/// An RMS norm along the last axis.
#[derive(Clone)]
pub(crate) struct Norm {
    pub name: String,
    /// `f32`.
    pub scales: Value,
    pub epsilon: f32,
}

/// Weights `[outputs, inputs]` in one format, or a pool of experts `[experts, outputs, inputs]`.
#[derive(Clone)]
pub(crate) struct Matrix {
    pub operand: Operand,
    /// The type of the activations that it multiplies.
    pub dtype: DType,
}

/// `x · matrixᵀ + bias`.
#[derive(Clone)]
pub(crate) struct Linear {
    pub name: String,
    /// The outputs of one follow those of the other. Only weights of different formats need several.
    pub stack: Vec<Matrix>,
    /// `f32`: `[outputs]`, or `[experts, outputs]`.
    pub bias: Option<Value>,
}

/// `down(activation(gate(x), up(x)))`. Each of the three has one matrix.
pub(crate) struct Gated {
    pub gate: Linear,
    pub up: Linear,
    pub down: Linear,
    pub activation: Activation,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Activation {
    Silu,
    /// The approximation with `tanh`.
    Gelu,
    /// gpt-oss's, which bounds both of its inputs.
    ClampedSwiglu,
}

impl Activation {
    pub fn apply<'p>(self, gate: Var<'p>, up: Var<'p>) -> Var<'p> {
        match self {
            Self::Silu => gate * gate.sigmoid() * up,
            // (tanh(y) + 1) / 2 is sigmoid(2y).
            Self::Gelu => gate * gate.gelu_cubic(2.0).sigmoid() * up,
            Self::ClampedSwiglu => {
                const LIMIT: f64 = 7.0;
                let gate = gate.min(LIMIT);
                gate * (gate * 1.702).sigmoid() * (up.min(LIMIT).max(-LIMIT) + 1.0)
            }
        }
    }
}

impl Linear {
    /// The type in which it takes its input. Blocks take any, so where dense weights want a narrower
    /// one, that serves all.
    pub fn dtype(&self) -> DType {
        let dtypes = self.stack.iter().map(|matrix| matrix.dtype);
        dtypes.min_by_key(|dtype| dtype.size()).unwrap_or(DType::F32)
    }
}

impl Builder<'_> {
    pub fn normalize(&self, norm: &Norm, x: &Value, dtype: DType) -> Result<Value> {
        self.g.label(&norm.name);
        let normalized = self.g.rms_norm(x, &[-1], norm.epsilon)?;
        Ok(self.g.zip(dtype, [&normalized, &norm.scales], |[x, scale]| x * scale)?)
    }

    /// `linear(norm(x))`, as `dtype`.
    pub fn project(
        &self,
        linear: &Linear,
        norm: Option<&Norm>,
        x: &Value,
        dtype: DType,
    ) -> Result<Value> {
        let g = self.g;
        let x = match norm {
            Some(norm) => &self.normalize(norm, x, linear.dtype())?,
            None => x,
        };
        g.label(&linear.name);
        let weights: Vec<Operand> = linear.stack.iter().map(|it| it.operand.clone()).collect();
        let sums = g.linear_stacked(&g.cast(x, linear.dtype())?, &weights)?;
        Ok(match &linear.bias {
            Some(bias) => g.zip(dtype, [&sums, bias], |[sum, bias]| sum + bias)?,
            None => g.zip(dtype, [&sums], |[sum]| sum)?,
        })
    }

    /// The gated MLP of `norm(x)`, as `f32`.
    pub fn gated(&self, mlp: &Gated, norm: &Norm, x: &Value) -> Result<Value> {
        let x = self.normalize(norm, x, mlp.gate.dtype())?;
        self.gated_with(mlp, &x, |linear, x, dtype| self.project(linear, None, x, dtype))
    }

    /// The gated MLP of `x`, as `f32`, where `project` gives each product in the type that it is told.
    pub(super) fn gated_with(
        &self,
        mlp: &Gated,
        x: &Value,
        project: impl Fn(&Linear, &Value, DType) -> Result<Value>,
    ) -> Result<Value> {
        let (g, inner) = (self.g, mlp.down.dtype());
        // Only the gate is ever stored: the rest is the epilogue of the product that follows it. A
        // GPU's prompts gain from fewer bytes of it.
        let gate = project(&mlp.gate, x, if self.storage.is_gpu { inner } else { DType::F32 })?;
        let up = project(&mlp.up, x, DType::F32)?;
        let activated = g.zip(inner, [&gate, &up], |[gate, up]| mlp.activation.apply(gate, up))?;
        project(&mlp.down, &activated, DType::F32)
    }
}
