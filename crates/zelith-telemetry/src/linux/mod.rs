//! The Linux baseline: what i915 and xe tell anyone who asks, with no Level Zero.

mod cards;
mod clocks;
mod fdinfo;
mod files;
mod hwmon;
mod kernel;
mod names;
mod pcie;
mod pmu;
mod processes;
mod query;
mod rapl;
#[cfg(all(test, target_os = "linux"))]
mod tests;
mod usage;

use std::collections::HashMap;
use std::path::PathBuf;

use self::cards::{Card, Cards};
use self::kernel::Kernel;
use crate::options::Now;
use crate::power::PowerMeter;
use crate::record::Record;
use crate::{Cause, Device, Kind, Missing, Options, PciAddress, Reading, Snapshot, Source, State};

/// What is remembered of one card between samples.
#[derive(Default)]
struct History {
    name: Option<String>,
    idle: clocks::IdleCounters,
    power: PowerMeter,
    tile_power: HashMap<u32, PowerMeter>,
    usage: usage::Usage,
    pmu: pmu::Pmu,
}

pub(crate) struct Linux {
    root: PathBuf,
    now: Now,
    /// Absent when reading a tree that is not this machine's.
    kernel: Option<Box<dyn Kernel>>,
    processes: processes::Processes,
    histories: HashMap<PciAddress, History>,
}

impl Linux {
    #[cfg(feature = "sysman")]
    pub(crate) const PAIRING: crate::merge::Pairing = crate::merge::Pairing::Address;

    pub(crate) fn new(options: &Options) -> Self {
        Self {
            root: options.root.clone().unwrap_or_else(|| "/".into()),
            now: options.now.clone(),
            kernel: options.root.is_none().then(|| Box::new(kernel::Host) as _),
            processes: processes::Processes::default(),
            histories: HashMap::new(),
        }
    }

    pub(crate) fn sample(&mut self, snapshot: &mut Snapshot) {
        let cards = Cards::discover(&self.root);
        self.histories.retain(|pci, _| cards.intel.iter().any(|card| card.pci == *pci));
        let clients = self.processes.clients(&self.root.join("proc"), &cards, &self.now);
        for card in &cards.intel {
            let mut history = self.histories.remove(&card.pci).unwrap_or_default();
            let mut device = if card.asleep {
                (history.usage, history.pmu) = Default::default();
                let why = "the card is suspended, and reading it would wake it";
                Device {
                    state: State::Suspended,
                    ..Device::unknown(&Missing::new(Cause::Asleep, why))
                }
            } else {
                self.read(card, &clients, &mut history)
            };
            device.pci = card.pci;
            device.driver = Reading::new(Ok(card.driver.name().to_owned()), Source::Sysfs);
            device.kind.fill(card.kind());
            let name = || names::product_name(card.id, self.kernel.is_some());
            device.name.clone_from(history.name.get_or_insert_with(name));
            self.histories.insert(card.pci, history);
            snapshot.devices.push(device);
        }
    }

    fn read(&self, card: &Card, clients: &processes::Clients, history: &mut History) -> Device {
        let mut device = Device::default();
        let kernel = self.kernel.as_deref();
        query::read_memory(kernel, card, &mut device);
        device.kind.fill(card.kind());
        let integrated = device.kind.get() == Some(Kind::Integrated);
        let gts = clocks::find_gts(card, integrated);
        clocks::read(card, &gts, &mut history.idle, &self.now, &mut device);
        hwmon::read(card, history, &self.now, &mut device);
        if integrated {
            rapl::read(&self.root, &mut history.power, &self.now, &mut device);
            device.memory_used_bytes = Reading::Missing(Missing::shared_memory());
            device.memory_total_bytes = Reading::Missing(Missing::shared_memory());
        } else {
            pcie::read(card, &mut device);
        }
        match kernel {
            // Open counters keep the card awake, so they are closed while nobody can be using it.
            Some(kernel) if clients.may_use(card.pci) => {
                history.pmu.read(kernel, &self.root, card, &gts, &self.now, &mut device);
            }
            _ => history.pmu = pmu::Pmu::default(),
        }
        device.fill(history.usage.read(card.pci, clients));
        device.summarize();
        device
    }
}
