//! A batch of matrix products, in the form that every main loop takes.

use zelith_ir::Error;
use zelith_ops::{Combine, DType, Gemm, Reduction, Scalar, Term};

use super::assignment::Assignment;
use super::sink::{Sink, Writer};
use super::source::Source;
use crate::axes::Axes;
use crate::formula::Formula;
use crate::generator::Generator;
use crate::map::map;
use crate::recorder::{Recorder, div_rem};
use crate::rows::{Reducing, reduce};
use crate::tensor::Tensor;

/// How many rows of tiles are visited together, so that their operands share the cache.
pub(super) const BAND: usize = 4;
/// Up to this many rows, a product is bound by reading the other operand.
pub(crate) const FEW_ROWS: usize = 4;

#[derive(Clone)]
pub(crate) struct Product {
    pub(super) batch: Vec<usize>,
    /// Rows and columns of each result.
    pub(super) size: [usize; 2],
    pub(super) depth: usize,
    /// Each is `[batch.., size, depth]`.
    pub(super) sources: [Source; 2],
    pub(super) sink: Sink,
    pub(super) tf32: bool,
    /// How many lines of each matrix are in use, and on which side.
    pub(super) counts: Option<(Tensor, usize)>,
}

impl Product {
    pub fn of_gemm(gemm: &Gemm, inputs: &[Tensor], output: &Tensor) -> Self {
        let (shape, epilogue) = (output.shape(), Formula::new(&gemm.epilogue, inputs));
        let [rows, columns] = [shape.len() - 2, shape.len() - 1];
        let right = gemm.right_inputs();
        let batch = if right.index.is_some() {
            // The one batch axis must stay, for in the pool it is that of the experts.
            Axes::keeping([0])
        } else {
            let all: Vec<&Tensor> = inputs[..right.end()].iter().chain([output]).collect();
            Axes::merging(shape, 0..rows, &[&epilogue], &all)
        };
        let in_order = batch.then(&Axes::keeping([rows, columns]));
        let turned = batch.then(&Axes::keeping([columns, rows]));

        let counts = right.counts.map(|input| inputs[input].clone());
        let left = Source::Dense(in_order.tensor(&inputs[0]));
        let right = Source::of(&right, inputs, |part| turned.tensor(part));
        // The loops want the long side of a skinny result, and else its contiguous one, as columns.
        let [m, n] = [shape[rows], shape[columns]];
        let strides = &output.layout.strides;
        let turn = match m.min(n) {
            ..=FEW_ROWS => n < m,
            _ => strides[rows] == 1 && strides[columns] != 1,
        };
        let (axes, size, sources) =
            if turn { (turned, [n, m], [right, left]) } else { (in_order, [m, n], [left, right]) };
        Self {
            batch: batch.shape(shape),
            size,
            depth: inputs[0].shape()[columns],
            sources,
            sink: Sink::matrix(axes.formula(&epilogue), axes.tensor(output)),
            tf32: gemm.tf32,
            counts: counts.map(|counts| (counts, usize::from(turn))),
        }
    }

    /// The types in which the two operands are multiplied.
    pub(super) fn dtypes(&self) -> [DType; 2] {
        let [left, right] = self.sources.each_ref().map(Source::dtype);
        match self.sources.each_ref().map(Source::stored) {
            [Source::Blocks(_), _] => [right; 2],
            [_, Source::Blocks(_)] => [left; 2],
            _ => [left, right],
        }
    }

    pub(super) fn sum(&self) -> DType {
        self.dtypes()[0].accumulated_as()
    }

    /// The operands' types and layouts, as far as they change the generated code.
    pub fn describe(&self) -> String {
        let [left, right] = self.sources.each_ref().map(Source::describe);
        format!("{left} {right}{}", if self.tf32 { " tf32" } else { "" })
    }

    /// The batch, rows, columns and depth.
    pub fn extent(&self) -> [usize; 4] {
        [self.batch.iter().product(), self.size[0], self.size[1], self.depth]
    }

    pub(super) fn tiles(&self, tile: [usize; 2]) -> usize {
        self.extent()[0] * self.size[0].div_ceil(tile[0]) * self.size[1].div_ceil(tile[1])
    }

    /// Runs `body` for this work-group's tile, unless none of the tile's rows is in use.
    pub(super) fn in_tile<'k>(
        &self,
        k: &'k Recorder,
        tile: [usize; 2],
        body: impl FnOnce(&Assignment<'k>),
    ) {
        let tile = self.assign(k, tile);
        let Some((counts, side)) = &self.counts else { return body(&tile) };
        let count = k.reading(counts).address(&tile.batch).load().typed::<i32>();
        k.when(tile.origin[*side].less(count), || body(&tile));
    }

    pub(super) fn assign<'k>(&self, k: &'k Recorder, tile: [usize; 2]) -> Assignment<'k> {
        let [down, across] = [0, 1].map(|axis| self.size[axis].div_ceil(tile[axis]));
        let (rest, index) = k.divisor(down * across).div_rem(k.group_id(0));
        let (part, batch) = k.divisor(self.extent()[0]).div_rem(rest);
        let (band, index) = k.divisor(BAND * across).div_rem(index);
        // The last band may be shorter than the others.
        let (whole, short) = (div_rem(index, BAND), k.divisor((down % BAND).max(1)).div_rem(index));
        let is_whole = band.less(k.size(down / BAND));
        let column = is_whole.select(whole.0, short.0);
        let row = band * BAND + is_whole.select(whole.1, short.1);
        let batch = k.grid(&self.batch).coordinates(batch);
        Assignment { part, batch, origin: [row * tile[0], column * tile[1]] }
    }

    pub(super) fn writer<'k>(&self, k: &'k Recorder, tile: &Assignment<'k>) -> Writer<'k> {
        Writer::new(k, &self.sink, self.size, tile)
    }

    /// With no depth, every sum is zero and only the epilogue is left.
    pub(super) fn write_zeros(&self, g: &mut Generator) -> Result<(), Error> {
        let mut formula = self.sink.epilogue.clone();
        formula.expr.replace(&Term::Computed, &Term::Constant(Scalar::integer(self.sum(), 0)));
        map(g, &formula, &self.sink.output)
    }

    /// Runs `main_loop` on `parts` stretches of the depth, then adds up their results.
    pub(super) fn in_parts(
        &self,
        g: &mut Generator,
        parts: usize,
        main_loop: impl FnOnce(&mut Generator, &Self) -> Result<(), Error>,
    ) -> Result<(), Error> {
        if parts == 1 {
            return main_loop(g, self);
        }
        let (output, rank) = (&self.sink.output, self.sink.output.shape().len());
        let partial = g.scratch(self.sum(), &[&[parts], output.shape()].concat());
        main_loop(g, &Self { sink: self.sink.for_parts(&partial), ..self.clone() })?;
        let partial = Axes::keeping((1..=rank).chain([0])).tensor(&partial);
        let (space, value) = (partial.shape(), &Formula::reading(&partial));
        let (reduction, epilogue) = (Reduction::Fold(Combine::Sum), &self.sink.epilogue);
        reduce(g, &Reducing { reduction, space, value, epilogue, output })
    }
}
