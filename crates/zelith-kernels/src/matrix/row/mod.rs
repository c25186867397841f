//! The product of one row, with all that can be fused into it: a norm, stacked weights and a gate.
//!
//! A work-group copies the row to local memory as `f32`. Its work-items form teams, each of which
//! covers the depth of a few columns. So a work-item has all of its loads in flight at once, and
//! even a small matrix keeps the memory busy. More rows take more work-groups.

mod activations;
mod columns;
mod job;

use zelith_ir::{Error, Family, Pointer, Target};

use super::source::Source;
use crate::program::{Generator, lanes};
use crate::recorder::{Index, Recorder, div_rem};
use activations::Activations;
use columns::Columns;
pub(crate) use job::RowProduct;

/// The elements along the depth that a work-item takes in one turn.
const SHARE: usize = 32;

/// How a work-group is laid over the weights.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Teams {
    /// The most work-items of a team. A depth that needs more takes several turns.
    abreast: usize,
    /// How many teams share the row: a power of two up to 8.
    count: usize,
    /// The columns of each, a gate's included.
    columns: usize,
}

impl Teams {
    /// The layouts to offer for `job`, the default first.
    pub fn for_job(job: &RowProduct, target: &Target) -> Vec<Self> {
        let teams = |abreast, count, columns| Self { abreast, count, columns };
        // Registers are half as wide before Xe2.
        let is_narrow = matches!(target.family, Family::XeLp | Family::XeHpg);
        let is_dense = !job.weights.iter().all(Source::is_blocks);
        let all = match target.family {
            Family::Nvidia if is_dense => {
                vec![teams(128, 4, 2), teams(128, 2, 2), teams(128, 4, 1), teams(128, 2, 4)]
            }
            Family::Nvidia => vec![
                teams(128, 2, 4),
                teams(128, 4, 4),
                teams(128, 1, 4),
                teams(128, 4, 2),
                teams(128, 2, 2),
                teams(128, 1, 8),
                teams(128, 2, 8),
                teams(256, 1, 4),
                teams(256, 2, 4),
                teams(256, 1, 8),
                teams(32, 4, 4),
                teams(32, 8, 4),
            ],
            _ if is_dense => vec![teams(64, 8, 1), teams(128, 4, 1)],
            _ if is_narrow => vec![teams(64, 8, 2), teams(128, 4, 2)],
            _ => vec![teams(128, 4, 4), teams(64, 8, 4), teams(128, 4, 2)],
        };
        let mut fitting = Vec::new();
        for mut teams in all {
            teams.abreast = teams.abreast.min(target.max_work_group / teams.count);
            if teams.abreast >= lanes(target) && !fitting.contains(&teams) {
                fitting.push(teams);
            }
        }
        fitting
    }

    pub fn name(&self) -> String {
        format!("gemv_teams_{}x{}x{}", self.count, self.abreast, self.columns)
    }

    pub fn generate(&self, g: &mut Generator, name: &str, job: &RowProduct) -> Result<(), Error> {
        let (lanes, depth) = (g.lanes(), job.depth());
        let turns = depth.div_ceil(self.abreast * SHARE);
        let subgroups = depth.div_ceil(turns * SHARE * lanes);
        let k = Recorder::new(name, g.target, self.count * subgroups * lanes, lanes);
        let columns = if job.is_gated { self.columns.div_ceil(2) } else { self.columns };
        let tile = self.count * columns;
        let widths: Vec<usize> = job.widths().iter().map(|len| len.div_ceil(tile)).collect();
        let rows = &job.output.shape()[..job.output.shape().len() - 1];
        let space = [rows, &[widths.iter().sum()]].concat();

        let mut row = k.grid(&space).coordinates(k.group_id(0));
        let number = row.remove(rows.len());
        let (team, slice) = div_rem(k.subgroup_id(), subgroups);
        let group = Group {
            k: &k,
            job,
            activations: Activations::new(&k, job, &row, subgroups * lanes * SHARE),
            partial: k.local(2 * tile * subgroups),
            row,
            team,
            slice,
            subgroups,
            columns,
            tile,
            turns,
        };
        group.take_tile(number, &widths, 0);
        g.launch(&k, space.iter().product())
    }
}

/// One work-group.
struct Group<'k, 'a> {
    k: &'k Recorder,
    job: &'a RowProduct,
    activations: Activations<'k>,
    /// Each sub-group's sums: `[up or gate, column of the tile, slice]`.
    partial: Pointer<'k, f32>,
    /// The batch and the row.
    row: Vec<Index<'k>>,
    team: Index<'k>,
    /// This sub-group's place among the team's `subgroups`.
    slice: Index<'k>,
    subgroups: usize,
    /// The result's columns in a team, and in the work-group.
    columns: usize,
    tile: usize,
    turns: usize,
}

impl<'k> Group<'k, '_> {
    /// Computes tile `number`, counted from the start of stacked operand `member`. Each has so many
    /// `tiles`.
    fn take_tile(&self, number: Index<'k>, tiles: &[usize], member: usize) {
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
        let (k, job, batch) = (self.k, self.job, &self.row[..self.row.len() - 1]);
        let sources = if job.is_gated { &job.weights[..] } else { &job.weights[member..=member] };
        let (mine, place) = (self.team * self.columns, self.slice * k.subgroup_size() + k.lane());
        let share = [place, k.size(job.depth())];
        let abreast = self.subgroups * k.subgroup_size();
        let size = [self.columns, job.depth(), abreast];
        let columns = |source| Columns::new(k, source, batch, first + mine, share, size);
        let columns: Vec<Columns> = sources.iter().map(columns).collect();

        let turn = |start: Index<'k>| {
            let row = self.activations.fetch(start);
            let fetch = || Vec::from_iter(columns.iter().map(|it| it.fetch(start)));
            // Only NVIDIA's work-items have the registers to await both at once.
            let early = (k.target().family == Family::Nvidia).then(fetch);
            self.activations.store(row);
            let weights = early.unwrap_or_else(fetch);
            k.barrier();
            for (columns, weights) in columns.iter().zip(weights) {
                columns.add(weights, &self.activations);
            }
        };
        if self.turns == 1 {
            turn(k.fixed(0));
        } else {
            k.for_range(0, share[1], abreast * SHARE, |start| {
                turn(start);
                k.barrier();
            });
        }

        let totals = Vec::from_iter(columns.iter().map(Columns::subgroup_totals));
        k.when(k.lane().equal(0), || {
            let partial = self.partial.at(mine * self.subgroups + self.slice);
            for (side, totals) in totals.iter().enumerate() {
                for (column, &total) in totals.iter().enumerate() {
                    partial.at((side * self.tile + column) * self.subgroups).store(total);
                }
            }
        });
        self.activations.publish_squares();
        k.barrier();
        self.finish(member, first, sources.len());
    }

    /// A work-item for each column adds up its `sides`: the right operand, and any gate.
    fn finish(&self, member: usize, first: Index<'k>, sides: usize) {
        let (k, job, me) = (self.k, self.job, self.k.local_id(0));
        let widths = job.widths();
        k.when(me.less(self.tile) & (first + me).less(k.size(widths[member])), || {
            let norm = self.activations.norm_factor();
            let total = |side: usize| {
                let slices = self.partial.at((me + side * self.tile) * self.subgroups);
                let sum =
                    (1..self.subgroups).fold(slices.load(), |sum, i| sum + slices.at(i).load());
                norm.map_or(sum, |factor| sum * factor).dynamic()
            };
            let totals: Vec<_> = (0..sides).map(total).collect();
            let column = k.size(widths[..member].iter().sum()) + first + me;
            let at = [self.row.as_slice(), &[column]].concat();
            let value = job.epilogue.bind(k).finish_gated(&at, &totals[..1], &totals[1..]);
            k.writing(&job.output).store(&at, &value);
        });
    }
}
