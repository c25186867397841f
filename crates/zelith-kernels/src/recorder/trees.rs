//! Branches and exchanges that are written out as trees.

use std::ops::Range;

use zelith_ir::{Kind, Value};

use super::{Index, Recorder};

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
}
