//! Reductions, scans and sorting. Reduced axes are kept, with length 1.

use zelith_ops::{Combine, DType, Expr, Op, Reduce, Reduction, Term};

use crate::error::require;
use crate::formula::Formula;
use crate::{Graph, Point, Result, Value, Var};

impl Graph {
    /// Combines a formula's values over `window`, for each position of `shape`.
    ///
    /// The formula's space is `shape` followed by `window`. It must have the type `dtype`.
    pub fn fold(
        &self,
        combine: Combine,
        dtype: DType,
        shape: &[usize],
        window: &[usize],
        formula: impl for<'p> FnOnce(&'p Point<'p>) -> Var<'p>,
    ) -> Result<Value> {
        let space = [shape, window].concat();
        let value = Point::trace(self, &space, |at| formula(at).cast(dtype.computed_as()))?;
        self.add_one(
            self.node(reduce_op(Reduction::Fold(combine), space), &[], Some(value))?,
            dtype,
            shape,
        )
    }

    /// Combines the elements along `axes`, which stay with length 1.
    pub fn reduce(&self, combine: Combine, x: &Value, axes: &[isize]) -> Result<Value> {
        self.reduction(Reduction::Fold(combine), x, axes, Formula::computed())
    }

    /// The sum along `axes`, which stay with length 1.
    pub fn sum(&self, x: &Value, axes: &[isize]) -> Result<Value> {
        self.reduce(Combine::Sum, x, axes)
    }

    /// The product along `axes`, which stay with length 1.
    pub fn product(&self, x: &Value, axes: &[isize]) -> Result<Value> {
        self.reduce(Combine::Product, x, axes)
    }

    /// The largest value along `axes`, which stay with length 1.
    pub fn max(&self, x: &Value, axes: &[isize]) -> Result<Value> {
        self.reduce(Combine::Max, x, axes)
    }

    /// The smallest value along `axes`, which stay with length 1.
    pub fn min(&self, x: &Value, axes: &[isize]) -> Result<Value> {
        self.reduce(Combine::Min, x, axes)
    }

    /// The mean along `axes`, which stay with length 1. Integers truncate.
    pub fn mean(&self, x: &Value, axes: &[isize]) -> Result<Value> {
        let count: usize = x.axes(axes)?.into_iter().map(|axis| x.shape()[axis]).product();
        if !x.dtype().is_float() && x.dtype().size() < 8 {
            return self.cast(&self.mean(&self.cast(x, DType::I64)?, axes)?, x.dtype());
        }
        let epilogue = Point::trace(self, &[], |at| at.var(x.dtype(), Term::Computed) / count)?;
        self.reduction(Reduction::Fold(Combine::Sum), x, axes, epilogue)
    }

    /// The `i64` position of the first largest value along `axis`, which stays with length 1.
    pub fn arg_max(&self, x: &Value, axis: isize) -> Result<Value> {
        self.arg_extreme(x, axis, true, false)
    }

    /// The `i64` position of the first smallest value along `axis`, which stays with length 1.
    pub fn arg_min(&self, x: &Value, axis: isize) -> Result<Value> {
        self.arg_extreme(x, axis, false, false)
    }

    /// As [`arg_max`](Self::arg_max) or [`arg_min`](Self::arg_min); ties go to the `last` if so asked.
    #[doc(hidden)]
    pub fn arg_extreme(&self, x: &Value, axis: isize, largest: bool, last: bool) -> Result<Value> {
        self.reduction(Reduction::Arg { largest, last }, x, &[axis], Formula::computed())
    }

    fn reduction(
        &self,
        reduction: Reduction,
        x: &Value,
        axes: &[isize],
        epilogue: Formula,
    ) -> Result<Value> {
        let axes = x.axes(axes)?;
        let (rows, _) = x.with_last(&axes);
        let value = Formula::of(self.view(&rows)?);
        let mut node = self.node(reduce_op(reduction, rows.shape().to_vec()), &[], Some(value))?;
        node.epilogue = Some(epilogue);
        let dtype = if matches!(reduction, Reduction::Arg { .. }) { DType::I64 } else { x.dtype() };
        let reduced = self.add_one(node, dtype, &rows.shape()[..x.rank() - axes.len()])?;
        let mut shape = x.shape().to_vec();
        axes.into_iter().for_each(|axis| shape[axis] = 1);
        self.reshape(&reduced, &shape)
    }

    /// Running totals along `axis`. An `exclusive` total stops short of its own element.
    pub fn scan(&self, combine: Combine, x: &Value, axis: isize, exclusive: bool) -> Result<Value> {
        let (rows, back) = x.with_last(&[x.axis(axis)?]);
        let node = self.node(Op::Scan { combine, exclusive }, &[&rows], None)?;
        Ok(self.add_one(node, x.dtype(), rows.shape())?.permuted(&back))
    }

    /// The `k` largest or smallest values along `axis` in sorted order, and their `i64` positions.
    pub fn top_k(&self, x: &Value, axis: isize, k: usize, largest: bool) -> Result<(Value, Value)> {
        self.top_k_as(x, axis, k, largest, DType::I64)
    }

    /// As [`Graph::top_k`], with indices of `i64` or `i32`.
    #[doc(hidden)]
    pub fn top_k_as(
        &self,
        x: &Value,
        axis: isize,
        k: usize,
        largest: bool,
        index: DType,
    ) -> Result<(Value, Value)> {
        let axis = x.axis(axis)?;
        require!(k <= x.shape()[axis], "axis {axis} of {:?} has no {k} values", x.shape());
        let (rows, back) = x.with_last(&[axis]);
        let shape = [&rows.shape()[..x.rank() - 1], &[k]].concat();
        let node = self.node(Op::TopK { largest }, &[&rows], None)?;
        let results = self.add_node(node, &[x.dtype(), index], &shape)?;
        Ok((results[0].permuted(&back), results[1].permuted(&back)))
    }
}

pub(crate) fn reduce_op(reduction: Reduction, space: Vec<usize>) -> Op {
    Op::Reduce(Reduce { reduction, space, value: Expr::default(), epilogue: Expr::default() })
}
