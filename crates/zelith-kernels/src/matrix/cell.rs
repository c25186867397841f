//! How the bridge spreads a cooperative matrix over the lanes of an NVIDIA card.
//!
//! A lane has four columns in each of two rows, and shares those rows with three neighbours. Its
//! first element lies in row `lane / 4` and column `2 (lane % 4)`. Places are counted from there.

use zelith_ir::{Family, Target};

pub(super) const LANES: usize = 32;
/// The side of a cooperative matrix, and the rows of it that the lanes hold at once.
pub(super) const CELL: usize = 16;
pub(super) const HALF: usize = CELL / 2;
/// The lanes that share a row.
pub(super) const SHARERS: usize = LANES / HALF;
/// Which of a lane's elements lie in its upper and in its lower row, and their columns.
pub(super) const ROWS: [[usize; 4]; 2] = [[0, 1, 4, 5], [2, 3, 6, 7]];
pub(super) const COLUMNS: [usize; 4] = [0, 1, 8, 9];

/// Whether `target` has cooperative matrices that are spread in this way.
pub(super) fn is_known(target: &Target) -> bool {
    target.family == Family::Nvidia && target.cooperative_matrix.is_some()
}

/// The row and column of one of a lane's elements.
pub(super) fn place_of(element: usize) -> [usize; 2] {
    let nth = ROWS.as_flattened().iter().position(|&it| it == element).expect("one of eight");
    [nth / COLUMNS.len() * HALF, COLUMNS[nth % COLUMNS.len()]]
}
