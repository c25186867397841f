//! Attention on the engines of the staged product, whose sums lie in registers in unknown ways.
//!
//! It serves cooperative matrices, NVIDIA's FMA, and heads too wide for the other kernels. Each
//! sub-group has a few queries. Their scores leave the engine through local memory, and the weights
//! go back that way as the left operand of the second product.

use zelith_ir::{Element, Error, Family, Pointer, Target};
use zelith_ops::DType;

use super::job::{Attending, shortfall};
use super::rows::{Rows, Shape};
use super::walk::{Division, Footprint, Step};
use crate::generator::{Generator, most_items, unsupported};
use crate::matrix::engine::Engine::{self, Cooperative, Fma, Shuffle};
use crate::matrix::engine::{LEFT, RIGHT};
use crate::matrix::local::{Stager, TileLayout};
use crate::matrix::sink::scratch_len;
use crate::matrix::source::{DEPTH, Edge};
use crate::recorder::{Index, Recorder};

/// All lengths are powers of two.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Tiling {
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

/// The tilings that `target` can run, the one expected to be fastest first.
pub(super) fn tilings(job: &Attending, target: &Target) -> Vec<Tiling> {
    // Engine, lanes, queries, keys, and the most columns that the registers hold.
    let shapes: &[(Engine, usize, usize, usize, usize)] = match target.family {
        Family::Nvidia => &[
            (Cooperative, 32, 32, 64, 64),
            (Cooperative, 32, 16, 64, 128),
            (Cooperative, 32, 32, 32, 64),
            (Cooperative, 32, 16, 32, 128),
            (Fma, 32, 16, 64, 128),
            (Fma, 32, 16, 32, 64),
        ],
        Family::Xe2 if job.value_size() > 64 => {
            &[(Cooperative, 16, 8, 32, 128), (Shuffle, 16, 16, 32, 64)]
        }
        Family::Xe2 => &[(Cooperative, 16, 16, 32, 64), (Shuffle, 16, 16, 32, 64)],
        Family::XeHpg if job.extent()[3] > 128 => {
            &[(Cooperative, 8, 8, 16, 64), (Shuffle, 8, 8, 16, 32)]
        }
        Family::XeHpg => &[(Cooperative, 8, 8, 16, 128), (Shuffle, 8, 8, 16, 32)],
        _ => &[(Shuffle, 8, 8, 16, 32)],
    };
    let [heads, queries, _, depth] = job.extent();
    let covering = |len: usize, most: usize| len.next_power_of_two().clamp(32, most);
    let mut tilings = Vec::new();
    for &(engine, lanes, rows, keys, most_columns) in shapes {
        let columns = covering(job.value_size(), most_columns);
        // Twice the queries read half as much local memory, if they are enough to fill the cores.
        let is_filled = queries > 64 && heads * queries.div_ceil(128) >= target.cores;
        if rows == 32 && !(is_filled && columns >= job.value_size()) {
            continue;
        }
        let large = if rows == 8 && engine.is_matrix() { 16 } else { 8 };
        let fills = large * rows <= queries.next_power_of_two()
            && heads * queries.div_ceil(large * rows) >= target.cores;
        // An NVIDIA core holds several small work-groups at once, which hides their barriers.
        let first = if fills && target.family != Family::Nvidia { large } else { large / 2 };
        for subgroups in [first, large + large / 2 - first, large / 4] {
            let tiling = |most| {
                let depth = covering(depth, most);
                Tiling { engine, lanes, subgroups, queries: rows, keys, depth, columns }
            };
            let fitting =
                [128, 64, 32].map(tiling).into_iter().find(|t| t.plan(job, target).is_some());
            tilings.extend(fitting);
        }
    }
    tilings
}

impl Tiling {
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
        (4 * scratch_len([self.queries, self.keys])).max(weights.bytes).next_multiple_of(128)
    }

    fn plan(&self, job: &Attending, target: &Target) -> Option<(Layouts, usize)> {
        let [staged, _] = self.engine.staged_types([job.operand_type(); 2], target)?;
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
        let fits = job.queries.dtype() != DType::F64
            && bytes <= target.local_memory
            && self.subgroups * self.lanes <= most_items(target, target.large_registers)
            && target.subgroup_sizes.contains(&self.lanes);
        fits.then_some((Layouts(layouts), bytes))
    }

    pub fn generate(&self, g: &mut Generator, name: &str, job: &Attending) -> Result<(), Error> {
        let Some((layouts, bytes)) = self.plan(job, g.target) else {
            return Err(unsupported(name, "room for its tiles", g.target));
        };
        let k = Recorder::new(name, g.target, self.subgroups * self.lanes, self.lanes);
        k.prefer_large_registers();
        let is_whole = job.lengths.is_none() && job.extent()[2].is_multiple_of(self.keys);
        let footprint = Footprint {
            heads: 1,
            rows: self.rows(),
            keys: self.keys,
            key_unit: if is_whole { self.keys } else { job.key_unit() },
            uses_matrix_engines: self.uses_matrix_engines(),
            can_restart: false,
        };
        let division = Division::new(job, g.target, footprint);
        self.record(&k, job, &division, &layouts, k.local(bytes));
        g.launch(&k, division.groups(job) * job.value_size().div_ceil(self.columns))
    }

    fn record<'k>(
        &self,
        k: &'k Recorder,
        job: &Attending,
        division: &Division,
        Layouts(layouts): &Layouts,
        memory: Pointer<'k, u8>,
    ) {
        let (group, part) =
            k.divisor(job.value_size().div_ceil(self.columns)).div_rem(k.group_id(0));
        let (walk, first_column) = (division.walk(k, job, group), part * self.columns);
        let [head, key_head] = [walk.first_head, walk.key_head].map(|head| [walk.sequence, head]);

        let start = |tile: usize| k.fixed(layouts[..tile].iter().map(|layout| layout.bytes).sum());
        let [queries, keys, values] = [0, 1, 2].map(|i| layouts[i].place(memory, start(i)));
        let scratch = start(3) + k.subgroup_id() * self.scratch_bytes(&layouts[3]);
        let (weights, scratch) =
            (layouts[3].place(memory, scratch), memory.at(scratch).cast_to(Element::F32));
        let sources = job.sources();
        let stagers = [(0, head), (1, key_head), (2, key_head)]
            .map(|(i, batch)| Stager::new(k, &sources[i], &batch, &layouts[i]));
        let depth = job.extent()[3];
        let (first_depth, depth_edge) = shortfall(k, depth, depth.next_multiple_of(self.depth));
        let fetch = |i: usize, outer, depth| stagers[i].strip(outer).fetch(depth, depth_edge);
        let value_edge = if division.is_inside() { Edge::Inside } else { Edge::Masked };
        let value_strip = stagers[2].strip(first_column);

        let my_queries = k.subgroup_id() * self.queries;
        let shape = Shape { queries: self.queries, keys: self.keys, columns: self.columns };
        let rows = Rows::new(k, job, shape, head, scratch);
        let sums = self.engine.sums(k, layouts[0].dtype, [self.queries, self.columns]);
        let (is_whole_depth, first_query) = (depth <= self.depth, k.variable(k.fixed(0)));
        if is_whole_depth {
            stagers[1].store(fetch(1, walk.first_key(), first_depth), keys);
        }
        let begin = |first_row: Index<'k>| {
            first_query.set(first_row);
            if is_whole_depth {
                stagers[0].store(fetch(0, first_row, first_depth), queries);
                k.barrier();
            }
        };
        // Values are on their way during the first product, and the next keys during the second.
        let step = |step: &Step<'k>| {
            let scores = self.engine.sums(k, layouts[0].dtype, [self.queries, self.keys]);
            let score =
                || scores.multiplier([queries.from([my_queries, k.fixed(0)]), keys], self.depth)();
            let fetch_values = || value_strip.fetch(step.key, value_edge);
            let fetched = if is_whole_depth {
                let fetched = fetch_values();
                score();
                fetched
            } else {
                k.for_range(first_depth, k.size(depth), self.depth, |depth| {
                    stagers[0].store(fetch(0, first_query.get(), depth), queries);
                    stagers[1].store(fetch(1, step.key, depth), keys);
                    k.barrier();
                    score();
                    k.barrier();
                });
                fetch_values()
            };
            stagers[2].store(fetched, values);
            k.barrier();
            let next = step.has_next.select(step.next_key, step.key);
            let fetched = is_whole_depth.then(|| fetch(1, next, first_depth));
            let corner = [first_query.get() + my_queries, step.key];
            rows.weigh(walk.band, corner, [&*scores, &*sums], weights);
            sums.multiplier([weights, values], self.keys)();
            if let Some(fetched) = fetched {
                stagers[1].store(fetched, keys);
            }
            k.barrier();
        };
        let finish = |first_row| rows.write(job, &*sums, [first_row + my_queries, first_column]);
        walk.run(begin, step, finish);
    }
}
