//! 4-bit codes as the operand of a matrix instruction, with no scale.
//!
//! A code that is written into the mantissa of a 16-bit float is added to it, which takes under two
//! instructions for each pair of codes. The sums are then scaled, a group at a time:
//! `Σ x · (code − zero) · scale = scale · (Σ x · (bias + code) − Σ x · (bias + zero))`.
//! All columns share the last sum. An offset needs `Σ x`, which is a constant part of it.

use zelith_ir::{MatrixFormat, Value};
use zelith_ops::{Blocks, CodeValues};

use super::Factors;
use crate::recorder::{Recorder, Word};

/// The codes that two matrix instructions take. They must share a scale.
pub(in crate::matrix) const RUN: usize = 32;
/// Scaling the sums takes half as many matrix instructions again. Up to this many rows they hide
/// behind the reading of the weights.
const MOST_ROWS: usize = 32;

#[derive(Clone, Copy)]
pub(in crate::matrix) struct Biased {
    format: MatrixFormat,
    zero: u8,
    has_offsets: bool,
}

impl Biased {
    /// `None` if the format has other codes, or if so many `rows` had better scale each weight.
    pub fn of(blocks: Blocks, format: MatrixFormat, rows: usize) -> Option<Self> {
        match (blocks.format.values, blocks.format.planes) {
            (CodeValues::Minus(zero @ ..16), [4])
                if rows <= MOST_ROWS && blocks.group.is_multiple_of(RUN) =>
            {
                Some(Self { format, zero, has_offsets: blocks.format.offset.is_some() })
            }
            _ => None,
        }
    }

    /// For each pair of a word's codes: the bits of a 16-bit float, and the place in its mantissa
    /// that is worth 1.
    fn biases(self) -> [(u32, u32); 4] {
        // 1024 and 64 in `f16`, and 128 in bfloat16, whose mantissa has no room for a second place.
        // `Σ x` can be recovered only if all codes have one bias.
        match self.format {
            MatrixFormat::F16 if self.has_offsets => [(0x6400, 0); 4],
            MatrixFormat::F16 => [(0x6400, 0), (0x6400, 0), (0x5400, 4), (0x5400, 4)],
            _ => [(0x4300, 0); 4],
        }
    }

    /// An operand that is `−(bias + zero)` throughout.
    pub fn negated_zeros(self, k: &Recorder) -> Value<'_> {
        const SIGNS: u32 = 0x8000_8000;
        // Intel's compiler would write a constant to registers again for each use. It cannot see that
        // this is zero.
        let nothing = (k.lane() & k.size(0)).cast::<u32>();
        let negated = |(bias, shift): (u32, u32)| {
            (nothing | SIGNS | ((bias | u32::from(self.zero) << shift) * 0x1_0001)).dynamic()
        };
        let pairs = self.biases().map(negated);
        k.vector(&[pairs, pairs].concat())
    }

    /// `sums` plus a group's, given its `unscaled` sums and the part of those that came from
    /// [`Biased::negated_zeros`].
    pub fn add_scaled<'k>(
        self,
        sums: Value<'k>,
        [unscaled, from_zeros]: [Value<'k>; 2],
        Factors { scale, offset }: Factors<'k>,
    ) -> Value<'k> {
        let sums = unscaled.mul_add(scale, sums);
        let Some(offset) = offset else { return sums };
        let bias = if self.format == MatrixFormat::F16 { 1024.0 } else { 128.0 };
        from_zeros.mul_add(offset * -(bias + f64::from(self.zero)).recip(), sums)
    }

    /// The eight codes of a word as four pairs of 16-bit floats, each the code plus its bias.
    pub fn pairs(self, word: Word<'_>) -> [Value<'_>; 4] {
        // Exchanging codes 1 and 3 with 4 and 6 gives the order 0 4 2 6 1 5 3 7, where the two codes of
        // a pair lie at the same place in the two halves. One mask then takes both.
        let difference = (word ^ word >> 12) & 0xf0f0;
        let sorted = word ^ (difference * 0x1001);
        let (places, biases) = ([0, 8, 4, 12], self.biases());
        std::array::from_fn(|pair| {
            let (bias, shift) = biases[pair];
            let moved =
                if places[pair] == shift { sorted } else { sorted >> (places[pair] - shift) };
            (moved & 0x000f_000f << shift | (bias * 0x1_0001)).dynamic()
        })
    }
}
