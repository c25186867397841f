//! What `top` shows, and how keys change it.

use std::collections::{HashMap, VecDeque};

use ratatui::crossterm::event::KeyCode;
use zelith_telemetry::{Cause, Device, Kind, PciAddress, Process, Snapshot};

use super::graphs::{self, Point};

/// Samples kept for a graph: more than half of any terminal's width.
const HISTORY: usize = 512;

/// The columns that processes can be sorted by.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum SortKey {
    Pid,
    #[default]
    Load,
    Vram,
    Host,
    Name,
}

#[derive(Default)]
pub struct State {
    pub snapshot: Snapshot,
    pub history: HashMap<PciAddress, VecDeque<Point>>,
    pub selected: usize,
    /// Whether the selection stays where it is. Until then it follows the busiest card.
    has_chosen: bool,
    pub sort: SortKey,
    reversed: bool,
    /// The first process on screen.
    pub scroll: usize,
    pub paused: bool,
    /// Whether reasons for missing values stand in place of the processes.
    pub explains: bool,
    /// What a process's id, name or command line must hold, in either case.
    pub filter: String,
    /// Whether keys go to the filter.
    pub is_typing: bool,
}

/// The card with the most load. Where that does not decide, one that is awake, holds more, or is discrete.
fn busiest(snapshot: &Snapshot) -> usize {
    let rank = |(_, device): &(usize, &Device)| {
        // Where another user's work is hidden, the time awake is the best sign of it.
        let is_hidden =
            device.utilization_percent.missing().is_some_and(|why| why.cause() == Cause::Denied);
        let load =
            if is_hidden { &device.awake_percent } else { &device.utilization_percent }.get();
        let is_awake = device.state == zelith_telemetry::State::Active;
        let is_discrete = device.kind.get() == Some(Kind::Discrete);
        (load.unwrap_or(0.0).round() as u32, is_awake, device.memory_used_bytes.get(), is_discrete)
    };
    // Of equals, the last is taken.
    snapshot.devices.iter().enumerate().rev().max_by_key(rank).map_or(0, |(index, _)| index)
}

/// What a process is called on screen.
pub fn command(process: &Process) -> &str {
    process.command.value().or(process.name.value()).map_or("-", String::as_str)
}

/// A command line without the folder of its program.
pub fn without_folder(command: &str) -> &str {
    let program = command.split(' ').next().unwrap_or_default();
    &command[program.rfind(['/', '\\']).map_or(0, |slash| slash + 1)..]
}

impl State {
    pub fn new(filter: String) -> Self {
        Self { filter, ..Self::default() }
    }

    pub fn push(&mut self, snapshot: Snapshot) {
        if self.paused {
            return;
        }
        self.history.retain(|&pci, _| snapshot.device(pci).is_some());
        for device in &snapshot.devices {
            let points = self.history.entry(device.pci).or_default();
            if points.len() == HISTORY {
                points.pop_front();
            }
            let values = graphs::of(device).map(|graph| graph.reading.get());
            points.push_back(Point { unix_time_ms: snapshot.unix_time_ms, values });
        }
        let watched = self.device().filter(|_| self.has_chosen).map(|device| device.pci);
        let kept = snapshot.devices.iter().position(|device| Some(device.pci) == watched);
        self.selected = kept.unwrap_or_else(|| busiest(&snapshot));
        // A recording may start before there are any rates.
        self.has_chosen |= snapshot.devices.iter().all(|device| {
            device.utilization_percent.missing().is_none_or(|why| why.cause() != Cause::Pending)
        });
        self.snapshot = snapshot;
    }

    pub fn device(&self) -> Option<&Device> {
        self.snapshot.devices.get(self.selected)
    }

    pub fn press(&mut self, key: KeyCode) {
        let count = self.snapshot.devices.len().max(1);
        match key {
            KeyCode::Tab | KeyCode::Right => self.select((self.selected + 1) % count),
            KeyCode::BackTab | KeyCode::Left => self.select((self.selected + count - 1) % count),
            KeyCode::Char('/') => (self.is_typing, self.explains) = (true, false),
            KeyCode::Down => self.scroll += 1,
            KeyCode::Up => self.scroll = self.scroll.saturating_sub(1),
            KeyCode::PageDown => self.scroll += 10,
            KeyCode::PageUp => self.scroll = self.scroll.saturating_sub(10),
            KeyCode::Char(' ') => self.paused ^= true,
            KeyCode::Char('?') => self.explains ^= true,
            KeyCode::Char('p') => self.sort_by(SortKey::Pid),
            KeyCode::Char('l') => self.sort_by(SortKey::Load),
            KeyCode::Char('v' | 'm') => self.sort_by(SortKey::Vram),
            KeyCode::Char('h') => self.sort_by(SortKey::Host),
            KeyCode::Char('n') => self.sort_by(SortKey::Name),
            _ => {}
        }
    }

    fn select(&mut self, index: usize) {
        (self.selected, self.has_chosen) = (index, true);
    }

    pub fn type_filter(&mut self, key: KeyCode) {
        match key {
            KeyCode::Char(character) => self.filter.push(character),
            KeyCode::Backspace => drop(self.filter.pop()),
            KeyCode::Enter => self.is_typing = false,
            KeyCode::Esc => (self.is_typing, self.filter) = (false, String::new()),
            _ => {}
        }
        self.scroll = 0;
    }

    /// Choosing the same column again turns the order round.
    fn sort_by(&mut self, key: SortKey) {
        self.reversed = self.sort == key && !self.reversed;
        (self.sort, self.scroll) = (key, 0);
    }

    pub fn descends(&self) -> bool {
        matches!(self.sort, SortKey::Pid | SortKey::Name) == self.reversed
    }

    /// Every card's processes that pass the filter, each with its card's number, in the order chosen.
    pub fn processes(&self) -> Vec<(usize, &Process)> {
        let devices = self.snapshot.devices.iter().enumerate();
        let mut all: Vec<_> = devices
            .flat_map(|(index, device)| {
                device.processes.value().into_iter().flatten().map(move |p| (index, p))
            })
            .collect();
        let filter = self.filter.to_lowercase();
        all.retain(|(_, process)| {
            let name = process.name.value().map_or("", String::as_str);
            let texts = [&process.pid.to_string(), name, command(process)];
            texts.iter().any(|text| text.to_lowercase().contains(&filter))
        });
        let load = |process: &Process| process.utilization_percent.get().unwrap_or(-1.0);
        all.sort_by(|(_, a), (_, b)| {
            let order = match self.sort {
                SortKey::Pid => a.pid.cmp(&b.pid),
                SortKey::Load => load(a).total_cmp(&load(b)),
                SortKey::Vram => a.vram_bytes.get().cmp(&b.vram_bytes.get()),
                SortKey::Host => a.host_bytes.get().cmp(&b.host_bytes.get()),
                SortKey::Name => without_folder(command(a)).cmp(without_folder(command(b))),
            };
            if self.descends() { order.reverse() } else { order }
        });
        all
    }
}
