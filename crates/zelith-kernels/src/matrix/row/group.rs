//! What one work-group does: a tile of a few rows and columns of one stacked operand.

use zelith_ir::{Family, Pointer};

use super::activations::Activations;
use super::columns::Columns;
use super::{RowProduct, SHARE, Team};
use crate::recorder::{Index, Recorder, div_rem};

pub(super) struct Group<'k, 'a> {
    pub k: &'k Recorder,
    pub job: &'a RowProduct,
    pub team: &'a Team<'k>,
    pub activations: Activations<'k, 'a>,
    /// Each sub-group's sums: `[right operand or gate, column, row, sub-group of the team]`.
    pub partial: Pointer<'k, f32>,
    pub first_row: Index<'k>,
    /// The columns of the tile.
    pub tile: usize,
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

    fn subgroups(&self) -> usize {
        self.team.size / self.k.subgroup_size()
    }

    /// The team's columns, in a tile that starts at `first` of `width`. Any past the end are dropped
    /// later, so others stand in for them.
    fn team_columns(&self, first: Index<'k>, width: usize) -> Vec<Index<'k>> {
        let (k, count) = (self.k, self.team.columns);
        let first = first + self.team.number * count;
        if width.is_multiple_of(count) {
            let first = first.min(k.size(width - count));
            return (0..count).map(|i| first + i).collect();
        }
        let last = k.size(width - 1);
        (0..count).map(|i| (first + i).min(last)).collect()
    }

    /// The tile of one stacked operand, or of the right operand and its gate, from column `first` on.
    fn multiply(&self, member: usize, first: Index<'k>) {
        let (k, job, team) = (self.k, self.job, self.team);
        let sources = if job.is_gated { &job.weights[..] } else { &job.weights[member..=member] };
        let mine = self.team_columns(first, job.widths()[member]);
        let sides = Vec::from_iter(sources.iter().map(|it| Columns::new(k, team, it, &mine)));

        let turn = |start: Index<'k>| {
            let fetch = || Vec::from_iter(sides.iter().map(|it| it.fetch(start)));
            // Only NVIDIA's work-items have the registers to await both at once.
            let early = (k.target().family == Family::Nvidia).then(fetch);
            self.activations.store(self.activations.fetch(start));
            let weights = early.unwrap_or_else(fetch);
            k.barrier();
            for (columns, weights) in sides.iter().zip(weights) {
                columns.add(weights, &self.activations);
            }
        };
        if team.depth <= team.size * SHARE {
            turn(k.fixed(0));
        } else {
            k.for_range(0, team.end, team.size * SHARE, |start| {
                turn(start);
                k.barrier();
            });
        }

        let totals = Vec::from_iter(sides.iter().map(Columns::subgroup_totals));
        k.when(k.lane().equal(0), || {
            let (subgroups, sums) = (self.subgroups(), team.columns * team.rows);
            let slice = div_rem(k.subgroup_id(), subgroups).1;
            let mine = self.partial.at(team.number * (sums * subgroups) + slice);
            for (side, totals) in totals.iter().enumerate() {
                for (i, &total) in totals.iter().enumerate() {
                    mine.at((side * self.tile * team.rows + i) * subgroups).store(total);
                }
            }
        });
        self.activations.publish_squares();
        k.barrier();
        self.finish(member, first, sides.len());
    }

    /// A work-item for each result adds up its `sides`: the right operand, and any gate.
    fn finish(&self, member: usize, first: Index<'k>, sides: usize) {
        let (k, job, rows, subgroups) = (self.k, self.job, self.team.rows, self.subgroups());
        let (widths, (row, column)) = (job.widths(), div_rem(k.local_id(0), self.tile));
        let is_inside = row.less(rows)
            & (self.first_row + row).less(k.size(job.rows()))
            & (first + column).less(k.size(widths[member]));
        k.when(is_inside, || {
            let norm = self.activations.norm_factor(row);
            let total = |side: usize| {
                let sums = self.partial.at(((column + side * self.tile) * rows + row) * subgroups);
                let sum = (1..subgroups).fold(sums.load(), |sum, i| sum + sums.at(i).load());
                norm.map_or(sum, |factor| sum * factor).dynamic()
            };
            let totals: Vec<_> = (0..sides).map(total).collect();
            let column = k.size(widths[..member].iter().sum()) + first + column;
            let at = [self.team.batch.as_slice(), &[self.first_row + row, column]].concat();
            let value = job.epilogue.bind(k).finish_gated(&at, &totals[..1], &totals[1..]);
            k.writing(&job.output).store(&at, &value);
        });
    }
}
