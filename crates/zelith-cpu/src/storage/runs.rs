//! Walks a strided layout in row-major order.

use std::ops::Range;

use zelith_ops::Layout;

/// Consecutive positions whose elements are evenly spaced.
pub(crate) struct Run {
    /// Counted from the first position asked for.
    pub positions: Range<usize>,
    pub offset: usize,
    pub stride: isize,
}

impl Run {
    #[inline(always)]
    pub fn offset_of(&self, step: usize) -> usize {
        self.offset.wrapping_add_signed(step as isize * self.stride)
    }
}

/// Splits `len` flat positions from `start` of a coalesced layout into runs.
#[inline(always)]
pub(super) fn runs(layout: &Layout, start: usize, len: usize) -> impl Iterator<Item = Run> {
    let Layout { shape, strides, .. } = layout;
    let inner = shape.len() - 1;
    let (row_len, stride) = (shape[inner], strides[inner]);
    // Divisions find a row. Those after it on the same axis are one addition away.
    let (mut done, mut row_start, mut rows_left) = (0, layout.offset, 0);
    std::iter::from_fn(move || {
        if done == len {
            return None;
        }
        let mut column = 0;
        if rows_left > 0 {
            rows_left -= 1;
            row_start = row_start.wrapping_add_signed(strides[inner - 1]);
        } else if inner == 0 {
            column = start;
        } else {
            let mut rest = (start + done) / row_len;
            (column, row_start) = ((start + done) % row_len, layout.offset);
            for axis in (0..inner).rev() {
                let index = if axis == 0 { rest } else { rest % shape[axis] };
                rest = if axis == 0 { 0 } else { rest / shape[axis] };
                row_start = row_start.wrapping_add_signed(index as isize * strides[axis]);
                if axis == inner - 1 {
                    rows_left = shape[axis] - 1 - index;
                }
            }
        }
        let count = (row_len - column).min(len - done);
        done += count;
        let offset = row_start.wrapping_add_signed(column as isize * stride);
        Some(Run { positions: done - count..done, offset, stride })
    })
}

/// Writes the offsets of a coalesced layout's elements from the flat position `start` on.
pub(crate) fn offsets_of(layout: &Layout, start: usize, out: &mut [i32]) {
    for run in runs(layout, start, out.len()) {
        for (step, out) in out[run.positions.clone()].iter_mut().enumerate() {
            *out = run.offset_of(step) as i32;
        }
    }
}

/// Copies consecutive elements to their places in a strided buffer.
pub(crate) fn spread(elements: &[u8], layout: &Layout, buffer: &mut [u8]) {
    let size = layout.dtype.size();
    for run in runs(&layout.coalesced(), 0, layout.elements()) {
        let elements = &elements[run.positions.start * size..run.positions.end * size];
        let piece = if run.stride == 1 { elements.len() } else { size };
        for (step, piece) in elements.chunks(piece).enumerate() {
            buffer[run.offset_of(step) * size..][..piece.len()].copy_from_slice(piece);
        }
    }
}
