//! Attention for a few queries, where all that counts is reading the keys and values fast.
//!
//! A work-group has one token's query heads that share a key head, and a part of the keys that the
//! token sees. Each step has three phases, which meet in local memory: a few lanes for each key
//! compute its scores, a sub-group for each head turns those into weights, and then a few lanes for
//! each value weigh it. Keys that the mask hides altogether are not read.

mod group;

use zelith_ir::{Error, Target};
use zelith_ops::DType;

use super::bounds::Bounds;
use super::job::Attending;
use super::merge::{self, HEADER};
use crate::generator::{Generator, group_size};
use crate::matrix::source::{DEPTH, Grain, Source};
use crate::recorder::Recorder;
use group::Group;

const MAX_QUERIES: usize = 4;
/// The widest head that the kernel for decoding takes.
pub const MAX_HEAD_SIZE: usize = 512;
const MAX_PARTS: usize = 32;
/// Work-groups for each core, so that some read while others wait at a barrier.
const GROUPS_PER_CORE: usize = 4;
/// The most neighbouring elements of a token that a lane takes.
const MAX_RUN: usize = 8;
/// The most keys of one step.
const MAX_STEP: usize = 64;
/// The lanes that share a key.
const KEY_LANES: usize = 4;
/// The most of a key, or of some values, that a lane waits for at once.
const BYTES_IN_FLIGHT: usize = 64;
/// The weights that one read of local memory gives.
const WEIGHTS: usize = 4;
/// The most weighted values in a lane with the usual registers, and in local memory as teams add theirs up.
const MAX_SUMS: usize = 32;
const MAX_SHARED_SUMS: usize = 4096;

/// Whether several work-groups share a token's keys, and a second launch merges their results.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Decoding {
    is_split: bool,
}

impl Decoding {
    /// `None` if the call is not for this kernel.
    pub fn of(job: &Attending, target: &Target) -> Option<Self> {
        let [_, queries, keys, depth] = job.extent();
        let suits = queries <= MAX_QUERIES
            && keys > 0
            && (1..=MAX_HEAD_SIZE).contains(&depth)
            && job.value_size() <= MAX_HEAD_SIZE
            && job.queries.dtype() != DType::F64;
        suits.then(|| Self { is_split: Shape::new(job, target).parts(job, target) > 1 })
    }

    /// How many keys give some work-groups a second step, and leave an eighth for a length to hide.
    pub fn probe_keys(self) -> usize {
        MAX_STEP * if self.is_split { MAX_PARTS * 5 / 4 } else { 3 }
    }
}

/// How many neighbouring elements of a token a lane takes at once: `most`, if it can choose.
fn run_len(source: &Source, most: usize) -> usize {
    match (source.stored(), source.grain()) {
        // A run may be several vectors.
        (Source::Dense(tensor), _) => tensor.widest_vector(3, most),
        (_, Grain { axis: DEPTH, width, least_depth, .. }) => width.min(most).max(least_depth),
        (_, Grain { least_depth, .. }) => least_depth,
    }
}

/// About what an element takes in registers while it is on its way, with its share of a scale.
fn held_bytes(source: &Source) -> usize {
    if source.is_blocks() { 2 } else { source.dtype().size() }
}

/// The sizes that the kernel is written for.
#[derive(Clone, Copy)]
struct Shape {
    /// The query heads of a work-group: all of a key head, unless they are too many for the registers.
    heads: usize,
    /// The keys of one step.
    keys: usize,
    key_run: usize,
    /// The depth, padded to whole turns of `key_runs` runs for each lane.
    depth: usize,
    key_runs: usize,
    value_run: usize,
    /// The lanes that share a value, and the runs of each.
    value_lanes: usize,
    value_runs: usize,
    /// How many values those lanes read at once.
    values_in_flight: usize,
}

impl Shape {
    fn new(job: &Attending, target: &Target) -> Self {
        let items = group_size(target);
        let (key_run, value_run) = (run_len(&job.keys, MAX_RUN), run_len(&job.values, MAX_RUN / 2));
        let needed = job.extent()[3].div_ceil(KEY_LANES * key_run);
        let in_flight = BYTES_IN_FLIGHT / (key_run * held_bytes(&job.keys));
        let key_runs = needed.div_ceil(needed.div_ceil(in_flight.clamp(1, 4)));
        let keys = items / KEY_LANES;
        let runs = job.value_size().div_ceil(value_run);
        let value_lanes = runs.next_power_of_two().clamp(items * WEIGHTS / keys, items);
        let value_runs = runs.div_ceil(value_lanes);
        let fitting = BYTES_IN_FLIGHT / (value_runs * value_run * held_bytes(&job.values));
        // Under a mask, all of their weights are in registers too.
        let most = if job.mask.is_some() { WEIGHTS } else { 2 * WEIGHTS };
        let values_in_flight =
            (1 << fitting.clamp(WEIGHTS, most).ilog2()).min(keys * value_lanes / items);
        // The widest heads need the further registers for their queries.
        let has_room = target.large_registers && job.extent()[3] <= MAX_HEAD_SIZE / 2;
        let most_sums = if has_room { 2 * MAX_SUMS } else { MAX_SUMS };
        let most_heads = most_sums / (value_run * value_runs).max(4);
        Self {
            heads: (1..=most_heads)
                .rfind(|&it| job.heads_per_key().is_multiple_of(it))
                .unwrap_or(1),
            keys,
            key_run,
            depth: needed.next_multiple_of(key_runs) * KEY_LANES * key_run,
            key_runs,
            value_run,
            value_lanes,
            value_runs,
            values_in_flight,
        }
    }

    /// The sequences, the groups of heads, and the queries.
    fn grid(&self, job: &Attending) -> [usize; 3] {
        let size = job.output.shape();
        [size[0], size[1] / self.heads, size[2]]
    }

    /// How many work-groups should share a token's keys.
    fn parts(&self, job: &Attending, target: &Target) -> usize {
        let seen = job.extent()[2].min(job.op.window.unwrap_or(usize::MAX));
        let wanted = (GROUPS_PER_CORE * target.cores).div_ceil(self.grid(job).iter().product());
        seen.div_ceil(self.keys).min(wanted).clamp(1, MAX_PARTS)
    }
}

pub(crate) fn generate(
    g: &mut Generator,
    name: &str,
    job: &Attending,
    decoding: Decoding,
) -> Result<(), Error> {
    // The narrowest sub-groups leave each lane the most registers.
    let k = Recorder::new(name, g.target, g.group_size(), g.target.matrix_subgroup_size());
    let (shape, size) = (Shape::new(job, g.target), job.output.shape());
    // Pages take a few registers too.
    let room = if job.has_tiled_pages() { MAX_SUMS * 3 / 4 } else { MAX_SUMS };
    if shape.heads * (shape.value_run * shape.value_runs).max(4) > room {
        k.prefer_large_registers();
    }
    let grid = shape.grid(job);
    let parts = if decoding.is_split { shape.parts(job, g.target) } else { 1 };
    let records = decoding
        .is_split
        .then(|| g.scratch(DType::F32, &[size[0], size[1], size[2], parts, HEADER + size[3]]));

    let (row, part) = k.divisor(parts).div_rem(k.group_id(0));
    let at = k.grid(&grid).coordinates(row);
    let span = Bounds::new(&k, job).of(at[0]).seen_by(at[2]);
    let group = Group::new(&k, job, shape, [at[0], at[1] * shape.heads, at[2]], span);
    let queries = group.read_queries();
    // Parts take turns along the keys, so that all have work however much of a cache is in use.
    let first = merge::first_key(job, span, shape.keys) + part * shape.keys;
    k.when(part.equal(0) | first.less(span.end), || {
        k.for_range(first, span.end, k.size(parts * shape.keys), |first| {
            group.step(queries, first)
        });
        group.write(records.as_ref(), part);
    });
    g.launch(&k, grid.iter().product::<usize>() * parts)?;
    records.map_or(Ok(()), |records| merge::generate(g, job, &records, shape.keys))
}
