//! The blocks of queries that a work-group takes, and its steps along their keys.
//!
//! On Arc A, Intel's compiler turns EU fusion off if a matrix instruction lies in any loop or
//! branch that differs between work-groups. There all groups take the same number of steps. Under
//! a causal bound each then takes two blocks in its one loop, an early and a late one, whose keys
//! add up to about the same for all. Steps that are left over see no key.

use zelith_ir::{Target, Value};

use super::bounds::{Band, Bounds};
use super::job::Attending;
use crate::recorder::{Index, Recorder, div_rem};

/// What a work-group takes at once.
#[derive(Clone, Copy)]
pub(super) struct Footprint {
    /// Query heads of one key head. Its rows are all of their queries, token by token.
    pub heads: usize,
    /// The rows of a block, and the keys of a step.
    pub rows: usize,
    pub keys: usize,
    /// Steps start at a multiple of this many keys: a power of two that divides their number.
    pub key_unit: usize,
    pub uses_matrix_engines: bool,
    /// Whether the kernel can start on a second block.
    pub can_restart: bool,
}

/// How a call is shared among work-groups.
#[derive(Clone, Copy)]
pub(super) struct Division {
    footprint: Footprint,
    /// How many blocks the rows of some heads make, and how many work-groups take two of them.
    blocks: usize,
    pairs: usize,
    is_lockstep: bool,
}

/// One work-group's share.
pub(super) struct Walk<'k> {
    k: &'k Recorder,
    pub sequence: Index<'k>,
    pub key_head: Index<'k>,
    pub first_head: Index<'k>,
    pub band: Band<'k>,
    keys: usize,
    steps: Index<'k>,
    /// The first rows of the early and the late block, and their first keys.
    first_rows: [Index<'k>; 2],
    first_keys: [Index<'k>; 2],
    /// The steps of the early block, in a kernel that can have one.
    early_steps: Option<Index<'k>>,
}

/// A turn of the loop.
pub(super) struct Step<'k> {
    pub number: Index<'k>,
    /// Its first key. This may be negative, and the last lies within a unit of the keys' end.
    pub key: Index<'k>,
    pub next_key: Index<'k>,
    pub has_next: Value<'k, bool>,
}

impl Division {
    pub fn new(job: &Attending, target: &Target, footprint: Footprint) -> Self {
        let ([_, queries, key_count, _], op) = (job.extent(), &job.op);
        let blocks = (queries * footprint.heads).div_ceil(footprint.rows);
        let is_lockstep = footprint.uses_matrix_engines && target.has_split_multiply();
        // Behind a long history or a short window, all blocks have about as many keys anyway.
        let is_triangle = op.causal.is_some()
            && (op.has_lengths || 4 * queries > key_count)
            && op.window.is_none_or(|window| window > queries / 2);
        let pairs =
            if is_lockstep && footprint.can_restart && is_triangle { blocks / 2 } else { 0 };
        Self { footprint, blocks, pairs, is_lockstep }
    }

    pub fn groups(&self, job: &Attending) -> usize {
        (self.blocks - self.pairs) * job.extent()[0] / self.footprint.heads
    }

    /// Whether no step starts before the first key.
    pub fn is_inside(&self) -> bool {
        !self.is_lockstep && self.footprint.key_unit == self.footprint.keys
    }

    /// About how many steps a work-group takes, on average.
    pub fn steps(&self, job: &Attending) -> usize {
        let [_, queries, keys, _] = job.extent();
        let tokens = self.footprint.rows.div_ceil(self.footprint.heads).min(queries);
        let is_averaged = job.op.causal.is_some() && (self.pairs > 0 || !self.is_lockstep);
        let hidden = if is_averaged { (queries.min(keys).saturating_sub(tokens)) / 2 } else { 0 };
        let seen = (keys - hidden).min(job.op.window.unwrap_or(keys).saturating_add(tokens));
        seen.div_ceil(self.footprint.keys) * if self.pairs > 0 { 2 } else { 1 }
    }

    /// `group` is the work-group's number among [`Division::groups`].
    pub fn walk<'k>(&self, k: &'k Recorder, job: &Attending, group: Index<'k>) -> Walk<'k> {
        let (shape, Footprint { heads, rows, keys, key_unit, .. }) =
            (job.output.shape(), self.footprint);
        let at = k.grid(&[self.blocks - self.pairs, shape[0], shape[1] / heads]).coordinates(group);
        let (bounds, first_head, heads) =
            (Bounds::new(k, job), at[2] * k.size(heads), k.divisor(heads));
        let (last_block, last_query) = (k.size(self.blocks - 1), k.size(shape[2] - 1));
        // A block's steps are counted back from the end of its keys, and it takes at least one.
        let stretch = |band: Band<'k>, block: Index<'k>| {
            let [first, last] = [0, rows - 1].map(|row| heads.div_rem(block * rows + row).0);
            let span = band.seen_by_any(first, last.min(last_query));
            let end = (span.end.max(1) + (key_unit - 1)) & -(key_unit as i32);
            (end, div_rem(end - span.start + (keys - 1), keys).0.max(1))
        };
        let may_pair = self.is_lockstep && self.footprint.can_restart && job.op.causal.is_some();
        let pairs = may_pair.then(|| k.size(self.pairs));
        let steps_of = |band: Band<'k>, turn: Index<'k>| {
            let early = pairs.map(|pairs| turn.less(pairs).select(stretch(band, turn).1, 0));
            (early, early.unwrap_or(k.fixed(0)) + stretch(band, last_block - turn).1)
        };

        // The last queries have the most keys, so they start first.
        let (band, blocks) = (bounds.of(at[1]), [at[0], last_block - at[0]]);
        let (early_steps, mut steps) = steps_of(band, at[0]);
        if self.is_lockstep {
            let differ = job.lengths.as_ref().is_some_and(|lengths| lengths.layout.strides[0] != 0);
            let turns = if job.op.causal.is_some() { self.blocks - self.pairs } else { 1 };
            let (most, turns) = (k.variable(k.fixed(0)), k.size(turns));
            k.for_range(0, k.size(if differ { shape[0] } else { 1 }), 1, |sequence| {
                let band = bounds.of(sequence);
                k.for_range(0, turns, 1, |turn| most.update(|it| it.max(steps_of(band, turn).1)));
            });
            steps = most.get();
        }
        let first_key = |block: usize, steps| stretch(band, blocks[block]).0 - steps * keys;
        Walk {
            k,
            sequence: at[1],
            key_head: k.divisor(job.heads_per_key()).div_rem(first_head).0,
            first_head,
            band,
            keys,
            steps,
            first_rows: blocks.map(|block| block * rows),
            first_keys: [
                first_key(0, early_steps.unwrap_or(k.fixed(0))),
                first_key(1, steps - early_steps.unwrap_or(k.fixed(0))),
            ],
            early_steps,
        }
    }
}

impl<'k> Walk<'k> {
    pub fn first_key(&self) -> Index<'k> {
        self.of_block(self.k.fixed(0), self.first_keys)
    }

    /// Of a work-group that has only one block.
    pub fn first_row(&self) -> Index<'k> {
        self.first_rows[1]
    }

    fn of_block(&self, step: Index<'k>, [early, late]: [Index<'k>; 2]) -> Index<'k> {
        self.early_steps.map_or(late, |steps| step.less(steps).select(early, late))
    }

    /// Records the loop. `begin` and `finish` get a block's first row, and must not multiply.
    pub fn run(
        &self,
        begin: impl FnOnce(Index<'k>),
        step: impl FnOnce(&Step<'k>),
        finish: impl FnOnce(Index<'k>),
    ) {
        let (k, counter) = (self.k, self.k.variable(self.k.fixed(0)));
        let current = k.variable(self.first_key());
        let take_step = |number: Index<'k>| {
            let (key, has_next) = (current.get(), (number + 1).less(self.steps));
            let next_key = self.early_steps.map_or(key + self.keys, |steps| {
                (number + 1).equal(steps).select(self.first_keys[1], key + self.keys)
            });
            step(&Step { number, key, next_key, has_next });
            counter.set(number + 1);
            current.set(next_key);
            has_next
        };
        let Some(early_steps) = self.early_steps else {
            begin(self.first_rows[1]);
            k.repeat_while(|| take_step(counter.get()));
            return finish(self.first_rows[1]);
        };
        k.repeat_while(|| {
            let number = counter.get();
            let first_row = || self.of_block(number, self.first_rows);
            k.when(number.equal(0) | number.equal(early_steps), || begin(first_row()));
            let has_next = take_step(number);
            k.when((number + 1).equal(early_steps) | !has_next, || finish(first_row()));
            has_next
        });
    }
}
