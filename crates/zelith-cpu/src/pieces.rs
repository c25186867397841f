//! Cuts a length into pieces.

use std::ops::Range;

/// `0..len` in pieces of at most `size`.
pub fn pieces(len: usize, size: usize) -> impl Iterator<Item = Range<usize>> + Clone {
    (0..len).step_by(size).map(move |start| start..len.min(start + size))
}

/// `count` stretches of `len`, one after another, each in pieces of at most `size`.
pub(crate) fn pieces_of_each(
    count: usize,
    len: usize,
    size: usize,
) -> impl Iterator<Item = Range<usize>> {
    (0..count).flat_map(move |index| {
        pieces(len, size).map(move |piece| index * len + piece.start..index * len + piece.end)
    })
}
