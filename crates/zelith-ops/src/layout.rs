//! Where a tensor's elements lie in a buffer.

use crate::DType;

/// The most elements in one tensor or iteration space: kernels index with 32 bits.
pub const MAX_ELEMENTS: usize = i32::MAX as usize;

/// The most axes of one tensor or iteration space.
pub const MAX_RANK: usize = 16;

/// The product of the lengths. It saturates, so that an absurd shape passes no limit.
pub fn element_count(shape: &[usize]) -> usize {
    shape.iter().fold(1, |count, &len| count.saturating_mul(len))
}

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
        element_count(&self.shape)
    }

    /// The bytes of all its [`elements`](Self::elements) with no gaps between them. It saturates.
    pub fn packed_bytes(&self) -> usize {
        self.elements().saturating_mul(self.dtype.size())
    }

    /// Whether the elements follow one another in row-major order, starting at `offset`.
    pub fn is_contiguous(&self) -> bool {
        let mut expected = 1isize;
        for (&len, &stride) in self.shape.iter().zip(&self.strides).rev() {
            if len > 1 && stride != expected {
                return self.elements() == 0;
            }
            expected = expected.saturating_mul(len as isize);
        }
        true
    }

    /// How many bytes a buffer needs to hold every element, or `None` if one lies before its
    /// start or beyond any address.
    pub fn required_bytes(&self) -> Option<usize> {
        if self.elements() == 0 {
            return Some(0);
        }
        let (mut first, mut last) = (self.offset, self.offset);
        for (&len, &stride) in self.shape.iter().zip(&self.strides) {
            let reach = (len - 1).checked_mul(stride.unsigned_abs())?;
            if stride < 0 {
                first = first.checked_sub(reach)?;
            } else {
                last = last.checked_add(reach)?;
            }
        }
        last.checked_add(1)?.checked_mul(self.dtype.size())
    }

    /// Whether each axis steps over all those with smaller strides, so that no two elements meet.
    pub fn is_disjoint(&self) -> bool {
        let mut axes: Vec<_> =
            self.strides.iter().map(|s| s.unsigned_abs()).zip(&self.shape).collect();
        axes.retain(|&(_, &len)| len > 1);
        axes.sort_unstable();
        let mut reach = 0usize;
        self.elements() == 0
            || axes.into_iter().all(|(stride, len)| {
                let clear = stride > reach;
                reach = reach.saturating_add(stride.saturating_mul(len - 1));
                clear
            })
    }

    /// The view whose axis `i` is this one's `axes[i]`. An axis left out stays at position 0.
    pub fn permuted(&self, axes: &[usize]) -> Self {
        let shape = axes.iter().map(|&axis| self.shape[axis]).collect();
        let strides = axes.iter().map(|&axis| self.strides[axis]).collect();
        Self { shape, strides, ..*self }
    }

    /// The view of `len` positions along `axis`, from `start` and `step` apart.
    pub fn sliced(&self, axis: usize, start: usize, len: usize, step: isize) -> Self {
        let mut view = self.clone();
        view.shape[axis] = len;
        if len > 0 {
            view.offset = self.offset.wrapping_add_signed(start as isize * self.strides[axis]);
        }
        if len > 1 {
            view.strides[axis] *= step;
        }
        view
    }

    /// The view that repeats this one to fill `shape` by NumPy's rules, if they allow it.
    pub fn broadcast(&self, shape: &[usize]) -> Option<Self> {
        let added = shape.len().checked_sub(self.rank())?;
        let mut strides = vec![0; shape.len()];
        for (axis, &len) in self.shape.iter().enumerate() {
            if len == shape[added + axis] {
                strides[added + axis] = self.strides[axis];
            } else if len != 1 {
                return None;
            }
        }
        Some(Self { shape: shape.to_vec(), strides, ..*self })
    }

    /// The same elements in the same order, with as few axes as strides allow and at least one.
    pub fn coalesced(&self) -> Self {
        if self.elements() == 0 {
            return Self::contiguous(self.dtype, &[0]);
        }
        let (mut shape, mut strides) = (vec![1], vec![1isize]);
        for (&len, &stride) in self.shape.iter().zip(&self.strides).filter(|(len, _)| **len != 1) {
            let last = shape.len() - 1;
            if shape[last] == 1 || strides[last] == stride.wrapping_mul(len as isize) {
                shape[last] *= len;
                strides[last] = stride;
            } else {
                shape.push(len);
                strides.push(stride);
            }
        }
        Self { shape, strides, ..*self }
    }

    /// The same elements in the same order under `shape`, if strides can say that.
    pub fn reshaped(&self, shape: &[usize]) -> Option<Self> {
        let mut view = Self::contiguous(self.dtype, shape);
        if view.elements() != self.elements() {
            return None;
        }
        if view.elements() == 0 {
            return Some(view);
        }
        view.offset = self.offset;
        let merged = self.coalesced();
        let mut runs = merged.shape.iter().copied().zip(merged.strides.iter().copied()).rev();
        let (mut left, mut stride) = runs.next()?;
        for (axis, &len) in shape.iter().enumerate().rev() {
            if left == 1 && len > 1 {
                (left, stride) = runs.next()?;
            }
            if !left.is_multiple_of(len) {
                return None;
            }
            view.strides[axis] = stride;
            left /= len;
            stride *= len as isize;
        }
        Some(view)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn matrix() -> Layout {
        Layout::contiguous(DType::F32, &[4, 6])
    }

    #[test]
    fn reshaping_splits_axes_but_cannot_merge_transposed_ones() {
        let transposed = matrix().permuted(&[1, 0]);
        assert_eq!(transposed.reshaped(&[2, 3, 4]).unwrap().strides, [3, 1, 6]);
        assert_eq!(transposed.reshaped(&[24]), None);
        assert_eq!(transposed.reshaped(&[4, 6]), None);
        assert!(matrix().reshaped(&[3, 1, 8]).unwrap().is_contiguous());
    }

    #[test]
    fn required_bytes_follow_negative_strides() {
        let reversed = matrix().sliced(0, 2, 3, -1);
        assert_eq!(reversed.required_bytes(), Some(3 * 6 * 4));
        assert_eq!(Layout { offset: 0, ..reversed }.required_bytes(), None);
    }

    #[test]
    fn broadcast_views_overlap() {
        assert!(matrix().permuted(&[1, 0]).sliced(0, 5, 2, -3).is_disjoint());
        assert!(!matrix().broadcast(&[2, 4, 6]).unwrap().is_disjoint());
        assert_eq!(matrix().broadcast(&[5, 6]), None);
    }
}
