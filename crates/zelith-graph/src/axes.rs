//! The numbering and ordering of axes.

use std::cmp::Reverse;

use zelith_ops::Layout;

use crate::Result;
use crate::error::{invalid, require};

/// The order that undoes `order`.
pub(crate) fn inverse(order: &[usize]) -> Vec<usize> {
    let mut inverse = vec![0; order.len()];
    order.iter().enumerate().for_each(|(place, &axis)| inverse[axis] = place);
    inverse
}

/// The axis with this number, where a negative one counts from the last.
pub fn axis_of(axis: isize, rank: usize) -> Result<usize> {
    let from_start = if axis < 0 { rank.checked_add_signed(axis) } else { Some(axis as usize) };
    from_start
        .filter(|&axis| axis < rank)
        .ok_or_else(|| invalid!("a tensor with {rank} axes has no axis {axis}"))
}

pub(crate) fn axes_of(axes: &[isize], rank: usize) -> Result<Vec<usize>> {
    let mut found = axes.iter().map(|&axis| axis_of(axis, rank)).collect::<Result<Vec<_>>>()?;
    found.sort_unstable();
    require!(found.is_sorted_by(|a, b| a < b), "the axes {axes:?} name one axis twice");
    Ok(found)
}

/// The axes of `layout` from the largest stride to the smallest.
pub(crate) fn memory_order(layout: &Layout) -> Vec<usize> {
    let mut order: Vec<usize> = (0..layout.rank()).collect();
    order.sort_by_key(|&axis| Reverse(layout.strides[axis]));
    order
}
