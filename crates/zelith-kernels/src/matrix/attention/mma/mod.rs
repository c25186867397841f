//! Attention for NVIDIA cards behind the bridge, which says how it spreads a cooperative matrix over
//! the lanes. So the softmax runs on the scores where they lie, and the weights become the left
//! operand of the second product without leaving their registers.

mod copier;
mod queries;

use zelith_ir::{Error, Target};

use super::job::Attending;
use super::tokens::Tokens;
use super::walk::{Division, Footprint, Step};
use crate::generator::Generator;
use crate::matrix::cell::{self, CELL, LANES};
use crate::matrix::source::{DEPTH, Source};
use crate::recorder::Recorder;
use copier::{Copier, RUN, STAGES, pitch};
use queries::Queries;

const MAX_HEAD_SIZE: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Tiling {
    subgroups: usize,
    /// Of a sub-group: 16 or 32.
    queries: usize,
    /// The keys of one step.
    keys: usize,
}

/// How a tiling runs on an H200.
struct Rating {
    tiling: Tiling,
    /// How many work-groups the registers hold.
    groups_per_core: usize,
    /// The nanoseconds in which all of them take 64 keys.
    step_time: usize,
}

const fn rated(
    [subgroups, queries, keys]: [usize; 3],
    groups_per_core: usize,
    step_time: usize,
) -> Rating {
    Rating { tiling: Tiling { subgroups, queries, keys }, groups_per_core, step_time }
}

const NARROW_HEADS: &[Rating] =
    &[rated([4, 32, 64], 2, 2500), rated([8, 16, 64], 1, 1550), rated([4, 16, 64], 2, 1560)];
const USUAL_HEADS: &[Rating] = &[
    rated([12, 16, 64], 1, 3500),
    rated([8, 16, 64], 1, 2340),
    rated([6, 16, 64], 1, 2150),
    rated([4, 16, 64], 2, 2400),
    rated([4, 32, 64], 2, 4000),
];
const WIDE_HEADS: &[Rating] =
    &[rated([8, 16, 64], 1, 4300), rated([8, 16, 32], 1, 5000), rated([4, 16, 32], 2, 5500)];

/// The tilings that `target` can run, the one expected to be fastest first.
pub(super) fn tilings(job: &Attending, target: &Target) -> Vec<Tiling> {
    let sizes = [job.extent()[3], job.value_size()];
    let has_runs = |source: &Source| source.grain().axis == DEPTH && source.grain().width >= RUN;
    let suits = cell::is_known(target)
        && job.mask.is_none()
        && job.queries.dtype().size() == 2
        && job.queries.vectorises(3, RUN)
        && has_runs(&job.keys)
        && has_runs(&job.values)
        && sizes.iter().all(|size| size.is_multiple_of(CELL) && (1..=MAX_HEAD_SIZE).contains(size));
    if !suits {
        return Vec::new();
    }
    let ratings = match sizes[0].max(sizes[1]) {
        ..=64 => NARROW_HEADS,
        65..=128 => USUAL_HEADS,
        _ => WIDE_HEADS,
    };
    let fits = |it: &&Rating| it.tiling.local_bytes(sizes) <= target.local_memory;
    let mut ratings: Vec<_> = ratings.iter().filter(fits).collect();
    ratings.sort_by_key(|it| {
        let groups = it.tiling.division(job, target).groups(job);
        groups.div_ceil(it.groups_per_core * target.cores.max(1)) * it.step_time
    });
    ratings.into_iter().map(|it| it.tiling).collect()
}

impl Tiling {
    pub fn name(&self) -> String {
        format!("mma_{}x{}_{}x{LANES}", self.rows(), self.keys, self.subgroups)
    }

    /// The queries of a work-group, over all the heads that share their keys.
    pub fn rows(&self) -> usize {
        self.subgroups * self.queries
    }

    /// For heads of these sizes.
    fn local_bytes(&self, [depth, columns]: [usize; 2]) -> usize {
        2 * (self.rows() * pitch(depth) + STAGES * self.keys * (pitch(depth) + pitch(columns)))
    }

    fn division(&self, job: &Attending, target: &Target) -> Division {
        let footprint = Footprint {
            heads: job.heads_per_key(),
            rows: self.rows(),
            keys: self.keys,
            key_unit: self.keys,
            uses_matrix_engines: true,
            can_restart: false,
        };
        Division::new(job, target, footprint)
    }

    pub fn generate(&self, g: &mut Generator, name: &str, job: &Attending) -> Result<(), Error> {
        let k = Recorder::new(name, g.target, self.subgroups * LANES, LANES);
        let division = self.division(job, g.target);
        self.record(&k, job, &division);
        g.launch(&k, division.groups(job))
    }

    fn record<'k>(&self, k: &'k Recorder, job: &Attending, division: &Division) {
        let walk = division.walk(k, job, k.group_id(0));
        let [keys, values] =
            [(&job.keys, job.extent()[3]), (&job.values, job.value_size())].map(|(source, len)| {
                let tokens = Tokens::new(k, source, [walk.sequence, walk.key_head]);
                let tokens = tokens.up_to(walk.band.limit);
                Copier::new(k, tokens, [source.dtype(), job.queries.dtype()], [self.keys, len])
            });
        let queries = Queries::new(k, job, &walk, self.queries);
        for copier in [&keys, &values] {
            copier.store(copier.fetch(walk.first_key()), k.fixed(0));
        }
        k.barrier();
        // The next keys are on their way during the first product, and the next values during the
        // second. Both at once would take too many registers.
        let step = |step: &Step<'k>| {
            let (now, next) = (step.number & 1, (step.number + 1) & 1);
            let fetched = keys.fetch(step.next_key);
            let scores = queries.scores(keys.tile(now), self.keys);
            keys.store(fetched, next);
            let weights = queries.weigh(&scores, step.key);
            let fetched = values.fetch(step.next_key);
            queries.add(&weights, values.tile(now));
            values.store(fetched, next);
            k.barrier();
        };
        walk.run(|_| {}, step, |_| queries.write());
    }
}
