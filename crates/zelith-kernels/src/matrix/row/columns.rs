//! A work-item's share of a few columns of one operand, and their sums.

use zelith_ir::{Value, Variable};
use zelith_ops::DType;

use super::SHARE;
use super::activations::Activations;
use crate::matrix::source::{
    Corner, Cursor, Edge, Expansion, Factors, Pending, Plane, Scales, Source, planes_by_line,
};
use crate::recorder::{Index, Recorder};
use crate::storage;

type Float<'k> = Value<'k, f32>;

/// The activations that are in registers at once.
const HELD: usize = 8;

pub(super) struct Columns<'k> {
    k: &'k Recorder,
    /// The columns and the depth of a patch. A share is made of patches that lie a team apart, so
    /// that neighbouring lanes read neighbouring memory.
    patch: [usize; 2],
    abreast: usize,
    /// This work-item's place in its team.
    place: Index<'k>,
    depth: Index<'k>,
    /// Gives floats, or the bytes of codes.
    cursor: Cursor<'k>,
    form: Form<'k>,
    sums: Vec<Variable<'k, f32>>,
}

enum Form<'k> {
    Dense(DType),
    /// Each `run` of a patch's codes has one scale.
    Blocks {
        expansion: Expansion,
        scales: Vec<Scales<'k>>,
        run: usize,
    },
}

/// A patch on its way from memory.
pub(super) struct Patch<'k> {
    /// Within the turn.
    place: Index<'k>,
    is_inside: Value<'k, bool>,
    stored: Pending<'k>,
    /// For each column, those of each run.
    factors: Vec<Vec<Factors<'k>>>,
}

impl<'k> Columns<'k> {
    /// `count` columns from `first` on, for the work-item at `place` among `abreast`.
    pub fn new(
        k: &'k Recorder,
        source: &Source,
        batch: &[Index<'k>],
        first: Index<'k>,
        [place, bound_depth]: [Index<'k>; 2],
        [count, depth, abreast]: [usize; 3],
    ) -> Self {
        let longest = 1 << (depth | SHARE).trailing_zeros();
        let matrix = source.matrix_at(k, batch);
        let (deep, reader, form) = match source.without_experts() {
            Source::Blocks(blocks) => {
                let run = 1 << (blocks.blocks.group | longest).trailing_zeros();
                let lines: Vec<_> = (0..count).map(|i| first + i).collect();
                let scales = Scales::of_lines(k, blocks, &matrix, &lines, [longest / run, run]);
                let form = Form::Blocks { expansion: blocks.expansion(), scales, run };
                (longest, blocks.bytes(k, &matrix), form)
            }
            dense => {
                let deep = longest.min(16 / dense.dtype().size());
                (deep, dense.reader(k, &matrix), Form::Dense(dense.dtype()))
            }
        };
        let (patch, zero) = ([count, deep], k.constant(0.0f32));
        let cursor = reader(Corner::new(first, k.fixed(0)), patch);
        let sums = (0..count).map(|_| k.variable(zero)).collect();
        Self { k, patch, abreast, place, depth: bound_depth, cursor, form, sums }
    }

    /// Starts to read this work-item's share of the turn that begins at `start`.
    pub fn fetch(&self, start: Index<'k>) -> Vec<Patch<'k>> {
        let deep = self.patch[1];
        let patch = |number: usize| {
            let place = (self.place + number * self.abreast) * deep;
            let depth = (start + place).min(self.depth - deep);
            let stored = (self.cursor)(depth, Edge::Inside);
            let factors = match &self.form {
                Form::Blocks { scales, .. } => scales.iter().map(|it| it.read(depth)).collect(),
                Form::Dense(_) => Vec::new(),
            };
            Patch { place, is_inside: (start + place).less(self.depth), stored, factors }
        };
        (0..SHARE / deep).map(patch).collect()
    }

    pub fn add(&self, patches: Vec<Patch<'k>>, activations: &Activations<'k>) {
        let deep = self.patch[1];
        for Patch { place, is_inside, stored, factors } in patches {
            let (stored, read) = (stored(), activations.reader(place));
            let mut totals: Vec<Float> = self.sums.iter().map(|sum| sum.get()).collect();
            match self.form {
                Form::Dense(dtype) => {
                    let row = read(0, deep);
                    for (total, weights) in totals.iter_mut().zip(stored.chunks(deep)) {
                        let weights = weights.iter().map(|&w| storage::widen(dtype, w));
                        *total = dot(&row, weights, *total);
                    }
                }
                Form::Blocks { expansion, run, .. } => {
                    let codes = planes_by_line(expansion.format, &stored, self.patch);
                    for number in 0..deep / run {
                        let (sums, row_sum) = self.sums_of_run(&codes, number * run, &read);
                        for ((total, sum), factors) in totals.iter_mut().zip(sums).zip(&factors) {
                            *total = scaled(sum, row_sum, factors[number], *total);
                        }
                    }
                }
            }
            for (sum, total) in self.sums.iter().zip(totals) {
                sum.update(|old| is_inside.select(total, old));
            }
        }
    }

    /// For the run of codes from `first` on: each column's sum without its factors, and the
    /// activations' own sum if there are offsets.
    fn sums_of_run(
        &self,
        codes: &[Vec<Plane<'k>>],
        first: usize,
        read: &dyn Fn(usize, usize) -> Vec<Float<'k>>,
    ) -> (Vec<Float<'k>>, Float<'k>) {
        let zero = self.k.constant(0.0f32);
        let (mut sums, mut row_sum) = (vec![zero; codes.len()], zero);
        let Form::Blocks { expansion, run, .. } = self.form else { return (sums, row_sum) };
        for at in (first..first + run).step_by(HELD) {
            let row = read(at, HELD);
            if expansion.format.offset.is_some() {
                row_sum = row.iter().fold(row_sum, |sum, &x| sum + x);
            }
            for (sum, planes) in sums.iter_mut().zip(codes) {
                *sum = dot(&row, expansion.values(planes, at..at + HELD), *sum);
            }
        }
        (sums, row_sum)
    }

    /// Each column's sum over the sub-group.
    pub fn subgroup_totals(&self) -> Vec<Float<'k>> {
        self.sums.iter().map(|sum| self.k.subgroup_sum(sum.get())).collect()
    }
}

fn dot<'k>(
    row: &[Float<'k>],
    weights: impl IntoIterator<Item = Value<'k>>,
    start: Float<'k>,
) -> Float<'k> {
    row.iter().zip(weights).fold(start, |sum, (x, w)| x.mul_add(w.typed::<f32>(), sum))
}

/// `total + Σ x · (w · scale + offset)`, which is `total + scale · Σ x · w + offset · Σ x`.
fn scaled<'k>(
    sum: Float<'k>,
    row_sum: Float<'k>,
    factors: Factors<'k>,
    total: Float<'k>,
) -> Float<'k> {
    let total = sum.mul_add(factors.scale.typed::<f32>(), total);
    factors.offset.map_or(total, |offset| row_sum.mul_add(offset.typed::<f32>(), total))
}
