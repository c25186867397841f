//! Several tiles or cards as one device, and how work is divided among them.

mod call;
mod in_flight;
mod replicas;
mod slab;
mod speed;
mod tiles;

use std::fmt;
use std::num::NonZeroUsize;
use std::ops::Range;
use std::str::FromStr;
use std::sync::Arc;

use zelith_ops::{Call, DType};
use zelith_runtime::{Context, ContextOptions};

pub(crate) use call::{Operand, SplitCall};
pub(crate) use in_flight::side_by_side;
pub(crate) use replicas::Replicas;
pub(crate) use slab::arithmetic;
pub use tiles::{Tile, tiles};

use crate::cache::Cache;
use crate::gpu::Gpu;
use crate::tensor::Operations;
use crate::{Device, Error, Result};

/// The default of [`Device::with_split_threshold`]: a product of about 800³.
const DEFAULT_THRESHOLD: u64 = 1_000_000_000;
/// How many split calls a team keeps ready.
const REMEMBERED: usize = 1024;

/// How rows are divided among the tiles and cards of a [`Device`].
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
    pub members: Vec<Device>,
    pub name: String,
    pub reason: String,
    pub operations: Operations,
    split: Split,
    threshold: u64,
    speeds: Cache<DType, Arc<[f64]>>,
    /// By the call and the team's generation. `None` for one that the first member runs alone.
    calls: Cache<(Call, u64), Option<Arc<SplitCall>>>,
}

impl Device {
    /// Every tile of every GPU, as one device. With only one, it is just that GPU.
    ///
    /// ```no_run
    /// use zelith::{Device, Model, Options, Split};
    ///
    /// let device = Device::all_gpus()?.with_split(Split::Speed);
    /// let model = device.compile(Model::load("model.onnx")?, &Options::default())?;
    /// # Ok::<(), zelith::Error>(())
    /// ```
    pub fn all_gpus() -> Result<Self> {
        Self::all_gpus_with(&ContextOptions::default())
    }

    pub(crate) fn all_gpus_with(options: &ContextOptions) -> Result<Self> {
        let reason = "every GPU was asked for";
        let open = |tile: &Tile| {
            Self::on_gpu(&Context::with_options(&tile.device, options.clone())?, reason.to_owned())
        };
        Self::team_of(tiles()?.iter().map(open).collect::<Result<_>>()?, reason)
    }

    /// These GPUs as one device. Its tensors live on the first, and mix with that one's.
    pub fn together(gpus: &[Self]) -> Result<Self> {
        let members = gpus.iter().flat_map(Self::members).cloned().collect();
        Self::team_of(members, "its members were given")
    }

    fn team_of(members: Vec<Self>, reason: &str) -> Result<Self> {
        let is_sound =
            |(place, member): (usize, &Self)| member.is_gpu() && !members[..place].contains(member);
        if members.is_empty() || !members.iter().enumerate().all(is_sound) {
            let advice = "devices that work together must be one or more GPUs, each given once";
            return Err(Error::Invalid(advice.to_owned()));
        }
        Ok(match &members[..] {
            [only] => only.clone(),
            _ => Self::of_team(Team::new(members, reason, Split::Auto, DEFAULT_THRESHOLD)),
        })
    }

    /// The tiles and cards that make up this device, each as a device of its own. For one GPU, or
    /// the CPU, that is only itself.
    pub fn members(&self) -> &[Self] {
        self.team().map_or(std::slice::from_ref(self), |team| &team.members)
    }

    /// The same members, with rows divided among them in this way.
    #[must_use]
    pub fn with_split(&self, split: Split) -> Self {
        let Some(team) = self.team() else { return self.clone() };
        Self::of_team(Team::new(team.members.clone(), &team.reason, split, team.threshold))
    }

    /// The same members, which share a single product, convolution or attention only if it takes
    /// at least this many arithmetic operations: `2·m·n·k` for a product. The default is 10⁹.
    ///
    /// The operands and results of such a share pass through the host, which a small operation
    /// does not repay. A model that is split by batch knows no threshold.
    #[must_use]
    pub fn with_split_threshold(&self, operations: u64) -> Self {
        let Some(team) = self.team() else { return self.clone() };
        Self::of_team(Team::new(team.members.clone(), &team.reason, team.split, operations))
    }
}

impl Team {
    fn new(members: Vec<Device>, reason: &str, split: Split, threshold: u64) -> Self {
        let names = members.chunk_by(|a, b| a.name() == b.name()).map(|alike| match alike {
            [only] => only.name().to_owned(),
            _ => format!("{} × {}", alike.len(), alike[0].name()),
        });
        Self {
            name: names.collect::<Vec<_>>().join(" + "),
            reason: reason.to_owned(),
            operations: Operations::default(),
            speeds: Cache::new(REMEMBERED),
            calls: Cache::new(REMEMBERED),
            members,
            split,
            threshold,
        }
    }

    pub fn gpu(&self, member: usize) -> &Gpu {
        self.members[member].known_gpu()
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
