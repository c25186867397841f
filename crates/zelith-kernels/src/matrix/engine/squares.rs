//! Sums with squares of 4 by 4 in each lane, which need no exchange between lanes.

use zelith_ir::{Element, Pointer, Value, Variable};

use super::{Sums, along_depth};
use crate::matrix::local::Tile;
use crate::recorder::{Index, Recorder, div_rem};

const SIDE: usize = 4;

/// The lanes' squares side by side, as near to a square as they come.
pub(super) fn piece(lanes: usize) -> [usize; 2] {
    let down = 1 << (lanes.ilog2() / 2);
    [SIDE * down, SIDE * lanes / down]
}

pub(super) struct SquareSums<'k> {
    k: &'k Recorder,
    /// The corner of this lane's square within each piece.
    corner: [Index<'k>; 2],
    /// This lane's sums, by its own rows and columns.
    sums: Vec<Vec<Variable<'k>>>,
}

impl<'k> SquareSums<'k> {
    pub fn new(k: &'k Recorder, element: Element, size: [usize; 2]) -> Self {
        let piece = piece(k.subgroup_size());
        let (row, column) = div_rem(k.lane(), piece[1] / SIDE);
        let [down, across] = [0, 1].map(|axis| SIDE * size[axis] / piece[axis]);
        let line = |_| (0..across).map(|_| k.variable(k.integer(element, 0))).collect();
        Self { k, corner: [row * SIDE, column * SIDE], sums: (0..down).map(line).collect() }
    }

    /// Visits the rows of this lane's square of a piece, each with its address.
    fn each_row(
        &self,
        piece: [usize; 2],
        memory: Pointer<'k>,
        pitch: usize,
        visit: impl Fn(&[Variable<'k>], Pointer<'k>),
    ) {
        let mine = memory.at(self.corner[0] * pitch + self.corner[1]);
        for (row, sums) in self.sums[piece[0] * SIDE..][..SIDE].iter().enumerate() {
            visit(&sums[piece[1] * SIDE..][..SIDE], mine.at(row * pitch));
        }
    }
}

impl<'k> Sums<'k> for SquareSums<'k> {
    fn piece(&self) -> [usize; 2] {
        piece(self.k.subgroup_size())
    }

    fn pieces(&self) -> [usize; 2] {
        [self.sums.len() / SIDE, self.sums[0].len() / SIDE]
    }

    fn multiplier<'a>(&'a self, tiles: [Tile<'k, 'a>; 2], depth: usize) -> Box<dyn Fn() + 'a> {
        Box::new(move || {
            let (piece, pieces) = (self.piece(), self.pieces());
            let mine = [0, 1].map(|side| tiles[side].from([self.corner[side], self.k.fixed(0)]));
            along_depth(
                self.k,
                mine,
                [depth, 1, SIDE * SIDE * pieces[0] * pieces[1]],
                |tiles, at| {
                    let [left, right] = [0, 1].map(|side| -> Vec<Value> {
                        let read =
                            |i: usize| tiles[side].at([i * piece[side], at]).load_vector(SIDE);
                        (0..pieces[side]).map(read).flat_map(Value::components).collect()
                    });
                    for (sums, &a) in self.sums.iter().zip(&left) {
                        sums.iter()
                            .zip(&right)
                            .for_each(|(sum, &b)| sum.update(|sum| a.mul_add(b, sum)));
                    }
                },
            );
        })
    }

    fn spill(&self, piece: [usize; 2], to: Pointer<'k>, pitch: usize) {
        self.each_row(piece, to, pitch, |sums, to| {
            to.store(self.k.vector(&sums.iter().map(|sum| sum.get()).collect::<Vec<_>>()));
        });
    }

    fn reload(&self, piece: [usize; 2], from: Pointer<'k>, pitch: usize) {
        self.each_row(piece, from, pitch, |sums, from| {
            sums.iter().zip(from.load_vector(SIDE).components()).for_each(|(sum, x)| sum.set(x));
        });
    }
}
