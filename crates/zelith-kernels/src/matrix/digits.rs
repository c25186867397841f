//! Where a coordinate lies in a tile that is stored in blocks.

use crate::recorder::{Index, div_rem};

/// For each axis, the digits of a coordinate from the lowest: how many values, and the stride.
#[derive(Clone, Debug)]
pub(super) struct Digits(pub [Vec<(usize, usize)>; 2]);

impl Digits {
    /// Offsets add up as long as adding the coordinates carries into no other digit.
    pub fn offset(&self, at: [usize; 2]) -> usize {
        let mut offset = 0;
        for (mut rest, digits) in at.into_iter().zip(&self.0) {
            for &(values, stride) in digits {
                offset += rest % values * stride;
                rest /= values;
            }
        }
        offset
    }

    /// The offset of a coordinate that only the kernel knows.
    pub fn position<'k>(&self, at: [Index<'k>; 2]) -> Index<'k> {
        let mut position = at[0].kernel().constant(0);
        for (mut rest, digits) in at.into_iter().zip(&self.0) {
            for (i, &(values, stride)) in digits.iter().enumerate() {
                let (above, digit) =
                    if i + 1 < digits.len() { div_rem(rest, values) } else { (rest, rest) };
                (position, rest) = (position + digit * stride, above);
            }
        }
        position
    }
}
