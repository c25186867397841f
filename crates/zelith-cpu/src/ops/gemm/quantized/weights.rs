//! Reads the parts of a few neighbouring columns, with a column in each lane.

use std::ops::Range;

use zelith_ops::{Blocks, DType, Encoding, Layout};

use super::simd::{Simd, fetch};
use crate::matrix::matrix_offset;
use crate::memory::LINE;

/// How many bytes of the first plane the fetching runs ahead, in one strip or two.
const AHEAD: usize = 1 << 13;

/// A plane or a table of one matrix.
pub(super) struct Part<'a> {
    bytes: &'a [u8],
    dtype: DType,
    /// How many terms an entry stands for.
    span: usize,
    /// In bytes: the first entry, and the steps to a column's next entry and to the next column.
    start: usize,
    step: usize,
    pitch: usize,
    columns: usize,
    /// How many columns the fetching runs ahead.
    lead: usize,
}

/// The entries of a part that describe some terms, in every column.
#[derive(Clone, Copy)]
pub(super) struct Band<'a> {
    /// From the first column's first entry on.
    bytes: &'a [u8],
    pub dtype: DType,
    pub span: usize,
    pub entries: usize,
    /// The bytes of a column that are read: those of its entries, rounded up to four words.
    len: usize,
    /// The step between entries, if they lie apart.
    step: Option<usize>,
    pitch: usize,
    /// How many bytes of a column come before these.
    before: usize,
    columns: usize,
    lead: usize,
}

/// The planes and then the tables of one matrix. No layout has a negative stride within it.
pub(super) fn parts_of<'a>(
    blocks: Blocks,
    layouts: &[Layout],
    buffers: &[&'a [u8]],
    matrix: usize,
    lanes: usize,
) -> Vec<Part<'a>> {
    let outer = layouts[0].rank() - 2;
    let (columns, depth) = (layouts[0].shape[outer + 1], layouts[0].shape[outer]);
    let lead = if lanes * depth < AHEAD { 2 * lanes } else { lanes };
    let described = Encoding::Blocks(blocks).parts().into_iter().zip(layouts).zip(buffers);
    let parts = described.map(|((part, layout), &bytes)| {
        let (dtype, size) = (layout.dtype, layout.dtype.size());
        let [step, pitch] = [0, 1].map(|axis| layout.strides[outer + axis] as usize * size);
        let start = matrix_offset(layout, matrix) * size;
        Part { bytes, dtype, span: part.span, start, step, pitch, columns, lead }
    });
    parts.collect()
}

impl<'a> Part<'a> {
    /// Fetches what the loops, which start at this column, would ask for too late.
    pub fn fetch_first(&self, column: usize) {
        let first = self.bytes.as_ptr().wrapping_add(self.start + column * self.pitch);
        for at in (0..(self.lead * self.pitch).min(2 * AHEAD)).step_by(LINE) {
            fetch(first.wrapping_add(at));
        }
    }

    pub fn band(&self, terms: &Range<usize>) -> Band<'a> {
        let Self { dtype, span, pitch, columns, lead, .. } = *self;
        let (entries, size) = (terms.start / span..terms.end.div_ceil(span), dtype.size());
        Band {
            bytes: &self.bytes[self.start + entries.start * self.step..],
            dtype,
            span,
            entries: entries.len(),
            len: (entries.len() * size).next_multiple_of(16),
            step: (self.step != size && entries.len() > 1).then_some(self.step),
            pitch,
            before: entries.start * size,
            columns,
            lead,
        }
    }
}

impl Band<'_> {
    /// Where to fetch from while a strip of these `lanes` is read.
    ///
    /// Later strips follow in memory. They are fetched in the order of their bytes, which the
    /// memory serves best, and a band takes the share that it has of each column.
    #[inline(always)]
    pub fn ahead(&self, first_column: usize, lanes: usize) -> *const u8 {
        // After the last strip come another expert's, so it asks for what it has already.
        let later = first_column + self.lead;
        let strip = if later < self.columns { later } else { first_column } * self.pitch;
        self.bytes.as_ptr().wrapping_add(strip + (lanes - 1) * self.before)
    }

    /// Writes a vector for each word of the entries, and fetches `1 / SHARE` of what lies
    /// [ahead](Band::ahead). What follows the entries, and lanes beyond the columns, are
    /// unspecified. `spare` is scratch space as long as `out`.
    #[inline(always)]
    pub fn transpose<S: Simd, const SHARE: usize>(
        &self,
        simd: S,
        columns: &Range<usize>,
        out: &mut [S::Vector],
        spare: &mut [S::Vector],
    ) {
        let (start, out) = (columns.start * self.pitch, &mut out[..self.len / 4]);
        let whole = self.bytes.get(start..start + (S::LANES - 1) * self.pitch + self.len);
        let (mut first, pitch) = match whole {
            Some(bytes) if self.step.is_none() => (bytes.as_ptr(), self.pitch),
            _ => (self.copy(columns, bytemuck::cast_slice_mut(&mut spare[..out.len()])), self.len),
        };
        let mut ahead = self.ahead(columns.start, S::LANES);
        let mut fetch_for = |column_bytes: usize| {
            for _ in 0..S::LANES * column_bytes / LINE / SHARE {
                fetch(ahead);
                ahead = ahead.wrapping_add(LINE);
            }
        };
        let (lines, rest) = out.as_chunks_mut();
        // SAFETY: either source has `len` bytes for each lane, which is four for each of `out`.
        unsafe {
            for out in lines {
                fetch_for(LINE);
                simd.transpose_16(first, pitch, out);
                first = first.add(LINE);
            }
            for out in rest.as_chunks_mut().0 {
                fetch_for(16);
                *out = simd.transpose_4(first, pitch);
                first = first.add(16);
            }
        }
    }

    /// Copies the columns to `out`, at the end of a buffer or where entries lie apart.
    #[cold]
    fn copy(&self, columns: &Range<usize>, out: &mut [u8]) -> *const u8 {
        let size = self.dtype.size();
        for (column, out) in columns.clone().zip(out.chunks_mut(self.len)) {
            let (bytes, out) =
                (&self.bytes[column * self.pitch..], &mut out[..self.entries * size]);
            let Some(step) = self.step else {
                out.copy_from_slice(&bytes[..out.len()]);
                continue;
            };
            for (at, out) in out.iter_mut().enumerate() {
                *out = bytes[(at >> size.trailing_zeros()) * step + (at & (size - 1))];
            }
        }
        out.as_ptr()
    }
}
