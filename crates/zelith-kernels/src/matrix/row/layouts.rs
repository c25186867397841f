//! Which layouts of teams to offer, and in what order.

use zelith_ir::{Family, Target};

use super::activations::Activations;
use super::{RowProduct, Teams};
use crate::matrix::source::Source;
use crate::program::lanes;

impl Teams {
    /// The default comes first.
    pub fn for_job(job: &RowProduct, target: &Target) -> Vec<Self> {
        let listed = match target.family {
            Family::Nvidia => nvidia(job),
            _ => intel(job, target),
        };
        // Half of the local memory leaves room for the sums, and for another work-group.
        let room = target.local_memory / 2 / Activations::row_bytes(job.tile_rows());
        let mut fitting = Vec::new();
        for [count, abreast, columns] in listed {
            let abreast = abreast.min(target.max_work_group / count).min(1 << room.ilog2());
            let teams = Self { count, abreast, columns };
            let fits = abreast >= lanes(target) && columns * job.tile_rows() <= lanes(target);
            if fits && !fitting.contains(&teams) {
                fitting.push(teams);
            }
        }
        fitting
    }
}

fn is_dense(job: &RowProduct) -> bool {
    !job.weights.iter().all(Source::is_blocks)
}

/// As many columns as the registers hold without spilling. They are half as wide before Xe2.
fn intel(job: &RowProduct, target: &Target) -> Vec<[usize; 3]> {
    let is_narrow = matches!(target.family, Family::XeLp | Family::XeHpg);
    match job.tile_rows() {
        1 if is_dense(job) => vec![[8, 64, 1], [4, 128, 1]],
        1 if is_narrow => vec![[8, 64, 2], [4, 128, 2]],
        1 => vec![[4, 128, 4], [8, 64, 4], [4, 128, 2]],
        _ if is_dense(job) => vec![[8, 32, 1]],
        _ => vec![[8, 32, 2]],
    }
}

fn nvidia(job: &RowProduct) -> Vec<[usize; 3]> {
    match job.tile_rows() {
        1 if is_dense(job) => vec![[4, 128, 2], [2, 128, 2], [4, 128, 1]],
        1 => vec![
            [2, 128, 4],
            [4, 128, 4],
            [1, 128, 4],
            [4, 128, 2],
            [2, 128, 2],
            [1, 128, 8],
            [2, 128, 8],
            [1, 256, 4],
            [4, 32, 4],
            [8, 32, 4],
            [2, 32, 4],
            [4, 32, 8],
            [2, 64, 4],
            [4, 64, 4],
            [4, 32, 2],
        ],
        _ => vec![
            [4, 32, 4],
            [8, 32, 4],
            [4, 32, 2],
            [8, 32, 2],
            [4, 32, 8],
            [2, 32, 4],
            [4, 64, 4],
            [2, 64, 4],
            [4, 64, 2],
            [2, 128, 4],
            [4, 128, 2],
            [4, 128, 4],
        ],
    }
}
