//! Views of views.

use std::collections::HashMap;

use zelith_ops::Layout;

use crate::view::{TensorId, View};

/// The layout that selects from `inner` what `outer` selects from a row-major copy of it.
///
/// It exists when no step of `outer` carries from one axis of `inner` into the next.
pub(super) fn compose(outer: &Layout, inner: &Layout) -> Option<Layout> {
    if outer.elements() == 0 {
        return None;
    }
    let inner = inner.coalesced();
    let index_of = |mut flat: usize| {
        let mut index = vec![0; inner.rank()];
        for axis in (1..inner.rank()).rev() {
            (index[axis], flat) = (flat % inner.shape[axis], flat / inner.shape[axis]);
        }
        index[0] = flat;
        index
    };
    let distance = |index: &[usize]| -> isize {
        index.iter().zip(&inner.strides).map(|(&steps, stride)| steps as isize * stride).sum()
    };
    let start = index_of(outer.offset);
    let (mut lowest, mut highest) = (start.clone(), start.clone());
    let mut strides = vec![0; outer.rank()];
    for (axis, &len) in outer.shape.iter().enumerate().filter(|(_, len)| **len > 1) {
        let (stride, step) = (outer.strides[axis], index_of(outer.strides[axis].unsigned_abs()));
        for (inner_axis, reach) in step.iter().map(|steps| steps * (len - 1)).enumerate() {
            if stride < 0 {
                lowest[inner_axis] = lowest[inner_axis].checked_sub(reach)?;
            } else {
                highest[inner_axis] += reach;
            }
        }
        strides[axis] = stride.signum() * distance(&step);
    }
    highest.iter().zip(&inner.shape).all(|(highest, len)| highest < len).then(|| Layout {
        dtype: inner.dtype,
        shape: outer.shape.clone(),
        strides,
        offset: inner.offset.wrapping_add_signed(distance(&start)),
    })
}

/// Has `view` read from where its tensor has `moved`, if it has and strides can say so.
pub(super) fn redirect(view: &mut View, moved: &HashMap<TensorId, View>) {
    if let Some(moved) = moved.get(&view.tensor)
        && let Some(layout) = compose(&view.layout, &moved.layout)
    {
        *view = moved.with(layout);
    }
}
