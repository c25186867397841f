//! Sums with a column in each lane, as Intel's hardware likes them.

use zelith_ir::{Element, MatrixFormat, Pointer, Value, Variable};

use super::{LEFT, RIGHT, Sums, along_depth, format_of};
use crate::matrix::local::Tile;
use crate::recorder::Recorder;

pub(in crate::matrix) struct ColumnSums<'k> {
    k: &'k Recorder,
    piece: [usize; 2],
    /// The rows in one cell: 8 for matrix instructions, else 1. A cell is a sub-group wide.
    height: usize,
    cells: Vec<Vec<Variable<'k>>>,
}

impl<'k> ColumnSums<'k> {
    pub fn new(
        k: &'k Recorder,
        element: Element,
        size: [usize; 2],
        piece: [usize; 2],
        height: usize,
    ) -> Self {
        let zero = k.integer(element, 0).splat(height);
        let row = |_| (0..size[1] / k.subgroup_size()).map(|_| k.variable(zero)).collect();
        Self { k, piece, height, cells: (0..size[0] / height).map(row).collect() }
    }

    pub fn cell(&self, row: usize, column: usize) -> Variable<'k> {
        self.cells[row][column]
    }

    /// One matrix instruction for each cell, given the operands of each row and column of cells
    /// from the first on.
    pub fn add_fragments(
        &self,
        formats: [MatrixFormat; 2],
        left: &[Value<'k>],
        right: &[Value<'k>],
        [first_row, first_column]: [usize; 2],
    ) {
        // Consecutive instructions that share their right operand issue back to back.
        for (column, &b) in (first_column..).zip(right) {
            for (cells, &a) in self.cells[first_row..].iter().zip(left) {
                cells[column].update(|c| self.k.multiply_accumulate(formats, a, b, c));
            }
        }
    }

    fn multiply_matrices(
        &self,
        tiles: [Tile<'k, '_>; 2],
        formats: [MatrixFormat; 2],
        depth: usize,
    ) {
        let (lanes, [down, across]) = (self.k.subgroup_size(), self.counts());
        along_depth(self.k, tiles, [depth, formats[0].depth(), 16 * down * across], |tiles, at| {
            let left = |i| tiles[LEFT].at([8 * i, at]).cast_to(Element::U16).block_read(8);
            let right = |i| tiles[RIGHT].at([lanes * i, at]).cast_to(Element::U32).block_read(8);
            let (left, right): (Vec<_>, Vec<_>) =
                ((0..down).map(left).collect(), (0..across).map(right).collect());
            self.add_fragments(formats, &left, &right, [0, 0]);
        });
    }

    fn multiply_by_shuffles(&self, tiles: [Tile<'k, '_>; 2], depth: usize) {
        let (k, lanes, [down, across]) = (self.k, self.k.subgroup_size(), self.counts());
        // Unrolled integer sums get reordered until all of their products are held at once.
        let cost = if tiles[LEFT].layout.dtype.is_float() { 4 * down * across } else { usize::MAX };
        along_depth(k, tiles, [depth, 1, cost], |tiles, at| {
            let left = self.spread_over_lanes(tiles[LEFT].at([0, at]), down / lanes);
            let right = self.spread_over_lanes(tiles[RIGHT].at([0, at]), across);
            for (row, cells) in self.cells.iter().enumerate() {
                let a = k.broadcast(left[row / lanes], row % lanes);
                cells
                    .iter()
                    .zip(&right)
                    .for_each(|(cell, &b)| cell.update(|sum| a.mul_add(b, sum)));
            }
        });
    }

    /// `count` values for each lane, from as many sub-groups' worth of contiguous elements.
    fn spread_over_lanes(&self, line: Pointer<'k>, count: usize) -> Vec<Value<'k>> {
        if line.element().size() == 4 {
            return line.block_read(count).components();
        }
        let mine = line.at(self.k.lane());
        (0..count).map(|i| mine.at(i * self.k.subgroup_size()).load()).collect()
    }

    fn counts(&self) -> [usize; 2] {
        [self.cells.len(), self.cells[0].len()]
    }

    /// Visits a piece's cells, each with the addresses of this lane's elements of it.
    fn each_cell(
        &self,
        piece: [usize; 2],
        memory: Pointer<'k>,
        pitch: usize,
        visit: impl Fn(Variable<'k>, Vec<Pointer<'k>>),
    ) {
        let (lanes, mine) = (self.k.subgroup_size(), memory.at(self.k.lane()));
        for row in (0..self.piece[0]).step_by(self.height) {
            for column in (0..self.piece[1]).step_by(lanes) {
                let cells = &self.cells[(piece[0] * self.piece[0] + row) / self.height];
                let addresses = (row..row + self.height).map(|row| mine.at(row * pitch + column));
                visit(cells[(piece[1] * self.piece[1] + column) / lanes], addresses.collect());
            }
        }
    }
}

impl<'k> Sums<'k> for ColumnSums<'k> {
    fn piece(&self) -> [usize; 2] {
        self.piece
    }

    fn pieces(&self) -> [usize; 2] {
        let [down, across] = self.counts();
        [down * self.height / self.piece[0], across * self.k.subgroup_size() / self.piece[1]]
    }

    fn multiplier<'a>(&'a self, tiles: [Tile<'k, 'a>; 2], depth: usize) -> Box<dyn Fn() + 'a> {
        Box::new(move || match tiles.map(|tile| format_of(tile.layout.dtype)) {
            [Some(left), Some(right)] => self.multiply_matrices(tiles, [left, right], depth),
            _ => self.multiply_by_shuffles(tiles, depth),
        })
    }

    fn spill(&self, piece: [usize; 2], to: Pointer<'k>, pitch: usize) {
        self.each_cell(piece, to, pitch, |cell, addresses| {
            addresses.into_iter().zip(cell.get().components()).for_each(|(to, x)| to.store(x));
        });
    }

    fn reload(&self, piece: [usize; 2], from: Pointer<'k>, pitch: usize) {
        self.each_cell(piece, from, pitch, |cell, addresses| {
            cell.set(self.k.vector(&addresses.into_iter().map(Pointer::load).collect::<Vec<_>>()));
        });
    }
}
