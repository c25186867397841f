//! Strided matrices of lanes, and their product.

use std::ops::Range;

use zelith_ops::Layout;

use crate::Result;
use crate::allocation::try_resize;
use crate::lanes::Lane;
use crate::microkernel::{Left, Microkernel, Prefetch, Product, Right, RowStarts, row_pitch};
use crate::pieces::pieces;
use crate::scratch::Scratch;
use crate::storage::Source;

/// A matrix whose every element lies inside `values`.
#[derive(Clone, Copy)]
pub(crate) struct Matrix<'a, T> {
    values: &'a [T],
    shape: [usize; 2],
    strides: [usize; 2],
}

impl<'a, T: Lane> Matrix<'a, T> {
    fn new(values: &'a [T], shape: [usize; 2], strides: [usize; 2]) -> Self {
        let inside = || (shape[0] - 1) * strides[0] + (shape[1] - 1) * strides[1] < values.len();
        assert!(shape.contains(&0) || inside());
        Self { values, shape, strides }
    }

    pub fn row_major(values: &'a [T], rows: usize, columns: usize) -> Self {
        Self::new(values, [rows, columns], [columns, 1])
    }

    /// Borrows a two-axis operand where the product can read it as it lies, else converts it
    /// into `scratch`.
    pub fn of(layout: &Layout, bytes: &'a [u8], scratch: &'a mut Vec<T>) -> Result<Self> {
        let (rows, columns) = (layout.shape[0], layout.shape[1]);
        if layout.dtype == T::DTYPE
            && layout.elements() > 0
            && let [down @ (1..), across @ (1..)] = layout.strides[..]
            && let Some(end) = layout.required_bytes()
            && let Ok(values) =
                bytemuck::try_cast_slice(&bytes[layout.offset * size_of::<T>()..end])
        {
            return Ok(Self::new(values, [rows, columns], [down as usize, across as usize]));
        }
        if layout.strides[0] == 1 && layout.strides[1] != 1 {
            return Self::of(&layout.permuted(&[1, 0]), bytes, scratch).map(Self::transposed);
        }
        try_resize(scratch, rows * columns)?;
        Source::new(layout, bytes).read(0, scratch);
        Ok(Self::row_major(scratch, rows, columns))
    }

    pub fn shape(self) -> [usize; 2] {
        self.shape
    }

    pub fn transposed(self) -> Self {
        let ([rows, columns], [down, across]) = (self.shape, self.strides);
        Self { shape: [columns, rows], strides: [across, down], ..self }
    }

    /// Copies some elements of one row.
    pub fn copy_row(self, row: usize, first_column: usize, out: &mut [T]) {
        let values = &self.values[row * self.strides[0] + first_column * self.strides[1]..];
        for (step, out) in out.iter_mut().enumerate() {
            *out = values[step * self.strides[1]];
        }
    }
}

/// By way of the `gemm` crates, which have kernels for every orientation of the operands.
pub(crate) fn multiply_f32([left, right]: [Matrix<f32>; 2], out: &mut [f32], accumulate: bool) {
    // The routine wants a column-major result. A single column is one; otherwise the transpose is.
    let (left, right) = match right.shape[1] {
        1 => (left, right),
        _ => (right.transposed(), left.transposed()),
    };
    let ([rows, depth], columns) = (left.shape, right.shape[1]);
    assert!(right.shape[0] == depth && out.len() == rows * columns);
    // SAFETY: `Matrix::new` checked that both operands lie inside their slices, and `out` has an
    // element for each sum. No step is negative.
    unsafe {
        gemm_f32::gemm::f32::get_gemm_fn()(
            rows,
            columns,
            depth,
            out.as_mut_ptr(),
            rows as isize,
            1,
            accumulate,
            left.values.as_ptr(),
            left.strides[1] as isize,
            left.strides[0] as isize,
            right.values.as_ptr(),
            right.strides[1] as isize,
            right.strides[0] as isize,
            1.0,
            1.0,
            false,
            false,
            false,
            gemm_common::Parallelism::None,
        );
    }
}

/// Copies a block of each operand at a time for the microkernel.
pub(crate) fn multiply_f64(
    microkernel: Microkernel<f64>,
    [left, right]: [Matrix<f64>; 2],
    out: &mut [f64],
    accumulate: bool,
) {
    const MAX_DEPTH: usize = 96;
    const BLOCK_WORDS: usize = 1 << 16;
    let ([rows, k], columns) = (left.shape, right.shape[1]);
    if !accumulate {
        out.fill(0.0);
    }
    if out.is_empty() {
        return;
    }
    let pitch = row_pitch(columns);
    let step = (BLOCK_WORDS / pitch.max(rows)).min(k).clamp(1, MAX_DEPTH);
    let starts = &RowStarts::evenly_spaced(step, pitch);
    let (mut a, mut b) = (Scratch::small(rows * step), Scratch::small(step * pitch));
    for terms in pieces(k, step) {
        let depth = terms.len();
        for (row, a) in a.chunks_mut(step).enumerate() {
            left.copy_row(row, terms.start, &mut a[..depth]);
        }
        for (term, b) in terms.zip(b.chunks_mut(pitch)) {
            right.copy_row(term, 0, &mut b[..columns]);
            b[columns..].fill(0.0);
        }
        microkernel.multiply(Product {
            left: Left { bytes: bytemuck::cast_slice(&a), rows, stride: step * size_of::<f64>() },
            right: Right { words: &b, starts, depth, columns },
            sums: out,
            accumulate: true,
            prefetch: Prefetch::default(),
        });
    }
}

/// Where one matrix of a batch starts. The batch is counted over all the leading axes.
pub(crate) fn matrix_offset(layout: &Layout, mut batch: usize) -> usize {
    let mut offset = layout.offset;
    for axis in (0..layout.rank() - 2).rev() {
        let step = (batch % layout.shape[axis]) as isize * layout.strides[axis];
        offset = offset.wrapping_add_signed(step);
        batch /= layout.shape[axis];
    }
    offset
}

/// Part of one matrix of a batch.
pub(crate) fn submatrix(
    layout: &Layout,
    batch: usize,
    rows: &Range<usize>,
    columns: &Range<usize>,
) -> Layout {
    let (strides, mut offset) =
        (&layout.strides[layout.rank() - 2..], matrix_offset(layout, batch));
    for (range, stride) in [rows, columns].into_iter().zip(strides).filter(|(it, _)| !it.is_empty())
    {
        offset = offset.wrapping_add_signed(range.start as isize * stride);
    }
    let shape = vec![rows.len(), columns.len()];
    Layout { dtype: layout.dtype, shape, strides: strides.to_vec(), offset }
}
