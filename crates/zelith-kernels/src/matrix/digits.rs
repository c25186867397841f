//! Where a coordinate lies in a tile that is stored in blocks.

use zelith_ir::Value;

use crate::recorder::{Index, div_rem};

/// The bytes of the widest access to local memory.
pub(super) const VECTOR_BYTES: usize = 16;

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

    /// The `values` of a patch that starts `at` and is `across` long on the second axis, as the
    /// fewest vectors of elements of `size` bytes. Each comes with its offset.
    pub fn vectors<'k>(
        &self,
        at: [usize; 2],
        across: usize,
        values: &[Value<'k>],
        size: usize,
    ) -> Vec<(usize, Vec<Value<'k>>)> {
        let place = |(i, &x): (usize, &Value<'k>)| {
            (self.offset([at[0] + i / across, at[1] + i % across]), x)
        };
        let mut placed: Vec<_> = values.iter().enumerate().map(place).collect();
        placed.sort_by_key(|&(offset, _)| offset);
        let is_contiguous =
            |run: &[(usize, Value)]| run[run.len() - 1].0 - run[0].0 == run.len() - 1;
        let mut width = 1 << placed.len().min(VECTOR_BYTES / size).ilog2();
        while !placed.chunks(width).all(is_contiguous) {
            width /= 2;
        }
        placed.chunks(width).map(|run| (run[0].0, run.iter().map(|&(_, x)| x).collect())).collect()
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
