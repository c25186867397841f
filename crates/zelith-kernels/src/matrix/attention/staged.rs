//! Attention with a query in each lane, and keys and values of any form in local memory.
//!
//! A lane keeps its query and its weighted values in registers. Where a head is too wide for that,
//! a few sub-groups each take a slice of it, and add up their scores through local memory.

use zelith_ir::{Error, Family, Pointer, Target, Value};
use zelith_ops::DType;

use super::bounds::Span;
use super::job::{Attending, shortfall};
use super::products::Products;
use super::softmax::{Softmax, Spread};
use super::tiles::{FRAGMENT, Loader, TokenTile};
use super::tokens::{Tokens, tiled_pages};
use super::walk::{Division, Footprint, Step};
use crate::generator::{Generator, most_items};
use crate::matrix::engine::{Engine, format_of};
use crate::matrix::source::{Corner, Edge, Source};
use crate::recorder::{Float, Index, Recorder, div_rem};

const MAX_SLICES: usize = 8;
/// The scores that a lane exchanges with other slices in one message.
const EXCHANGED: usize = 8;
/// Copying a step's tiles takes about as long as this many sub-groups' arithmetic on them.
const COPYING_COST: usize = 6;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Staging {
    /// `Dpas` or `Shuffle`.
    engine: Engine,
    /// Whether neighbouring sub-groups share the reading of fragments, by `dpasw`.
    is_paired: bool,
    lanes: usize,
    subgroups: usize,
    /// The sub-groups that share their queries.
    slices: usize,
    /// The elements of a key, and of a value, in one slice.
    widths: [usize; 2],
    /// The keys whose scores are in registers at once, and how many such runs make a step.
    run: usize,
    runs: usize,
}

/// The tilings that `target` can run, the one expected to be fastest first.
pub(super) fn tilings(job: &Attending, target: &Target) -> Vec<Staging> {
    let mut tilings = Vec::new();
    // The kernel without `dpasw` is there for a card that fails the check of those with it.
    let unpaired = if target.has_split_multiply() { 1 } else { 4 };
    let kinds =
        [(Engine::Dpas, true, 3), (Engine::Dpas, false, unpaired), (Engine::Shuffle, false, 3)];
    for (engine, is_paired, count) in kinds {
        let tiling = |subgroups| Staging::new(job, target, engine, is_paired, subgroups);
        let mut sized: Vec<_> = [64, 48, 32, 24, 16, 8, 4].into_iter().filter_map(tiling).collect();
        sized.sort_by_key(|tiling| tiling.cost(job, target));
        tilings.extend(sized.into_iter().take(count));
    }
    tilings
}

impl Staging {
    fn new(
        job: &Attending,
        target: &Target,
        engine: Engine,
        is_paired: bool,
        subgroups: usize,
    ) -> Option<Self> {
        let (lanes, lens) = (target.matrix_subgroup_size(), [job.extent()[3], job.value_size()]);
        let has_format = format_of(job.operand_type())
            .is_some_and(|format| target.matrix_formats.contains(&format));
        let is_plain = [&job.keys, &job.values]
            .into_iter()
            .all(|source| matches!(source, Source::Dense(_)) || tiled_pages(source).is_some());
        // The widest slice leaves a quarter of the registers for scores and operands. Short pages
        // and blocks need more than that. Long pages of blocks spill a little on Arc A, but narrower
        // slices would double their instructions.
        let widest = match engine {
            _ if target.family == Family::Nvidia || job.queries.dtype() == DType::F64 => None,
            Engine::Dpas if !(has_format && target.large_registers) => None,
            Engine::Dpas => Some(if is_plain { 128 } else { 64 }),
            _ => Some(if target.large_registers { 64 } else { 32 }),
        }?;
        let slices = lens[0].max(lens[1]).div_ceil(widest).next_power_of_two();
        let widths = lens.map(|len| len.div_ceil(slices).max(1).next_multiple_of(FRAGMENT[1]));
        let run = match engine {
            Engine::Dpas if lanes == 8 && (65..=128).contains(&(widths[0] + widths[1])) => 32,
            Engine::Dpas => 16,
            _ => 8,
        };
        let most_items = most_items(target, target.large_registers);
        let fits = slices <= MAX_SLICES
            && subgroups.is_multiple_of(slices * if is_paired { 2 } else { 1 })
            && (!is_paired || target.has_split_multiply())
            && subgroups * lanes <= most_items
            && target.subgroup_sizes.contains(&lanes);
        let tilings = [2, 1].map(|runs| Self {
            engine,
            is_paired,
            lanes,
            subgroups,
            slices,
            widths,
            run,
            runs,
        });
        tilings.into_iter().find(|it| fits && it.local_bytes(job) <= target.local_memory)
    }

    pub fn name(&self) -> String {
        let (Self { lanes, subgroups, .. }, [rows, keys]) = (self, self.tile());
        let [depth, columns] = self.widths.map(|width| width * self.slices);
        let engine = if self.is_paired { "dpasw" } else { self.engine.name() };
        format!("{engine}_{rows}x{keys}x{depth}x{columns}_{subgroups}x{lanes}")
    }

    pub fn uses_matrix_engines(&self) -> bool {
        self.engine.is_matrix()
    }

    /// The queries of a work-group, and the keys of a step.
    pub fn tile(&self) -> [usize; 2] {
        [self.subgroups / self.slices * self.lanes, self.run * self.runs]
    }

    fn division(&self, job: &Attending, target: &Target) -> Division {
        let ([rows, keys], uses_matrix_engines) = (self.tile(), self.uses_matrix_engines());
        let heads = job.heads_per_key();
        let key_unit = if job.has_tiled_pages() { keys } else { job.key_unit() };
        Division::new(
            job,
            target,
            Footprint { heads, rows, keys, key_unit, uses_matrix_engines, can_restart: true },
        )
    }

    /// The work of the busiest core. With fewer sub-groups than execution units it is no faster.
    fn cost(&self, job: &Attending, target: &Target) -> usize {
        let division = self.division(job, target);
        let groups = division.groups(job).div_ceil(target.cores.max(1));
        let busy = (groups * self.subgroups).max(128 / self.lanes);
        division.steps(job) * self.tile()[1] * (busy + groups * COPYING_COST * self.slices)
    }

    fn tiles(&self, job: &Attending) -> [TokenTile; 2] {
        // Scores sum over a key's elements, and weighted values over the tokens.
        [(0, 1), (1, 0)].map(|(operand, summed)| {
            let size = [self.tile()[1], self.widths[operand] * self.slices];
            match self.engine {
                Engine::Dpas => TokenTile::fragments(job.operand_type(), size, summed, self.lanes),
                _ => TokenTile::rows(size),
            }
        })
    }

    /// The floats through which slices add up their scores.
    fn exchange_len(&self) -> usize {
        if self.slices > 1 { self.subgroups * self.lanes * self.run * self.runs } else { 0 }
    }

    fn local_bytes(&self, job: &Attending) -> usize {
        let [keys, values] = self.tiles(job);
        (2 * (keys.bytes + values.bytes)).next_multiple_of(128) + 4 * self.exchange_len()
    }

    pub fn generate(&self, g: &mut Generator, name: &str, job: &Attending) -> Result<(), Error> {
        let k = Recorder::new(name, g.target, self.subgroups * self.lanes, self.lanes);
        if self.widths[0] + self.widths[1] > 64
            || (self.uses_matrix_engines() && job.mask.is_some())
        {
            k.prefer_large_registers();
        }
        let division = self.division(job, g.target);
        self.record(&k, job, &division);
        g.launch(&k, division.groups(job))
    }

    fn record<'k>(&self, k: &'k Recorder, job: &Attending, division: &Division) {
        let (walk, tiles) = (division.walk(k, job, k.group_id(0)), self.tiles(job));
        let stage_bytes = tiles[0].bytes + tiles[1].bytes;
        let memory = k.local::<u8>(2 * stage_bytes);
        let exchange = (self.slices > 1).then(|| k.local::<f32>(self.exchange_len()));
        let start_of =
            |operand: usize, step: Index<'k>| (step & 1) * stage_bytes + operand * tiles[0].bytes;
        let (head, lens) = ([walk.sequence, walk.key_head], [job.extent()[3], job.value_size()]);
        // Keys are copied before one run and values before the other, by sub-groups from opposite
        // ends of the group. So some compute while the others wait for memory.
        let ranks = [k.subgroup_id(), k.fixed(self.subgroups - 1) - k.subgroup_id()];
        let loaders = [(0, &job.keys), (1, &job.values)].map(|(i, source)| {
            let tokens = Tokens::new(k, source, head);
            // Only a tile that starts at a multiple of its size can pass the end of the keys.
            let tokens = if job.has_tiled_pages() { tokens.up_to(walk.band.limit) } else { tokens };
            Loader::new(k, source, tokens, lens[i], &tiles[i], ranks[i])
        });
        let copy = |operand: usize, key, step| {
            loaders[operand].copy(key, memory.at(start_of(operand, step)))
        };
        (0..2).for_each(|operand| copy(operand, walk.first_key(), k.fixed(0)));
        k.barrier();

        let (slice, team) = self.place(k);
        let (heads, queries) = (k.divisor(job.heads_per_key()), k.size(job.extent()[1]));
        // This lane's place among the queries. It may lie past the last.
        let place = |first_row: Index<'k>| {
            let (query, head) = heads.div_rem(first_row + team * self.lanes + k.lane());
            (walk.first_head + head, query)
        };
        let (products, softmax) = (
            Products::new(k, &tiles, self.widths, self.is_paired),
            Softmax::new(k, job, Spread::Rows),
        );
        let [head, query, start, end] = [(); 4].map(|()| k.variable(k.fixed(0)));
        // Each takes turns between the stages. Intel's compiler would take a plain sum apart, and
        // add it up again for every read.
        let reads = [0, 1].map(|operand| {
            let slice_len = tiles[operand].offset([0, self.widths[operand]]);
            let slice = slice * (slice_len * tiles[operand].dtype.size());
            let start = start_of(operand, k.fixed(0)) + slice + products.share(operand);
            k.variable(start)
        });
        let begin = |first_row| {
            let (my_head, my_query) = place(first_row);
            let at = [walk.sequence, my_head, my_query.min(queries - 1)];
            // What all of the sub-group's queries see takes no register in each lane.
            let [first, last] = [0, self.lanes - 1]
                .map(|lane| heads.div_rem(first_row + team * self.lanes + lane).0);
            let span = walk.band.seen_by_all(first.min(queries - 1), last.min(queries - 1));
            head.set(at[1]);
            query.set(at[2]);
            start.set(span.start);
            end.set(span.end);
            products.begin(job.queries.dtype(), &self.read_query(k, job, at, slice));
            softmax.reset();
        };
        let step = |step: &Step<'k>| {
            let to_next =
                (step.number & 1).equal(0).select(k.fixed(stage_bytes), -(stage_bytes as i32));
            let [keys, values] = reads.map(|start| memory.at(start.get()));
            for run in 0..self.runs {
                for operand in (0..2).filter(|operand| operand % self.runs == run) {
                    k.when(step.has_next, || copy(operand, step.next_key, step.number + 1));
                }
                let (first, key) = (run * self.run, step.key + run * self.run);
                let mut scores = products.scores(keys, first, self.run);
                if let Some(exchange) = exchange {
                    scores = self.add_slices(k, exchange.at(first * k.group_size()), &scores);
                }
                let row = softmax.with_mask(&scores, [walk.sequence, head.get(), query.get(), key]);
                let span = Span { start: start.get(), end: end.get() };
                let weights = softmax.weigh(
                    &vec![row],
                    span.cuts(key, self.run),
                    || vec![walk.band.seen_by(query.get()).holds_each(key, self.run)],
                    |factors| products.rescale(factors[0]),
                );
                let weights: Vec<_> = weights[0].iter().map(|x| x.dynamic()).collect();
                products.add(values, first, &products.operands(DType::F32, &weights));
            }
            reads.iter().for_each(|start| start.update(|start| start + to_next));
            k.barrier();
        };
        let finish = |first_row| {
            let (head, query) = place(first_row);
            k.when(query.less(queries), || {
                let at = [walk.sequence, head, query];
                self.write(k, job, at, slice, &products.sums(), &softmax);
            });
        };
        walk.run(begin, step, finish);
    }

    /// This sub-group's slice, and its number among those that have that slice.
    fn place<'k>(&self, k: &'k Recorder) -> (Index<'k>, Index<'k>) {
        match self.slices {
            1 => (k.fixed(0), k.subgroup_id()),
            slices => div_rem(k.subgroup_id(), self.subgroups / slices),
        }
    }

    fn read_query<'k>(
        &self,
        k: &'k Recorder,
        job: &Attending,
        [sequence, head, query]: [Index<'k>; 3],
        slice: Index<'k>,
    ) -> Vec<Value<'k>> {
        let (first, edge) = shortfall(k, job.extent()[3], self.widths[0] * self.slices);
        let reader = Source::Dense(job.queries.clone()).reader(k, &[sequence, head]);
        reader(Corner::new(query, slice * self.widths[0]), [1, self.widths[0]])(first, edge)()
    }

    /// The scores of all slices together. Each adds them in the same order, and so gets the same.
    fn add_slices<'k>(
        &self,
        k: &'k Recorder,
        exchange: Pointer<'k, f32>,
        mine: &[Float<'k>],
    ) -> Vec<Float<'k>> {
        let block = |subgroup: Index<'k>, i: usize| {
            exchange.at(subgroup * (self.run * self.lanes) + i * EXCHANGED * self.lanes)
        };
        for (i, scores) in mine.chunks(EXCHANGED).enumerate() {
            block(k.subgroup_id(), i).block_write(k.vector(scores));
        }
        k.barrier();
        let (team, mut scores) = (self.place(k).1, Vec::new());
        for i in 0..self.run / EXCHANGED {
            let read = |slice: usize| {
                block(team + slice * self.subgroups / self.slices, i).block_read(EXCHANGED)
            };
            scores.extend((1..self.slices).fold(read(0), |sum, it| sum + read(it)).components());
        }
        scores
    }

    fn write<'k>(
        &self,
        k: &'k Recorder,
        job: &Attending,
        [sequence, head, query]: [Index<'k>; 3],
        slice: Index<'k>,
        sums: &[Float<'k>],
        softmax: &Softmax<'k>,
    ) {
        let total = softmax.total();
        let (output, width) = (k.writing(&job.output), job.output.widest_vector(3, 8));
        let (first, edge) = shortfall(k, job.value_size(), self.widths[1] * self.slices);
        let first = first + slice * self.widths[1];
        let factor = job.reciprocal(k, [sequence, head], total, || softmax.reference());
        for (i, sums) in sums.chunks(width).enumerate() {
            let results: Vec<_> =
                sums.iter().map(|&sum| job.guarded(sum * factor, total).dynamic()).collect();
            let column = first + i * width;
            let store = || output.store(&[sequence, head, query, column], &results);
            if edge == Edge::Masked { k.when(column.greater_or_equal(0), store) } else { store() }
        }
    }
}
