//! Which layouts of teams to offer, and in what order.

use zelith_ir::{Family, Target};

use super::activations::Activations;
use super::{MAX_ROUNDS, RowProduct, Teams};
use crate::generator::{has_narrow_registers, lanes};
use crate::matrix::source::Source;

/// Of a work-group.
const MAX_SUBGROUPS: usize = 32;

/// The fields of [`Teams`] that a table gives, before they are fitted to the target.
struct Listed {
    count: usize,
    abreast: usize,
    columns: usize,
}

fn listed(count: usize, abreast: usize, columns: usize) -> Listed {
    Listed { count, abreast, columns }
}

impl Teams {
    /// The default comes first.
    pub fn for_job(job: &RowProduct, target: &Target) -> Vec<Self> {
        let offered = match target.family {
            Family::Nvidia => nvidia(job),
            _ => intel(job, target),
        };
        // Registers are half as wide before Xe2, so there half as many lanes have as much room.
        let is_narrow = has_narrow_registers(target);
        let lanes = if is_narrow { 8 } else { lanes(target) };
        let share = if is_dense(job) && target.family != Family::Nvidia { 16 } else { 32 };
        // Half of the local memory leaves room for the sums, and for another work-group.
        let item_bytes = Activations::floats(2 * share * job.tile_rows()) * size_of::<f32>();
        let room = 1 << (target.local_memory / item_bytes).ilog2();
        let mut fitting = Vec::new();
        for Listed { count, abreast, columns } in offered {
            let items = target.max_work_group.min(MAX_SUBGROUPS * lanes);
            let abreast = abreast.min(items / count).min(room);
            let teams = Self { count, abreast, columns, share, lanes };
            let fits = abreast >= lanes && columns.max(job.sides()) * job.tile_rows() <= lanes;
            if fits && !fitting.contains(&teams) {
                fitting.push(teams);
            }
        }
        fitting
    }
}

/// As many rounds of `round` columns as leave each core its fill of work-groups of `subgroups`.
pub(super) fn rounds(job: &RowProduct, target: &Target, round: usize, subgroups: usize) -> usize {
    // Intel's cores hold 64 or more. Two such fills even out the cores' loads.
    let fill: usize = if target.family == Family::Nvidia { 16 } else { 128 };
    let [batch, rows, columns, _] = job.extent();
    let all = batch * rows.div_ceil(job.tile_rows()) * columns.div_ceil(round);
    all.div_ceil(target.cores * (fill / subgroups).max(1)).clamp(1, MAX_ROUNDS)
}

fn is_dense(job: &RowProduct) -> bool {
    !job.weights.iter().all(Source::is_blocks)
}

/// As many columns as the registers hold without spilling.
fn intel(job: &RowProduct, target: &Target) -> Vec<Listed> {
    // On Max, each load needs an address of its own.
    let is_tight = target.family == Family::Xe2 && !target.message_offsets;
    match job.tile_rows() {
        1 if is_dense(job) || is_tight => {
            vec![listed(4, 128, 2), listed(8, 64, 2), listed(2, 128, 2)]
        }
        1 => vec![listed(4, 128, 4), listed(8, 64, 4), listed(2, 128, 4), listed(4, 128, 2)],
        _ => vec![listed(8, 32, 2), listed(4, 32, 2)],
    }
}

/// From timings on an H200, at the shapes of Llama 3.2 3B and Qwen3-30B-A3B.
fn nvidia(job: &RowProduct) -> Vec<Listed> {
    let has_two_planes =
        |source: &Source| matches!(source.stored(), Source::Blocks(it) if it.planes.len() > 1);
    let best = match job.tile_rows() {
        1 if is_dense(job) => listed(4, 128, 2),
        _ if is_dense(job) => listed(4, 32, 4),
        1 if job.is_gated || job.depth() <= 1024 => listed(4, 32, 4),
        1 if job.weights.iter().any(has_two_planes) => listed(1, 256, 2),
        1 => listed(1, 256, 4),
        _ => listed(4, 128, 4),
    };
    vec![
        best,
        listed(4, 32, 4),
        listed(2, 128, 2),
        listed(2, 128, 4),
        listed(4, 128, 2),
        listed(4, 128, 4),
    ]
}
