//! Strided matrices of lanes, and their product.

use std::ops::Range;

use zelith_ops::Layout;

use crate::Result;
use crate::lanes::Real;
use crate::memory::try_resize;
use crate::storage::Source;

/// A matrix whose every element lies inside `values`.
#[derive(Clone, Copy)]
pub(crate) struct Matrix<'a, T> {
    values: &'a [T],
    shape: [usize; 2],
    strides: [usize; 2],
}

impl<'a, T: Real> Matrix<'a, T> {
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

    pub fn transposed(self) -> Self {
        let ([rows, columns], [down, across]) = (self.shape, self.strides);
        Self { shape: [columns, rows], strides: [across, down], ..self }
    }

    /// Writes `self · right` to the row-major `out`, or adds it if `accumulate`.
    pub fn multiply(self, right: Self, out: &mut [T], accumulate: bool) {
        let ([m, k], [depth, n]) = (self.shape, right.shape);
        assert!(k == depth && out.len() == m * n);
        // The routine wants a column-major result. A single column is one; otherwise the transpose is.
        let (left, right) =
            if n == 1 { (self, right) } else { (right.transposed(), self.transposed()) };
        let (rows, columns) = (left.shape[0], right.shape[1]);
        // SAFETY: `new` checked that both operands lie inside their slices, and `out` has exactly
        // m·n elements. No step is negative.
        unsafe {
            T::product()(
                rows,
                columns,
                k,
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
                T::one(),
                T::one(),
                false,
                false,
                false,
                gemm_common::Parallelism::None,
            );
        }
    }
}

/// Part of one matrix of a batch, which is counted over all the leading axes.
pub(crate) fn submatrix(
    layout: &Layout,
    mut batch: usize,
    rows: &Range<usize>,
    columns: &Range<usize>,
) -> Layout {
    let outer = layout.rank() - 2;
    let mut matrix = layout.permuted(&[outer, outer + 1]);
    for axis in (0..outer).rev() {
        let step = (batch % layout.shape[axis]) as isize * layout.strides[axis];
        matrix.offset = matrix.offset.wrapping_add_signed(step);
        batch /= layout.shape[axis];
    }
    matrix.sliced(0, rows.start, rows.len(), 1).sliced(1, columns.start, columns.len(), 1)
}

/// `0..len` in pieces of at most `size`.
pub(crate) fn pieces(len: usize, size: usize) -> impl Iterator<Item = Range<usize>> + Clone {
    (0..len).step_by(size).map(move |start| start..len.min(start + size))
}
