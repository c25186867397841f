//! Sets power limits, frequency ranges and performance factors, and reads each back.
//!
//! Writing takes root or an administrator. Opening a [`Control`] starts Sysman, which wakes every
//! card. Under WSL it is refused, because starting Sysman there can crash the process.
//!
//! ```no_run
//! use zelith_telemetry::control::Control;
//!
//! let card = Control::open("0000:03:00.0".parse()?)?;
//! let limit = card.limit_power(120.0)?;
//! println!("running at {} W", limit.change().after);
//! // ... the job ...
//! limit.restore()?; // Dropping it restores too, but cannot report a failure.
//! # Ok::<(), zelith_telemetry::Error>(())
//! ```

use std::fmt;
use std::ops::RangeInclusive;
use std::sync::Arc;

use zelith_sys::*;

use crate::reading::Outcome;
use crate::sysman::calls::{check, get};
pub use crate::sysman::card::Bounds;
use crate::sysman::card::{Card, PowerPart, limit_watts, parts};
use crate::sysman::is_wsl;
use crate::{Cause, Error, Missing, PciAddress};

/// The power limits that are passed on to the driver, besides 0.
#[doc(hidden)]
pub const POWER_LIMITS_W: RangeInclusive<f64> = 1.0..=1e4;

/// The clocks between which a domain may run.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct FrequencyRange {
    /// The lower end. Read as negative when none is set.
    pub min_mhz: f64,
    /// The upper end. Read as negative when none is set.
    pub max_mhz: f64,
}

impl fmt::Display for FrequencyRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.min_mhz, self.max_mhz)
    }
}

/// What a write did.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Change<T> {
    /// The value before.
    pub before: T,
    /// The value that was asked for.
    pub requested: T,
    /// The value that was read back.
    pub after: T,
}

impl<T: PartialEq> Change<T> {
    /// Whether the driver accepted the write but clamped, rounded or ignored the value.
    pub fn was_adjusted(&self) -> bool {
        self.after != self.requested
    }
}

/// One adjustable value of a card.
#[derive(Clone)]
pub struct Setting<T> {
    name: &'static str,
    tile: Option<u32>,
    description: String,
    bounds: Bounds,
    /// A function, since a stored `T` would keep the setting from being `Send` for every `T`.
    default: Arc<dyn Fn() -> Option<T> + Send + Sync>,
    validate: fn(T, Bounds) -> Result<(), String>,
    read: Arc<dyn Fn() -> Outcome<T> + Send + Sync>,
    write: Arc<dyn Fn(T) -> Outcome<()> + Send + Sync>,
}

impl<T: Copy + PartialEq + fmt::Display> Setting<T> {
    /// Which of its kind this is, such as `sustained`, `render` or `compute`.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// The tile that it is for, or `None` for the whole card.
    pub fn tile(&self) -> Option<u32> {
        self.tile
    }

    /// The range that the driver states: in watts, in MHz, or of a factor. A frequency outside it
    /// is refused. A power limit is left to the driver, which clamps it or may take a higher one.
    ///
    /// On Linux the stated maximum is the rated power, and some cards take more.
    pub fn bounds(&self) -> Bounds {
        self.bounds
    }

    /// The value that resets it, if that is known. For a frequency, it is the hardware's range.
    pub fn default_value(&self) -> Option<T> {
        (self.default)()
    }

    /// The value now.
    ///
    /// # Errors
    /// If the driver does not give it.
    pub fn get(&self) -> Result<T, Error> {
        (self.read)().map_err(|why| failure(format!("read {self}"), why))
    }

    /// Writes `value` and reads it back. Check [`Change::was_adjusted`].
    ///
    /// # Errors
    /// If the value is out of range, or the driver refuses it. The old value then stays.
    pub fn set(&self, value: T) -> Result<Change<T>, Error> {
        let refused = |why| failure(format!("set {self} to {value}"), why);
        (self.validate)(value, self.bounds).map_err(|rule| refused(Missing::mistake(rule)))?;
        let before = self.get()?;
        match (self.write)(value).and_then(|()| (self.read)()) {
            Ok(after) => Ok(Change { before, requested: value, after }),
            Err(why) => {
                // The driver writes several files for one value, and may have written some.
                if (self.read)() != Ok(before) {
                    self.put_back(before)?;
                }
                Err(refused(why))
            }
        }
    }

    /// Sets `value` until the guard is restored or dropped.
    ///
    /// # Errors
    /// As for [`set`](Self::set).
    pub fn hold(&self, value: T) -> Result<Guard<T>, Error> {
        Ok(Guard { change: self.set(value)?, setting: Some(self.clone()) })
    }

    fn put_back(&self, value: T) -> Result<(), Error> {
        let outcome = (self.write)(value).and_then(|()| match (self.read)()? {
            now if now == value => Ok(()),
            now => Err(Missing::new(Cause::Failed, format!("it reads back as {now}"))),
        });
        outcome.map_err(|why| failure(format!("restore {self} to {value}"), why))
    }
}

impl<T> fmt::Display for Setting<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.description)
    }
}

/// Puts a setting back when it is dropped, on a panic too. A process that is killed cannot.
#[must_use = "dropping the guard restores the setting at once"]
pub struct Guard<T: Copy + PartialEq + fmt::Display> {
    setting: Option<Setting<T>>,
    change: Change<T>,
}

impl<T: Copy + PartialEq + fmt::Display> Guard<T> {
    /// What was set, and what will be restored.
    pub fn change(&self) -> Change<T> {
        self.change
    }

    /// Leaves the new value in place.
    pub fn keep(mut self) -> Change<T> {
        self.setting = None;
        self.change
    }

    /// Puts the old value back now, and reads it back.
    ///
    /// # Errors
    /// If the driver refuses it, or another value is read back.
    pub fn restore(mut self) -> Result<(), Error> {
        self.restore_once()
    }

    fn restore_once(&mut self) -> Result<(), Error> {
        self.setting.take().map_or(Ok(()), |setting| setting.put_back(self.change.before))
    }
}

impl<T: Copy + PartialEq + fmt::Display> Drop for Guard<T> {
    fn drop(&mut self) {
        if let Err(error) = self.restore_once() {
            tracing::warn!("{error}");
        }
    }
}

fn failure(action: String, why: Missing) -> Error {
    Error::Driver { action, why }
}

fn require(holds: bool, rule: &str) -> Result<(), String> {
    if holds { Ok(()) } else { Err(rule.to_owned()) }
}

/// Both kernel drivers refuse a clock that the hardware lacks, and by then Sysman may have written
/// the other end of the range.
fn validate_frequency(range: FrequencyRange, hardware: Bounds) -> Result<(), String> {
    let FrequencyRange { min_mhz, max_mhz } = range;
    let ordered = 0.0 <= min_mhz && min_mhz <= max_mhz && (1.0..=1e5).contains(&max_mhz);
    require(ordered, "a range is a minimum and then a maximum, in MHz")?;
    match hardware.min.zip(hardware.max) {
        Some((min, max)) if min_mhz < min || max_mhz > max => {
            Err(format!("the hardware allows {min}-{max} MHz"))
        }
        _ => Ok(()),
    }
}

/// Whether writing 0 switches `limit` off. Where it does not, the card is held to 0 W.
///
/// Linux takes 0 as "off" for all but the peak limit. Windows' driver, the one that says whether a
/// locked switch is on, passes the number straight to the card.
fn zero_switches_off(limit: &zes_power_limit_ext_desc_t) -> bool {
    let is_linux = cfg!(unix) && limit.enabled == 0;
    limit.enabledStateLocked == 0 || (is_linux && limit.level != ZES_POWER_LEVEL_PEAK)
}

/// The settings of one card.
#[derive(Clone)]
pub struct Control {
    card: Card,
}

impl Control {
    /// Every card that Sysman knows, in order of PCI address.
    ///
    /// # Errors
    /// If Sysman cannot be started.
    pub fn all() -> Result<Vec<Self>, Error> {
        let cards = if is_wsl() {
            Err(Missing::unsupported("under WSL, starting it can crash the program")
                .with_fix("change the card's settings from Windows"))
        } else {
            Card::all()
        };
        let cards = cards.map_err(|why| failure("start Level Zero Sysman".into(), why))?;
        Ok(cards.into_iter().map(|card| Self { card }).collect())
    }

    /// The card at `pci`.
    ///
    /// # Errors
    /// If Sysman cannot be started, or has no such card.
    pub fn open(pci: PciAddress) -> Result<Self, Error> {
        Self::all()?.into_iter().find(|control| control.pci() == pci).ok_or_else(|| {
            failure(
                format!("control {pci}"),
                Missing::unsupported("Sysman has no card at that address"),
            )
        })
    }

    /// The card's address.
    pub fn pci(&self) -> PciAddress {
        self.card.pci
    }

    /// Holds the card's first power limit, sustained if it has one, at `watts`.
    ///
    /// # Errors
    /// If the card has no limit, or as for [`Setting::set`].
    pub fn limit_power(&self, watts: f64) -> Result<Guard<f64>, Error> {
        self.power_limits()?[0].hold(watts)
    }

    /// The power limits in watts: `sustained`, `burst` and `peak`, those that the card has, in
    /// that order. 0 means switched off, and is refused where the driver cannot do that.
    ///
    /// # Errors
    /// If there is none.
    pub fn power_limits(&self) -> Result<Vec<Setting<f64>>, Error> {
        let levels = [
            (ZES_POWER_LEVEL_SUSTAINED, "sustained"),
            (ZES_POWER_LEVEL_BURST, "burst"),
            (ZES_POWER_LEVEL_PEAK, "peak"),
        ];
        let settings = self.card.power_parts().and_then(|parts| {
            let of_card = parts.iter().filter(|part| part.tile.is_none());
            let domains: Vec<_> =
                of_card.map(|part| (part, self.card.power_limits(part.handle))).collect();
            let mut settings: Vec<_> = (levels.iter())
                .filter_map(|&(level, name)| {
                    let limits = domains.iter().flat_map(|(part, limits)| {
                        limits.iter().flatten().map(move |limit| (*part, limit))
                    });
                    // The one that is in force, else the widest domain's.
                    let (domain, _) = limits
                        .filter(|(_, limit)| limit.level == level)
                        .min_by_key(|(_, limit)| limit_watts(limit) == 0.0)?;
                    Some(self.power_limit(domain, level, name))
                })
                .collect();
            // The driver states one default and one range, which are those of the limit in force.
            for setting in settings.iter_mut().skip(1) {
                (setting.default, setting.bounds) = (Arc::new(|| None), Bounds::default());
            }
            match domains.into_iter().find_map(|(_, limits)| limits.err()) {
                Some(why) if settings.is_empty() => Err(why),
                _ => Ok(settings),
            }
        });
        self.at_least_one("power limits", settings)
    }

    fn power_limit(
        &self,
        part: &PowerPart,
        level: zes_power_level_t,
        name: &'static str,
    ) -> Setting<f64> {
        let (card, api, domain) = (self.card.clone(), self.card.api, part.handle);
        let current = move || {
            let found = card.power_limits(domain)?.into_iter().find(|limit| limit.level == level);
            found.ok_or_else(|| Missing::unsupported("the driver no longer lists this limit"))
        };
        let read = current.clone();
        let default = part.about.default_limit.filter(|_| level != ZES_POWER_LEVEL_PEAK);
        Setting {
            name,
            tile: None,
            description: self.describe(name, "power limit", None),
            bounds: part.about.bounds,
            default: Arc::new(move || default),
            validate: |watts, _| {
                require(
                    watts == 0.0 || POWER_LIMITS_W.contains(&watts),
                    "a limit is 1 to 10,000 W, or 0 for none",
                )
            },
            read: Arc::new(move || read().map(|limit| limit_watts(&limit))),
            write: Arc::new(move |watts| {
                let mut limit = current()?;
                if watts == 0.0 && limit_watts(&limit) == 0.0 {
                    return Ok(());
                }
                if watts == 0.0 && !zero_switches_off(&limit) {
                    let rule = "the driver cannot switch this limit off, and would enforce 0 W";
                    return Err(Missing::mistake(rule));
                }
                limit.enabled = (watts > 0.0).into();
                if watts > 0.0 || limit.enabledStateLocked != 0 {
                    limit.limit = (watts * 1e3).round() as i32;
                }
                // SAFETY: the handle is the driver's own, and the list holds the one limit stated.
                check("zesPowerSetLimitsExt", unsafe {
                    api.zesPowerSetLimitsExt(domain, &mut 1, &mut limit)
                })
            }),
        }
    }

    /// The frequency range of each domain (`render`, `media`, `memory`) of each tile.
    ///
    /// # Errors
    /// If there is none.
    pub fn frequency_ranges(&self) -> Result<Vec<Setting<FrequencyRange>>, Error> {
        let api = self.card.api;
        let settings = self.card.frequency_parts().map(|parts| {
            let settings = parts.into_iter().map(|part| {
                let (handle, (name, bounds)) = (part.handle, part.about);
                let whole = bounds.min.zip(bounds.max);
                let whole = whole.map(|(min_mhz, max_mhz)| FrequencyRange { min_mhz, max_mhz });
                Setting {
                    name,
                    tile: part.tile,
                    description: self.describe(name, "frequency range", part.tile),
                    bounds,
                    default: Arc::new(move || whole),
                    validate: validate_frequency,
                    read: Arc::new(move || {
                        let range: zes_freq_range_t = get!(api, zesFrequencyGetRange(handle))?;
                        Ok(FrequencyRange { min_mhz: range.min, max_mhz: range.max })
                    }),
                    write: Arc::new(move |range| {
                        let range = zes_freq_range_t { min: range.min_mhz, max: range.max_mhz };
                        // SAFETY: the handle is the driver's own, and `range` outlives the call.
                        check("zesFrequencySetRange", unsafe {
                            api.zesFrequencySetRange(handle, &range)
                        })
                    }),
                }
            });
            settings.collect()
        });
        self.at_least_one("frequency ranges", settings)
    }

    /// The performance factor of each kind of engine (`compute`, `media`, `system`) of each tile:
    /// from 0, which favours memory, to 100, which favours the engines.
    ///
    /// # Errors
    /// If there is none.
    pub fn performance_factors(&self) -> Result<Vec<Setting<f64>>, Error> {
        let api = self.card.api;
        let parts = parts!(
            self.card,
            zesDeviceEnumPerformanceFactorDomains,
            zesPerformanceFactorGetProperties: zes_perf_properties_t,
            |p| {
                match p.engines {
                    flags if flags & ZES_ENGINE_TYPE_FLAG_COMPUTE != 0 => "compute",
                    flags if flags & ZES_ENGINE_TYPE_FLAG_MEDIA != 0 => "media",
                    _ => "system",
                }
            }
        );
        let settings = parts.map(|parts| {
            let settings = parts.into_iter().map(|part| {
                let handle = part.handle;
                // Linux starts the media clock as "dynamic", which Sysman calls 0.
                let default = if cfg!(unix) && part.about == "media" { 0.0 } else { 50.0 };
                Setting {
                    name: part.about,
                    tile: part.tile,
                    description: self.describe(part.about, "performance factor", part.tile),
                    bounds: Bounds { min: Some(0.0), max: Some(100.0) },
                    default: Arc::new(move || Some(default)),
                    validate: |factor, _| {
                        require((0.0..=100.0).contains(&factor), "a factor is 0 to 100")
                    },
                    read: Arc::new(move || get!(api, zesPerformanceFactorGetConfig(handle))),
                    write: Arc::new(move |factor| {
                        // SAFETY: the handle is the driver's own.
                        check("zesPerformanceFactorSetConfig", unsafe {
                            api.zesPerformanceFactorSetConfig(handle, factor)
                        })
                    }),
                }
            });
            settings.collect()
        });
        self.at_least_one("performance factors", settings)
    }

    fn describe(&self, name: &str, kind: &str, tile: Option<u32>) -> String {
        let tile = tile.map(|tile| format!(" tile {tile}")).unwrap_or_default();
        format!("the {name} {kind} of {}{tile}", self.pci())
    }

    fn at_least_one<T>(&self, kind: &str, settings: Outcome<Vec<T>>) -> Result<Vec<T>, Error> {
        let why = match settings {
            Ok(settings) if !settings.is_empty() => return Ok(settings),
            Ok(_) => Missing::unsupported("the driver offers none for this card"),
            Err(why) => why,
        };
        Err(failure(format!("list the {kind} of {}", self.pci()), why))
    }
}
