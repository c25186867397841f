//! Allocations whose size a model chooses. They fail with an error, where a plain `Vec` would end
//! the process.

use bytemuck::Zeroable;

use crate::{Error, Result};

fn out_of_memory<T>(len: usize) -> Error {
    Error::OutOfMemory { bytes: len.saturating_mul(size_of::<T>()) }
}

/// A vector of `len` zeros.
pub fn try_zeros<T: Zeroable>(len: usize) -> Result<Vec<T>> {
    bytemuck::allocation::try_zeroed_vec(len).map_err(|()| out_of_memory::<T>(len))
}

/// Makes room for `more` elements.
pub fn try_reserve<T>(values: &mut Vec<T>, more: usize) -> Result {
    values.try_reserve(more).map_err(|_| out_of_memory::<T>(values.len().saturating_add(more)))
}

/// As [`Iterator::collect`].
pub fn try_collect<T>(items: impl IntoIterator<Item = T>) -> Result<Vec<T>> {
    let (items, mut values) = (items.into_iter(), Vec::new());
    let (least, most) = items.size_hint();
    try_reserve(&mut values, least)?;
    if most == Some(least) {
        values.extend(items);
        return Ok(values);
    }
    for item in items {
        try_reserve(&mut values, 1)?;
        values.push(item);
    }
    Ok(values)
}

/// Gives scratch space the length `len`. What it then holds is unspecified.
pub(crate) fn try_resize<T: Zeroable + Clone>(scratch: &mut Vec<T>, len: usize) -> Result {
    if len > scratch.capacity() {
        *scratch = try_zeros(len)?;
    } else {
        scratch.resize(len, T::zeroed());
    }
    Ok(())
}

/// Fails unless `bytes` could be allocated now. For work that goes on to make many small
/// allocations, none of which can fail gracefully.
pub fn require_room(bytes: usize) -> Result {
    let mut probe = Vec::<u8>::new();
    try_reserve(&mut probe, bytes)?;
    // An allocation that nothing sees may be optimised away.
    std::hint::black_box(&mut probe);
    Ok(())
}
