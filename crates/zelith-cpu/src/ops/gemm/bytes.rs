//! Packs `i8` and `u8` for the processor's integer dot products. Sums are exact, and wrap at 32 bits.
//!
//! VNNI multiplies four `u8` on the left by four `i8` on the right. An operand of the other type has
//! its top bit flipped, which moves it by 128, and the sums are corrected for that. AVX2 can do the
//! same exactly only for signed weights of seven bits, which is what quantizers write when they are
//! asked to reduce the range. Otherwise bytes are widened to pairs of `i16`.

use std::sync::LazyLock;

use bytemuck::{cast_slice, cast_slice_mut};
use multiversion::multiversion;
use zelith_ops::DType;

use super::Job;
use super::packed::{Operand, Packed, Packing};
use crate::Result;
use crate::allocation::try_resize;
use crate::formula::Operands;
use crate::microkernel::{
    Left, Microkernel, Word, for_byte_quads, for_i16_pairs, for_narrow_quads, pair,
};
use crate::ops::compressed::Matrices;
use crate::storage::Source;

#[derive(Clone, Copy)]
pub(super) enum Bytes {
    Quads(Microkernel<i32>),
    /// Refuses a right operand that goes beyond ±64.
    NarrowQuads(Microkernel<i32>),
    Pairs(Microkernel<i32>),
}

impl Bytes {
    /// Those that this processor can run, fastest first. There is always one.
    pub fn available() -> Vec<Self> {
        let quads = for_byte_quads().into_iter().map(Self::Quads);
        let narrow = for_narrow_quads().into_iter().map(Self::NarrowQuads);
        quads.chain(narrow).chain(for_i16_pairs().into_iter().map(Self::Pairs)).collect()
    }

    pub fn fastest() -> Self {
        static FASTEST: LazyLock<Bytes> = LazyLock::new(|| Bytes::available()[0]);
        *FASTEST
    }

    /// Writes a word for each column of these rows, of which there are at most a word's terms.
    /// Returns whether the microkernel can take their values.
    fn interleave(self, rows: &[&[u8]], dtype: DType, words: &mut [i32]) -> bool {
        let row = |index: usize| rows[index.min(rows.len() - 1)];
        if let Self::Pairs(_) = self {
            pairs([0, 1].map(row), dtype == DType::I8, words);
        } else {
            let flip = if dtype == DType::I8 { 0 } else { 0x80 };
            quads([0, 1, 2, 3].map(row), flip, words);
            if matches!(self, Self::NarrowQuads(_)) && !is_narrow(cast_slice(words)) {
                return false;
            }
        }
        if rows.len() < self.terms_per_word() {
            // Terms past the end of the sum are zeros.
            let kept = (1 << (32 / self.terms_per_word() * rows.len())) - 1;
            words.iter_mut().for_each(|word| *word &= kept);
        }
        true
    }
}

/// A tile whose values `packing` refuses is summed in pairs.
pub(super) fn multiply(packing: Bytes, right: &Matrices, operands: &Operands, job: Job) -> Result {
    let [first, second] = [packing, Bytes::Pairs(i32::microkernel())]
        .map(|packing| Packed::new(packing, right, operands, job.sizes));
    job.run(first.width, |block, converted, sums| {
        if !first.sum(block, &mut converted.left, sums)? {
            second.sum(block, &mut converted.left, sums)?;
        }
        Ok(())
    })
}

#[multiversion(targets("x86_64+avx512f+avx512bw+avx512dq+avx512vl", "x86_64+avx2"))]
fn quads(rows: [&[u8]; 4], flip: u8, words: &mut [i32]) {
    let columns = rows[0].iter().zip(rows[1]).zip(rows[2].iter().zip(rows[3]));
    let words: &mut [[u8; 4]] = cast_slice_mut(words);
    for (word, ((&a, &b), (&c, &d))) in words.iter_mut().zip(columns) {
        (word[0], word[1], word[2], word[3]) = (a ^ flip, b ^ flip, c ^ flip, d ^ flip);
    }
}

#[multiversion(targets("x86_64+avx2"))]
fn is_narrow(bytes: &[i8]) -> bool {
    bytes.iter().fold(0, |most, byte| byte.unsigned_abs().max(most)) <= 64
}

#[multiversion(targets("x86_64+avx2"))]
fn pairs(rows: [&[u8]; 2], is_signed: bool, words: &mut [i32]) {
    let columns = words.iter_mut().zip(rows[0].iter().zip(rows[1]));
    if is_signed {
        columns.for_each(|(word, (&low, &high))| {
            *word = pair(i32::from(low as i8), i32::from(high as i8));
        });
    } else {
        columns.for_each(|(word, (&low, &high))| *word = pair(low.into(), high.into()));
    }
}

impl Packing for Bytes {
    type Word = i32;

    fn microkernel(&self) -> Microkernel<i32> {
        let (Self::Quads(microkernel) | Self::NarrowQuads(microkernel) | Self::Pairs(microkernel)) =
            *self;
        microkernel
    }

    fn terms_per_word(&self) -> usize {
        if matches!(self, Self::Pairs(_)) { 2 } else { 4 }
    }

    fn left<'a>(&self, a: Operand<'a>, scratch: &'a mut Vec<i32>) -> Result<Left<'a>> {
        let (rows, terms, per_word) = (a.layout.shape[0], a.layout.shape[1], self.terms_per_word());
        if (per_word, a.layout.dtype) == (4, DType::U8)
            && terms.is_multiple_of(4)
            && let Some(left) = a.as_left()
        {
            return Ok(left);
        }
        let (source, depth) = (Source::new(a.layout, a.bytes), terms.div_ceil(per_word));
        try_resize(scratch, rows * depth)?;
        let mut values = vec![0; depth * per_word];
        for (row, words) in scratch.chunks_mut(depth).enumerate() {
            source.read::<i32>(row * terms, &mut values[..terms]);
            if per_word == 4 {
                let shift = if a.layout.dtype == DType::I8 { 128 } else { 0 };
                for (word, four) in words.iter_mut().zip(values.as_chunks::<4>().0) {
                    *word = i32::from_le_bytes(four.map(|value| (value + shift) as u8));
                }
            } else {
                for (word, &[low, high]) in words.iter_mut().zip(values.as_chunks().0) {
                    *word = pair(low, high);
                }
            }
        }
        Ok(Left { bytes: cast_slice(scratch), rows, stride: depth * size_of::<i32>() })
    }

    fn pack_right(&self, b: Operand, packed: &mut [i32], pitch: usize) -> bool {
        let Operand { layout, bytes } = b;
        let (height, width, per_word) = (layout.shape[0], layout.shape[1], self.terms_per_word());
        let mut gathered = Vec::new();
        (0..height).step_by(per_word).zip(packed.chunks_mut(pitch)).all(|(first, words)| {
            let (count, mut rows) = (per_word.min(height - first), [&bytes[..0]; 4]);
            if layout.strides[1] == 1 {
                (0..count).for_each(|row| rows[row] = &bytes[b.row_start(first + row)..][..width]);
            } else {
                gathered.clear();
                for start in (first..first + count).map(|row| b.row_start(row)) {
                    let offsets = (0..width as isize).map(|column| column * layout.strides[1]);
                    gathered.extend(offsets.map(|at| bytes[start.wrapping_add_signed(at)]));
                }
                (0..count).for_each(|row| rows[row] = &gathered[row * width..][..width]);
            }
            self.interleave(&rows[..count], layout.dtype, &mut words[..width])
        })
    }

    /// The sums are of `(a + p)(b + q) = ab + q·a + p·(b + q)`, where `p` and `q` are the shifts.
    fn correct(&self, [a, b]: [Operand; 2], sums: &mut [i32]) {
        let p = if a.layout.dtype == DType::I8 { 128 } else { 0 };
        let q = if b.layout.dtype == DType::U8 { -128 } else { 0 };
        if matches!(self, Self::Pairs(_)) || (p, q) == (0, 0) {
            return;
        }
        let (terms, width) = (b.layout.shape[0], b.layout.shape[1]);
        let (a, b) = (Source::new(a.layout, a.bytes), Source::new(b.layout, b.bytes));
        let (mut by_column, mut line) = (vec![0; width], vec![0; width.max(terms)]);
        if p != 0 {
            for term in 0..terms {
                b.read::<i32>(term * width, &mut line[..width]);
                by_column.iter_mut().zip(&line).for_each(|(excess, b)| *excess += p * (b + q));
            }
        }
        for (row, sums) in sums.chunks_mut(width).enumerate() {
            let mut by_row = 0;
            if q != 0 {
                a.read(row * terms, &mut line[..terms]);
                by_row = q * line[..terms].iter().sum::<i32>();
            }
            for (sum, by_column) in sums.iter_mut().zip(&by_column) {
                *sum = sum.wrapping_sub(by_row + by_column);
            }
        }
    }
}
