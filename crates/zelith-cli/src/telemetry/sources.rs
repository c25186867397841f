//! Where a command's readings come from, and how often.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use clap::{Args, ValueEnum};
use zelith_telemetry::{Monitor, Options, Reading, Snapshot};

#[derive(Clone, Copy, ValueEnum)]
pub enum SysmanUse {
    /// Once every card is awake; never with --root, or under WSL where it can crash
    Auto,
    /// Always, even if starting it wakes a card
    On,
    /// Never: no part of Level Zero is loaded
    Off,
}

/// Where readings come from.
#[derive(Args)]
pub struct Sources {
    /// Read DIR/sys and DIR/proc, and nothing of this machine
    #[arg(long, global = true, value_name = "DIR")]
    pub root: Option<PathBuf>,
    /// Whether Level Zero Sysman adds to the system's figures
    #[arg(long, global = true, value_name = "WHEN", default_value = "auto")]
    pub sysman: SysmanUse,
    /// Read sleeping cards too, which wakes them and keeps them awake
    #[arg(long, global = true)]
    pub wake: bool,
}

impl Sources {
    pub fn use_sysman(&self) -> bool {
        match self.sysman {
            SysmanUse::Auto => self.root.is_none() && !zelith_telemetry::is_wsl(),
            SysmanUse::On => true,
            SysmanUse::Off => false,
        }
    }

    pub fn open(&self) -> Result<Sampler> {
        let options = Options::default().wake(self.wake).sysman(self.use_sysman());
        let mut options = options.sysman_at_once(matches!(self.sysman, SysmanUse::On));
        if let Some(root) = &self.root {
            options = options.root(root);
        }
        let monitor = Monitor::open(options)?;
        Ok(Sampler { monitor, own_pid: self.root.is_none().then(std::process::id) })
    }
}

/// A monitor that leaves itself out: Sysman makes it a client of every card.
pub struct Sampler {
    monitor: Monitor,
    pub own_pid: Option<u32>,
}

impl Sampler {
    pub fn sample(&mut self) -> Snapshot {
        let mut snapshot = self.monitor.sample();
        for device in &mut snapshot.devices {
            if let Reading::Known { value: processes, .. } = &mut device.processes {
                processes.retain(|process| Some(process.pid) != self.own_pid);
            }
        }
        snapshot
    }
}

pub const NO_GPU: &str = "no Intel GPU was found: `zelith doctor` says what is missing";

/// A time between samples, given in seconds.
pub fn parse_interval(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().filter(|seconds| (0.001..=86_400.0).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or("give a number of seconds from 0.001 to 86400")
}
