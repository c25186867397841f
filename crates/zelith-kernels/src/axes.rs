//! Merging the axes of an iteration space, so that kernels divide less and differ less.

use std::ops::Range;

use crate::formula::Formula;
use crate::tensor::Tensor;

/// New axes, each made of a run of old ones. One made of none has length 1.
#[derive(Clone, Debug, Default)]
pub(crate) struct Axes(Vec<Vec<usize>>);

impl Axes {
    /// The fewest axes, though at least one, that `range` of `shape` comes down to.
    pub fn merging(
        shape: &[usize],
        range: Range<usize>,
        formulas: &[&Formula],
        tensors: &[&Tensor],
    ) -> Self {
        let read = formulas.iter().flat_map(|formula| formula.aligned());
        let tensors: Vec<&Tensor> = read.chain(tensors.iter().copied()).collect();
        let joins = |outer: usize, inner: usize| {
            let nested = |tensor: &&Tensor| {
                let strides = &tensor.layout.strides;
                strides[outer] == strides[inner] * shape[inner] as isize
            };
            tensors.iter().all(nested)
                && !formulas.iter().any(|f| f.uses_position(outer) || f.uses_position(inner))
        };
        let mut runs: Vec<Vec<usize>> = vec![Vec::new()];
        for axis in range.filter(|&axis| shape[axis] != 1) {
            match runs.last_mut() {
                Some(run) if run.last().is_none_or(|&outer| joins(outer, axis)) => run.push(axis),
                _ => runs.push(vec![axis]),
            }
        }
        Self(runs)
    }

    /// These old axes as they are, in this order.
    pub fn keeping(axes: impl IntoIterator<Item = usize>) -> Self {
        Self(axes.into_iter().map(|axis| vec![axis]).collect())
    }

    /// These axes, after as many of length 1 as make `rank`.
    pub fn with_rank(&self, rank: usize) -> Self {
        Self(vec![Vec::new(); rank - self.0.len()]).then(self)
    }

    pub fn then(&self, inner: &Self) -> Self {
        Self([self.0.as_slice(), &inner.0].concat())
    }

    pub fn shape(&self, old: &[usize]) -> Vec<usize> {
        self.0.iter().map(|run| run.iter().map(|&axis| old[axis]).product()).collect()
    }

    pub fn tensor(&self, old: &Tensor) -> Tensor {
        let mut new = old.clone();
        new.layout.shape = self.shape(old.shape());
        let stride = |run: &Vec<usize>| run.last().map_or(0, |&axis| old.layout.strides[axis]);
        new.layout.strides = self.0.iter().map(stride).collect();
        new
    }

    pub fn formula(&self, old: &Formula) -> Formula {
        let place = |axis: usize| self.0.iter().position(|run| run.contains(&axis));
        old.rearranged(|tensor| self.tensor(tensor), place)
    }
}
