//! One step of the main loop for weights in a block format, which are expanded in registers.
//!
//! A lane holds the codes of one column. Tall tiles scale each weight, since many rows then share
//! that work. Short ones multiply by the bare codes, and scale the sums of each group.

use zelith_ir::Value;
use zelith_ops::{CodeValues, DType};

use super::matrix::MAX_HEIGHT;
use super::operands::Operands;
use super::{CELL_ROWS, Position};
use crate::matrix::engine::{ColumnSums, LEFT, RIGHT};
use crate::matrix::source::{Biased, BlockSource, Factors, Plane, RUN, Scales, UpperPlanes};
use crate::recorder::{Index, Recorder, Word};
use crate::storage;

/// The right operands of the two matrix instructions that a run of codes takes.
type Fragments<'k> = [Value<'k>; 2];

pub(super) struct Weights<'k, 'a> {
    k: &'k Recorder,
    source: &'a BlockSource,
    operands: &'a Operands<'a>,
    rows: usize,
    /// For each 16 columns.
    scales: Vec<Scales<'k>>,
    upper_planes: Vec<UpperPlanes<'k>>,
    /// The codes of a run that share their factors: all or half.
    shared: usize,
    /// The depth, if each run is tested against it. Without those branches, Intel's compiler would
    /// start to expand all of a step's costly codes at once, and spill them.
    fence: Option<Index<'k>>,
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
        let shared = if source.blocks.group.is_multiple_of(RUN) { RUN } else { RUN / 2 };
        let step = [operands.step() / shared, shared];
        let scales = Scales::of_lines(k, source, batch, columns, step);
        let upper_planes = UpperPlanes::of_lines(k, source, batch, columns);
        let biased = Biased::of(source.blocks, operands.formats[0], rows);
        let biased = biased.map(|biased| (biased, biased.negated_zeros(k)));
        let format = source.blocks.format;
        let is_cheap = matches!((format.planes, format.values), ([4 | 8], CodeValues::Minus(_)));
        let fence = (!is_cheap).then(|| k.size(operands.matrices[LEFT].depth()));
        Self { k, source, operands, rows, scales, upper_planes, shared, fence, biased }
    }

    pub fn multiply(&self, sums: &ColumnSums<'k>, at: &Position<'k>) {
        let left = &self.operands.matrices[LEFT];
        let factors: Vec<_> = self.scales.iter().map(|scales| scales.read(at.depth)).collect();
        let (codes, step) = (self.codes(at), self.operands.step());
        let mut planes = Vec::new();
        for (codes, upper) in codes.iter().zip(&self.upper_planes) {
            let first = Plane::of_words(codes.clone(), self.source.bits());
            planes.push(Vec::from_iter([first].into_iter().chain(upper.read(at.depth, step))));
        }
        let multiply_run = |run: usize| {
            let fragments = |column: usize| match self.biased {
                Some((biased, _)) => self.bare(biased, &codes[column], run),
                None => self.expanded(&planes[column], &factors[column], run),
            };
            let right: Vec<Fragments> = (0..codes.len()).map(fragments).collect();
            // A tall tile has no room for all of its activations at once.
            for first in (0..self.rows).step_by(MAX_HEIGHT) {
                let corner = [at.origin[0] + first, at.depth + run * RUN];
                let halves = left.left_fragments(at.left, corner, self.rows.min(MAX_HEIGHT));
                let first_row = first / CELL_ROWS;
                if let Some(biased) = self.biased {
                    let factors: Vec<Factors> = factors.iter().map(|column| column[run]).collect();
                    self.add_scaled(sums, first_row, &halves, &right, &factors, biased);
                } else {
                    for (half, left) in halves.iter().enumerate() {
                        let right: Vec<_> = right.iter().map(|column| column[half]).collect();
                        sums.add_fragments(self.operands.formats, left, &right, [first_row, 0]);
                    }
                }
            }
        };
        for run in 0..step / RUN {
            match self.fence {
                Some(depth) if run > 0 => {
                    self.k.when((at.depth + run * RUN).less(depth), || multiply_run(run));
                }
                _ => multiply_run(run),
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

    /// One run of a step's codes, without its factors.
    fn bare(&self, biased: Biased, codes: &[Word<'k>], run: usize) -> Fragments<'k> {
        let words = &codes[run * RUN / 8..][..RUN / 8];
        self.halves(&Vec::from_iter(words.iter().flat_map(|&word| biased.pairs(word))))
    }

    /// One run of a step's weights.
    fn expanded(&self, planes: &[Plane<'k>], factors: &[Factors<'k>], run: usize) -> Fragments<'k> {
        let mut weights = Vec::new();
        for first in (run * RUN..(run + 1) * RUN).step_by(self.shared) {
            let (codes, factors) = (first..first + self.shared, factors[first / self.shared]);
            weights.extend(self.source.expansion().elements(planes, codes, factors));
        }
        self.halves(&Vec::from_iter(weights.iter().map(|&x| storage::narrow(self.dtype(), x))))
    }

    fn halves(&self, values: &[Value<'k>]) -> Fragments<'k> {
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
        (biased, zeros): (Biased, Value<'k>),
    ) {
        for (i, (&first, &second)) in left[0].iter().zip(&left[1]).enumerate() {
            let both = |[b0, b1]: Fragments<'k>, start| {
                self.product(second, b1, self.product(first, b0, start))
            };
            let start = both([zeros; 2], self.k.constant(0.0f32).dynamic().splat(CELL_ROWS));
            for (column, (&right, &factors)) in right.iter().zip(factors).enumerate() {
                let unscaled = both(right, start);
                let cell = sums.cell(first_row + i, column);
                cell.update(|sums| biased.add_scaled(sums, [unscaled, start], factors));
            }
        }
    }

    fn product(&self, a: Value<'k>, b: Value<'k>, c: Value<'k>) -> Value<'k> {
        self.k.multiply_accumulate(self.operands.formats, a, b, c)
    }
}
