//! How Level Zero gives a list.

/// Calls `ask` for the count, with a null list, and then for so many items.
///
/// Room is allocated for whatever count it leaves, so it should refuse an absurd one.
pub fn count_then_fill<T: Clone + Default, E>(
    mut ask: impl FnMut(&mut u32, *mut T) -> Result<(), E>,
) -> Result<Vec<T>, E> {
    let mut count = 0;
    ask(&mut count, std::ptr::null_mut())?;
    let mut items = vec![T::default(); count as usize];
    if !items.is_empty() {
        ask(&mut count, items.as_mut_ptr())?;
        items.truncate(count as usize);
    }
    Ok(items)
}
