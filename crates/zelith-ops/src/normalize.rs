//! Softmax and the norms.

use crate::Expr;
use crate::identity::identified_by;

/// What a [`Normalize`] computes for each row.
#[derive(Clone, Copy, Debug)]
pub enum Normalization {
    /// `exp(x - max) / Σ exp(x - max)`.
    Softmax,
    /// `x - max - log Σ exp(x - max)`.
    LogSoftmax,
    /// `(x - mean) / sqrt(mean((x - mean)²) + epsilon)`.
    Layer {
        /// Added to the variance.
        epsilon: f32,
    },
    /// `x / sqrt(mean(x²) + epsilon)`.
    Rms {
        /// Added to the mean square.
        epsilon: f32,
    },
}

/// Normalises `value`, a float over the output's shape, within each row.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Normalize {
    /// What to compute.
    pub normalization: Normalization,
    /// How many trailing axes make up a row.
    pub axes: usize,
    /// What is normalised.
    pub value: Expr,
    /// What is stored: scale and bias go here.
    pub epilogue: Expr,
}

identified_by!(Normalization, |n: &Normalization| match *n {
    Normalization::Softmax => (0, 0),
    Normalization::LogSoftmax => (1, 0),
    Normalization::Layer { epsilon } => (2, epsilon.to_bits()),
    Normalization::Rms { epsilon } => (3, epsilon.to_bits()),
});
