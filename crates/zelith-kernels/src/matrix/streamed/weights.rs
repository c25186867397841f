//! One step of the main loop for weights in a block format, which are expanded in registers.
//!
//! A lane holds the codes of one column. Tall tiles scale each weight, since many rows then share
//! that work. Short ones multiply by the bare codes, and scale the sums of each group.

use zelith_ir::{MatrixFormat, Value};
use zelith_ops::{CodeValues, DType};

use super::matrix::MAX_HEIGHT;
use super::operands::{Operands, RUN};
use super::{CELL_ROWS, Position};
use crate::matrix::engine::{ColumnSums, LEFT, RIGHT};
use crate::matrix::source::{BlockSource, Factors, Plane, Scales};
use crate::recorder::{Index, Recorder};
use crate::storage;

/// Scaling the sums takes half as many matrix instructions again. Up to this many rows they hide
/// behind the reading of the weights.
const MOST_ROWS_FOR_SCALED_SUMS: usize = 32;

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
    /// Where the sums are scaled: the right operand that [`negated_zeros`] gives.
    zeros: Option<Value<'k>>,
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
        let format = source.blocks.format;
        let scales = Scales::of_lines(k, source, batch, columns, [operands.step() / RUN, RUN]);
        let zeros = match (format.values, format.offset, source.bits()) {
            (CodeValues::Minus(zero @ ..16), None, 4) if rows <= MOST_ROWS_FOR_SCALED_SUMS => {
                Some(negated_zeros(k, operands.formats[0], zero))
            }
            _ => None,
        };
        Self { k, source, operands, rows, scales, zeros }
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
                if let Some(zeros) = self.zeros {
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
        let values: Vec<Value> = if self.zeros.is_some() {
            let pairs = codes.iter().flat_map(|&word| biased_pairs(word, self.operands.formats[0]));
            pairs.map(Value::dynamic).collect()
        } else {
            let plane = Plane::of_words(codes.to_vec(), self.source.bits());
            let weights = self.source.expansion().elements(&[plane], RUN, factors);
            weights.into_iter().map(|x| storage::narrow(self.dtype(), x)).collect()
        };
        let (first, second) = values.split_at(values.len() / 2);
        [first, second].map(|half| self.k.vector(half))
    }

    /// `Σ x · (code − zero) · scale = scale · (Σ x · (bias + code) − Σ x · (bias + zero))`, where the
    /// biases are those of [`biased_pairs`]. All columns share the last sum.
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

/// For each pair of a word's codes: the bits of a 16-bit float, and the place in its mantissa that
/// is worth 1. A code that is written there is added to the float.
fn biases(format: MatrixFormat) -> [(u32, u32); 4] {
    // 1024 and 64 in `f16`, and 128 in bfloat16, whose mantissa has no room for a second place.
    match format {
        MatrixFormat::F16 => [(0x6400, 0), (0x6400, 0), (0x5400, 4), (0x5400, 4)],
        _ => [(0x4300, 0); 4],
    }
}

/// A right operand that is `−(bias + zero)` throughout.
fn negated_zeros(k: &Recorder, format: MatrixFormat, zero: u8) -> Value<'_> {
    const SIGNS: u32 = 0x8000_8000;
    // Intel's compiler would write a constant to registers again for each use. It cannot see that
    // this is zero.
    let nothing = (k.lane() & k.size(0)).cast::<u32>();
    let negated = |(bias, shift): (u32, u32)| {
        (nothing | SIGNS | ((bias | u32::from(zero) << shift) * 0x1_0001)).dynamic()
    };
    let pairs = biases(format).map(negated);
    k.vector(&[pairs, pairs].concat())
}

/// The eight 4-bit codes of a word as four pairs of 16-bit floats, each the code plus its bias.
fn biased_pairs(word: Word<'_>, format: MatrixFormat) -> [Word<'_>; 4] {
    // Exchanging codes 1 and 3 with 4 and 6 gives the order 0 4 2 6 1 5 3 7, where the two codes of
    // a pair lie at the same place in the two halves. One mask then takes both.
    let difference = (word ^ word >> 12) & 0xf0f0;
    let sorted = word ^ (difference * 0x1001);
    let (places, biases) = ([0, 8, 4, 12], biases(format));
    std::array::from_fn(|pair| {
        let (bias, shift) = biases[pair];
        let moved = if places[pair] == shift { sorted } else { sorted >> (places[pair] - shift) };
        moved & 0x000f_000f << shift | (bias * 0x1_0001)
    })
}
