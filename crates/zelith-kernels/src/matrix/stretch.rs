//! The share of the depth that one part of a split product walks.

use crate::recorder::{Index, Recorder};

/// Every part takes as many steps as the longest. On Arc A, a matrix instruction in a loop whose
/// count depends on the work-group makes Intel's compiler turn EU fusion off.
///
/// Only a first step is masked, so all padding goes there. The first part starts below zero by
/// what the depth lacks of a whole number of steps, and a part that is a step short spends its
/// first one wholly below zero.
pub(super) struct Stretch<'k> {
    /// The depth of the first step, which may be negative.
    pub first: Index<'k>,
    /// The depth of the second, which the others follow.
    pub second: Index<'k>,
    /// The depth that all the steps cover. It is the same in every part.
    pub len: Index<'k>,
}

impl<'k> Stretch<'k> {
    /// For `part` of `parts`, which are no more than the steps.
    pub fn new(k: &'k Recorder, depth: usize, step: usize, parts: usize, part: Index<'k>) -> Self {
        let steps = depth.div_ceil(step);
        let longest = steps.div_ceil(parts);
        let top = k.signed(depth as isize - (steps * step) as isize);
        let len = k.size(longest * step);
        if parts == 1 {
            return Self { first: top, second: top + step, len };
        }
        let long_parts = k.size(steps - parts * (longest - 1));
        let start = top + part * (len - step) + part.min(long_parts) * step;
        let is_long = part.less(long_parts);
        let first = is_long.select(start, -(step as i32));
        Self { first, second: is_long.select(start + step, start), len }
    }
}
