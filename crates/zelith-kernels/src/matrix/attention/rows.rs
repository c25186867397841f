//! The softmax for an engine whose sums must pass through local memory. Each lane takes a stretch
//! of one row there.

use std::ops::Range;

use zelith_ir::Pointer;

use super::bounds::Band;
use super::job::Attending;
use super::softmax::{Softmax, Spread};
use crate::matrix::engine::Sums;
use crate::matrix::local::Tile;
use crate::matrix::sink::scratch_pitch;
use crate::recorder::{Float, Index, Recorder, div_rem};

/// A sub-group has scores of `queries` by `keys`, and sums of `queries` by `columns`.
#[derive(Clone, Copy)]
pub(super) struct Shape {
    pub queries: usize,
    pub keys: usize,
    pub columns: usize,
}

/// A sub-group's queries.
pub(super) struct Rows<'k> {
    k: &'k Recorder,
    shape: Shape,
    head: [Index<'k>; 2],
    /// This lane's row, and which stretch of the row it takes.
    row: Index<'k>,
    stretch: Index<'k>,
    stretches: usize,
    /// Holds a tile of scores, or a part of the sums that is no wider.
    scratch: Pointer<'k>,
    /// How many the head has.
    queries: Index<'k>,
    softmax: Softmax<'k>,
}

impl<'k> Rows<'k> {
    pub fn new(
        k: &'k Recorder,
        job: &Attending,
        shape: Shape,
        head: [Index<'k>; 2],
        scratch: Pointer<'k>,
    ) -> Self {
        let (stretch, row) = div_rem(k.lane(), shape.queries);
        let (stretches, queries) = (k.subgroup_size() / shape.queries, k.size(job.extent()[1]));
        let softmax = Softmax::new(k, job, Spread::Stretches(shape.queries));
        Self { k, shape, head, row, stretch, stretches, scratch, queries, softmax }
    }

    /// The columns of the sums, in the parts that the scratch memory holds at once.
    fn parts(&self) -> impl Iterator<Item = Range<usize>> {
        let len = self.shape.keys.min(self.shape.columns);
        (0..self.shape.columns).step_by(len).map(move |first| first..first + len)
    }

    /// Visits the pieces of some columns, each with its place in the scratch memory and the pitch.
    fn each_piece(
        &self,
        sums: &dyn Sums<'k>,
        columns: &Range<usize>,
        visit: impl Fn([usize; 2], Pointer<'k>, usize),
    ) {
        let (piece, pitch) = (sums.piece(), scratch_pitch(columns.len()));
        for row in 0..sums.pieces()[0] {
            for column in columns.clone().step_by(piece[1]) {
                let place = self.scratch.at(row * piece[0] * pitch + column - columns.start);
                visit([row, column / piece[1]], place, pitch);
            }
        }
        self.k.subgroup_barrier();
    }

    /// Moves some columns to the scratch memory. Gives this lane's stretch.
    fn spill(&self, sums: &dyn Sums<'k>, columns: &Range<usize>) -> Pointer<'k, f32> {
        self.each_piece(sums, columns, |piece, to, pitch| sums.spill(piece, to, pitch));
        let (pitch, len) = (scratch_pitch(columns.len()), columns.len() / self.stretches);
        self.scratch.at(self.row * pitch + self.stretch * len).cast()
    }

    fn reload(&self, sums: &dyn Sums<'k>, columns: &Range<usize>) {
        self.k.subgroup_barrier();
        self.each_piece(sums, columns, |piece, from, pitch| sums.reload(piece, from, pitch));
    }

    /// Turns the tile of scores from a query and a key on into weights, and keeps the sums on the
    /// same scale.
    pub fn weigh(
        &self,
        band: Band<'k>,
        [first_query, key]: [Index<'k>; 2],
        [scores, sums]: [&dyn Sums<'k>; 2],
        weights: Tile<'k, '_>,
    ) {
        let (k, count) = (self.k, self.shape.keys / self.stretches);
        let mine = self.spill(scores, &(0..self.shape.keys));
        let products: Vec<_> =
            (0..count).step_by(4).flat_map(|i| mine.at(i).load_vector(4).components()).collect();
        k.subgroup_barrier();
        let (query, key) =
            ((first_query + self.row).min(self.queries - 1), key + self.stretch * count);
        let row = self.softmax.with_mask(&products, [self.head[0], self.head[1], query, key]);
        let span = band.seen_by(query);
        let weighed = self.softmax.weigh(
            &vec![row],
            span.cuts(key, count),
            || vec![span.holds_each(key, count)],
            |factors| self.rescale(sums, factors[0]),
        );
        let mine = weights.from([self.row, self.stretch * count]);
        mine.store_row(&weighed[0]);
        k.subgroup_barrier();
    }

    fn rescale(&self, sums: &dyn Sums<'k>, factor: Float<'k>) {
        for columns in self.parts() {
            let mine = self.spill(sums, &columns);
            self.k.for_range(0, columns.len() / self.stretches, 4, |i| {
                mine.at(i).store(mine.at(i).load_vector(4) * factor);
            });
            self.reload(sums, &columns);
        }
    }

    /// Divides the sums by their rows' totals, with neighbouring lanes on neighbouring columns.
    pub fn write(&self, job: &Attending, sums: &dyn Sums<'k>, corner: [Index<'k>; 2]) {
        let (k, total) = (self.k, self.softmax.total());
        let factor = job.reciprocal(k, self.head, total, || self.softmax.reference());
        let len = k.size(job.value_size());
        let (output, width) = (k.writing(&job.output), job.output.widest_vector(3, 4));
        for columns in self.parts() {
            self.each_piece(sums, &columns, |piece, to, pitch| sums.spill(piece, to, pitch));
            k.for_range(
                0,
                self.shape.queries * columns.len(),
                k.subgroup_size() * width,
                |first| {
                    let (row, column) = div_rem(first + k.lane() * width, columns.len());
                    let place = self.scratch.at(row * scratch_pitch(columns.len()) + column);
                    let values = place.load_vector(width) * k.shuffle(factor, row).dynamic();
                    let row_total = job.has_guard().then(|| k.shuffle(total, row));
                    let (query, column) = (corner[0] + row, corner[1] + columns.start + column);
                    k.when(query.less(self.queries) & column.less(len), || {
                        let mut values = values.components();
                        if let Some(total) = row_total {
                            values
                                .iter_mut()
                                .for_each(|x| *x = job.guarded(x.typed(), total).dynamic());
                        }
                        output.store(&[self.head[0], self.head[1], query, column], &values);
                    });
                },
            );
            k.subgroup_barrier();
        }
    }
}
