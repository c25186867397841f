//! A matrix product in the terms of BLAS, and what a library that computes one must provide.

use zelith_ops::{DType, Layout};

use super::Memory;
use crate::Result;

/// A library that multiplies matrices on a stream. Its own failures are
/// [`Error::External`](crate::Error::External).
pub trait Library: Send {
    /// Its name in tuning results, which stays the same between runs.
    fn name(&self) -> &'static str;

    /// Whether it can compute `product`, in buffers that start at a multiple of 256 bytes.
    fn accepts(&mut self, product: &Product) -> Result<bool>;

    /// Computes a product that it has accepted, in order with the other work on `A`, `B` and `C`.
    ///
    /// # Safety
    /// The memories hold the product's matrices, and `C`'s overlap neither of the others.
    unsafe fn multiply(&mut self, product: &Product, memories: [&Memory; 3]) -> Result<()>;
}

/// `C = alpha · A · B + beta · C`, for each of `batch` triples of matrices. No size is 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Product {
    /// The type of `A` and `B`: `f32`, `f16` or `bf16`.
    pub factor_type: DType,
    /// The type of `C`: the same, or `f32`.
    pub result_type: DType,
    /// `m`, `n` and `k`.
    pub sizes: [usize; 3],
    /// How many products there are.
    pub batch: usize,
    /// `A`, `B` and `C`, which is not transposed and whose matrices do not overlap.
    pub matrices: [Matrix; 3],
    /// The bits of alpha and beta, so that a product can be a key.
    scale: [u32; 2],
}

/// Where a batch of row-major matrices lies in its buffer, in elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Matrix {
    /// Whether its stored rows are its columns.
    pub transposed: bool,
    /// The distance between stored rows.
    pub leading: usize,
    /// 0 where the whole batch reads one matrix.
    pub batch_stride: usize,
    /// Where the first matrix starts.
    pub offset: usize,
}

impl Product {
    /// One product of matrices of one type, without gaps.
    pub fn dense(dtype: DType, [m, n, k]: [usize; 3], transposed: [bool; 2]) -> Self {
        let matrix = |rows: usize, columns: usize, transposed| Matrix {
            transposed,
            leading: if transposed { rows } else { columns },
            batch_stride: rows.saturating_mul(columns),
            offset: 0,
        };
        let matrices =
            [matrix(m, k, transposed[0]), matrix(k, n, transposed[1]), matrix(m, n, false)];
        let scale = [1.0, 0.0].map(f32::to_bits);
        Self { factor_type: dtype, result_type: dtype, sizes: [m, n, k], batch: 1, matrices, scale }
    }

    /// The product of a valid call's operands. `None` if BLAS cannot describe them.
    pub(super) fn of([a, b, c]: [&Layout; 3], scale: [f32; 2]) -> Option<Self> {
        let has_types = is_factor_type(a.dtype) && [a.dtype, DType::F32].contains(&c.dtype);
        if !has_types || a.elements() == 0 || c.elements() == 0 {
            return None;
        }
        let (batch_axes, &[m, n]) = c.shape.split_last_chunk()?;
        let matrices = [Matrix::of(a)?, Matrix::of(b)?, Matrix::of(c)?];
        (!matrices[2].transposed).then(|| Self {
            factor_type: a.dtype,
            result_type: c.dtype,
            sizes: [m, n, a.shape[a.rank() - 1]],
            batch: batch_axes.iter().product(),
            matrices,
            scale: scale.map(f32::to_bits),
        })
    }

    /// The factor of the product.
    pub fn alpha(&self) -> f32 {
        f32::from_bits(self.scale[0])
    }

    /// The factor of the old `C`, which is not read for 0.
    pub fn beta(&self) -> f32 {
        f32::from_bits(self.scale[1])
    }

    /// `A`, `B` and `C`, each as `[batch, rows, columns]`.
    pub fn layouts(&self) -> [Layout; 3] {
        let [m, n, k] = self.sizes;
        let layout = |matrix: Matrix, dtype, rows, columns| {
            let (batch_stride, leading) = (matrix.batch_stride as isize, matrix.leading as isize);
            let strides = match matrix.transposed {
                true => vec![batch_stride, 1, leading],
                false => vec![batch_stride, leading, 1],
            };
            Layout { dtype, shape: vec![self.batch, rows, columns], strides, offset: matrix.offset }
        };
        let [a, b, c] = self.matrices;
        [
            layout(a, self.factor_type, m, k),
            layout(b, self.factor_type, k, n),
            layout(c, self.result_type, m, n),
        ]
    }
}

impl Matrix {
    fn of(layout: &Layout) -> Option<Self> {
        let first = layout.rank() - 2;
        let axis = |axis: usize| (layout.shape[axis], layout.strides[axis]);
        let (rows, columns) = (axis(first), axis(first + 1));
        let (transposed, leading, lines) = match leading_dimension(rows, columns) {
            Some(leading) => (false, leading, rows.0),
            None => (true, leading_dimension(columns, rows)?, columns.0),
        };
        let batch = layout.permuted(&Vec::from_iter(0..first)).coalesced();
        let batch_stride = match batch.shape[..] {
            [1] => leading * lines,
            [_] => usize::try_from(batch.strides[0]).ok()?,
            _ => return None,
        };
        Some(Self { transposed, leading, batch_stride, offset: layout.offset })
    }
}

/// Whether a [`Product`] can have factors of this type.
pub(crate) fn is_factor_type(dtype: DType) -> bool {
    matches!(dtype, DType::F32 | DType::F16 | DType::BF16)
}

/// The distance between lines that run along the `inner` axis, if each is contiguous and they do
/// not overlap. An axis is its length and its stride, which means nothing for a length of 1.
fn leading_dimension(outer: (usize, isize), inner: (usize, isize)) -> Option<usize> {
    let leading = if outer.0 == 1 { inner.0 } else { usize::try_from(outer.1).ok()? };
    ((inner.0 == 1 || inner.1 == 1) && leading >= inner.0).then_some(leading)
}
