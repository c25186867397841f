//! Elementwise kernels, which also serve for copies, gathers and padding.

use zelith_ir::Error;

use crate::axes::{Axes, vector_width};
use crate::formula::Formula;
use crate::program::{Generator, Tensor};

pub(crate) fn map(g: &mut Generator, formula: &Formula, output: &Tensor) -> Result<(), Error> {
    let shape = output.shape();
    let axes = Axes::merging(shape, 0..shape.len(), &[formula], &[output]);
    let (formula, output) = (axes.formula(formula), axes.tensor(output));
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
