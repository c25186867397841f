//! Branches and exchanges that are written out as trees.

use std::ops::Range;

use zelith_ir::{Kind, Value};

use super::{Float, Index, Recorder};

impl Recorder {
    /// Runs the one of `cases` that `number` names: registers cannot be indexed.
    pub fn switch(&self, number: Index, cases: Range<usize>, case: &dyn Fn(usize)) {
        if cases.len() == 1 {
            return case(cases.start);
        }
        let middle = cases.start + cases.len() / 2;
        self.either(
            number.less(middle),
            || self.switch(number, cases.start..middle, case),
            || self.switch(number, middle..cases.end, case),
        );
    }

    /// Combines `x` among the lanes whose numbers differ only in these `bits`, for each of them.
    pub fn butterfly<'k, T: Kind>(
        &'k self,
        x: Value<'k, T>,
        bits: Range<u32>,
        combine: impl Fn(Value<'k, T>, Value<'k, T>) -> Value<'k, T>,
    ) -> Value<'k, T> {
        bits.fold(x, |x, bit| combine(x, self.shuffle_xor(x, 1 << bit)))
    }

    /// Halves a lane's `values`. Of each two, it keeps the one that this `bit` of its number names,
    /// and combines it with that of the lane to which it hands the other. One left over goes both ways.
    pub fn halve_among_lanes<'k>(
        &'k self,
        values: &[Float<'k>],
        bit: u32,
        combine: impl Fn(Float<'k>, Float<'k>) -> Float<'k>,
    ) -> Vec<Float<'k>> {
        let keeps_odd = (self.lane() & (1 << bit)).not_equal(0);
        let exchange = |pair: &[Float<'k>]| match *pair {
            [even, odd] => {
                let handed = self.shuffle_xor(keeps_odd.select(even, odd), 1 << bit);
                combine(keeps_odd.select(odd, even), handed)
            }
            _ => self.butterfly(pair[0], bit..bit + 1, &combine),
        };
        values.chunks(2).map(exchange).collect()
    }
}
