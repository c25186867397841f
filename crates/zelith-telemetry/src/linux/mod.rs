//! The Linux baseline: what i915 and xe tell anyone who asks, with no Level Zero.

mod cards;
mod cgroup;
mod clients;
mod clocks;
mod fdinfo;
mod files;
mod hwmon;
mod integrated;
mod kernel;
mod names;
mod pcie;
mod pmu;
mod processes;
mod query;
mod rest;
mod sleep;
#[cfg(all(test, target_os = "linux"))]
mod tests;
mod usage;

use std::collections::HashMap;
use std::path::PathBuf;

use self::cards::{Access, Card, Cards, Driver};
use self::clients::Clients;
use self::clocks::Gt;
use self::kernel::Kernel;
use self::processes::Descriptors;
use self::rest::Rest;
use crate::options::Now;
use crate::power::PowerMeter;
use crate::reading::Outcome;
use crate::record::Record;
use crate::{Cause, Device, Kind, Missing, Options, PciAddress, Reading, Snapshot, Source};

/// What does not change while a card is bound to its driver.
struct Identity {
    name: String,
    uuid: Outcome<String>,
    driver_version: Outcome<String>,
}

/// What is remembered of one card between samples.
#[derive(Default)]
struct History {
    identity: Option<Identity>,
    idle: clocks::IdleCounters,
    power: PowerMeter,
    package_power: PowerMeter,
    tile_power: HashMap<u32, PowerMeter>,
    usage: usage::Usage,
    pmu: pmu::Pmu,
    rest: Option<Rest>,
    /// The time that it has spent out of suspend.
    active_ms: Option<u64>,
    suspended_ms: Option<u64>,
}

/// The machine that is read, and how.
struct System {
    root: PathBuf,
    now: Now,
    /// Absent when reading a tree that is not this machine's.
    kernel: Option<Box<dyn Kernel>>,
    wake: bool,
}

pub(crate) struct Linux {
    system: System,
    processes: processes::Processes,
    histories: HashMap<PciAddress, History>,
}

impl Linux {
    #[cfg(feature = "sysman")]
    pub(crate) const PAIRING: crate::merge::Pairing = crate::merge::Pairing::Address;

    pub(crate) fn new(options: &Options) -> Self {
        let system = System {
            root: options.root.clone().unwrap_or_else(|| "/".into()),
            now: options.now.clone(),
            kernel: options.root.is_none().then(|| Box::new(kernel::Host) as _),
            wake: options.wake,
        };
        Self { system, processes: processes::Processes::default(), histories: HashMap::new() }
    }

    pub(crate) fn sample(&mut self, snapshot: &mut Snapshot) {
        let Self { system, processes, histories } = self;
        let mut cards = Cards::discover(&system.root);
        histories.retain(|pci, _| cards.intel.iter().any(|card| card.pci == *pci));
        let proc = system.root.join("proc");
        let open = if system.wake || cards.intel.iter().any(|card| card.access != Access::Asleep) {
            // A real /proc may be mounted under another root, as a host's is in a container.
            let host = proc.join("self").is_symlink().then_some(&kernel::Host as _);
            processes.scan(&proc, system.kernel.as_deref().or(host), &system.now)
        } else {
            *processes = processes::Processes::default();
            Descriptors::none(Ok(false))
        };
        // Sensors come before clients: xe wakes an engine for each fdinfo, and its clock would show it.
        let mut devices = Vec::new();
        for card in &mut cards.intel {
            let history = histories.entry(card.pci).or_default();
            card.access = system.access(card, history, &open);
            devices.push(system.read_card(card, history));
        }
        let clients = Clients::read(&proc, &open, &cards, &system.now);
        for (card, (mut device, gts)) in cards.intel.iter().zip(devices) {
            let history = histories.entry(card.pci).or_default();
            if card.access == Access::Read {
                system.read_load(card, &gts, &clients, history, &mut device);
                history.rest = Rest::begin(card, &device, open.of(card), (system.now)());
            }
            snapshot.devices.push(device);
        }
    }
}

impl System {
    fn access(&self, card: &Card, history: &History, open: &Descriptors) -> Access {
        match (card.access, &history.rest) {
            _ if self.wake => Access::Read,
            (Access::Read, Some(rest)) if !rest.is_over(card, &open.of(card), (self.now)()) => {
                Access::Resting
            }
            (access, _) => access,
        }
    }

    /// All that does not depend on the card's clients.
    fn read_card(&self, card: &Card, history: &mut History) -> (Device, Vec<Gt>) {
        let active_ms = files::number(&card.function.join("power/runtime_active_time")).ok();
        let before = std::mem::replace(&mut history.active_ms, active_ms);
        let suspended_ms = files::number(&card.function.join("power/runtime_suspended_time")).ok();
        let has_slept = std::mem::replace(&mut history.suspended_ms, suspended_ms) != suspended_ms;
        // xe's idle counter stops or starts anew in a suspend, where i915 makes up for it.
        if card.driver == Driver::Xe && (has_slept || card.access == Access::Asleep) {
            history.idle.clear();
        }
        let (mut device, mut gts) = (Device::default(), Vec::new());
        match card.access {
            Access::Asleep => {
                (history.usage, history.pmu, history.rest) = Default::default();
                let has_run = before.is_some() && before != active_ms;
                device = sleep::suspended(&self.root, card, has_run);
            }
            Access::Resting => device.repeated = true,
            Access::Read => gts = self.read_sensors(card, history, &mut device),
        }
        device.kind.fill(card.kind());
        if device.kind.get() == Some(Kind::Integrated) {
            integrated::read(&self.root, history, &self.now, &mut device);
        }
        let identity = history.identity.get_or_insert_with(|| self.identify(card));
        (device.pci, device.name) = (card.pci, identity.name.clone());
        device.uuid.fill(Reading::new(identity.uuid.clone(), Source::Sysfs));
        device.driver = Reading::new(Ok(card.driver.name().to_owned()), Source::Sysfs);
        device.driver_version.fill(Reading::new(identity.driver_version.clone(), Source::Sysfs));
        device.display_active = Reading::new(Ok(card.drives_a_display()), Source::Sysfs);
        device.has_guests = Reading::new(Ok(card.has_guests), Source::Sysfs);
        (device, gts)
    }

    fn identify(&self, card: &Card) -> Identity {
        // Sysman reports the same file.
        let version = self.root.join("sys/module").join(card.driver.name()).join("srcversion");
        Identity {
            name: names::product_name(card.id, self.kernel.is_some()),
            uuid: card.uuid(),
            driver_version: files::text(&version),
        }
    }

    fn read_sensors(&self, card: &Card, history: &mut History, device: &mut Device) -> Vec<Gt> {
        query::read_memory(self.kernel.as_deref(), &self.root, card, device);
        if device.memory_used_bytes.value().is_none() {
            cgroup::fill_memory(&self.root, card, device);
        }
        device.kind.fill(card.kind());
        let gts = clocks::find_gts(card, device.kind.get() == Some(Kind::Discrete));
        clocks::read(card, &gts, &mut history.idle, &self.now, device);
        hwmon::read(card, history, &self.now, device);
        if device.kind.get() != Some(Kind::Integrated) {
            pcie::read(card, device);
        }
        gts
    }

    fn read_load(
        &self,
        card: &Card,
        gts: &[Gt],
        clients: &Clients,
        history: &mut History,
        device: &mut Device,
    ) {
        self.read_pmu(card, gts, clients.may_use(card.pci), &mut history.pmu, device);
        device.fill(history.usage.read(card, clients));
        if device.kind.get() == Some(Kind::Integrated) {
            device.system_memory_used_bytes.fill(usage::system_memory(card, clients));
        }
        device.summarize();
        // Whoever may be hidden, a GPU that never left its idle state had no load.
        if device.awake_percent.get().is_some_and(|awake| awake < 0.5) {
            device.utilization_percent.fill(Reading::new(Ok(0.0), Source::Sysfs));
            device.engines.fill(Reading::new(Ok(Vec::new()), Source::Sysfs));
        }
    }

    fn read_pmu(
        &self,
        card: &Card,
        gts: &[Gt],
        may_be_used: bool,
        pmu: &mut pmu::Pmu,
        device: &mut Device,
    ) {
        let was_open = pmu.is_open();
        // With guests the counters see the host's work alone. xe's also keep the GPU awake.
        let is_allowed = !card.has_guests && (card.driver == Driver::I915 || self.wake);
        match self.kernel.as_deref() {
            Some(kernel) if is_allowed && may_be_used => {
                pmu.read(kernel, &self.root, card, gts, &self.now, device);
            }
            _ => *pmu = pmu::Pmu::default(),
        }
        if card.driver == Driver::Xe && (was_open || pmu.is_open()) {
            let why =
                Missing::new(Cause::Invalid, "reading the card's load counters keeps it awake");
            for clock in &mut device.clocks {
                clock.awake_percent = Reading::Missing(why.clone());
            }
        }
    }
}
