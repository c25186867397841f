//! Level Zero Sysman as a source.

mod activity;
pub(crate) mod calls;
pub(crate) mod card;
mod health;
mod memory;
mod sensors;
mod start;

use std::collections::HashMap;

use self::card::Card;
pub use self::start::{is_wsl, needs_sysman_variable};
use crate::counter::{Counter, Fall};
use crate::merge::{Pairing, merge};
use crate::power::PowerMeter;
use crate::reading::Outcome;
use crate::{Device, Missing, Reading, Snapshot, Source, State};

fn reading<T>(outcome: Outcome<T>) -> Reading<T> {
    Reading::new(outcome, Source::Sysman)
}

/// Sysman writes a negative number for what it does not know.
fn known(value: f64) -> Outcome<f64> {
    if value.is_finite() && value >= 0.0 {
        Ok(value)
    } else {
        Err(Missing::unsupported("Sysman does not know this value"))
    }
}

/// What is remembered of one card between samples.
#[derive(Default)]
struct History {
    /// By what is counted, and the part's handle.
    counters: HashMap<(&'static str, usize), Counter>,
    /// By tile; `None` is the card.
    meters: HashMap<Option<u32>, PowerMeter>,
    /// Asking goes to the firmware and is slow, and a change takes a reset.
    ecc_enabled: Option<Outcome<bool>>,
}

impl History {
    fn rate(&mut self, key: (&'static str, usize), count: u64, time: u64) -> Outcome<f64> {
        Ok(self.counters.entry(key).or_default().advance(count, time, Fall::Reset)?.rate())
    }
}

struct Watched {
    card: Card,
    history: History,
    /// Whether the operating system has listed this card, and so would show it if it were there.
    was_paired: bool,
}

/// Which of Sysman's costly lists a card is asked for.
#[derive(Clone, Copy)]
struct Lists {
    /// On xe, listing them opens counters for good, and those keep the GPU awake. On a card with
    /// guests they would pass for its whole load.
    engines: bool,
    /// On Linux, each call walks all of `/proc` and reads what the baseline has just read.
    processes: bool,
}

impl Lists {
    const ALL: Self = Self { engines: true, processes: true };

    fn beside(baseline: &Device) -> Self {
        let kernel_driver = baseline.driver.value().map(String::as_str);
        let engines = kernel_driver != Some("xe") && baseline.has_guests.get() != Some(true);
        Self { engines, processes: kernel_driver.is_none() }
    }
}

pub(crate) struct Sysman {
    /// Whether to start even though that wakes a card.
    at_once: bool,
    started: Option<Outcome<Vec<Watched>>>,
}

impl Sysman {
    pub(crate) fn new(at_once: bool) -> Self {
        Self { at_once, started: None }
    }

    /// Adds to the operating system's devices, and appends cards that only Sysman knows.
    pub(crate) fn add_to(&mut self, snapshot: &mut Snapshot, pairing: Pairing) {
        let asleep = snapshot.devices.iter().find(|device| device.state == State::Suspended);
        if let (None, Some(asleep), false) = (&self.started, asleep, self.at_once) {
            let note =
                format!("Sysman is not in use: starting it would wake the card at {}", asleep.pci);
            return snapshot.notes.push(note);
        }
        let watch = |card| Watched { card, history: History::default(), was_paired: false };
        let start = || Ok(Card::all()?.into_iter().map(watch).collect());
        let cards = match self.started.get_or_insert_with(start) {
            Ok(cards) => cards,
            Err(why) => return snapshot.notes.push(format!("Sysman is not in use: {why}")),
        };
        let addresses: Vec<_> = cards.iter().map(|watched| watched.card.pci).collect();
        let baseline_len = snapshot.devices.len();
        for watched in cards {
            match pairing.find(&snapshot.devices[..baseline_len], &addresses, watched.card.pci) {
                Some(index) => {
                    watched.was_paired = true;
                    let device = &mut snapshot.devices[index];
                    let lists = Lists::beside(device);
                    let extra = if device.is_left_alone() {
                        watched.identity()
                    } else {
                        watched.read(lists)
                    };
                    merge(device, extra);
                }
                // The card is gone, though the driver still has a handle for it.
                None if watched.was_paired => watched.history = History::default(),
                None => snapshot.devices.push(watched.read(Lists::ALL)),
            }
        }
    }
}

impl Watched {
    /// What Sysman said when it started. The card is not touched.
    fn identity(&self) -> Device {
        let card = &self.card;
        let identity = || card.identity.clone();
        Device {
            pci: card.pci,
            name: identity()
                .map_or_else(|_| crate::snapshot::UNNAMED.into(), |identity| identity.name),
            kind: reading(identity().map(|identity| identity.kind)),
            uuid: reading(identity().and_then(|identity| identity.uuid)),
            driver_version: reading(identity().and_then(|identity| identity.driver_version)),
            ..Device::default()
        }
    }

    fn read(&mut self, lists: Lists) -> Device {
        let mut device = self.identity();
        let Self { card, history, .. } = self;
        for (id, uuid) in card.identity.iter().flat_map(|identity| &identity.tile_uuids) {
            device.tile_mut(*id).uuid = reading(uuid.clone());
        }
        activity::read(card, lists, history, &mut device);
        memory::read(card, history, &mut device);
        sensors::read(card, history, &mut device);
        health::read(card, history, &mut device);
        device.summarize();
        device
    }
}
