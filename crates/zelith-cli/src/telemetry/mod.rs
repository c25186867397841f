//! The commands that watch and tune GPUs.

mod control;
mod metrics;
mod serve;
mod smi;
mod text;
mod top;
mod words;

use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::{Args, Subcommand, ValueEnum};
use zelith_telemetry::{Device, Monitor, Options, PciAddress, Reading, Snapshot};

#[derive(Subcommand)]
pub enum Command {
    /// Show each GPU's load, memory, power, temperature and processes
    Smi(smi::Smi),
    /// Watch the GPUs live, with history graphs
    Top(top::Top),
    /// Serve GPU metrics to Prometheus and, with --model, models through OpenAI's API
    Serve(serve::Serve),
    /// Show, set or reset power limits, frequency ranges and performance factors
    Control(control::Control),
    /// List hardware counters, measure them around a launch, or stream them
    Metrics(metrics::Metrics),
}

impl Command {
    pub fn uses_sysman(&self) -> bool {
        match self {
            Self::Smi(smi) => smi.sources.use_sysman(),
            Self::Top(top) => top.replay.is_none() && top.sources.use_sysman(),
            Self::Serve(serve) => serve.sources.use_sysman(),
            Self::Control(_) => true,
            Self::Metrics(_) => false,
        }
    }

    pub fn run(self) -> Result<()> {
        match self {
            Self::Smi(smi) => smi.run(),
            Self::Top(top) => top.run(),
            Self::Serve(serve) => serve.run(),
            Self::Control(control) => control.run(),
            Self::Metrics(metrics) => metrics.run(),
        }
    }
}

#[derive(Clone, Copy, ValueEnum)]
enum SysmanUse {
    /// Once every card is awake; never with --root, or under WSL where it can crash
    Auto,
    /// Always, even if starting it wakes a card
    On,
    /// Never: no part of Level Zero is loaded
    Off,
}

/// Where readings come from.
#[derive(Args)]
struct Sources {
    /// Read DIR/sys and DIR/proc, and nothing of this machine
    #[arg(long, global = true, value_name = "DIR")]
    root: Option<PathBuf>,
    /// Whether Level Zero Sysman adds to the system's figures
    #[arg(long, global = true, value_name = "WHEN", default_value = "auto")]
    sysman: SysmanUse,
    /// Read sleeping cards too, which wakes them and keeps them awake
    #[arg(long, global = true)]
    wake: bool,
}

impl Sources {
    fn use_sysman(&self) -> bool {
        match self.sysman {
            SysmanUse::Auto => self.root.is_none() && !zelith_telemetry::is_wsl(),
            SysmanUse::On => true,
            SysmanUse::Off => false,
        }
    }

    fn open(&self) -> Result<Sampler> {
        let options = Options::default().wake(self.wake).sysman(self.use_sysman());
        let options = options.sysman_at_once(matches!(self.sysman, SysmanUse::On));
        let monitor =
            Monitor::open(self.root.iter().fold(options, |options, root| options.root(root)))?;
        Ok(Sampler { monitor, own_pid: self.root.is_none().then(std::process::id) })
    }
}

/// A monitor that leaves itself out: Sysman makes it a client of every card.
struct Sampler {
    monitor: Monitor,
    own_pid: Option<u32>,
}

impl Sampler {
    fn sample(&mut self) -> Snapshot {
        let mut snapshot = self.monitor.sample();
        for device in &mut snapshot.devices {
            if let Reading::Known { value: processes, .. } = &mut device.processes {
                processes.retain(|process| Some(process.pid) != self.own_pid);
            }
        }
        snapshot
    }
}

/// A card as the user names it.
#[derive(Clone, Copy)]
enum GpuId {
    Index(usize),
    Pci(PciAddress),
    Uuid(u128),
}

impl FromStr for GpuId {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let id = text.parse().map(Self::Index).or_else(|_| text.parse().map(Self::Pci));
        (parse_uuid(text).map(Self::Uuid).or(id.ok())).ok_or(
            "give a GPU's number in `zelith smi`, its PCI address such as 03:00.0, or its UUID",
        )
    }
}

/// With or without its dashes, and the `GPU-` that nvidia-smi puts first.
fn parse_uuid(text: &str) -> Option<u128> {
    let digits = text.strip_prefix("GPU-").unwrap_or(text).replace('-', "");
    u128::from_str_radix(&digits, 16).ok().filter(|_| digits.len() == 32)
}

impl GpuId {
    /// The card's position in `snapshot`.
    fn find(self, snapshot: &Snapshot) -> Result<usize> {
        let devices = &snapshot.devices;
        let (found, name) = match self {
            Self::Index(index) => ((index < devices.len()).then_some(index), index.to_string()),
            Self::Pci(pci) => (devices.iter().position(|d| d.pci == pci), pci.to_string()),
            Self::Uuid(uuid) => {
                let of = |device: &Device| parse_uuid(device.uuid.value()?);
                (devices.iter().position(|d| of(d) == Some(uuid)), format!("{uuid:032x}"))
            }
        };
        found.with_context(|| {
            format!("there is no GPU {name}: `zelith smi` lists {}", devices.len())
        })
    }
}

const NO_GPU: &str = "no Intel GPU was found: `zelith doctor` says what is missing";

/// A time between samples, given in seconds.
fn parse_interval(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().filter(|seconds| (0.001..=86_400.0).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or("give a number of seconds from 0.001 to 86400")
}
