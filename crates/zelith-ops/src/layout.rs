//! Where a tensor's elements lie in a buffer.

use crate::DType;

/// The most elements in one tensor or iteration space: kernels index with 32 bits.
pub const MAX_ELEMENTS: usize = i32::MAX as usize;

/// The most axes of one tensor or iteration space.
pub const MAX_RANK: usize = 16;

/// A strided view of a buffer: element `i` lies at `offset + Σ i[axis] · strides[axis]`.
///
/// A stride of zero broadcasts and a negative one reverses. Buffers start on 256-byte boundaries.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Layout {
    /// The type of the elements.
    pub dtype: DType,
    /// The length of each axis.
    pub shape: Vec<usize>,
    /// The step along each axis, in elements.
    pub strides: Vec<isize>,
    /// The position of the first element, in elements.
    pub offset: usize,
}

impl Layout {
    /// A row-major layout with no gaps.
    pub fn contiguous(dtype: DType, shape: &[usize]) -> Self {
        let mut strides = vec![1isize; shape.len()];
        for axis in (1..shape.len()).rev() {
            strides[axis - 1] = strides[axis].saturating_mul(shape[axis].max(1) as isize);
        }
        Self { dtype, shape: shape.to_vec(), strides, offset: 0 }
    }

    /// The number of axes.
    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    /// The number of elements, counting broadcast ones each time.
    pub fn elements(&self) -> usize {
        self.shape.iter().fold(1, |count, &len| count.saturating_mul(len))
    }
}
