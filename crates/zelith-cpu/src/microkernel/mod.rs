//! The inner loop of matrix products and convolutions, which keeps a block of sums in registers.
//!
//! It broadcasts single words of the left operand, so that one is read where it lies. It loads
//! vectors from the rows of the right operand, which start wherever a table says. A convolution's
//! rows are one padded image, shifted by each tap.

mod blocks;
mod prefetch;
mod vectors;

use std::sync::LazyLock;

use blocks::{Stack, TERMS_PER_STEP};
use bytemuck::Pod;
pub(crate) use prefetch::Prefetch;
pub(crate) use vectors::{for_byte_quads, for_f32, for_f64, for_i16_pairs, for_narrow_quads};

use crate::lanes::Lane;

/// The most words in a vector. So many must follow the last row of a right operand.
pub(crate) const SLACK: usize = 16;

/// The most vectors of sums in a block.
const MAX_SUMS: usize = 24;

/// A single row needs more vectors than several do, to have enough independent sums.
const SINGLE_ROW_WIDTH: usize = 8;

/// A distance between rows of at least `len` words. An odd number of cache lines spreads the rows
/// over all of the cache's sets.
pub(crate) fn row_pitch(len: usize) -> usize {
    (len.div_ceil(SLACK) | 1) * SLACK
}

/// Rows of consecutive words, of any alignment.
#[derive(Clone, Copy)]
pub(crate) struct Left<'a> {
    pub bytes: &'a [u8],
    pub rows: usize,
    /// In bytes.
    pub stride: usize,
}

/// Where each row of a right operand starts, in words.
pub(crate) struct RowStarts {
    starts: Vec<usize>,
    greatest: usize,
}

impl RowStarts {
    pub fn new(starts: Vec<usize>) -> Self {
        Self { greatest: starts.iter().copied().max().unwrap_or(0), starts }
    }

    /// For `count` rows that lie `pitch` words apart.
    pub fn evenly_spaced(count: usize, pitch: usize) -> Self {
        Self::new((0..count).map(|row| row * pitch).collect())
    }
}

/// The first `depth` of the rows that `starts` finds in `words`.
#[derive(Clone, Copy)]
pub(crate) struct Right<'a, T> {
    pub words: &'a [T],
    pub starts: &'a RowStarts,
    pub depth: usize,
    pub columns: usize,
}

/// One call of a microkernel.
pub(crate) struct Product<'a, T> {
    pub left: Left<'a>,
    pub right: Right<'a, T>,
    /// Row-major, with no gaps.
    pub sums: &'a mut [T],
    /// Whether the product is added to the sums, or replaces them.
    pub accumulate: bool,
    pub prefetch: Prefetch<'a>,
}

/// The loop for one set of instructions, which this processor has.
#[derive(Clone, Copy)]
pub(crate) struct Microkernel<T> {
    pub lanes: usize,
    /// The largest block that stays in registers: its rows, and the vectors in each.
    height: usize,
    width: usize,
    sum_stack: unsafe fn(&mut Product<T>, Stack<T>),
}

/// A lane that products are summed in. As a factor, an `i32` is a pair of `i16`.
pub(crate) trait Word: Lane {
    /// The fastest on this processor.
    fn microkernel() -> Microkernel<Self>;
}

/// The word that holds two factors of `i16`.
#[inline(always)]
pub(crate) fn pair(low: i32, high: i32) -> i32 {
    low & 0xffff | high << 16
}

macro_rules! words {
    ($($type:ty: $available:ident),*) => {$(
        impl Word for $type {
            fn microkernel() -> Microkernel<Self> {
                static FASTEST: LazyLock<Microkernel<$type>> = LazyLock::new(|| $available()[0]);
                *FASTEST
            }
        }
    )*};
}

words!(f32: for_f32, f64: for_f64, i32: for_i16_pairs);

impl<T: Pod> Microkernel<T> {
    /// Takes a strip of columns at a time, so that its part of the right operand stays in cache.
    pub fn multiply(self, mut product: Product<T>) {
        let Product { left, right, .. } = product;
        assert!(left.rows > 0 && product.sums.len() == left.rows * right.columns);
        assert!((left.rows - 1) * left.stride + right.depth * size_of::<T>() <= left.bytes.len());
        let reach = right.starts.greatest + right.columns.next_multiple_of(self.lanes);
        assert!(right.depth <= right.starts.starts.len() && reach <= right.words.len());
        let mut vectors = right.columns.div_ceil(self.lanes);
        if left.rows > 1 {
            let blocks = (vectors * left.rows).div_ceil(self.height * self.width);
            product.prefetch.pace(blocks * right.depth.div_ceil(TERMS_PER_STEP));
        }
        let (widest, mut column) = (if left.rows == 1 { SINGLE_ROW_WIDTH } else { self.width }, 0);
        while vectors > 0 {
            let width = widest.min(1 << vectors.ilog2());
            // SAFETY: the checks above hold, and the strip's last vector starts inside the sums.
            unsafe { self.sum_strip(&mut product, column, width) };
            column += width * self.lanes;
            vectors -= width;
        }
    }

    /// # Safety
    ///
    /// `product` has passed the checks, and `width` vectors from `column` on start inside its sums.
    unsafe fn sum_strip(self, product: &mut Product<T>, column: usize, width: usize) {
        let (rows, columns, span) = (product.left.rows, product.right.columns, width * self.lanes);
        let mut row = 0;
        while row < rows {
            let (height, count) = self.stack_shape(rows - row);
            let out = product.sums[row * columns + column..].as_mut_ptr();
            let stack = Stack { row, column, count, height, width, out, pitch: columns };
            if column + span <= columns {
                // SAFETY: the blocks lie inside the sums, and a microkernel is made only where its
                // instructions were found.
                unsafe { (self.sum_stack)(product, stack) };
                row += height * count;
                continue;
            }
            // A block whose last vector reaches past the end of a row goes through a copy.
            let (mut copy, len) = ([T::zeroed(); MAX_SUMS * SLACK], columns - column);
            let start = |nth: usize| (row + nth) * columns + column;
            for nth in 0..if product.accumulate { height } else { 0 } {
                copy[nth * span..][..len].copy_from_slice(&product.sums[start(nth)..][..len]);
            }
            let out = copy[..height * span].as_mut_ptr();
            // SAFETY: as above, and the copy has room for one block.
            unsafe { (self.sum_stack)(product, Stack { count: 1, out, pitch: span, ..stack }) };
            for nth in 0..height {
                product.sums[start(nth)..][..len].copy_from_slice(&copy[nth * span..][..len]);
            }
            row += height;
        }
    }

    /// The height of the next blocks, and how many have it, out of the rows that remain.
    fn stack_shape(self, rows: usize) -> (usize, usize) {
        match rows {
            1 => (1, 1),
            2 | 3 => (2, 1),
            _ if self.height == 4 || matches!(rows, 4 | 5 | 8) => (4, rows / 4),
            // Two blocks of four are quicker than one of six and one of two.
            _ => (6, rows / 6 - usize::from(rows % 6 == 2)),
        }
    }
}

#[cfg(test)]
mod tests {
    use num_traits::AsPrimitive;

    use super::*;

    /// Small whole numbers, whose sums are exact.
    fn check<T: Pod + AsPrimitive<i64>>(kernel: Microkernel<T>)
    where
        i64: AsPrimitive<T>,
    {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..300 {
            let [rows, depth, columns] = [rng.usize(1..28), rng.usize(0..40), rng.usize(1..150)];
            let starts = RowStarts::new((0..depth).map(|_| rng.usize(0..50)).collect());
            let accumulate = rng.bool();
            let mut random = |len| (0..len).map(|_| rng.i64(-9..9).as_()).collect::<Vec<T>>();
            let (a, b) = (random(rows * depth), random(50 + columns + SLACK));
            let mut sums = random(rows * columns);
            let want: Vec<i64> = (0..sums.len())
                .map(|at| {
                    let term = |k: usize| {
                        a[at / columns * depth + k].as_() * b[starts.starts[k] + at % columns].as_()
                    };
                    (0..depth).map(term).sum::<i64>() + i64::from(accumulate) * sums[at].as_()
                })
                .collect();
            let unaligned = [&[0u8], bytemuck::cast_slice(&a)].concat();
            kernel.multiply(Product {
                left: Left { bytes: &unaligned[1..], rows, stride: depth * size_of::<T>() },
                right: Right { words: &b, starts: &starts, depth, columns },
                sums: &mut sums,
                accumulate,
                prefetch: Prefetch::new(&unaligned, 0..100, 1000, 7),
            });
            assert_eq!(sums.iter().map(|sum| sum.as_()).collect::<Vec<i64>>(), want);
        }
    }

    #[test]
    fn every_set_of_instructions_sums_every_shape_of_block() {
        for_f32().into_iter().for_each(check);
        for_f64().into_iter().for_each(check);
    }
}
