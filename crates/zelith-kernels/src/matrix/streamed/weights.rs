//! One step of the main loop for weights in a block format, which are expanded in registers.
//!
//! A lane holds the codes of one column. Tall tiles scale each weight, since many rows then share
//! that work. Short ones multiply by the bare codes, and scale the sums of each group.

use zelith_ir::Value;
use zelith_ops::DType;

use super::matrix::MAX_HEIGHT;
use super::operands::Operands;
use super::{CELL_ROWS, Position};
use crate::matrix::engine::{ColumnSums, LEFT, RIGHT};
use crate::matrix::source::{Biased, BlockSource, Factors, Plane, RUN, Scales};
use crate::recorder::{Index, Recorder};
use crate::storage;

type Word<'k> = Value<'k, u32>;
/// The right operands of the two matrix instructions that a run of codes takes.
type Fragments<'k> = [Value<'k>; 2];

pub(super) struct Weights<'k, 'a> {
    k: &'k Recorder,
    source: &'a BlockSource,
    operands: &'a Operands<'a>,
    rows: usize,
    /// For each 16 columns.
    scales: Vec<Scales<'k>>,
    /// Where the sums are scaled: how, and the right operand that cancels the codes' bias.
    biased: Option<(Biased, Value<'k>)>,
}

impl<'k, 'a> Weights<'k, 'a> {
    /// For a sub-group's tile of `rows` rows, in which this lane has these `columns`.
    pub fn new(
        k: &'k Recorder,
        source: &'a BlockSource,
        operands: &'a Operands<'a>,
        rows: usize,
        batch: &[Index<'k>],
        columns: &[Index<'k>],
    ) -> Self {
        let scales = Scales::of_lines(k, source, batch, columns, [operands.step() / RUN, RUN]);
        let biased = Biased::of(source, operands.formats[0], rows);
        let biased = biased.map(|biased| (biased, biased.negated_zeros(k)));
        Self { k, source, operands, rows, scales, biased }
    }

    pub fn multiply(&self, sums: &ColumnSums<'k>, at: &Position<'k>) {
        let left = &self.operands.matrices[LEFT];
        let factors: Vec<_> = self.scales.iter().map(|scales| scales.read(at.depth)).collect();
        let codes = self.codes(at);
        let words = RUN * self.source.bits() / 32;
        for run in 0..self.operands.step() / RUN {
            let factors: Vec<Factors> = factors.iter().map(|column| column[run]).collect();
            let expand = |(codes, &factors): (&Vec<Word<'k>>, _)| {
                self.expand(&codes[run * words..][..words], factors)
            };
            let right: Vec<Fragments> = codes.iter().zip(&factors).map(expand).collect();
            // A tall tile has no room for all of its activations at once.
            for first in (0..self.rows).step_by(MAX_HEIGHT) {
                let corner = [at.origin[0] + first, at.depth + run * RUN];
                let halves = left.left_fragments(at.left, corner, self.rows.min(MAX_HEIGHT));
                let first_row = first / CELL_ROWS;
                if let Some((_, zeros)) = self.biased {
                    self.add_scaled(sums, first_row, &halves, &right, &factors, zeros);
                } else {
                    for (half, left) in halves.iter().enumerate() {
                        let right: Vec<_> = right.iter().map(|column| column[half]).collect();
                        sums.add_fragments(self.operands.formats, left, &right, [first_row, 0]);
                    }
                }
            }
        }
    }

    /// For each 16 columns, the words of a step's codes.
    fn codes(&self, at: &Position<'k>) -> Vec<Vec<Word<'k>>> {
        let (matrix, mut codes) = (&self.operands.matrices[RIGHT], Vec::new());
        for strip in &at.strips {
            let [first, second] = matrix.right_fragments(strip.surface, strip.at, strip.cells);
            for halves in first.into_iter().zip(second) {
                let halves = [halves.0, halves.1].map(|half| half.typed::<u32>().components());
                codes.push(halves.concat());
            }
        }
        codes
    }

    fn dtype(&self) -> DType {
        self.operands.matrices[LEFT].tensor.dtype()
    }

    fn expand(&self, codes: &[Word<'k>], factors: Factors<'k>) -> Fragments<'k> {
        let values: Vec<Value> = if let Some((biased, _)) = self.biased {
            codes.iter().flat_map(|&word| biased.pairs(word)).collect()
        } else {
            let plane = Plane::of_words(codes.to_vec(), self.source.bits());
            let weights = self.source.expansion().elements(&[plane], RUN, factors);
            weights.into_iter().map(|x| storage::narrow(self.dtype(), x)).collect()
        };
        let (first, second) = values.split_at(values.len() / 2);
        [first, second].map(|half| self.k.vector(half))
    }

    /// Multiplies by [`Biased`] codes, and scales the sums.
    fn add_scaled(
        &self,
        sums: &ColumnSums<'k>,
        first_row: usize,
        left: &[Vec<Value<'k>>; 2],
        right: &[Fragments<'k>],
        factors: &[Factors<'k>],
        zeros: Value<'k>,
    ) {
        for (i, (&first, &second)) in left[0].iter().zip(&left[1]).enumerate() {
            let both = |[b0, b1]: Fragments<'k>, start| {
                self.product(second, b1, self.product(first, b0, start))
            };
            let start = both([zeros; 2], self.k.constant(0.0f32).dynamic().splat(CELL_ROWS));
            for (column, (&right, factors)) in right.iter().zip(factors).enumerate() {
                let unscaled = both(right, start);
                sums.cell(first_row + i, column).update(|c| unscaled.mul_add(factors.scale, c));
            }
        }
    }

    fn product(&self, a: Value<'k>, b: Value<'k>, c: Value<'k>) -> Value<'k> {
        self.k.multiply_accumulate(self.operands.formats, a, b, c)
    }
}
