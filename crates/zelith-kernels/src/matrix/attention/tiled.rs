//! Fused attention: two products in a loop over the keys, with a running softmax between them.
//!
//! Each sub-group has a few queries. Their scores leave the engine through local memory, a lane
//! takes a stretch of one row, and the weights go back as the left operand of the second product.

use std::f32::consts::LOG2_E;

use zelith_ir::{Element, Error, Family, Pointer, Target, Value, Variable};
use zelith_ops::DType;

use super::{Attending, masked};
use crate::matrix::engine::Engine::{self, Cooperative, Dpas, Fma, Shuffle};
use crate::matrix::engine::{LEFT, RIGHT, Sums};
use crate::matrix::local::{Stager, Tile, TileLayout};
use crate::matrix::sink::{scratch_len, scratch_pitch};
use crate::matrix::source::{DEPTH, Edge};
use crate::program::Generator;
use crate::recorder::{Index, Recorder, View, div_rem};

/// How far a row's scores may rise above the reference before its sums are rescaled. Weights then
/// stay below e⁵, which half precision holds, and rescaling is rare.
const HEADROOM: f32 = 5.0;

/// All lengths are powers of two.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct AttentionTiling {
    engine: Engine,
    lanes: usize,
    subgroups: usize,
    /// The queries of a sub-group: at most its lanes.
    queries: usize,
    /// The keys of one step.
    keys: usize,
    /// How much of the queries' and keys' size is staged at once.
    depth: usize,
    /// How much of the values' size a work-group takes.
    columns: usize,
}

/// The layouts of queries, keys, values and one sub-group's weights.
struct Layouts([TileLayout; 4]);

impl Attending {
    /// The tilings that `target` can run, the one expected to be fastest first.
    pub fn tilings(&self, target: &Target) -> Vec<AttentionTiling> {
        let matrix = if target.matrix_formats.is_empty() { Cooperative } else { Dpas };
        // Engine, lanes, queries, keys, and the most columns that the registers hold.
        let shapes: &[(Engine, usize, usize, usize, usize)] = match target.family {
            Family::Nvidia => {
                &[(Cooperative, 32, 16, 64, 128), (Fma, 32, 16, 64, 128), (Fma, 32, 16, 32, 64)]
            }
            Family::Xe2 if !target.message_offsets && self.output.shape()[3] > 64 => {
                &[(matrix, 16, 8, 32, 128), (Shuffle, 16, 16, 32, 64)]
            }
            Family::Xe2 => &[(matrix, 16, 16, 32, 128), (Shuffle, 16, 16, 32, 64)],
            Family::XeHpg => &[(matrix, 8, 8, 16, 64), (Shuffle, 8, 8, 16, 32)],
            _ => &[(Shuffle, 8, 8, 16, 32)],
        };
        let [heads, queries, _, depth] = self.extent();
        let covering = |len: usize, most: usize| len.next_power_of_two().clamp(32, most);
        let mut tilings = Vec::new();
        for &(engine, lanes, rows, keys, most_columns) in shapes {
            let columns = covering(self.output.shape()[3], most_columns);
            let large = if rows == 8 && engine.is_matrix() { 16 } else { 8 };
            let fills = large * rows <= queries.next_power_of_two()
                && heads * queries.div_ceil(large * rows) >= target.cores;
            // An NVIDIA core holds several small work-groups at once, which hides their barriers.
            let first = if fills && target.family != Family::Nvidia { large } else { large / 2 };
            for subgroups in [first, large + large / 2 - first, large / 4] {
                let tiling = |most| {
                    let depth = covering(depth, most);
                    AttentionTiling {
                        engine,
                        lanes,
                        subgroups,
                        queries: rows,
                        keys,
                        depth,
                        columns,
                    }
                };
                let fitting =
                    [128, 64, 32].map(tiling).into_iter().find(|t| t.plan(self, target).is_some());
                tilings.extend(fitting);
            }
        }
        tilings
    }
}

impl AttentionTiling {
    pub fn name(&self) -> String {
        let Self { engine, lanes, subgroups, keys, depth, columns, .. } = self;
        format!("{}_{}x{keys}x{depth}x{columns}_{subgroups}x{lanes}", engine.name(), self.rows())
    }

    pub fn uses_matrix_engines(&self) -> bool {
        self.engine.is_matrix()
    }

    /// The queries of a work-group.
    pub fn rows(&self) -> usize {
        self.subgroups * self.queries
    }

    /// The bytes through which a sub-group's scores, weights and sums pass, one after another.
    fn scratch_bytes(&self, weights: &TileLayout) -> usize {
        let sums = 4 * scratch_len([self.queries, self.keys.max(self.columns)]);
        sums.max(weights.bytes).next_multiple_of(128)
    }

    fn plan(&self, job: &Attending, target: &Target) -> Option<(Layouts, usize)> {
        let dtype = job.queries.dtype();
        // Weights need the range and precision of 16 bits.
        let operand = if dtype.size() == 1 { DType::F16 } else { dtype };
        let [staged, _] = self.engine.staged_types([operand; 2], target)?;
        let axes = job.sources().map(|source| source.grain().axis);
        let layouts = [
            (LEFT, [self.rows(), self.depth], axes[0]),
            (RIGHT, [self.keys, self.depth], axes[1]),
            (RIGHT, [self.columns, self.keys], axes[2]),
            (LEFT, [self.queries, self.keys], DEPTH),
        ]
        .map(|(side, size, axis)| self.engine.layout(side, staged, size, axis, self.lanes));
        let bytes = layouts[..3].iter().map(|layout| layout.bytes).sum::<usize>()
            + self.subgroups * self.scratch_bytes(&layouts[3]);
        let fits = dtype != DType::F64
            && bytes <= target.local_memory
            && self.subgroups * self.lanes <= target.max_work_group
            && target.subgroup_sizes.contains(&self.lanes);
        fits.then_some((Layouts(layouts), bytes))
    }

    pub fn generate(&self, g: &mut Generator, name: &str, job: &Attending) -> Result<(), Error> {
        let plan = self.plan(job, g.target).filter(|_| !job.extent().contains(&0));
        let Some((layouts, bytes)) = plan else {
            return Err(crate::unsupported(name, "attention without keys", g.target));
        };
        let k = Recorder::new(name, g.target, self.subgroups * self.lanes, self.lanes);
        k.prefer_large_registers();
        let shape = job.output.shape();
        let grid =
            [shape[2].div_ceil(self.rows()), shape[0], shape[1], shape[3].div_ceil(self.columns)];
        self.record(&k, job, &layouts, k.local(bytes), grid);
        g.launch(&k, grid.iter().product())
    }

    fn record<'k>(
        &self,
        k: &'k Recorder,
        job: &Attending,
        Layouts(layouts): &Layouts,
        memory: Pointer<'k, u8>,
        grid: [usize; 4],
    ) {
        let at = k.grid(&grid).coordinates(k.group_id(0));
        // Under a causal mask the last queries have the most work, so they start first.
        let first_query = (k.size(grid[0] - 1) - at[0]) * self.rows();
        let (head, first_column) = ([at[1], at[2]], at[3] * self.columns);
        let key_head = [at[1], k.divisor(job.heads_per_key()).div_rem(at[2]).0];

        let start = |tile: usize| k.fixed(layouts[..tile].iter().map(|layout| layout.bytes).sum());
        let [queries, keys, values] = [0, 1, 2].map(|i| layouts[i].place(memory, start(i)));
        let scratch = start(3) + k.subgroup_id() * self.scratch_bytes(&layouts[3]);
        let (weights, scratch) =
            (layouts[3].place(memory, scratch), memory.at(scratch).cast_to(Element::F32));
        let sources = job.sources();
        let stagers = [(0, head), (1, key_head), (2, key_head)]
            .map(|(i, batch)| Stager::new(k, &sources[i], &batch, &layouts[i]));
        let stage = |i: usize, tile, [outer, depth]: [Index<'k>; 2], edge| {
            stagers[i].store(stagers[i].strip(outer).fetch(depth, edge), tile);
        };

        let [_, _, key_count, depth] = job.extent();
        let my_queries = k.subgroup_id() * self.queries;
        let rows = Rows::new(k, job, self, head, first_query + my_queries, scratch);
        let sums = self.engine.sums(k, layouts[0].dtype, [self.queries, self.columns]);
        // Both the keys and their depth start below zero, so that only a first tile is short.
        let shortfall =
            |len: usize, tile: usize| len as isize - len.next_multiple_of(tile) as isize;
        let edge = |len: usize, tile: usize| {
            if len.is_multiple_of(tile) { Edge::Inside } else { Edge::Masked }
        };
        let (first_depth, depth_edge) =
            (k.signed(shortfall(depth, self.depth)), edge(depth, self.depth));
        let whole_depth = depth <= self.depth;
        if whole_depth {
            stage(0, queries, [first_query, first_depth], depth_edge);
        }

        let end = (rows.visible_keys)(first_query + (self.rows() - 1));
        k.for_range(k.signed(shortfall(key_count, self.keys)), end, self.keys, |key| {
            let scores = self.engine.sums(k, layouts[0].dtype, [self.queries, self.keys]);
            let score = |depth| {
                stage(1, keys, [key, depth], depth_edge);
                k.barrier();
                scores.multiplier([queries.from([my_queries, k.fixed(0)]), keys], self.depth)();
            };
            k.barrier();
            stage(2, values, [first_column, key], edge(key_count, self.keys));
            if whole_depth {
                score(first_depth);
            } else {
                k.for_range(first_depth, k.size(depth), self.depth, |depth| {
                    stage(0, queries, [first_query, depth], depth_edge);
                    score(depth);
                    k.barrier();
                });
            }
            rows.weigh(&*scores, &*sums, key, weights);
            sums.multiplier([weights, values], self.keys)();
            k.subgroup_barrier();
        });
        rows.write(job, &*sums, first_column);
    }
}

/// A sub-group's queries, of which each lane follows one.
struct Rows<'k> {
    k: &'k Recorder,
    tiling: AttentionTiling,
    head: [Index<'k>; 2],
    first_query: Index<'k>,
    /// This lane's row, and which stretch of the row it takes.
    row: Index<'k>,
    stretch: Index<'k>,
    scratch: Pointer<'k>,
    queries: Index<'k>,
    scale: Value<'k, f32>,
    visible_keys: Box<dyn Fn(Index<'k>) -> Index<'k> + 'k>,
    /// Whether any score of a tile can lie outside what a query sees.
    ragged: bool,
    mask: Option<View<'k>>,
    mask_replaces: bool,
    /// What is subtracted from the row's scores, and the sum of this lane's weights.
    reference: Variable<'k, f32>,
    total: Variable<'k, f32>,
}

impl<'k> Rows<'k> {
    fn new(
        k: &'k Recorder,
        job: &Attending,
        tiling: &AttentionTiling,
        head: [Index<'k>; 2],
        first_query: Index<'k>,
        scratch: Pointer<'k>,
    ) -> Self {
        let ([_, queries, keys, _], (stretch, row)) =
            (job.extent(), div_rem(k.lane(), tiling.queries));
        Self {
            k,
            tiling: *tiling,
            head,
            first_query,
            row,
            stretch,
            scratch,
            queries: k.size(queries),

            scale: k.factor(job.op.scale),
            visible_keys: Box::new(job.visibility(k)),
            ragged: job.op.causal.is_some() || !keys.is_multiple_of(tiling.keys),
            mask: job.mask.as_ref().map(|mask| k.reading(mask)),
            mask_replaces: job.op.mask_replaces,
            reference: k.variable(k.constant(f32::NEG_INFINITY)),
            total: k.variable(k.constant(0.0)),
        }
    }

    fn stretches(&self) -> usize {
        self.tiling.lanes / self.tiling.queries
    }

    fn across_row(
        &self,
        x: Value<'k, f32>,
        combine: impl Fn(Value<'k, f32>, Value<'k, f32>) -> Value<'k, f32>,
    ) -> Value<'k, f32> {
        let other = |x, bit: u32| self.k.shuffle_xor(x, self.tiling.queries << bit);
        (0..self.stretches().ilog2()).fold(x, |x, bit| combine(x, other(x, bit)))
    }

    /// Visits the pieces of `sums`, each with its place in the scratch memory and the pitch there.
    fn each_piece(
        &self,
        sums: &dyn Sums<'k>,
        visit: impl Fn([usize; 2], Pointer<'k>, usize),
    ) -> usize {
        let (piece, [down, across]) = (sums.piece(), sums.pieces());
        let pitch = scratch_pitch(piece[1] * across);
        for [row, column] in (0..down * across).map(|i| [i / across, i % across]) {
            visit(
                [row, column],
                self.scratch.at(row * piece[0] * pitch + column * piece[1]),
                pitch,
            );
        }
        self.k.subgroup_barrier();
        pitch
    }

    /// Moves `sums`, `len` columns wide, to the scratch memory. Gives this lane's stretch.
    fn spill(&self, sums: &dyn Sums<'k>, len: usize) -> Pointer<'k, f32> {
        let pitch = self.each_piece(sums, |piece, to, pitch| sums.spill(piece, to, pitch));
        self.scratch.at(self.row * pitch + self.stretch * (len / self.stretches())).cast()
    }

    /// This lane's scaled and masked scores, for the keys from `first_key` on.
    fn read_scores(
        &self,
        mine: Pointer<'k, f32>,
        first_key: Index<'k>,
        count: usize,
    ) -> Vec<Value<'k, f32>> {
        let query = (self.first_query + self.row).min(self.queries - 1);
        let raw = (0..count).step_by(4).flat_map(|i| mine.at(i).load_vector(4).components());
        let mut scores: Vec<_> = raw.map(|x| x * self.scale).collect();
        if let Some(mask) = &self.mask {
            let width = mask.tensor.widest_vector(3, 4);
            for (i, scores) in scores.chunks_mut(width).enumerate() {
                let at = [self.head[0], self.head[1], query, (first_key + i * width).max(0)];
                scores
                    .iter_mut()
                    .zip(mask.load(&at, width))
                    .for_each(|(x, mask)| *x = masked(*x, mask.cast(), self.mask_replaces));
            }
        }
        if self.ragged {
            let visible = (self.visible_keys)(query).cast::<u32>();
            for (i, x) in scores.iter_mut().enumerate() {
                *x = (first_key + i).cast::<u32>().less(visible).select(*x, f32::NEG_INFINITY);
            }
        }
        scores
    }

    /// Turns a tile of scores into weights, and keeps `sums` on the same scale.
    fn weigh(
        &self,
        scores: &dyn Sums<'k>,
        sums: &dyn Sums<'k>,
        key: Index<'k>,
        weights: Tile<'k, '_>,
    ) {
        let (k, count) = (self.k, self.tiling.keys / self.stretches());
        let mine = self.spill(scores, self.tiling.keys);
        let scores = self.read_scores(mine, key + self.stretch * count, count);
        k.subgroup_barrier();
        let highest =
            scores.iter().fold(k.constant(f32::NEG_INFINITY), |highest, &x| highest.max(x));
        let (highest, old) = (self.across_row(highest, Value::max), self.reference.get());
        let rises = highest.greater(old + HEADROOM);
        let new = rises.select(highest, old);
        self.reference.set(new);
        let has_sums = rises & old.greater(f32::NEG_INFINITY);
        k.when(k.subgroup_any(has_sums), || {
            self.rescale(sums, has_sums.select(((old - new) * LOG2_E).fast_exp2(), 1.0));
        });

        let reference = new.greater(f32::NEG_INFINITY).select(new, 0.0);
        let weighed: Vec<_> =
            scores.iter().map(|&x| ((x - reference) * LOG2_E).fast_exp2()).collect();
        self.total.update(|total| weighed.iter().fold(total, |total, &x| total + x));
        let weighed: Vec<_> = weighed.into_iter().map(Value::dynamic).collect();
        weights.from([self.row, self.stretch * count]).store(
            [0, 0],
            [1, count],
            DType::F32,
            &weighed,
        );
        k.subgroup_barrier();
    }

    fn rescale(&self, sums: &dyn Sums<'k>, factor: Value<'k, f32>) {
        let mine = self.spill(sums, self.tiling.columns);
        self.k.for_range(0, self.tiling.columns / self.stretches(), 4, |i| {
            mine.at(i).store(mine.at(i).load_vector(4) * factor);
        });
        self.k.subgroup_barrier();
        self.each_piece(sums, |piece, from, pitch| sums.reload(piece, from, pitch));
        self.total.update(|total| total * factor);
    }

    /// Divides the sums by their rows' totals, with neighbouring lanes on neighbouring columns.
    fn write(&self, job: &Attending, sums: &dyn Sums<'k>, first_column: Index<'k>) {
        let (k, AttentionTiling { lanes, queries, columns, .. }) = (self.k, self.tiling);
        let pitch = self.each_piece(sums, |piece, to, pitch| sums.spill(piece, to, pitch));
        let total = self.across_row(self.total.get(), |a, b| a + b);
        let factor = job.reciprocal(total);
        let (output, width) = (k.writing(&job.output), job.output.widest_vector(3, 4));
        let len = k.size(job.output.shape()[3]);
        k.for_range(0, queries * columns, lanes * width, |first| {
            let (row, column) = div_rem(first + k.lane() * width, columns);
            let values = self.scratch.at(row * pitch + column).load_vector(width)
                * k.shuffle(factor, row).dynamic();
            let row_total = job.op.zero_if_nan.then(|| k.shuffle(total, row));
            let (query, column) = (self.first_query + row, first_column + column);
            k.when(query.less(self.queries) & column.less(len), || {
                let mut values = values.components();
                if let Some(total) = row_total {
                    values.iter_mut().for_each(|x| *x = job.guarded(x.typed(), total).dynamic());
                }
                output.store(&[self.head[0], self.head[1], query, column], &values);
            });
        });
    }
}
