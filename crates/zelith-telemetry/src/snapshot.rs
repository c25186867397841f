//! What one sample holds.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::record::record;
use crate::words::words;
use crate::{Engine, Missing, PciAddress, Reading, Source};

/// How the name of a card starts when no source knows the product.
pub(crate) const UNNAMED: &str = "Intel GPU";

/// All Intel GPUs at one moment.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Snapshot {
    /// When the sample was taken, in milliseconds since 1970.
    pub unix_time_ms: u64,
    /// The cards, in order of PCI address.
    pub devices: Vec<Device>,
    /// Why a whole source is absent, if one is.
    #[serde(default)]
    pub notes: Vec<String>,
}

impl Snapshot {
    /// The card at `pci`.
    pub fn device(&self, pci: PciAddress) -> Option<&Device> {
        self.devices.iter().find(|device| device.pci == pci)
    }

    /// The card, and the tile if it is one, that a compute device's UUID names.
    ///
    /// Compute APIs may number tiles as devices and hide some, so positions do not carry over.
    /// Those of tiles, and of Max cards, come from Sysman.
    pub fn locate(&self, uuid: [u8; 16]) -> Option<(&Device, Option<&Tile>)> {
        let uuid = uuid_text(uuid);
        self.devices.iter().find_map(|device| {
            let tile = device.tiles.iter().find(|tile| tile.uuid.value() == Some(&uuid));
            (tile.is_some() || device.uuid.value() == Some(&uuid)).then_some((device, tile))
        })
    }
}

pub(crate) fn uuid_text(uuid: [u8; 16]) -> String {
    let hex = format!("{:032x}", u128::from_be_bytes(uuid));
    [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-")
}

words! {
    /// Whether a card is powered.
    #[derive(Default)]
    pub enum State {
        /// Awake.
        #[default]
        Active = "active",
        /// In runtime suspend. Reading it would wake it, so it is not read.
        Suspended = "suspended",
    }
}

words! {
    /// Whether a GPU has memory of its own.
    pub enum Kind {
        /// Part of the processor; it shares the system's memory.
        Integrated = "integrated",
        /// A card with its own memory.
        Discrete = "discrete",
    }
}

record! {
    /// One card.
    pub struct Device {
        /// Its PCI address.
        pci: PciAddress,
        /// Its product name, or its PCI id when nothing names it.
        name: String,
        /// Whether it is awake.
        state: State,
        /// True if the readings are those of an earlier sample. An idle card is left alone for a
        /// little longer than it takes to suspend: about 2 seconds on xe, and 14 on i915.
        repeated: bool,
        /// Its tiles, if it has several.
        tiles: Vec<Tile>,
        /// Its frequency domains.
        clocks: Vec<Clock>,
        /// Its temperature sensors.
        temperatures: Vec<Temperature>,
        /// Its fans.
        fans: Vec<Fan>,
    }
    readings {
        /// Integrated or discrete.
        kind: Kind,
        /// The kernel driver: `i915` or `xe`.
        driver: String,
        /// The version of the driver.
        driver_version: String,
        /// The UUID that compute APIs give the card.
        uuid: String,
        /// Whether it drives a display that is on.
        display_active: bool,
        /// Whether SR-IOV shares it with virtual functions, whose work its load leaves out.
        has_guests: bool,
        /// The load of the busiest engine class.
        utilization_percent: f64,
        /// The load of each engine class.
        engines: Vec<Engine>,
        /// The share of time out of the idle state: an upper bound on load, not the load.
        awake_percent: f64,
        /// The actual clock of the fastest render domain; 0 while that is idle.
        frequency_mhz: f64,
        /// The highest clock that the hardware can reach.
        frequency_max_mhz: f64,
        /// What holds the clock down; empty if nothing does.
        throttle_reasons: Vec<String>,
        /// The temperature of the GPU package.
        temperature_c: f64,
        /// The speed of the fastest fan.
        fan_rpm: f64,
        /// The mean power since the previous sample.
        power_w: f64,
        /// What `power_w` covers: `card`, `package` or `gpu`.
        power_domain: String,
        /// The energy used. It never falls while the monitor and the card exist.
        energy_j: f64,
        /// The sustained power limit, or else the burst limit.
        power_limit_w: f64,
        /// The power limit that the card ships with.
        power_default_limit_w: f64,
        /// The GPU's voltage.
        voltage_v: f64,
        /// The card's own memory that is in use.
        memory_used_bytes: u64,
        /// The size of the card's own memory.
        memory_total_bytes: u64,
        /// How much of it the processor can reach: less than all without Resizable BAR.
        memory_cpu_visible_bytes: u64,
        /// The worst state of its modules: `ok`, `degraded`, `critical` or `replace`.
        memory_health: String,
        /// The traffic out of the card's memory.
        memory_read_bytes_per_s: f64,
        /// The traffic into the card's memory.
        memory_write_bytes_per_s: f64,
        /// The traffic that the card's memory can carry.
        memory_max_bytes_per_s: f64,
        /// The system's memory that an integrated GPU's buffers take.
        system_memory_used_bytes: u64,
        /// The system's memory that they can take.
        system_memory_total_bytes: u64,
        /// The temperature of the whole processor that an integrated GPU is part of.
        cpu_package_temperature_c: f64,
        /// The mean power of that whole processor, the GPU's included.
        cpu_package_power_w: f64,
        /// The PCIe generation that the link runs at.
        pcie_generation: u32,
        /// The lanes that the link runs with.
        pcie_width: u32,
        /// The highest PCIe generation of the card.
        pcie_max_generation: u32,
        /// The lanes of the card.
        pcie_max_width: u32,
        /// The traffic into the card.
        pcie_rx_bytes_per_s: f64,
        /// The traffic out of the card.
        pcie_tx_bytes_per_s: f64,
        /// Packets that had to be sent again. It never falls.
        pcie_replays: u64,
        /// Whether the memory corrects errors.
        ecc_enabled: bool,
        /// The reliability (RAS) counters. They never fall.
        errors: Vec<ErrorCount>,
        /// The processes that have the card open, in order of id.
        processes: Vec<Process>,
        /// False if some processes are hidden: other users', or those outside this container.
        all_processes_visible: bool,
    }
}

record! {
    /// One tile of a card that has several.
    pub struct Tile {
        /// Its number on the card.
        id: u32,
    }
    readings {
        /// The UUID that compute APIs give the tile.
        uuid: String,
        /// The load of its busiest engine class.
        utilization_percent: f64,
        /// The load of each of its engine classes.
        engines: Vec<Engine>,
        /// The actual clock of its render domain.
        frequency_mhz: f64,
        /// Its temperature.
        temperature_c: f64,
        /// Its mean power since the previous sample, which the card's figure includes.
        power_w: f64,
        /// Its memory that is in use.
        memory_used_bytes: u64,
        /// The size of its memory.
        memory_total_bytes: u64,
    }
}

record! {
    /// One frequency domain.
    pub struct Clock {
        /// What it drives: `render`, `media` or `memory`.
        domain: String,
        /// The tile that it is on.
        tile: u32,
    }
    readings {
        /// The clock that it runs at.
        actual_mhz: f64,
        /// The clock that the driver asked for.
        requested_mhz: f64,
        /// The lower end of the range that is set.
        min_mhz: f64,
        /// The upper end of the range that is set.
        max_mhz: f64,
        /// The highest clock that the hardware can reach.
        hardware_max_mhz: f64,
        /// What holds the clock down; empty if nothing does.
        throttle_reasons: Vec<String>,
        /// The share of time out of the idle state.
        awake_percent: f64,
    }
}

record! {
    /// One temperature sensor.
    pub struct Temperature {
        /// What it measures, such as `pkg` or `vram`.
        sensor: String,
    }
    readings {
        /// The temperature.
        celsius: f64,
    }
}

record! {
    /// One fan.
    pub struct Fan {
        /// Its number on the card, from 1.
        id: u32,
    }
    readings {
        /// Its speed. A header with no fan on it reads 0, as a stopped fan does.
        rpm: f64,
    }
}

record! {
    /// One process's use of one card.
    pub struct Process {
        /// Its id.
        pid: u32,
        /// True if another process holds one of the same clients, and so shows the same use.
        shares_client: bool,
    }
    readings {
        /// Its name, as it chose it. Escape it before showing it.
        name: String,
        /// The start of its command line, with a space between arguments. Escape it too.
        command: String,
        /// Its buffers in the card's memory.
        vram_bytes: u64,
        /// Its buffers in the system's memory.
        host_bytes: u64,
        /// Its buffers that another client holds too.
        shared_bytes: u64,
        /// Its load on the engine class that it uses most.
        utilization_percent: f64,
        /// Its load on each engine class.
        engines: Vec<Engine>,
    }
}

/// One reliability counter, summed over the tiles.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ErrorCount {
    /// Whether the hardware corrected these errors.
    pub correctable: bool,
    /// What failed, such as `cache` or `reset`.
    pub category: String,
    /// How many there were.
    pub count: u64,
}

impl Device {
    /// The tile `id`, added if it is new.
    #[cfg(any(unix, feature = "sysman"))]
    pub(crate) fn tile_mut(&mut self, id: u32) -> &mut Tile {
        let index = self.tiles.binary_search_by_key(&id, |tile| tile.id).unwrap_or_else(|index| {
            self.tiles.insert(index, Tile { id, ..Tile::default() });
            index
        });
        &mut self.tiles[index]
    }

    /// Whether the card was left untouched by this sample.
    #[cfg(feature = "sysman")]
    pub(crate) fn is_left_alone(&self) -> bool {
        self.state == State::Suspended || self.repeated
    }

    /// Takes from an earlier reading what sleep does not change.
    pub(crate) fn keep_constants(&mut self, awake: &Self) {
        macro_rules! keep {
            ($($field:ident),*) => {$(
                if awake.$field.value().is_some() {
                    self.$field = awake.$field.clone();
                }
            )*};
        }
        self.name.clone_from(&awake.name);
        keep!(kind, uuid, driver_version, ecc_enabled, frequency_max_mhz);
        keep!(power_limit_w, power_default_limit_w, pcie_max_generation, pcie_max_width);
        keep!(memory_total_bytes, memory_cpu_visible_bytes, memory_max_bytes_per_s);
        keep!(system_memory_total_bytes);
    }

    /// Derives the headline figures that are still missing from the lists.
    #[cfg(any(unix, feature = "sysman"))]
    pub(crate) fn summarize(&mut self) {
        let render: Vec<Clock> =
            self.clocks.iter().filter(|clock| clock.domain == "render").cloned().collect();
        self.frequency_mhz.fill(Reading::highest(render.iter().map(|c| &c.actual_mhz)));
        self.frequency_max_mhz.fill(Reading::highest(render.iter().map(|c| &c.hardware_max_mhz)));
        self.awake_percent.fill(Reading::highest(self.clocks.iter().map(|c| &c.awake_percent)));
        self.fan_rpm.fill(Reading::highest(self.fans.iter().map(|fan| &fan.rpm)));
        let mut reasons: Vec<String> =
            render.iter().filter_map(|c| c.throttle_reasons.value()).flatten().cloned().collect();
        reasons.sort();
        reasons.dedup();
        for clock in render {
            self.throttle_reasons.fill(clock.throttle_reasons.map(|_| reasons.clone()));
            self.tile_mut(clock.tile).frequency_mhz.fill(clock.actual_mhz);
        }
        if self.tiles.len() < 2 {
            self.tiles.clear();
        }
    }
}

/// Rejects what a sensor that is not there, or not readable, reports.
#[cfg(any(unix, feature = "sysman"))]
pub(crate) fn plausible_celsius(celsius: f64) -> Result<f64, Missing> {
    if celsius != 0.0 && (-60.0..200.0).contains(&celsius) {
        Ok(celsius)
    } else {
        Err(Missing::invalid(format!("the sensor reads {celsius} °C")))
    }
}
