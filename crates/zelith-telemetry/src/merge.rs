//! Joins Sysman's view of a card to the operating system's. Nothing here knows the platform.

use crate::record::Record;
use crate::snapshot::UNNAMED;
use crate::{Device, Kind, Missing, PciAddress, Reading, Source};

/// How much of a PCI address the operating system gives.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Pairing {
    /// All of it.
    #[cfg(unix)]
    Address,
    /// Bus, device and function, but not the segment.
    #[cfg(any(windows, test))]
    Location,
}

impl Pairing {
    fn same(self, a: PciAddress, b: PciAddress) -> bool {
        match self {
            #[cfg(unix)]
            Self::Address => a == b,
            #[cfg(any(windows, test))]
            Self::Location => PciAddress { domain: b.domain, ..a } == b,
        }
    }

    /// The device in `baseline` that is the card at `pci`, one of Sysman's `cards`. If two could
    /// be meant, none is: a card is better listed twice than given another's figures.
    pub(crate) fn find(
        self,
        baseline: &[Device],
        cards: &[PciAddress],
        pci: PciAddress,
    ) -> Option<usize> {
        let rivals = cards.iter().filter(|&&card| self.same(card, pci)).count();
        let mut matches = (0..baseline.len()).filter(|&index| self.same(baseline[index].pci, pci));
        matches.next().filter(|_| rivals == 1 && matches.next().is_none())
    }
}

/// Adds what `extra` knows to `device`, whose own values stay unless `extra` has better ones.
pub(crate) fn merge(device: &mut Device, mut extra: Device) {
    use std::mem::take;
    device.pci = extra.pci;
    if device.name.starts_with(UNNAMED) && !extra.name.is_empty() {
        device.name = take(&mut extra.name);
    }
    if extra.kind.value().is_some()
        && matches!(device.kind.source(), Some(Source::Sysfs | Source::Wmi))
    {
        device.kind = take(&mut extra.kind);
    }
    // sysfs derives the UUID, and the driver has the last word on it.
    if extra.uuid.value().is_some() {
        device.uuid = take(&mut extra.uuid);
    }
    // A count of whole engines misses no process, as a sum over clients can.
    let from_clients =
        matches!(device.engines.source(), Some(Source::Fdinfo | Source::PartialFdinfo));
    if from_clients && extra.engines.value().is_some() {
        device.engines = take(&mut extra.engines);
        device.utilization_percent = take(&mut extra.utilization_percent);
    }
    merge_lists(&mut device.tiles, take(&mut extra.tiles), |tile| tile.id);
    merge_lists(&mut device.clocks, take(&mut extra.clocks), |c| (c.tile, c.domain.clone()));
    merge_lists(&mut device.temperatures, take(&mut extra.temperatures), |t| t.sensor.clone());
    merge_lists(&mut device.fans, take(&mut extra.fans), |fan| fan.id);
    if let (Reading::Known { value: known, .. }, Reading::Known { value: more, .. }) =
        (&mut device.processes, &mut extra.processes)
    {
        merge_lists(known, take(more), |process| process.pid);
        known.sort_by_key(|process| process.pid);
    }
    device.tiles.sort_by_key(|tile| tile.id);
    device.fill(extra);
    if device.kind.get() == Some(Kind::Integrated) {
        // What Windows calls dedicated is a small window of the system's memory.
        device.memory_used_bytes = Reading::Missing(Missing::shared_memory());
        device.memory_total_bytes = Reading::Missing(Missing::shared_memory());
    }
}

fn merge_lists<T: Record, K: PartialEq>(list: &mut Vec<T>, more: Vec<T>, key: impl Fn(&T) -> K) {
    for item in more {
        match list.iter_mut().find(|known| key(known) == key(&item)) {
            Some(known) => known.fill(item),
            None => list.push(item),
        }
    }
}
