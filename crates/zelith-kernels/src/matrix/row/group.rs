//! What one work-group does: a tile of a few rows and some columns of one stacked operand.

use zelith_ir::{Family, Pointer};

use super::activations::Activations;
use super::columns::Columns;
use super::{RowProduct, Team};
use crate::recorder::{Float, Index, Recorder, div_rem};

pub(super) struct Group<'k, 'a> {
    pub k: &'k Recorder,
    pub job: &'a RowProduct,
    pub team: &'a Team<'k>,
    pub activations: Activations<'k, 'a>,
    /// Each sub-group's sums: `[column, right operand or gate, row, sub-group of the team]`.
    pub partial: Pointer<'k, f32>,
    pub first_row: Index<'k>,
    /// The columns of one round, and of the tile.
    pub round: usize,
    pub tile: Index<'k>,
}

impl<'k> Group<'k, '_> {
    /// Computes tile `number`, counted from the start of stacked operand `member`. Each has so many
    /// `tiles`.
    pub fn take_tile(&self, number: Index<'k>, tiles: &[usize], member: usize) {
        let multiply = || self.multiply(member, number * self.tile);
        if member + 1 == tiles.len() {
            return multiply();
        }
        let count = self.k.size(tiles[member]);
        let later = || self.take_tile(number - count, tiles, member + 1);
        self.k.either(number.less(count), multiply, later);
    }

    /// The tile of one stacked operand, or of the right operand and its gate, from column `first` on.
    fn multiply(&self, member: usize, first: Index<'k>) {
        let (k, team) = (self.k, self.team);
        let len = (k.size(self.job.widths()[member]) - first).min(self.tile);
        if team.depth <= team.size * team.share {
            self.take_turn(member, [first, len], None);
        } else {
            k.for_range(0, team.end, team.size * team.share, |start| {
                self.take_turn(member, [first, len], Some(start));
                k.barrier();
            });
        }
        self.activations.publish_squares();
        k.barrier();
        self.finish(member, [first, len]);
    }

    /// Adds up a stretch of the depth for `len` columns, a round at a time. Between rounds there is
    /// no barrier, so the sub-groups drift apart, and some compute while others wait for memory.
    fn take_turn(&self, member: usize, [first, len]: [Index<'k>; 2], start: Option<Index<'k>>) {
        let (k, job, team, activations) = (self.k, self.job, self.team, &self.activations);
        let sources = if job.is_gated { &job.weights[..] } else { &job.weights[member..=member] };
        let (mine, depth) = (team.number * team.columns, start.unwrap_or(k.fixed(0)));
        let columns = |place| self.team_columns(first + place, job.widths()[member]);
        let fetch = || {
            let side = |source| Columns::fetch_first(k, team, source, depth, &columns(mine));
            Vec::from_iter(sources.iter().map(side))
        };
        // Only NVIDIA's work-items have the registers to await weights and activations at once.
        let early = (k.target().family == Family::Nvidia).then(fetch);
        activations.store(activations.fetch(depth));
        let mut sides = early.unwrap_or_else(fetch);
        k.barrier();
        sides.iter_mut().for_each(|side| side.prepare(activations));

        let place = k.variable(mine);
        k.repeat_while(|| {
            let (now, next) = (place.get(), place.get() + self.round);
            // Intel's registers cannot keep several rows from one side to the other either.
            let is_shared = team.rows == 1 || k.target().family == Family::Nvidia;
            let nothing = now & k.size(0);
            let multiply = |side: &Columns<'k, '_>| {
                side.multiply(activations, if is_shared { nothing } else { now & k.size(0) })
            };
            let sums = Vec::from_iter(sides.iter().map(multiply));
            k.when(next.less(len), || {
                let columns = columns(next);
                sides.iter().for_each(|side| side.fetch(&columns));
            });
            self.keep(now, &sums, start);
            place.set(next);
            next.less(len)
        });
    }

    /// A team's columns from `first` on, of `width`. Any past the end are dropped later, so others
    /// stand in for them.
    fn team_columns(&self, first: Index<'k>, width: usize) -> Vec<Index<'k>> {
        let (k, count) = (self.k, self.team.columns);
        if width.is_multiple_of(count) {
            let first = first.min(k.size(width - count));
            return (0..count).map(|i| first + i).collect();
        }
        let last = k.size(width - 1);
        (0..count).map(|i| (first + i).min(last)).collect()
    }

    fn subgroups(&self) -> usize {
        self.team.size / self.k.subgroup_size()
    }

    /// Adds each side's sums for the columns from `place` on to those of the turns before `start`.
    fn keep(&self, place: Index<'k>, sides: &[Vec<Float<'k>>], start: Option<Index<'k>>) {
        let (k, rows, mut sums) = (self.k, self.team.rows, Vec::new());
        for column in 0..self.team.columns {
            sides.iter().for_each(|side| sums.extend(&side[column * rows..][..rows]));
        }
        let count = sums.len();
        let total = spread_totals(k, sums);
        k.when(k.lane().less(count), || {
            let slice = div_rem(k.subgroup_id(), self.subgroups()).1;
            let number = place * (sides.len() * rows) + k.lane();
            let kept = self.partial.at(number * self.subgroups() + slice);
            kept.store(
                start.map_or(total, |start| start.equal(0).select(total, total + kept.load())),
            );
        });
    }

    /// A work-item for each result adds up the sub-groups' sums.
    fn finish(&self, member: usize, [first, len]: [Index<'k>; 2]) {
        let (k, job, rows, subgroups) = (self.k, self.job, self.team.rows, self.subgroups());
        let (sides, offset) = (job.sides(), k.size(job.widths()[..member].iter().sum()));
        k.for_range(k.local_id(0), len * rows, k.group_size(), |result| {
            let (column, row) = div_rem(result, rows);
            let norm = self.activations.norm_factor(row);
            let total = |side: usize| {
                let sums = self.partial.at(((column * sides + side) * rows + row) * subgroups);
                let sum = (1..subgroups).fold(sums.load(), |sum, i| sum + sums.at(i).load());
                norm.map_or(sum, |factor| sum * factor).dynamic()
            };
            let totals: Vec<_> = (0..sides).map(total).collect();
            let at =
                [&self.team.batch[..], &[self.first_row + row, offset + first + column]].concat();
            k.when((self.first_row + row).less(k.size(job.rows())), || {
                let value = job.epilogue.bind(k).finish_gated(&at, &totals[..1], &totals[1..]);
                k.writing(&job.output).store(&at, &value);
            });
        });
    }
}

/// Gives lane `i` the sub-group's total of `sums[i]`. At each step a lane passes on half of its
/// sums, so all of them take about as many shuffles as there are sums.
fn spread_totals<'k>(k: &'k Recorder, mut sums: Vec<Float<'k>>) -> Float<'k> {
    for bit in 0..k.subgroup_size().ilog2() {
        sums = k.halve_among_lanes(&sums, bit, |a, b| a + b);
    }
    sums[0]
}
