//! The product of a few rows, with all that can be fused into it: a norm, stacked weights and a gate.
//!
//! A work-group copies the rows to local memory as `f32`. Its work-items form teams, each of which
//! covers the depth of a few columns. So a work-item has all of its loads in flight at once, and
//! even a small matrix keeps the memory busy. A large one takes several rounds of columns for each
//! copy of the rows. More rows take more work-groups.

mod activations;
mod columns;
mod group;
mod job;
mod layouts;
mod parts;

use zelith_ir::Error;

use crate::generator::Generator;
use crate::recorder::{Index, Recorder, div_rem};
use activations::Activations;
use group::Group;
pub(crate) use job::RowProduct;
pub use job::fused_rows;

/// The most rounds of a work-group.
const MAX_ROUNDS: usize = 16;

/// How a work-group is laid over the weights.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Teams {
    /// How many teams share the rows: a power of two up to 8.
    count: usize,
    /// The most work-items of a team. A depth that needs more takes several turns.
    abreast: usize,
    /// The columns of each, a gate's included. Times the rows, they are no more than the lanes.
    columns: usize,
    /// The elements along the depth that a work-item takes in one turn: 16 or 32.
    share: usize,
    lanes: usize,
}

/// A work-item's team.
struct Team<'k> {
    /// Its place in the work-group, and the work-item's place among its `size`.
    number: Index<'k>,
    member: Index<'k>,
    size: usize,
    share: usize,
    /// Of the result.
    rows: usize,
    columns: usize,
    batch: Vec<Index<'k>>,
    /// The depth, and the same as an argument.
    depth: usize,
    end: Index<'k>,
}

impl Teams {
    pub fn name(&self) -> String {
        format!("gemv_teams_{}x{}x{}", self.count, self.abreast, self.columns)
    }

    pub fn generate(&self, g: &mut Generator, name: &str, job: &RowProduct) -> Result<(), Error> {
        let (lanes, depth, rows) = (self.lanes, job.depth(), job.tile_rows());
        let turns = depth.div_ceil(self.abreast * self.share);
        let subgroups = depth.div_ceil(turns * self.share * lanes);
        let k = Recorder::new(name, g.target, self.count * subgroups * lanes, lanes);
        let columns = if job.is_gated { self.columns.div_ceil(2) } else { self.columns };
        let round = self.count * columns;
        let tile = round * layouts::rounds(job, g.target, round, self.count * subgroups);
        let tiles: Vec<usize> = job.widths().iter().map(|len| len.div_ceil(tile)).collect();
        let space = [job.batch(), &[job.rows().div_ceil(rows), tiles.iter().sum()]].concat();

        // Axes of length 1 would cost a division each.
        let long = Vec::from_iter(space.iter().copied().filter(|&len| len > 1));
        let mut places = k.grid(&long).coordinates(k.group_id(0)).into_iter();
        let mut place = |len: usize| (len > 1).then(|| places.next()).flatten();
        let at = Vec::from_iter(space.iter().map(|&len| place(len).unwrap_or(k.fixed(0))));
        let (batch, tile_at) = at.split_at(job.batch().len());

        let (number, slice) = div_rem(k.subgroup_id(), subgroups);
        let team = &Team {
            number,
            member: slice * lanes + k.lane(),
            size: subgroups * lanes,
            share: self.share,
            rows,
            columns,
            batch: batch.to_vec(),
            depth,
            end: k.size(depth),
        };
        let (first_row, last_row) = (tile_at[0] * rows, job.rows() - 1);
        let row =
            |i| if last_row < rows { k.fixed(i) } else { (first_row + i).min(k.size(last_row)) };
        let activations = Activations::new(&k, job, team, (0..rows).map(row).collect());
        let partial = k.local(MAX_ROUNDS * round * job.sides() * rows * subgroups);
        let group =
            Group { k: &k, job, team, activations, partial, first_row, round, tile: k.size(tile) };
        group.take_tile(tile_at[1], &tiles, 0);
        g.launch(&k, space.iter().product())
    }
}
