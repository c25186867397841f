//! Reads a process's place among the ranks from what its launcher has set.

use std::{env, path::PathBuf};

use crate::{
    Result,
    error::{invalid, require},
};

/// Each launcher's variables for the rank, the number of ranks, and the rank on this machine. One
/// launcher may run inside another, so the innermost come first.
const LAUNCHERS: [[&str; 3]; 4] = [
    ["RANK", "WORLD_SIZE", "LOCAL_RANK"],
    [MPICH_RANK, "PMI_SIZE", "MPI_LOCALRANKID"],
    ["OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK"],
    ["SLURM_PROCID", "SLURM_NTASKS", "SLURM_LOCALID"],
];
const MPICH_RANK: &str = "PMI_RANK";
const RENDEZVOUS: &str = "ZELITH_RENDEZVOUS";
const MAX_RANKS: usize = 1 << 16;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Place {
    pub rank: usize,
    pub ranks: usize,
    pub local_rank: Option<usize>,
}

/// How the other ranks learn where rank 0 listens.
pub(crate) enum Meeting {
    Mpi,
    File(PathBuf),
}

impl Place {
    pub fn new(rank: usize, ranks: usize, local_rank: Option<usize>) -> Result<Self> {
        require!(
            (1..=MAX_RANKS).contains(&ranks),
            "there must be 1 to {MAX_RANKS} ranks, not {ranks}"
        );
        require!(rank < ranks, "there is no rank {rank} among {ranks}: they count from 0");
        Ok(Self { rank, ranks, local_rank })
    }
}

pub(crate) fn from_env() -> Result<(Place, Meeting)> {
    for [rank_name, ranks_name, local_name] in LAUNCHERS {
        let Some(rank) = number(rank_name)? else { continue };
        let ranks = number(ranks_name)?
            .ok_or_else(|| invalid!("{rank_name} is set, so set {ranks_name} too"))?;
        let place = Place::new(rank, ranks, number(local_name)?)?;
        return match env::var_os(RENDEZVOUS).filter(|path| !path.is_empty()) {
            Some(path) => Ok((place, Meeting::File(path.into()))),
            None if rank_name == MPICH_RANK => Ok((place, Meeting::Mpi)),
            None => Err(invalid!(
                "ranks that are numbered by {rank_name} meet through a file: set {RENDEZVOUS} to a \
                 new path that all of them can reach"
            )),
        };
    }
    Err(invalid!(
        "this process has no rank: start it with mpirun, or set RANK, WORLD_SIZE and {RENDEZVOUS}"
    ))
}

fn number(name: &str) -> Result<Option<usize>> {
    let Some(value) = env::var_os(name).filter(|value| !value.is_empty()) else { return Ok(None) };
    match value.to_str().and_then(|text| text.parse().ok()) {
        None => Err(invalid!("{name} must be a whole number, not {value:?}")),
        number => Ok(number),
    }
}
