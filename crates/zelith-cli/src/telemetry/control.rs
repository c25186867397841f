//! `zelith control`: shows a card's settings, or changes them and reads them back.

use std::fmt::Display;
use std::io::Write;

use anyhow::{Result, ensure};
use clap::{Args, ValueEnum};
use zelith_telemetry::control::{self, Bounds, FrequencyRange, Guard, Setting};
use zelith_telemetry::{Error, ErrorKind, Monitor, Options};

use super::gpu_id::GpuId;
use super::sources::NO_GPU;
use crate::console;

#[derive(Clone, Copy, ValueEnum)]
enum Level {
    Sustained,
    Burst,
    Peak,
}

#[derive(Args)]
pub struct Control {
    /// The GPU: its number in `zelith smi`, PCI address or UUID. Needed for a change if there are several
    #[arg(short, long)]
    id: Option<GpuId>,
    /// Set the power limit; 0 switches it off, where the driver can
    #[arg(long, value_name = "WATTS")]
    power_limit: Option<f64>,
    /// Which power limit to set [default: sustained, or burst on a card without it]
    #[arg(long, requires = "power_limit")]
    level: Option<Level>,
    /// Set the range of the render clock, in MHz
    #[arg(long, value_name = "MIN-MAX", value_parser = parse_range)]
    frequency: Option<FrequencyRange>,
    /// Set the compute engines' performance factor, from 0 (favour memory) to 100 (favour compute)
    #[arg(long, value_name = "FACTOR")]
    performance_factor: Option<f64>,
    /// Set the frequency and the factor on this tile alone
    #[arg(long, conflicts_with = "power_limit")]
    tile: Option<u32>,
    /// Set the frequency and the factor of the media engines instead
    #[arg(long, conflicts_with = "power_limit")]
    media: bool,
    /// Put the power limit, the frequency ranges and the factors back to their defaults
    #[arg(long, conflicts_with_all = ["power_limit", "frequency", "performance_factor", "tile", "media"])]
    reset: bool,
}

fn parse_range(text: &str) -> Result<FrequencyRange, &'static str> {
    let range = || {
        let (min, max) = text.split_once(['-', ','])?;
        Some(FrequencyRange { min_mhz: min.parse().ok()?, max_mhz: max.parse().ok()? })
    };
    range().ok_or("give a minimum and a maximum in MHz, such as 600-2000")
}

trait Value: Copy + PartialEq + Display {}
impl<T: Copy + PartialEq + Display> Value for T {}

type Held<T> = Vec<(Setting<T>, Guard<T>)>;

impl Control {
    pub fn run(self) -> Result<()> {
        let mut cards = control::Control::all()?;
        if let Some(id) = self.id {
            // The numbers are those of `smi`, which also lists cards that Sysman lacks.
            let snapshot =
                Monitor::open(Options::default().sysman(true).sysman_at_once(true))?.sample();
            cards = vec![control::Control::open(snapshot.devices[id.find(&snapshot)?].pci)?];
        }
        ensure!(!cards.is_empty(), NO_GPU);
        let sets =
            self.power_limit.or(self.performance_factor).is_some() || self.frequency.is_some();
        let lines = if sets || self.reset {
            ensure!(cards.len() == 1, "there are {} GPUs: choose one with --id", cards.len());
            if self.reset { reset(&cards[0]) } else { self.change(&cards[0]) }?
        } else {
            cards.iter().flat_map(settings).collect()
        };
        Ok(lines.iter().try_for_each(|line| writeln!(console::stdout(), "{line}"))?)
    }

    /// Makes all the changes or none: after a failure the guards put back those already made.
    fn change(&self, card: &control::Control) -> Result<Vec<String>> {
        let (clock, engines) = if self.media { ("media", "media") } else { ("render", "compute") };
        let power = self.hold(self.power_limit, || card.power_limits(), None)?;
        let frequency = self.hold(self.frequency, || card.frequency_ranges(), Some(clock))?;
        let factor =
            self.hold(self.performance_factor, || card.performance_factors(), Some(engines))?;
        Ok([keep(power, " W"), keep(frequency, " MHz"), keep(factor, "")].concat())
    }

    /// Sets each setting called `name` on the chosen tiles, or without a name the chosen power limit.
    fn hold<T: Value>(
        &self,
        value: Option<T>,
        list: impl FnOnce() -> Result<Vec<Setting<T>>, Error>,
        name: Option<&str>,
    ) -> Result<Held<T>> {
        let Some(value) = value else { return Ok(Vec::new()) };
        let mut settings = list()?;
        let name = name.unwrap_or(match self.level {
            Some(Level::Sustained) => "sustained",
            Some(Level::Burst) => "burst",
            Some(Level::Peak) => "peak",
            None => settings[0].name(),
        });
        settings.retain(|s| {
            s.name() == name && self.tile.is_none_or(|tile| s.tile().unwrap_or(0) == tile)
        });
        let place = self.tile.map(|tile| format!(" on tile {tile}")).unwrap_or_default();
        ensure!(
            !settings.is_empty(),
            "this GPU has no {name} setting{place}: `zelith control` lists those it has"
        );
        settings.into_iter().map(|setting| Ok((setting.clone(), setting.hold(value)?))).collect()
    }
}

/// Like a change, it resets all or nothing.
fn reset(card: &control::Control) -> Result<Vec<String>> {
    fn hold_defaults<T: Value>(settings: Result<Vec<Setting<T>>, Error>) -> Result<Held<T>> {
        let settings = match settings {
            Err(error) if error.kind() == ErrorKind::Unsupported => Vec::new(),
            listed => listed?,
        };
        let mut held = Vec::new();
        for setting in settings {
            match (setting.default_value(), setting.get()) {
                (Some(default), Ok(now)) if now == default => {}
                // The memory's clock is listed, but has no range to set.
                (Some(_), _) if setting.name() == "memory" => {}
                (Some(default), _) => held.push((setting.clone(), setting.hold(default)?)),
                (None, _) => console::note(format_args!("{setting} stays: its default is unknown")),
            }
        }
        Ok(held)
    }
    let power = hold_defaults(card.power_limits())?;
    let frequency = hold_defaults(card.frequency_ranges())?;
    let factor = hold_defaults(card.performance_factors())?;
    let lines = [keep(power, " W"), keep(frequency, " MHz"), keep(factor, "")].concat();
    Ok(if lines.is_empty() { vec![format!("{} has nothing to reset", card.pci())] } else { lines })
}

fn keep<T: Value>(held: Held<T>, unit: &str) -> Vec<String> {
    let keep = |(setting, guard): (Setting<T>, Guard<T>)| {
        let change = guard.keep();
        if change.was_adjusted() {
            tracing::warn!(
                "the driver clamped {setting} to {}{unit}, not {}{unit}",
                change.after,
                change.requested
            );
        }
        format!("{setting}: {}{unit} (was {}{unit})", change.after, change.before)
    };
    held.into_iter().map(keep).collect()
}

fn settings(card: &control::Control) -> Vec<String> {
    fn show<T: Value>(settings: Result<Vec<Setting<T>>, Error>, unit: &str) -> Vec<String> {
        let line = |setting: &Setting<T>| match setting.get() {
            Ok(value) => format!("{setting}: {value}{unit}{}", allowed(setting, unit)),
            Err(error) => error.to_string(),
        };
        settings.map_or_else(|error| vec![error.to_string()], |all| all.iter().map(line).collect())
    }
    [
        show(card.power_limits(), " W"),
        show(card.frequency_ranges(), " MHz"),
        show(card.performance_factors(), ""),
    ]
    .concat()
}

/// The range and the default in brackets, as far as they are known.
fn allowed<T: Value>(setting: &Setting<T>, unit: &str) -> String {
    let range = match setting.bounds() {
        Bounds { min: Some(min), max: Some(max), .. } => Some(format!("allowed {min}-{max}{unit}")),
        Bounds { min: Some(min), .. } => Some(format!("allowed from {min}{unit}")),
        Bounds { max: Some(max), .. } => Some(format!("allowed up to {max}{unit}")),
        _ => None,
    };
    let default = setting.default_value().map(|default| format!("default {default}{unit}"));
    let known: Vec<String> = range.into_iter().chain(default).collect();
    if known.is_empty() { String::new() } else { format!(" ({})", known.join(", ")) }
}
