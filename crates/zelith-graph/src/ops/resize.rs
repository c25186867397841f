//! Resampling.

use zelith_cpu::greatest_common_divisor;
use zelith_ops::DType;

use crate::error::require;
use crate::{Graph, Result, Value};

/// How [`Graph::resize`] finds values between the elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Interpolation {
    /// The element at `⌊position · old / new⌋`, as PyTorch's `nearest`.
    Nearest,
    /// Between the two nearest pixel centres, as PyTorch's without `align_corners`. Floats only.
    Linear,
}

impl Graph {
    /// Resamples `x` to `shape`, along each axis whose length differs.
    pub fn resize(
        &self,
        x: &Value,
        shape: &[usize],
        interpolation: Interpolation,
    ) -> Result<Value> {
        require!(
            shape.len() == x.rank() && (x.elements() > 0 || shape.contains(&0)),
            "cannot resize {:?} to {shape:?}",
            x.shape()
        );
        let changed = (0..x.rank()).filter(|&axis| shape[axis] != x.shape()[axis]);
        if interpolation == Interpolation::Nearest {
            return self.map(x.dtype(), shape, |at| {
                let mut index = at.positions();
                for axis in changed {
                    // In lowest terms, the usual ratios have small divisors, which are cheap.
                    let common = greatest_common_divisor(x.shape()[axis], shape[axis]).max(1);
                    let (old, new) = (x.shape()[axis] / common, shape[axis] / common);
                    index[axis] = (index[axis].cast(DType::I64) * old / new).cast(DType::I32);
                }
                at.lookup(x, &index)
            });
        }
        require!(x.dtype().is_float(), "only floats can be interpolated, not {}", x.dtype());
        changed.into_iter().try_fold(x.clone(), |x, axis| {
            let mut resized = x.shape().to_vec();
            resized[axis] = shape[axis];
            let ratio = x.shape()[axis] as f64 / shape[axis] as f64;
            self.map(x.dtype(), &resized, |at| {
                let mut index = at.positions();
                let centre = (index[axis].cast(x.dtype().computed_as()) + 0.5) * ratio - 0.5;
                let (below, weight) = (centre.floor().cast(DType::I32), centre - centre.floor());
                let [first, second] = [below, below + 1].map(|position| {
                    index[axis] = position;
                    at.lookup(&x, &index)
                });
                first * (-weight + 1.0) + second * weight
            })
        })
    }
}
