//! What `top` shows, and how keys change it.

use std::collections::{HashMap, VecDeque};

use ratatui::crossterm::event::KeyCode;
use zelith_telemetry::{Device, PciAddress, Process, Snapshot};

/// Samples kept for a graph: more than a quarter of any terminal's width.
const HISTORY: usize = 256;

/// Load, memory used, power and temperature at one moment.
pub type Point = [Option<f64>; 4];

/// The columns that processes can be sorted by, numbered as on screen.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum SortKey {
    Pid = 1,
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
    pub sort: SortKey,
    reversed: bool,
    /// The first process on screen.
    pub scroll: usize,
    pub paused: bool,
    /// Whether reasons for missing values stand in place of the processes.
    pub explains: bool,
}

impl State {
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
            let memory = device.memory_used_bytes.get().map(|bytes| bytes as f64);
            points.push_back([
                device.utilization_percent.get(),
                memory,
                device.power_w.get(),
                device.temperature_c.get(),
            ]);
        }
        let watched = self.device().map(|device| device.pci);
        self.selected =
            snapshot.devices.iter().position(|device| Some(device.pci) == watched).unwrap_or(0);
        self.snapshot = snapshot;
    }

    pub fn device(&self) -> Option<&Device> {
        self.snapshot.devices.get(self.selected)
    }

    pub fn press(&mut self, key: KeyCode) {
        let count = self.snapshot.devices.len().max(1);
        match key {
            KeyCode::Tab | KeyCode::Right => self.selected = (self.selected + 1) % count,
            KeyCode::BackTab | KeyCode::Left => self.selected = (self.selected + count - 1) % count,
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

    /// Choosing the same column again turns the order round.
    fn sort_by(&mut self, key: SortKey) {
        self.reversed = self.sort == key && !self.reversed;
        (self.sort, self.scroll) = (key, 0);
    }

    pub fn descends(&self) -> bool {
        matches!(self.sort, SortKey::Pid | SortKey::Name) == self.reversed
    }

    /// Every card's processes, each with its card's number, in the order chosen.
    pub fn processes(&self) -> Vec<(usize, &Process)> {
        let devices = self.snapshot.devices.iter().enumerate();
        let mut all: Vec<_> = devices
            .flat_map(|(index, device)| {
                device.processes.value().into_iter().flatten().map(move |p| (index, p))
            })
            .collect();
        let load = |process: &Process| process.utilization_percent.get().unwrap_or(-1.0);
        all.sort_by(|(_, a), (_, b)| {
            let order = match self.sort {
                SortKey::Pid => a.pid.cmp(&b.pid),
                SortKey::Load => load(a).total_cmp(&load(b)),
                SortKey::Vram => a.vram_bytes.get().cmp(&b.vram_bytes.get()),
                SortKey::Host => a.host_bytes.get().cmp(&b.host_bytes.get()),
                SortKey::Name => a.name.value().cmp(&b.name.value()),
            };
            if self.descends() { order.reverse() } else { order }
        });
        all
    }
}
