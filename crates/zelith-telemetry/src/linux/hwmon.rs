//! Energy, power limits, temperatures, fans and voltage of a discrete card.

use std::path::PathBuf;

use super::cards::Card;
use super::{History, files};
use crate::counter::Fall;
use crate::options::Now;
use crate::power::{Domain, Energy, MAX_WATTS, ceiling};
use crate::reading::Outcome;
use crate::{Device, Fan, Missing, Reading, Source, Temperature};

struct Hwmon {
    folder: PathBuf,
    files: Vec<String>,
}

pub(super) fn read(card: &Card, history: &mut History, now: &Now, device: &mut Device) {
    let none = |what| {
        let why = format!("the driver reports no {what} for this GPU");
        Reading::Missing(Missing::unsupported(why))
    };
    device.power_w = none("energy");
    device.power_limit_w = none("power limit");
    device.temperature_c = none("temperature");
    device.fan_rpm = none("fan");
    let parent = card.function.join("hwmon");
    let mut most = MAX_WATTS;
    for name in files::names(&parent) {
        let folder = parent.join(name);
        let hwmon = Hwmon { files: files::names(&folder), folder };
        let name = files::text(&hwmon.folder.join("name")).unwrap_or_default();
        if let Some(tile) = name.strip_prefix("i915_gt").and_then(|gt| gt.parse().ok()) {
            let meter = history.tile_power.entry(tile).or_default();
            device.tile_mut(tile).power_w =
                meter.update(hwmon.energies(now), Source::Hwmon, MAX_WATTS).watts;
        } else if name == card.driver.name() || hwmon.is_only_one(&parent) {
            hwmon.read_limits(device);
            most = ceiling(
                hwmon.limit(&["_crit"]).ok(),
                device.power_default_limit_w.get(),
                device.power_limit_w.get(),
            );
            history.power.update(hwmon.energies(now), Source::Hwmon, most).store(device);
            hwmon.read_sensors(device);
        }
    }
    for tile in &mut device.tiles {
        if tile.power_w.get().is_some_and(|watts| watts > most) {
            tile.power_w = Reading::Missing(Missing::energy_jumped());
        }
    }
}

impl Hwmon {
    /// A lone monitor is the card's, even if its name cannot be read.
    fn is_only_one(&self, parent: &std::path::Path) -> bool {
        files::names(parent).iter().all(|name| self.folder.ends_with(name))
    }

    /// The number and file of each channel that has `{kind}N{suffix}`.
    fn channels(&self, kind: &str, suffix: &str) -> Vec<(u32, PathBuf)> {
        let numbers = files::numbered(&self.files, kind, suffix);
        numbers.into_iter().map(|n| (n, self.folder.join(format!("{kind}{n}{suffix}")))).collect()
    }

    fn label(&self, kind: &str, channel: u32) -> Option<String> {
        files::text(&self.folder.join(format!("{kind}{channel}_label"))).ok()
    }

    /// i915 has one channel and no labels.
    fn domain(&self, kind: &str, channel: u32) -> Domain {
        match (self.label(kind, channel).as_deref(), channel) {
            (Some("card"), _) => Domain::Card,
            (Some("pkg"), _) | (_, 2..) => Domain::Package,
            _ => Domain::Card,
        }
    }

    fn energies(&self, now: &Now) -> Vec<(Domain, Outcome<Energy>)> {
        let read = |(channel, file): (u32, PathBuf)| {
            let energy = files::number(&file).map(|microjoules| Energy {
                microjoules,
                micros: now().as_micros() as u64,
                fall: Fall::Reset,
            });
            (self.domain("energy", channel), energy)
        };
        self.channels("energy", "_input").into_iter().map(read).collect()
    }

    /// The first limit that is switched on. One that cannot be read ends the search, as the next
    /// would pass for it.
    fn limit(&self, suffixes: &[&str]) -> Outcome<f64> {
        for suffix in suffixes {
            let mut channels = self.channels("power", suffix);
            channels.sort_by_cached_key(|&(channel, _)| self.domain("power", channel));
            for (_, file) in channels {
                let watts = files::scaled(&file, 1e6)?;
                if watts > 0.0 {
                    return Ok(watts);
                }
            }
        }
        Err(Missing::unsupported("the limit is switched off, or the driver does not report it"))
    }

    /// The critical limit, about twice the real one, is never shown.
    fn read_limits(&self, device: &mut Device) {
        device.power_limit_w = Reading::new(self.limit(&["_max", "_cap"]), Source::Hwmon);
        device.power_default_limit_w = Reading::new(self.limit(&["_rated_max"]), Source::Hwmon);
    }

    fn read_sensors(&self, device: &mut Device) {
        for (channel, file) in self.channels("temp", "_input") {
            // The package is channel 1 on i915 and channel 2 on xe.
            let unlabelled = || if channel <= 2 { "pkg".into() } else { format!("temp{channel}") };
            let sensor = self.label("temp", channel).unwrap_or_else(unlabelled);
            let celsius = Reading::new(files::celsius(&file), Source::Hwmon);
            if sensor == "pkg" {
                device.temperature_c.fill(celsius.clone());
            }
            if device.temperatures.iter().all(|known| known.sensor != sensor) {
                device.temperatures.push(Temperature { sensor, celsius });
            }
        }
        for (id, file) in self.channels("fan", "_input") {
            device
                .fans
                .push(Fan { id, rpm: Reading::new(files::scaled(&file, 1.0), Source::Hwmon) });
        }
        if let Some((_, file)) = self.channels("in", "_input").first() {
            device.voltage_v = Reading::new(files::scaled(file, 1e3), Source::Hwmon);
        }
    }
}
