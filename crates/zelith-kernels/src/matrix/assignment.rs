//! A work-group's share of a product.

use crate::recorder::Index;

/// The tile that a work-group computes.
pub(super) struct Assignment<'k> {
    /// Which part of the depth.
    pub part: Index<'k>,
    pub batch: Vec<Index<'k>>,
    /// Its first row and column.
    pub origin: [Index<'k>; 2],
}
