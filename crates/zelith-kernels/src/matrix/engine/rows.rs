//! Sums with a row in each lane, for the multiply-accumulate of eight lanes.
//!
//! There a block read of a fragment takes two messages and a vector read only one. Multiplying the
//! transposes makes each lane's share of both operands contiguous, as they are usually staged.

use zelith_ir::{Element, Pointer, Variable};

use super::{LEFT, RIGHT, Sums, format};
use crate::matrix::local::Tile;
use crate::recorder::Recorder;

/// The lanes, and the rows and columns of a cell.
pub(super) const SIDE: usize = 8;

pub(super) struct RowSums<'k> {
    k: &'k Recorder,
    piece: [usize; 2],
    cells: Vec<Vec<Variable<'k>>>,
}

impl<'k> RowSums<'k> {
    pub fn new(k: &'k Recorder, element: Element, size: [usize; 2], piece: [usize; 2]) -> Self {
        let zero = k.integer(element, 0).splat(SIDE);
        let row = |_| (0..size[1] / SIDE).map(|_| k.variable(zero)).collect();
        Self { k, piece, cells: (0..size[0] / SIDE).map(row).collect() }
    }

    /// Visits a piece's cells, each with the addresses of the two halves of this lane's row.
    fn each_cell(
        &self,
        piece: [usize; 2],
        memory: Pointer<'k>,
        pitch: usize,
        visit: impl Fn(Variable<'k>, [Pointer<'k>; 2]),
    ) {
        let (mine, across) = (memory.at(self.k.lane() * pitch), self.piece[1] / SIDE);
        for (i, &cell) in self.cells[piece[0]][piece[1] * across..][..across].iter().enumerate() {
            visit(cell, [0, SIDE / 2].map(|half| mine.at(i * SIDE + half)));
        }
    }
}

impl<'k> Sums<'k> for RowSums<'k> {
    fn piece(&self) -> [usize; 2] {
        self.piece
    }

    fn pieces(&self) -> [usize; 2] {
        [self.cells.len(), self.cells[0].len() * SIDE / self.piece[1]]
    }

    fn multiplier<'a>(&'a self, tiles: [Tile<'k, 'a>; 2], depth: usize) -> Box<dyn Fn() + 'a> {
        let (k, counts) = (self.k, [self.cells.len(), self.cells[0].len()]);
        let formats = [RIGHT, LEFT].map(|side| format(tiles[side].layout.dtype));
        let addresses = |at| {
            [LEFT, RIGHT].map(|side| -> Vec<Pointer<u32>> {
                (0..counts[side])
                    .map(|i| tiles[side].share([SIDE * i, at], 4 * SIDE).cast())
                    .collect()
            })
        };
        let steps: Vec<_> = (0..depth).step_by(formats[0].depth()).map(addresses).collect();
        Box::new(move || {
            for addresses in &steps {
                let [left, right] = addresses.each_ref().map(|addresses| -> Vec<_> {
                    addresses.iter().map(|words| words.load_vector(SIDE)).collect()
                });
                for (cells, &rows) in self.cells.iter().zip(&left) {
                    for (cell, &columns) in cells.iter().zip(&right) {
                        cell.update(|sums| k.multiply_accumulate(formats, columns, rows, sums));
                    }
                }
            }
        })
    }

    fn spill(&self, piece: [usize; 2], to: Pointer<'k>, pitch: usize) {
        self.each_cell(piece, to, pitch, |cell, halves| {
            let sums = cell.get().components();
            halves
                .into_iter()
                .zip(sums.chunks(SIDE / 2))
                .for_each(|(to, half)| to.store(self.k.vector(half)));
        });
    }

    fn reload(&self, piece: [usize; 2], from: Pointer<'k>, pitch: usize) {
        self.each_cell(piece, from, pitch, |cell, halves| {
            cell.set(
                self.k.vector(&halves.map(|half| half.load_vector(SIDE / 2).components()).concat()),
            );
        });
    }
}
