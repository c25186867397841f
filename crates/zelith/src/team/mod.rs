//! Several tiles or cards that share work, and how it is divided among them.

mod call;
mod in_flight;
mod replicas;
mod slab;
mod speed;

use std::fmt;
use std::num::NonZeroUsize;
use std::ops::Range;
use std::str::FromStr;
use std::sync::Arc;

use zelith_ops::{Call, DType};

pub(crate) use call::{Operand, SplitCall};
pub(crate) use in_flight::side_by_side;
pub(crate) use replicas::Replicas;
pub(crate) use slab::arithmetic;

use crate::cache::Cache;
use crate::gpu::Gpu;
use crate::{Error, Result};

/// How many split calls a team keeps ready.
const REMEMBERED: usize = 1024;

/// How rows are divided among the tiles and cards of a [`Device`](crate::Device).
///
/// ```
/// use zelith::Split;
///
/// assert_eq!("rows:64".parse::<Split>()?.to_string(), "rows:64");
/// # Ok::<(), zelith::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Split {
    /// `auto`: evenly where all are of one model, else by speed.
    #[default]
    Auto,
    /// `even`: the counts differ by one at most.
    Even,
    /// `rows:N`: this many for each in turn, and whatever is left for the last.
    Rows(NonZeroUsize),
    /// `speed`: in proportion to the speed of a matrix product, measured once on each.
    Speed,
}

impl FromStr for Split {
    type Err = Error;

    fn from_str(word: &str) -> Result<Self> {
        let unknown = || {
            let choices = "auto, even, speed, or rows:N with N above 0";
            Error::Invalid(format!("{word:?} is not a split: choose {choices}"))
        };
        match word {
            "auto" => Ok(Self::Auto),
            "even" => Ok(Self::Even),
            "speed" => Ok(Self::Speed),
            _ => (word.strip_prefix("rows:").and_then(|count| count.parse().ok()))
                .map(Self::Rows)
                .ok_or_else(unknown),
        }
    }
}

impl fmt::Display for Split {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Auto => f.write_str("auto"),
            Self::Even => f.write_str("even"),
            Self::Rows(count) => write!(f, "rows:{count}"),
            Self::Speed => f.write_str("speed"),
        }
    }
}

/// Two or more GPUs that share work. Tensors live on the first.
pub(crate) struct Team {
    members: Vec<Arc<Gpu>>,
    pub split: Split,
    /// The least arithmetic of a call that is split.
    pub threshold: u64,
    speeds: Cache<DType, Arc<[f64]>>,
    /// By the call and the team's generation. `None` for one that the first member runs alone.
    calls: Cache<(Call, u64), Option<Arc<SplitCall>>>,
}

impl Team {
    pub fn new(members: Vec<Arc<Gpu>>, split: Split, threshold: u64) -> Self {
        let (speeds, calls) = (Cache::new(REMEMBERED), Cache::new(REMEMBERED));
        Self { members, split, threshold, speeds, calls }
    }

    pub fn gpu(&self, member: usize) -> &Gpu {
        &self.members[member]
    }

    /// The members that get some of `rows`, each with its own. Speed is that of products of `dtype`.
    pub fn divide(
        &self,
        rows: usize,
        dtype: impl FnOnce() -> Result<DType>,
    ) -> Result<Vec<(usize, Range<usize>)>> {
        let members = self.members.len();
        let counts = match self.split {
            Split::Rows(each) => in_turn(rows, each.get(), members),
            Split::Speed => in_proportion(rows, &self.speeds(dtype()?)?),
            Split::Auto if !self.is_of_one_model() => in_proportion(rows, &self.speeds(dtype()?)?),
            Split::Auto | Split::Even => in_proportion(rows, &vec![1.0; members]),
        };
        let ranges = counts.into_iter().scan(0, |end, count| {
            let start = std::mem::replace(end, *end + count);
            Some(start..*end)
        });
        Ok(ranges.enumerate().filter(|(_, rows)| !rows.is_empty()).collect())
    }

    fn is_of_one_model(&self) -> bool {
        let model = |member| {
            let info = self.gpu(member).info();
            (info.vendor_id, info.device_id, info.eu_count)
        };
        (1..self.members.len()).all(|member| model(member) == model(0))
    }
}

fn in_turn(rows: usize, each: usize, members: usize) -> Vec<usize> {
    let left = |member: usize| rows.saturating_sub(each.saturating_mul(member));
    (0..members).map(|at| if at + 1 == members { left(at) } else { left(at).min(each) }).collect()
}

/// Each gets the whole part of its due. The rest go to whoever would finish them soonest.
fn in_proportion(rows: usize, speeds: &[f64]) -> Vec<usize> {
    let total: f64 = speeds.iter().sum();
    let mut counts: Vec<usize> =
        speeds.iter().map(|speed| (rows as f64 * speed / total) as usize).collect();
    for _ in counts.iter().sum()..rows {
        let time = |member: usize| (counts[member] + 1) as f64 / speeds[member];
        let soonest = (0..speeds.len()).min_by(|&a, &b| time(a).total_cmp(&time(b)));
        counts[soonest.expect("a team has members")] += 1;
    }
    counts
}
