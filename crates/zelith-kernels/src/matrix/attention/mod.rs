//! Fused attention, which never stores its scores.
//!
//! Scores are computed once for heads of up to 256, or 128 with the loops `coop` and `fma`. An
//! 8-bit KV cache takes `dpas` where a dense one takes `block2d`, so that its codes are expanded
//! once for a work-group and not by every sub-group. A head's sink joins a row's sum at the very
//! end.

mod bounds;
pub(crate) mod decode;
mod job;
mod merge;
mod mma;
mod products;
mod rows;
mod softmax;
mod staged;
mod streamed;
mod surfaces;
mod tiled;
mod tiles;
mod tokens;
mod walk;

use zelith_ir::{Error, Target};

use crate::generator::{Generator, unsupported};
pub(crate) use job::Attending;
pub(crate) use tokens::LARGEST_TILE;

/// A kernel for many queries, with its tile sizes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum AttentionTiling {
    Streamed(streamed::Streaming),
    Staged(staged::Staging),
    Mma(mma::Tiling),
    Tiled(tiled::Tiling),
}

impl AttentionTiling {
    /// The tilings that `target` can run, the one expected to be fastest first.
    pub fn for_job(job: &Attending, target: &Target) -> Vec<Self> {
        let streamed = streamed::tilings(job, target).into_iter().map(Self::Streamed);
        let staged = staged::tilings(job, target).into_iter().map(Self::Staged);
        let mut tilings: Vec<_> = streamed.chain(staged).collect();
        // Scores go through local memory only on an engine that has no kernel to keep them out.
        let served: Vec<_> = tilings.iter().map(Self::uses_matrix_engines).collect();
        // This one rests on the bridge's layout of a matrix, so it displaces no other.
        tilings.extend(mma::tilings(job, target).into_iter().map(Self::Mma));
        let tiled = tiled::tilings(job, target).into_iter().map(Self::Tiled);
        tilings.extend(tiled.filter(|tiling| !served.contains(&tiling.uses_matrix_engines())));
        tilings.sort_by_key(|tiling| !tiling.uses_matrix_engines());
        tilings
    }

    pub fn name(&self) -> String {
        match self {
            Self::Streamed(tiling) => tiling.name(),
            Self::Staged(tiling) => tiling.name(),
            Self::Mma(tiling) => tiling.name(),
            Self::Tiled(tiling) => tiling.name(),
        }
    }

    pub fn uses_matrix_engines(&self) -> bool {
        match self {
            Self::Streamed(_) | Self::Mma(_) => true,
            Self::Staged(tiling) => tiling.uses_matrix_engines(),
            Self::Tiled(tiling) => tiling.uses_matrix_engines(),
        }
    }

    /// How many queries fill several work-groups, if two heads share their keys.
    pub fn probe_queries(&self) -> usize {
        match self {
            Self::Streamed(tiling) => tiling.rows(),
            Self::Staged(tiling) => tiling.tile()[0] / 2 + 1,
            Self::Mma(tiling) => tiling.rows() / 2 + 1,
            Self::Tiled(tiling) => tiling.rows(),
        }
    }

    pub fn generate(&self, g: &mut Generator, name: &str, job: &Attending) -> Result<(), Error> {
        match self {
            _ if job.extent().contains(&0) => {
                Err(unsupported(name, "attention without keys", g.target))
            }
            Self::Streamed(tiling) => tiling.generate(g, name, job),
            Self::Staged(tiling) => tiling.generate(g, name, job),
            Self::Mma(tiling) => tiling.generate(g, name, job),
            Self::Tiled(tiling) => tiling.generate(g, name, job),
        }
    }
}
