//! Attention for Max, Arc B and later: 2D block loads straight into matrix instructions.
//!
//! A sub-group has a few queries of one head, with a key in each lane of their scores. That is how
//! the second product takes its left operand, so nothing passes through local memory, and there is
//! no barrier. The sub-groups of a work-group have the same key head, and share it in the cache.

use zelith_ir::{Element, Error, Surface, Target, Value, Variable};

use super::bounds::{Band, Bounds, Span};
use super::job::Attending;
use super::softmax::{Softmax, Spread, Table};
use super::surfaces::{Cache, Heads, KEYS, LINE, Operands, Tile, lines};
use crate::generator::{Generator, most_items, unsupported};
use crate::matrix::streamed::{CELL_ROWS, LANES};
use crate::recorder::{Float, Index, Recorder};
use crate::storage;

/// The sums of a sub-group fill at most half of its registers.
const MAX_SUMS: usize = 16 * 128;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Streaming {
    /// Of a sub-group: 8 or 16.
    queries: usize,
    subgroups: usize,
}

/// The tilings that `target` can run, the one expected to be fastest first.
pub(super) fn tilings(job: &Attending, target: &Target) -> Vec<Streaming> {
    if Operands::of(job, target).is_none() {
        return Vec::new();
    }
    // A mask takes as many registers as the scores.
    let most_sums = if job.mask.is_some() { MAX_SUMS / 2 } else { MAX_SUMS };
    let mut tilings = vec![];
    for (queries, subgroups) in [(16, 8), (8, 8), (16, 16)] {
        let fits =
            queries == CELL_ROWS || queries * job.value_size().max(job.extent()[3]) <= most_sums;
        if fits && subgroups * LANES <= most_items(target, target.large_registers) {
            tilings.push(Streaming { queries, subgroups });
        }
    }
    // Short tiles keep more cores busy.
    if tilings.len() > 1 && (job.extent()[1] <= CELL_ROWS || tilings[0].groups(job) < target.cores)
    {
        tilings.swap(0, 1);
    }
    tilings
}

impl Streaming {
    pub fn name(&self) -> String {
        format!("block2d_{}x{KEYS}_{}x{LANES}", self.rows(), self.subgroups)
    }

    /// The queries of a work-group.
    pub fn rows(&self) -> usize {
        self.queries * self.subgroups
    }

    /// The sub-groups of one key head.
    fn tiles(&self, job: &Attending) -> usize {
        job.extent()[1].div_ceil(self.queries) * job.heads_per_key()
    }

    fn groups(&self, job: &Attending) -> usize {
        self.tiles(job).div_ceil(self.subgroups) * job.output.shape()[0] * job.key_heads
    }

    pub fn generate(&self, g: &mut Generator, name: &str, job: &Attending) -> Result<(), Error> {
        let Some(operands) = Operands::of(job, g.target) else {
            return Err(unsupported(name, "2D block loads of such operands", g.target));
        };
        let k = Recorder::new(name, g.target, self.subgroups * LANES, LANES);
        k.prefer_large_registers();
        let (shape, tiles) = (job.output.shape(), self.tiles(job));
        let grid = [tiles.div_ceil(self.subgroups), shape[0], job.key_heads];
        let at = k.grid(&grid).coordinates(k.group_id(0));
        // The last queries have the most keys, so they start first.
        let tile = k.size(tiles - 1) - at[0] * self.subgroups - k.subgroup_id();
        k.when(tile.greater_or_equal(0), || {
            let (tile, head) = k.divisor(job.heads_per_key()).div_rem(tile);
            let subgroup = Subgroup {
                k: &k,
                job,
                operands,
                tiling: *self,
                head: [at[1], at[2] * k.size(job.heads_per_key()) + head],
                key_head: [at[1], at[2]],
                first_query: tile * self.queries,
                queries: k.size(shape[2]),
            };
            subgroup.attend(Bounds::new(&k, job).of(at[1]));
        });
        g.launch(&k, self.groups(job))
    }
}

struct Subgroup<'k, 'a> {
    k: &'k Recorder,
    job: &'a Attending,
    operands: Operands<'a>,
    tiling: Streaming,
    head: [Index<'k>; 2],
    key_head: [Index<'k>; 2],
    first_query: Index<'k>,
    /// How many the head has.
    queries: Index<'k>,
}

impl<'k> Subgroup<'k, '_> {
    fn attend(&self, band: Band<'k>) {
        let (&Self { k, job, first_query, .. }, rows) = (self, self.tiling.queries);
        let query = |row: usize| (first_query + row).min(self.queries - 1);
        let span = band.seen_by_any(first_query, query(rows - 1));
        let inner = band.seen_by_all(first_query, query(rows - 1));
        let queries = Heads::new(k, &job.queries).surface(self.head, self.queries, Element::U16);
        let zero = || k.variable(k.constant(0.0f32).splat(CELL_ROWS));
        let across = job.value_size().div_ceil(LINE) * LINE / LANES;
        let sums: Table<_> =
            (0..rows / CELL_ROWS).map(|_| (0..across).map(|_| zero()).collect()).collect();
        let softmax = Softmax::new(k, job, Spread::Columns(rows));
        let last_key = k.size(job.extent()[2] - 1);

        let first = span.start & -(KEYS as i32);
        let current = k.variable(first);
        let keys = Span { start: first, ..span };
        let cache = Cache::new(k, self.operands, self.key_head, keys, self.tiling.subgroups);
        k.repeat_while(|| {
            let key = current.get();
            let [keys, values] = cache.advance(key);
            let cells = self.scores(queries, keys);
            let key_of = |cell: usize| key + cell * LANES + k.lane();
            let row = |row: usize| {
                let score = |(i, cell): (usize, &Float<'k>)| {
                    let at = [self.head[0], self.head[1], query(row), key_of(i).min(last_key)];
                    softmax.with_mask(&[cell.component(row % CELL_ROWS)], at)[0]
                };
                cells[row / CELL_ROWS].iter().enumerate().map(score).collect()
            };
            let seen = || {
                let column = |i| band.seeing(key_of(i), self.queries).holds_each(first_query, rows);
                let columns: Vec<_> = (0..KEYS / LANES).map(column).collect();
                (0..rows).map(|row| columns.iter().map(|column| column[row]).collect()).collect()
            };
            let weights = softmax.weigh(
                &(0..rows).map(row).collect(),
                inner.cuts(key, KEYS),
                seen,
                |factors| {
                    for (sums, factors) in sums.iter().zip(factors.chunks(CELL_ROWS)) {
                        sums.iter().for_each(|sum| sum.update(|sum| sum * k.vector(factors)));
                    }
                },
            );
            self.add_values(values, &self.left_operands(&weights), &sums);
            current.set(key + KEYS);
            current.get().less(span.end)
        });
        self.write(&sums, &softmax);
    }

    /// The products with a step's keys. The queries come from the cache each time, which leaves
    /// their registers to the softmax.
    fn scores(&self, queries: Surface<'k>, keys: Tile<'k>) -> Table<Float<'k>> {
        let (k, down) = (self.k, self.tiling.queries / CELL_ROWS);
        let mut cells = vec![vec![k.constant(0.0f32).splat(CELL_ROWS); KEYS / LANES]; down];
        for line in 0..self.job.extent()[3].div_ceil(LINE) {
            let at = [self.first_query, k.fixed(line * LINE)];
            for (half, queries) in
                queries.load(lines(self.tiling.queries), at).chunks(down).enumerate()
            {
                let word = k.fixed((line * LINE + half * LANES) / 2);
                for column in 0..KEYS / LANES {
                    let keys = keys.surface.load_transposed([keys.row + column * LANES, word]);
                    for (cells, &queries) in cells.iter_mut().zip(queries) {
                        cells[column] = self.multiply(queries, keys, cells[column]);
                    }
                }
            }
        }
        cells
    }

    /// For each 16 keys, the weights of each 8 queries.
    fn left_operands(&self, weights: &[Vec<Float<'k>>]) -> Vec<Value<'k>> {
        let mut operands = Vec::new();
        for column in 0..KEYS / LANES {
            for rows in weights.chunks(CELL_ROWS) {
                let narrow = |row: &Vec<Float<'k>>| {
                    storage::narrow(self.job.queries.dtype(), row[column].dynamic())
                };
                let rows: Vec<_> = rows.iter().map(narrow).collect();
                operands.push(self.k.vector(&rows).bitcast_to(Element::U16));
            }
        }
        operands
    }

    fn add_values(&self, values: Tile<'k>, weights: &[Value<'k>], sums: &Table<Variable<'k, f32>>) {
        for line in 0..sums[0].len() * LANES / LINE {
            let values =
                values.surface.load_packed(lines(KEYS), [values.row, self.k.fixed(line * LINE)]);
            for (half, weights) in weights.chunks(sums.len()).enumerate() {
                for (column, values) in (2 * line..).zip(values.chunks(KEYS / LANES)) {
                    for (sums, &weights) in sums.iter().zip(weights) {
                        sums[column].update(|sum| self.multiply(weights, values[half], sum));
                    }
                }
            }
        }
    }

    fn multiply(&self, left: Value<'k>, right: Value<'k>, sum: Float<'k>) -> Float<'k> {
        self.k.multiply_accumulate([self.operands.format; 2], left, right, sum)
    }

    fn write(&self, sums: &Table<Variable<'k, f32>>, softmax: &Softmax<'k>) {
        let (&Self { k, job, .. }, layout) = (self, &self.job.output.layout);
        let (columns, pitch) = (k.size(layout.shape[3]), k.signed(layout.strides[2]));
        let output =
            k.writing(&job.output).address(&self.head).surface(self.queries, columns, pitch);
        let total = softmax.total();
        let factor = job.reciprocal(k, self.head, total, || softmax.reference());
        let [factors, totals] = [factor, total].map(|it| softmax.for_each_row(it));
        for (i, sums) in sums.iter().enumerate() {
            for (column, sum) in sums.iter().enumerate() {
                let result = |(row, sum): (usize, Float<'k>)| {
                    let result = job
                        .guarded(sum * factors[i * CELL_ROWS + row], totals[i * CELL_ROWS + row]);
                    storage::narrow(layout.dtype, result.dynamic())
                };
                let cell: Vec<_> =
                    sum.get().components().into_iter().enumerate().map(result).collect();
                output.store(
                    k.vector(&cell),
                    [self.first_query + i * CELL_ROWS, k.fixed(column * LANES)],
                );
            }
        }
    }
}
