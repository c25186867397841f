//! Several tiles or cards as one device.

use std::sync::Arc;

use zelith_runtime::{Context, ContextOptions};

use super::{Device, PlanCache, Tile, tiles};
use crate::Result;
use crate::error::require;
use crate::team::{Split, Team};

/// The default of [`Device::with_split_threshold`]: a product of about 800³.
const DEFAULT_THRESHOLD: u64 = 1_000_000_000;

/// What a device of two or more GPUs has beside the first of them.
pub(super) struct Members {
    /// The team's GPUs, each as a device of its own.
    devices: Vec<Device>,
    pub team: Team,
    pub name: String,
    pub reason: String,
    pub plans: PlanCache,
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

    pub(super) fn all_gpus_with(options: &ContextOptions) -> Result<Self> {
        let reason = "every GPU was asked for";
        let open = |tile: &Tile| {
            Self::on_gpu(&Context::with_options(&tile.device, options.clone())?, reason.to_owned())
        };
        Self::of_distinct_gpus(tiles()?.iter().map(open).collect::<Result<_>>()?, reason)
    }

    /// These GPUs as one device. Its tensors live on the first, and mix with that one's.
    pub fn together(gpus: &[Self]) -> Result<Self> {
        let members = gpus.iter().flat_map(Self::members).cloned().collect();
        Self::of_distinct_gpus(members, "its members were given")
    }

    fn of_distinct_gpus(members: Vec<Self>, reason: &str) -> Result<Self> {
        let is_sound =
            |(place, member): (usize, &Self)| member.is_gpu() && !members[..place].contains(member);
        require!(
            !members.is_empty() && members.iter().enumerate().all(is_sound),
            "devices that work together must be one or more GPUs, each given once"
        );
        Ok(match &members[..] {
            [only] => only.clone(),
            _ => Self::of_team(members, reason, Split::Auto, DEFAULT_THRESHOLD),
        })
    }

    /// The tiles and cards that make up this device, each as a device of its own. For one GPU, or
    /// the CPU, that is only itself.
    pub fn members(&self) -> &[Self] {
        self.members.as_ref().map_or(std::slice::from_ref(self), |members| &members.devices)
    }

    /// The same members, with rows divided among them in this way.
    #[must_use]
    pub fn with_split(&self, split: Split) -> Self {
        let Some(Members { devices, reason, team, .. }) = self.members.as_deref() else {
            return self.clone();
        };
        Self::of_team(devices.clone(), reason, split, team.threshold)
    }

    /// The same members, which share a single product, convolution or attention only if it takes
    /// at least this many arithmetic operations: `2·m·n·k` for a product. The default is 10⁹.
    ///
    /// The operands and results of such a share pass through the host, which a small operation
    /// does not repay. A model that is split by batch knows no threshold.
    #[must_use]
    pub fn with_split_threshold(&self, operations: u64) -> Self {
        let Some(Members { devices, reason, team, .. }) = self.members.as_deref() else {
            return self.clone();
        };
        Self::of_team(devices.clone(), reason, team.split, operations)
    }

    fn of_team(devices: Vec<Self>, reason: &str, split: Split, threshold: u64) -> Self {
        let gpus = devices.iter().filter_map(|device| device.opened.gpu.clone()).collect();
        let opened = Arc::clone(&devices[0].opened);
        let members = Members {
            team: Team::new(gpus, split, threshold),
            name: joint_name(&devices),
            reason: reason.to_owned(),
            plans: PlanCache::default(),
            devices,
        };
        Self { opened, members: Some(Arc::new(members)) }
    }
}

fn joint_name(devices: &[Device]) -> String {
    let names = devices.chunk_by(|a, b| a.name() == b.name()).map(|alike| match alike {
        [only] => only.name().to_owned(),
        _ => format!("{} × {}", alike.len(), alike[0].name()),
    });
    names.collect::<Vec<_>>().join(" + ")
}
