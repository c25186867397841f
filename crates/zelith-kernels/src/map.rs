//! Elementwise kernels, which also serve for copies, gathers and padding.

use std::cmp::Reverse;

use zelith_ir::Error;

use crate::axes::Axes;
use crate::formula::Formula;
use crate::generator::Generator;
use crate::tensor::{Tensor, vector_width};
use crate::transpose::Transposition;

pub(crate) fn map(g: &mut Generator, formula: &Formula, output: &Tensor) -> Result<(), Error> {
    // Neighbouring work-items write neighbouring elements, however the output lies in memory.
    let mut order: Vec<usize> = (0..output.shape().len()).collect();
    order.sort_by_key(|&axis| Reverse(output.layout.strides[axis].unsigned_abs()));
    let axes = Axes::keeping(order);
    let (formula, output) = (axes.formula(formula), axes.tensor(output));

    let shape = output.shape();
    let axes = Axes::merging(shape, 0..shape.len(), &[&formula], &[&output]);
    let (formula, output) = (axes.formula(&formula), axes.tensor(&output));
    if let Some(transposition) = Transposition::of(&formula, &output) {
        return transposition.generate(g);
    }
    let width = vector_width(formula.aligned().chain([&output]));
    let count = output.layout.elements() / width;

    let k = g.kernel("map");
    let (formula, grid, output) = (formula.bind(&k), k.grid(output.shape()), k.writing(&output));
    let item = k.global_id(0);
    k.when(item.less(k.size(count)), || {
        let at = grid.coordinates(item * width);
        output.store(&at, &formula.evaluate(&at, width));
    });
    g.launch(&k, count.div_ceil(k.group_size()))
}
