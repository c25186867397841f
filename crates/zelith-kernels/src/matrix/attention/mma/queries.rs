//! One sub-group's queries, their softmax and their weighted values.

use zelith_ir::{Accumulator, Fragment, MatrixFormat, Order, Pointer};

use super::{RUN, pitch};
use crate::matrix::attention::bounds::Span;
use crate::matrix::attention::job::Attending;
use crate::matrix::attention::softmax::{Softmax, Spread, Table};
use crate::matrix::attention::walk::Walk;
use crate::matrix::cell::{CELL, COLUMNS, HALF, LANES, ROWS, SHARERS};
use crate::matrix::engine::format;
use crate::recorder::{Float, Index, Recorder, div_rem};
use crate::storage;

/// The most elements of a sub-group's queries that stay in registers.
const MAX_HELD: usize = 16 * 128;

pub(super) struct Queries<'k, 'a> {
    k: &'k Recorder,
    job: &'a Attending,
    format: MatrixFormat,
    memory: Pointer<'k>,
    /// Empty if they are read from local memory in each step.
    held: Table<Fragment<'k>>,
    /// This lane's two rows of each 16, and its first column of each 16.
    rows: Vec<[Row<'k>; 2]>,
    column: Index<'k>,
    sums: Table<Accumulator<'k>>,
}

struct Row<'k> {
    /// The sequence, the head and the query, which may lie past the last.
    at: [Index<'k>; 3],
    span: Span<'k>,
    softmax: Softmax<'k>,
}

impl<'k, 'a> Queries<'k, 'a> {
    /// Reads `count` rows of the work-group's block.
    pub fn new(k: &'k Recorder, job: &'a Attending, walk: &Walk<'k>, count: usize) -> Self {
        let ([_, queries, _, depth], dtype) = (job.extent(), job.queries.dtype());
        let (heads, last) = (k.divisor(job.heads_per_key()), k.size(queries - 1));
        let place = |row: Index<'k>| {
            let (query, head) = heads.div_rem(walk.first_row() + k.subgroup_id() * count + row);
            [walk.sequence, walk.first_head + head, query]
        };
        let len = count * pitch(depth);
        let memory = k.local_of(storage::stored_as(dtype), k.group_size() / LANES * len);
        let (memory, stored) = (memory.at(k.subgroup_id() * len), k.reading(&job.queries));
        for first in (0..count * depth).step_by(LANES * RUN) {
            let (row, element) = div_rem(k.lane() * RUN + first, depth);
            let [sequence, head, query] = place(row);
            let run = stored.address(&[sequence, head, query.min(last), element]).load_vector(RUN);
            memory.at(row * pitch(depth) + element).store(run);
        }
        k.subgroup_barrier();

        let (upper, sharer) = div_rem(k.lane(), SHARERS);
        let row = |row: usize| {
            let (at, softmax) =
                (place(upper + row), Softmax::new(k, job, Spread::Neighbours(SHARERS)));
            Row { at, span: walk.band.seen_by(at[2].min(last)), softmax }
        };
        let rows: Vec<_> = (0..count).step_by(CELL).map(|it| [it, it + HALF].map(row)).collect();
        let sums = zeros(k, format(dtype), [rows.len(), job.value_size() / CELL]);
        let (format, column) = (format(dtype), sharer * 2);
        let mut this = Self { k, job, format, memory, held: Vec::new(), rows, column, sums };
        if count == CELL && count * depth <= MAX_HELD {
            this.held = (0..depth / CELL).map(|step| this.fragments(step)).collect();
        }
        this
    }

    /// The queries' elements for one step along the depth.
    fn fragments(&self, step: usize) -> Vec<Fragment<'k>> {
        let pitch = pitch(self.job.extent()[3]);
        let load = |cell: usize| {
            let corner = self.memory.at((cell * pitch + step) * CELL);
            corner.load_left(self.format, Order::RowMajor, pitch)
        };
        self.held.get(step).cloned().unwrap_or_else(|| (0..self.rows.len()).map(load).collect())
    }

    /// The products with a tile of `count` keys.
    pub fn scores(&self, keys: Pointer<'k>, count: usize) -> Table<Accumulator<'k>> {
        let depth = self.job.extent()[3];
        let scores = zeros(self.k, self.format, [self.rows.len(), count / CELL]);
        for step in 0..depth / CELL {
            let queries = self.fragments(step);
            for column in 0..count / CELL {
                let corner = keys.at((column * pitch(depth) + step) * CELL);
                let keys = corner.load_right(self.format, Order::ColumnMajor, pitch(depth));
                for (scores, &queries) in scores.iter().zip(&queries) {
                    scores[column].add_product(queries, keys);
                }
            }
        }
        scores
    }

    /// Turns the scores of the keys from `key` on into weights.
    pub fn weigh(&self, scores: &Table<Accumulator<'k>>, key: Index<'k>) -> Table<Fragment<'k>> {
        let (dtype, mut weights) = (self.job.queries.dtype(), Vec::new());
        for ((scores, rows), sums) in scores.iter().zip(&self.rows).zip(&self.sums) {
            let mut cells: Table<_> = scores.iter().map(|cell| cell.elements()).collect();
            for (row, elements) in rows.iter().zip(ROWS) {
                let scores = cells.iter().flat_map(|cell| elements.map(|i| cell[i].typed()));
                let seen = || {
                    let holds = |column| row.span.holds_each(key + self.column + column, 1)[0];
                    let columns = (0..cells.len()).flat_map(|it| COLUMNS.map(|i| it * CELL + i));
                    vec![columns.map(holds).collect()]
                };
                let is_cut = row.span.cuts(key, cells.len() * CELL);
                let weighed = row.softmax.weigh(&vec![scores.collect()], is_cut, seen, |factors| {
                    sums.iter().for_each(|&sum| rescale(sum, elements, factors[0]));
                });
                for (cell, weighed) in cells.iter_mut().zip(weighed[0].chunks(elements.len())) {
                    elements.iter().zip(weighed).for_each(|(&i, x)| cell[i] = x.dynamic());
                }
            }
            let fragment = |cell: Vec<_>| {
                let narrow: Vec<_> = cell.into_iter().map(|x| storage::narrow(dtype, x)).collect();
                self.k.left_fragment(self.format, &narrow)
            };
            weights.push(cells.into_iter().map(fragment).collect());
        }
        weights
    }

    /// Adds a tile of values.
    pub fn add(&self, weights: &Table<Fragment<'k>>, values: Pointer<'k>) {
        let pitch = pitch(self.job.value_size());
        for step in 0..weights[0].len() {
            for column in 0..self.sums[0].len() {
                let corner = values.at((step * pitch + column) * CELL);
                let values = corner.load_right(self.format, Order::RowMajor, pitch);
                for (sums, weights) in self.sums.iter().zip(weights) {
                    sums[column].add_product(weights[step], values);
                }
            }
        }
    }

    pub fn write(&self) {
        let &Self { k, job, .. } = self;
        let (output, queries) = (k.writing(&job.output), k.size(job.extent()[1]));
        for (rows, sums) in self.rows.iter().zip(&self.sums) {
            let cells: Table<_> = sums.iter().map(|cell| cell.elements()).collect();
            for (Row { at: [sequence, head, query], softmax, .. }, elements) in
                rows.iter().zip(ROWS)
            {
                let total = softmax.total();
                let factor = job.reciprocal(k, [*sequence, *head], total, || softmax.reference());
                k.when(query.less(queries), || {
                    for (first, cell) in (0..).step_by(CELL).zip(&cells) {
                        let results = elements
                            .map(|i| job.guarded(cell[i].typed() * factor, total).dynamic());
                        for pair in [0, 2] {
                            let column = self.column + (first + COLUMNS[pair]);
                            output
                                .store(&[*sequence, *head, *query, column], &results[pair..][..2]);
                        }
                    }
                });
            }
        }
    }
}

fn zeros(k: &Recorder, format: MatrixFormat, [down, across]: [usize; 2]) -> Table<Accumulator<'_>> {
    (0..down).map(|_| (0..across).map(|_| k.accumulator(format)).collect()).collect()
}

fn rescale<'k>(sum: Accumulator<'k>, elements: [usize; 4], factor: Float<'k>) {
    for index in elements {
        sum.set_element(index, sum.element(index) * factor.dynamic());
    }
}
