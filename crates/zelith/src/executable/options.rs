//! The options of compiling.

use zelith_graph::{PlanOptions, Precision};

/// How a computation is compiled.
///
/// ```
/// use zelith::{Array, DType, Device, Graph, Options, Precision};
///
/// let g = Graph::new();
/// let x = g.input("x", DType::F32, &[1, 2])?;
/// let weights = g.constant(Array::from_slice(&[2, 1], &[0.5f32, 0.25])?)?;
/// g.output("y", &g.matmul(&x, &weights)?)?;
///
/// let halved = Device::auto().compile(g, &Options::default().precision(Precision::F16))?;
/// let outputs = halved.run(&[("x", Array::from_slice(&[1, 2], &[2.0f32, 8.0])?)])?;
/// assert_eq!(outputs["y"].to_vec::<f32>()?, [3.0]);
/// assert_eq!(halved.report().runs, 1);
/// # Ok::<(), zelith::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Options {
    pub(super) precision: Option<Precision>,
    tf32: bool,
    pub(super) plans: usize,
    pub(super) seed: Option<u64>,
}

impl Default for Options {
    fn default() -> Self {
        Self { precision: None, tf32: false, plans: 64, seed: None }
    }
}

impl Options {
    /// The type of weights and matrix operands. The default, `None`, keeps the computation's own.
    /// Sums, masks and statistics stay `f32`, and inputs and outputs keep their types.
    ///
    /// A weight that the type cannot hold, or an output array that is not finite, gives a warning
    /// and an entry in [`Report::precision_warnings`](crate::Report::precision_warnings).
    pub fn precision(mut self, precision: impl Into<Option<Precision>>) -> Self {
        self.precision = precision.into();
        self
    }

    /// Whether the `f32` operands of products may be cut to 10 bits of mantissa, where matrix
    /// engines take those. The default is no.
    pub fn tf32(mut self, allowed: bool) -> Self {
        self.tf32 = allowed;
        self
    }

    /// For how many input shapes a model keeps its plans: 64 by default, and at least 1. Plans
    /// share weights, kernels and the arena, so each is small. Where data decides a shape or a
    /// branch, each input shape also keeps this many courses that a run has taken.
    pub fn cached_plans(mut self, count: usize) -> Self {
        self.plans = count.max(1);
        self
    }

    /// The seed of a model's random operators. Each run draws new numbers, and with the same seed an
    /// executable's runs draw the same ones in turn, on any device. The default, `None`, takes a
    /// seed at random. A node that has a `seed` attribute keeps that.
    pub fn seed(mut self, seed: impl Into<Option<u64>>) -> Self {
        self.seed = seed.into();
        self
    }

    pub(super) fn over(&self, mut options: PlanOptions) -> PlanOptions {
        (options.precision, options.tf32) = (self.precision, self.tf32);
        options
    }
}
