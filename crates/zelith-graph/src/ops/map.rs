//! The map, which computes each element of a tensor by a formula.

use zelith_ops::DType;

use crate::program::Node;
use crate::{Graph, Point, Result, Value, Var};

type BoxedFormula<'a> = Box<dyn for<'p> FnOnce(&'p Point<'p>) -> Var<'p> + 'a>;

impl Graph {
    /// A tensor whose element at each position is given by a formula.
    ///
    /// `dtype` is the formula's type, or one that the result is converted to.
    ///
    /// ```
    /// # use zelith_graph::{DType, Graph};
    /// # let g = Graph::new();
    /// let x = g.input("x", DType::F32, &[4, 4])?;
    /// let lower_triangle = g.map(DType::F32, x.shape(), |at| {
    ///     at.position(1).less_or_equal(at.position(0)).select(at.read(&x), 0.0)
    /// })?;
    /// # Ok::<(), zelith_graph::Error>(())
    /// ```
    pub fn map(
        &self,
        dtype: DType,
        shape: &[usize],
        formula: impl for<'p> FnOnce(&'p Point<'p>) -> Var<'p>,
    ) -> Result<Value> {
        self.map_boxed(dtype, shape, Box::new(formula))
    }

    /// Compiled once, where `map` is compiled for each of some hundred formulas.
    fn map_boxed(&self, dtype: DType, shape: &[usize], formula: BoxedFormula<'_>) -> Result<Value> {
        let value = Point::trace(self, shape, |at| {
            let value = formula(at);
            if value.dtype() == dtype.computed_as() { value } else { value.cast(dtype) }
        })?;
        // Along an axis that the formula does not depend on, one position stands for all.
        let (value, distinct) = value.without_repeats(shape);
        self.add_one(Node::map(self.name("map"), value), dtype, &distinct)?.broadcast(shape)
    }
}
