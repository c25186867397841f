//! A work-group's share of a product, and a sub-group's share of that.

use crate::recorder::{Index, Recorder, div_rem};

/// The tile that a work-group computes.
pub(super) struct Assignment<'k> {
    /// Which part of the depth.
    pub part: Index<'k>,
    pub batch: Vec<Index<'k>>,
    /// Its first row and column.
    pub origin: [Index<'k>; 2],
}

/// This sub-group's row and column in a grid that is `across` wide, and its slice of the depth.
/// Those that share a place in the grid are neighbours.
pub(super) fn subgroup_place(k: &Recorder, across: usize, slices: usize) -> [Index<'_>; 3] {
    let (team, slice) = div_rem(k.subgroup_id(), slices);
    let (row, column) = div_rem(team, across);
    [row, column, slice]
}
