//! The running softmax, in registers.
//!
//! A row's weights are `exp(score - reference)`. The reference is one of its earlier scores, but
//! not always the highest: it rises only when a score is far above it. So most tiles need no
//! maximum, no exchange between lanes and no rescaling. Their weights are computed at once, and
//! only if their sum is too large are they computed again, with care.

use std::f32::consts::{LN_2, LOG2_E};

use zelith_ir::{Value, Variable};

use super::job::{Attending, masked};
use crate::recorder::{Float, Index, Recorder, View};

/// How many doublings a weight may have before a careful pass raises the reference.
const HEADROOM: f32 = 7.0;
/// The most that a lane's weights of one tile may add up to. Half precision holds it, and it is
/// more than 64 weights of `2^HEADROOM`.
const MAX_SUM: f32 = 16_384.0;
/// The quick pass subtracts the reference in the multiply-add that scales a score. A larger one would
/// round away too much of that score.
const MAX_REFERENCE: f32 = 256.0;

/// How a sub-group's scores are spread over its lanes.
#[derive(Clone, Copy)]
pub(super) enum Spread {
    /// Each lane has a row, and that row's weighted values, to itself.
    Rows,
    /// Each lane has a stretch of one of so many rows: that of its number, modulo the rows.
    Stretches(usize),
    /// So many neighbouring lanes share a row.
    Neighbours(usize),
    /// Each lane has some columns of all of so many rows.
    Columns(usize),
}

/// A sub-group's rows. A lane keeps the reference of one: that of its number, modulo the rows.
pub(super) struct Softmax<'k> {
    k: &'k Recorder,
    spread: Spread,
    reference: Variable<'k, f32>,
    /// Minus the reference in doublings, or zero while the quick pass cannot use it.
    offset: Variable<'k, f32>,
    /// For each row of which this lane has scores, the sum of its weights.
    totals: Vec<Variable<'k, f32>>,
    scale: Float<'k>,
    mask: Option<View<'k>>,
    mask_width: usize,
    mask_replaces: bool,
}

/// A tile's scores or matrices, row by row.
pub(super) type Table<T> = Vec<Vec<T>>;

impl<'k> Softmax<'k> {
    pub fn new(k: &'k Recorder, job: &Attending, spread: Spread) -> Self {
        let zero = || k.variable(k.constant(0.0));
        let rows = match spread {
            Spread::Rows | Spread::Stretches(_) | Spread::Neighbours(_) => 1,
            Spread::Columns(rows) => rows,
        };
        let softmax = Self {
            k,
            spread,
            reference: zero(),
            offset: zero(),
            totals: (0..rows).map(|_| zero()).collect(),
            scale: k.factor(job.op.scale),
            mask: job.mask.as_ref().map(|mask| k.reading(mask)),
            mask_width: job.mask_width(),
            mask_replaces: job.op.mask_replaces,
        };
        softmax.reset();
        softmax
    }

    pub fn reset(&self) {
        self.reference.set(f32::NEG_INFINITY);
        self.offset.set(0.0);
        self.totals.iter().for_each(|total| total.set(0.0));
    }

    /// Scales and masks the products of a query with neighbouring keys, from `at` in the mask on.
    /// Without a mask they stay as they are, and the scale joins the exponential's own factor.
    pub fn with_mask(&self, products: &[Float<'k>], at: [Index<'k>; 4]) -> Vec<Float<'k>> {
        let Some(mask) = &self.mask else { return products.to_vec() };
        let (mut scores, [sequence, head, query, key]) = (Vec::new(), at);
        for (i, products) in products.chunks(self.mask_width).enumerate() {
            let key = (key + i * self.mask_width).max(0);
            let biases = mask.load(&[sequence, head, query, key], products.len());
            for (&x, bias) in products.iter().zip(biases) {
                scores.push(masked(x * self.scale, bias.cast(), self.mask_replaces));
            }
        }
        scores
    }

    /// Turns what [`Softmax::with_mask`] gave into weights.
    ///
    /// Where the tile `is_cut` by a bound, `seen` says which scores count. `rescale` is to multiply
    /// each row's weighted values so far by a factor.
    pub fn weigh(
        &self,
        scores: &Table<Float<'k>>,
        is_cut: Value<'k, bool>,
        seen: impl Fn() -> Table<Value<'k, bool>>,
        rescale: impl FnOnce(&[Float<'k>]),
    ) -> Table<Float<'k>> {
        let (k, is_masked) = (self.k, self.mask.is_some());
        let offsets = self.for_each_row(self.offset.get());
        // The branches get results of arithmetic and not of the matrix engines, which Intel's
        // compiler would copy one by one. A mask may be too large to count in doublings.
        let factor = self.scale * LOG2_E;
        let held =
            map(scores, |row, x| if is_masked { x } else { x.mul_add(factor, offsets[row]) });
        let cut = |table: Table<Float<'k>>, outside: f32| {
            let table = map(&table, |_, x| k.variable(x));
            k.when(is_cut, || {
                for (x, is_seen) in table.iter().flatten().zip(seen().concat()) {
                    x.update(|x| is_seen.select(x, outside));
                }
            });
            map(&table, |_, x| x.get())
        };
        let quick = map(&held, |row, x| {
            if is_masked { x.mul_add(LOG2_E, offsets[row]) } else { x }.fast_exp2()
        });
        let quick = cut(quick, 0.0);
        let sums: Vec<_> = quick.iter().map(|row| sum(row)).collect();
        // NaN fails the comparison too.
        let needs_care = !(sum(&sums).less(MAX_SUM) & self.is_moderate(self.reference.get()));
        let sums: Vec<_> = sums.into_iter().map(|sum| k.variable(sum)).collect();
        let weights = map(&quick, |_, weight| k.variable(weight));
        k.when(self.in_any_sharer(needs_care), || {
            let scores = map(&held, |row, x| if is_masked { x } else { x - offsets[row] });
            let careful = self.weigh_with_care(&cut(scores, f32::NEG_INFINITY), rescale);
            sums.iter().zip(&careful).for_each(|(variable, row)| variable.set(sum(row)));
            weights.iter().flatten().zip(careful.concat()).for_each(|(weight, x)| weight.set(x));
        });
        for (total, sum) in self.totals.iter().zip(sums) {
            total.update(|total| total + sum.get());
        }
        map(&weights, |_, weight| weight.get())
    }

    /// Whether the quick pass can use a reference. A row that has seen nothing has -∞.
    fn is_moderate(&self, reference: Float<'k>) -> Value<'k, bool> {
        reference.abs().less(MAX_REFERENCE)
    }

    fn weigh_with_care(
        &self,
        scores: &Table<Float<'k>>,
        rescale: impl FnOnce(&[Float<'k>]),
    ) -> Table<Float<'k>> {
        let doublings = |x: Float<'k>| if self.mask.is_some() { x * LOG2_E } else { x };
        let highest = scores.iter().map(|row| folded(row, Value::max)).collect();
        let (highest, old) = (self.across_lanes(highest, Value::max), self.reference.get());
        let rises = doublings(highest - old).greater(HEADROOM);
        let new = rises.select(highest, old);
        self.reference.set(new);
        self.offset.set(self.is_moderate(new).select(-doublings(new), 0.0));

        // A row that has seen nothing yet has nothing to rescale.
        let shrinks = rises & old.greater(f32::NEG_INFINITY);
        self.k.when(self.in_any_sharer(shrinks), || {
            let factors = self.for_each_row(shrinks.select(doublings(old - new).fast_exp2(), 1.0));
            self.totals.iter().zip(&factors).for_each(|(total, &by)| total.update(|sum| sum * by));
            rescale(&factors);
        });
        let references = self.for_each_row(new.max(f32::MIN));
        map(scores, |row, x| doublings(x - references[row]).fast_exp2())
    }

    /// The sum of the weights in the row whose reference this lane keeps.
    pub fn total(&self) -> Float<'k> {
        self.across_lanes(self.totals.iter().map(|total| total.get()).collect(), |a, b| a + b)
    }

    /// The score that has a weight of 1, in the row whose reference this lane keeps.
    pub fn reference(&self) -> Float<'k> {
        if self.mask.is_some() { self.reference.get() } else { self.reference.get() * LN_2 }
    }

    /// What the lanes that keep them have, for each row of which this lane has scores.
    pub fn for_each_row(&self, kept: Float<'k>) -> Vec<Float<'k>> {
        match self.spread {
            Spread::Rows | Spread::Stretches(_) | Spread::Neighbours(_) => vec![kept],
            Spread::Columns(rows) => (0..rows).map(|row| self.k.broadcast(kept, row)).collect(),
        }
    }

    /// Combines a value for each of this lane's rows with those of the other lanes, and gives the
    /// result for the row that it keeps.
    fn across_lanes(
        &self,
        mut mine: Vec<Float<'k>>,
        combine: impl Fn(Float<'k>, Float<'k>) -> Float<'k>,
    ) -> Float<'k> {
        let k = self.k;
        let bits = match self.spread {
            Spread::Rows => return mine[0],
            Spread::Neighbours(lanes) => 0..lanes.ilog2(),
            Spread::Stretches(rows) | Spread::Columns(rows) => {
                rows.ilog2()..k.subgroup_size().ilog2()
            }
        };
        for bit in 0..mine.len().ilog2() {
            mine = k.halve_among_lanes(&mine, bit, &combine);
        }
        k.butterfly(mine[0], bits, combine)
    }

    /// A lane with a row of its own branches by itself. Others go as a whole sub-group.
    fn in_any_sharer(&self, condition: Value<'k, bool>) -> Value<'k, bool> {
        match self.spread {
            Spread::Rows => condition,
            _ => self.k.subgroup_any(condition),
        }
    }
}

fn map<T: Copy, U>(rows: &Table<T>, change: impl Fn(usize, T) -> U) -> Table<U> {
    let row = |(row, values): (usize, &Vec<T>)| values.iter().map(|&x| change(row, x)).collect();
    rows.iter().enumerate().map(row).collect()
}

fn sum<'k>(terms: &[Float<'k>]) -> Float<'k> {
    folded(terms, |a, b| a + b)
}

fn folded<'k>(
    terms: &[Float<'k>],
    combine: impl Fn(Float<'k>, Float<'k>) -> Float<'k>,
) -> Float<'k> {
    terms[1..].iter().fold(terms[0], |all, &x| combine(all, x))
}
