//! Sums in cooperative matrices.

use std::ops::Range;

use zelith_ir::{Accumulator, MatrixShape, Order, Pointer};
use zelith_ops::DType;

use super::{LEFT, RIGHT, Sums, along_depth, format};
use crate::matrix::local::Tile;
use crate::matrix::source::{DEPTH, OUTER};
use crate::recorder::Recorder;

/// The most that are in registers at once.
const RIGHT_FRAGMENTS: usize = 8;

pub(super) struct CooperativeSums<'k> {
    k: &'k Recorder,
    cell: [usize; 2],
    piece: [usize; 2],
    cells: Vec<Vec<Accumulator<'k>>>,
}

impl<'k> CooperativeSums<'k> {
    pub fn new(k: &'k Recorder, dtype: DType, size: [usize; 2], piece: [usize; 2]) -> Self {
        let cell = k.target().cooperative_matrix.map_or(piece, |MatrixShape { m, n }| [m, n]);
        let row = |_| (0..size[1] / cell[1]).map(|_| k.accumulator(format(dtype))).collect();
        Self { k, cell, piece, cells: (0..size[0] / cell[0]).map(row).collect() }
    }

    /// The cells of a piece, which is one cell high, each with its address.
    fn cells_of(
        &self,
        piece: [usize; 2],
        memory: Pointer<'k>,
    ) -> impl Iterator<Item = (Accumulator<'k>, Pointer<'k>)> {
        let across = self.piece[1] / self.cell[1];
        let cells = self.cells[piece[0]][piece[1] * across..][..across].iter().enumerate();
        cells.map(move |(i, &cell)| (cell, memory.at(i * self.cell[1])))
    }
}

impl<'k> Sums<'k> for CooperativeSums<'k> {
    fn piece(&self) -> [usize; 2] {
        self.piece
    }

    fn pieces(&self) -> [usize; 2] {
        [self.cells.len(), self.cells[0].len() * self.cell[1] / self.piece[1]]
    }

    fn multiplier<'a>(&'a self, tiles: [Tile<'k, 'a>; 2], depth: usize) -> Box<dyn Fn() + 'a> {
        Box::new(move || {
            let counts = [self.cells.len(), self.cells[0].len()];
            let stride = self.k.cooperative_depth(format(tiles[LEFT].layout.dtype));
            along_depth(self.k, tiles, [depth, stride, 16 * counts[0] * counts[1]], |tiles, at| {
                let fragments = |side: usize, cells: Range<usize>| -> Vec<_> {
                    let (layout, row_axis) = (tiles[side].layout, [DEPTH, OUTER][side]);
                    let (order, pitch) = match layout.lines {
                        Some((axis, pitch)) if axis == row_axis => (Order::RowMajor, pitch),
                        Some((_, pitch)) => (Order::ColumnMajor, pitch),
                        None if side == LEFT => (Order::RowMajor, stride),
                        None => (Order::Packed, self.cell[RIGHT] * 4 / layout.dtype.size()),
                    };
                    let load = if side == LEFT { Pointer::load_left } else { Pointer::load_right };
                    let fragment = |i: usize| {
                        load(
                            tiles[side].at([i * self.cell[side], at]),
                            format(layout.dtype),
                            order,
                            pitch,
                        )
                    };
                    cells.map(fragment).collect()
                };
                let left = fragments(LEFT, 0..counts[LEFT]);
                for first in (0..counts[RIGHT]).step_by(RIGHT_FRAGMENTS) {
                    let right = fragments(RIGHT, first..counts[RIGHT].min(first + RIGHT_FRAGMENTS));
                    for (column, b) in (first..).zip(right) {
                        for (cells, &a) in self.cells.iter().zip(&left) {
                            cells[column].add_product(a, b);
                        }
                    }
                }
            });
        })
    }

    fn spill(&self, piece: [usize; 2], to: Pointer<'k>, pitch: usize) {
        self.cells_of(piece, to).for_each(|(cell, to)| cell.store(to, pitch));
    }

    fn reload(&self, piece: [usize; 2], from: Pointer<'k>, pitch: usize) {
        self.cells_of(piece, from).for_each(|(cell, from)| cell.load(from, pitch));
    }
}
