//! Fetches the next block of weights while the present one is multiplied.
//!
//! Weights come from main memory in short pieces of many rows, which the processor does not foresee.

use std::ops::Range;

use zelith_ops::Layout;

use crate::memory::LINE;

/// Evenly spaced pieces of a buffer, and how far they have been fetched.
#[derive(Default)]
pub(crate) struct Prefetch<'a> {
    bytes: &'a [u8],
    /// What is left of the present piece.
    piece: Range<usize>,
    piece_len: usize,
    stride: usize,
    /// Lines that remain in all.
    lines: usize,
    lines_per_step: usize,
}

impl<'a> Prefetch<'a> {
    /// `count` pieces that lie `stride` bytes apart.
    pub fn new(bytes: &'a [u8], first: Range<usize>, stride: usize, count: usize) -> Self {
        // A piece need not start on a line.
        let piece_len = first.len().next_multiple_of(LINE) + LINE;
        let lines = if first.is_empty() { 0 } else { count * piece_len / LINE };
        let piece = first.start..first.start + piece_len;
        Self { bytes, piece, piece_len, stride, lines, lines_per_step: 0 }
    }

    /// The rows of a matrix, or nothing unless each is contiguous.
    pub fn of_rows(matrix: &Layout, bytes: &'a [u8]) -> Self {
        let size = matrix.dtype.size();
        let [stride @ (0..), 1] = matrix.strides[..] else { return Self::default() };
        let first = matrix.offset * size..(matrix.offset + matrix.shape[1]) * size;
        Self::new(bytes, first, stride as usize * size, matrix.shape[0])
    }

    /// Spreads what remains over so many steps.
    pub(super) fn pace(&mut self, steps: usize) {
        // More at once would wait for memory, with the multipliers idle.
        const MOST: usize = 32;
        self.lines_per_step = self.lines.div_ceil(steps.max(1)).min(MOST);
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn step(&mut self) {
        if self.lines == 0 {
            return;
        }
        let count = self.lines_per_step.min(self.lines);
        self.lines -= count;
        let Range { mut start, mut end } = self.piece;
        for _ in 0..count {
            fetch(self.bytes.as_ptr().wrapping_add(start));
            start += LINE;
            if start == end {
                end += self.stride;
                start = end - self.piece_len;
            }
        }
        self.piece = start..end;
    }
}

#[inline(always)]
fn fetch(_address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch is a hint, which takes any address.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T1, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T1>(_address.cast());
    }
}
