//! The matrix engines.

use std::ops::{AddAssign, Mul};

use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};

use super::registers::Registers;
use super::thread::Thread;
use crate::Step;
use crate::isa::{Dpas, Lanes, Precision, Type};
use crate::launch::Misreading;

/// Words in a row of the left operand, and registers in the right one.
const DEPTH: usize = 8;
const MAX_ROWS: usize = 8;
const MAX_COLUMNS: usize = 16;

type Left = [u32; MAX_ROWS * DEPTH];
type Right = [u32; DEPTH * MAX_COLUMNS];
type Sums<T> = [T; MAX_ROWS * MAX_COLUMNS];

pub fn execute(
    dpas: &Dpas,
    lanes: &Lanes,
    pair: &mut [Thread],
    misreading: Option<Misreading>,
) -> Step {
    let mut left: Left = [0; _];
    if dpas.is_shared {
        let [first, second] = pair else {
            return Err("`dpasw` needs a fused pair of threads".into());
        };
        let (top, bottom) = left[..dpas.rows * DEPTH].split_at_mut(dpas.rows.div_ceil(2) * DEPTH);
        copy_words(&mut first.registers, dpas.left.0, top)?;
        copy_words(&mut second.registers, dpas.left.0, bottom)?;
    }
    for Thread { registers, .. } in pair {
        if registers.enabled(lanes) == 0 {
            continue;
        }
        if !dpas.is_shared {
            copy_words(registers, dpas.left.0, &mut left[..dpas.rows * DEPTH])?;
        }
        let mut right: Right = [0; _];
        copy_words(registers, dpas.right.0, &mut right[..DEPTH * lanes.count])?;
        if misreading == Some(Misreading::DpasLaneOrder) {
            right.chunks_mut(lanes.count).for_each(<[u32]>::reverse);
        }
        let product = Product { dpas, columns: lanes.count, left: &left, right: &right };
        match dpas.right.1 {
            Precision::Integer { bits: 8, .. } => product.of_integers::<4, 32>(registers)?,
            Precision::Integer { .. } => product.of_integers::<8, 64>(registers)?,
            Precision::Tf32 => product.of_floats::<1, 8>(registers)?,
            Precision::F16 | Precision::Bf16 => product.of_floats::<2, 16>(registers)?,
        }
    }
    Ok(())
}

fn copy_words(registers: &mut Registers, start: usize, words: &mut [u32]) -> Step {
    let bytes: &mut [u8] = bytemuck::cast_slice_mut(words);
    bytes.copy_from_slice(registers.range(start, bytes.len())?);
    Ok(())
}

/// In its methods a word holds `PER_WORD` elements, and eight words hold `PER_EIGHT`.
struct Product<'a> {
    dpas: &'a Dpas,
    columns: usize,
    left: &'a Left,
    right: &'a Right,
}

impl Product<'_> {
    fn of_floats<const PER_WORD: usize, const PER_EIGHT: usize>(
        &self,
        registers: &mut Registers,
    ) -> Step {
        let (dpas, count) = (self.dpas, self.dpas.rows * self.columns);
        let (mut left, mut right) = ([0.0; 2 * MAX_ROWS * DEPTH], [0.0; 2 * DEPTH * MAX_COLUMNS]);
        widen(&self.left[..dpas.rows * DEPTH], dpas.left.1, &mut left);
        widen(&self.right[..DEPTH * self.columns], dpas.right.1, &mut right);

        let mut sums: Sums<f32> = [0.0; _];
        if let Some((start, ty)) = dpas.addend {
            let mut words: Sums<u32> = [0; _];
            let words = &mut words[..count * ty.size() / 4];
            copy_words(registers, start, words)?;
            match ty {
                Type::F16 => widen(words, Precision::F16, &mut sums),
                Type::Bf16 => widen(words, Precision::Bf16, &mut sums),
                _ => sums[..count].copy_from_slice(bytemuck::cast_slice(words)),
            }
        }
        self.multiply::<f32, PER_WORD, PER_EIGHT>(&left, &right, &mut sums);

        let (start, ty) = dpas.result;
        let result = registers.range(start, count * ty.size())?;
        let narrow: fn(f32) -> [u8; 2] = match ty {
            Type::F16 => |sum| f16::from_f32(sum).to_le_bytes(),
            Type::Bf16 => |sum| bf16::from_f32(sum).to_le_bytes(),
            _ => {
                result.copy_from_slice(bytemuck::cast_slice(&sums[..count]));
                return Ok(());
            }
        };
        result.as_chunks_mut().0.iter_mut().zip(sums).for_each(|(half, sum)| *half = narrow(sum));
        Ok(())
    }

    fn of_integers<const PER_WORD: usize, const PER_EIGHT: usize>(
        &self,
        registers: &mut Registers,
    ) -> Step {
        let (dpas, count) = (self.dpas, self.dpas.rows * self.columns);
        let (mut left, mut right) = ([0; 8 * MAX_ROWS * DEPTH], [0; 8 * DEPTH * MAX_COLUMNS]);
        unpack::<PER_WORD>(self.left, dpas.left.1, &mut left);
        unpack::<PER_WORD>(self.right, dpas.right.1, &mut right);
        let mut products: Sums<i32> = [0; _];
        self.multiply::<i32, PER_WORD, PER_EIGHT>(&left, &right, &mut products);

        let mut sums: Sums<u32> = [0; _];
        if let Some((start, _)) = dpas.addend {
            copy_words(registers, start, &mut sums[..count])?;
        }
        sums.iter_mut().zip(products).for_each(|(sum, more)| *sum = sum.wrapping_add_signed(more));
        let result = registers.range(dpas.result.0, count * 4)?;
        result.copy_from_slice(bytemuck::cast_slice(&sums[..count]));
        Ok(())
    }

    /// Adds `left · right` to `sums`, eight columns at a time. A column's elements of one word are
    /// summed apart until the end, so that `right` can be read in the order in which it lies.
    fn multiply<T, const PER_WORD: usize, const PER_EIGHT: usize>(
        &self,
        left: &[T],
        right: &[T],
        sums: &mut [T],
    ) where
        T: Copy + Default + AddAssign + Mul<Output = T>,
    {
        let (rows, blocks) = (left.as_chunks::<PER_EIGHT>().0, right.as_chunks::<PER_EIGHT>().0);
        let blocks_across = self.columns / 8;
        for (row, sums) in rows.iter().zip(sums.chunks_mut(self.columns)).take(self.dpas.rows) {
            for (block, sums) in sums.chunks_mut(8).enumerate() {
                let mut partial = [T::default(); PER_EIGHT];
                for depth in 0..DEPTH {
                    let columns = &blocks[depth * blocks_across + block];
                    for index in 0..PER_EIGHT {
                        partial[index] += row[depth * PER_WORD + index % PER_WORD] * columns[index];
                    }
                }
                for (sum, parts) in sums.iter_mut().zip(partial.as_chunks::<PER_WORD>().0) {
                    parts.iter().for_each(|&part| *sum += part);
                }
            }
        }
    }
}

fn widen(words: &[u32], precision: Precision, floats: &mut [f32]) {
    const TF32_BITS: u32 = !0x1FFF;
    let halves = 2 * words.len();
    match precision {
        Precision::F16 => {
            bytemuck::cast_slice::<_, f16>(words).convert_to_f32_slice(&mut floats[..halves])
        }
        Precision::Bf16 => {
            bytemuck::cast_slice::<_, bf16>(words).convert_to_f32_slice(&mut floats[..halves])
        }
        _ => {
            let lanes = floats.iter_mut().zip(words);
            lanes.for_each(|(float, word)| *float = f32::from_bits(word & TF32_BITS));
        }
    }
}

fn unpack<const PER_WORD: usize>(words: &[u32], precision: Precision, elements: &mut [i32]) {
    let is_signed = matches!(precision, Precision::Integer { is_signed: true, .. });
    let (bits, unused) = (32 / PER_WORD, 32 - 32 / PER_WORD);
    for (elements, word) in elements.as_chunks_mut::<PER_WORD>().0.iter_mut().zip(words) {
        for (index, element) in elements.iter_mut().enumerate() {
            let at_top = word << (unused - index * bits);
            *element = if is_signed { at_top as i32 >> unused } else { (at_top >> unused) as i32 };
        }
    }
}
