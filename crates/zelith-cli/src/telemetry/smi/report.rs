//! `zelith smi -q`: every value of each card, by sections, with its source or why it is missing.

use zelith_telemetry::{
    Cause, Clock, Device, Engine, ErrorCount, Missing, Process, Reading, Snapshot, State, Tile,
};

use crate::console::printable;
use crate::telemetry::text::{self, MIB, PAGE_WIDTH};
use crate::words::wrap;

const INDENT: usize = 4;
const LABEL: usize = 22;
const VALUE: usize = 38;

pub fn lines(snapshot: &Snapshot, devices: &[(usize, &Device)]) -> Vec<String> {
    let mut lines = Vec::new();
    for &(index, device) in devices {
        if !lines.is_empty() {
            lines.push(String::new());
        }
        lines.push(printable(&format!("GPU {index}: {}", device.name)));
        let mut sections = Vec::from(
            [card, load, memory, power, temperature, clocks].map(|section| section(device)),
        );
        sections.extend(device.clocks.iter().map(|domain| clock(domain, !device.tiles.is_empty())));
        sections.extend(device.tiles.iter().map(tile));
        if !text::is_integrated(device) {
            sections.extend([link(device), health(device)]);
        }
        sections.push(clients(device));
        let processes = device.processes.value().into_iter().flatten();
        sections.extend(processes.map(|client| process(client, device)));
        lines.extend(sections.into_iter().flat_map(Section::finish));
    }
    if !snapshot.notes.is_empty() {
        lines.push("\nSources".into());
    }
    let notes = snapshot.notes.iter().flat_map(|note| wrap(&printable(note), PAGE_WIDTH - 2));
    lines.extend(notes.map(|line| format!("  {line}")));
    lines
}

struct Section {
    title: String,
    lines: Vec<String>,
    missing: Vec<(String, Missing)>,
}

impl Section {
    fn new(title: impl Into<String>) -> Self {
        Self { title: title.into(), lines: Vec::new(), missing: Vec::new() }
    }

    /// A label, and beside it a text that may take several lines.
    fn text(&mut self, label: &str, text: &str) {
        let mut label = printable(label);
        for line in wrap(&printable(text), PAGE_WIDTH - INDENT - LABEL - 1) {
            self.lines.push(format!("{:INDENT$}{:LABEL$} {line}", "", std::mem::take(&mut label)));
        }
    }

    fn value<T>(&mut self, label: &str, reading: &Reading<T>, show: impl FnOnce(&T) -> String) {
        match reading {
            Reading::Known { value, source } => {
                let value = printable(&format!("{}{}", text::bound(reading), show(value)));
                let label = printable(label);
                self.lines.push(format!("{:INDENT$}{label:LABEL$} {value:VALUE$} {source}", ""));
            }
            // The card's state says it once for all of them.
            Reading::Missing(why) if why.cause() == Cause::Asleep => {}
            Reading::Missing(why) => self.missing.push((in_a_sentence(label), why.clone())),
        }
    }

    fn word(&mut self, label: &str, reading: &Reading<impl ToString>) {
        self.value(label, reading, ToString::to_string);
    }

    fn number(&mut self, label: &str, reading: &Reading<f64>, decimals: usize, unit: &str) {
        self.value(label, reading, |value| format!("{value:.decimals$}{unit}"));
    }

    fn size(&mut self, label: &str, reading: &Reading<u64>) {
        self.number(label, &reading.map(|&bytes| bytes as f64 / MIB), 1, " MiB");
    }

    fn traffic(&mut self, label: &str, reading: &Reading<f64>) {
        self.number(label, &reading.map(|bytes| bytes / 1e9), 2, " GB/s");
    }

    fn answer(&mut self, label: &str, reading: &Reading<bool>) {
        self.word(label, &reading.map(|&yes| if yes { "yes" } else { "no" }));
    }

    fn throttling(&mut self, reading: &Reading<Vec<String>>) {
        let show =
            |all: &Vec<String>| if all.is_empty() { "nothing".into() } else { all.join(", ") };
        self.value("Throttled by", reading, show);
    }

    fn load(&mut self, busiest: &Reading<f64>, engines: &Reading<Vec<Engine>>) {
        self.number("Load", busiest, 0, "%");
        for engine in engines.value().into_iter().flatten() {
            let Engine { class, count, engines_busy, utilization_percent, .. } = engine;
            let show =
                |_: &_| format!("{utilization_percent:.0}% ({engines_busy:.2} of {count} busy)");
            self.value(&format!("  {class}"), engines, show);
        }
    }

    fn finish(mut self) -> Vec<String> {
        let missing = std::mem::take(&mut self.missing);
        let missing: Vec<_> = missing.iter().map(|(label, why)| (label.as_str(), why)).collect();
        for reason in text::by_reason(&missing) {
            self.text("Not known", &reason);
        }
        if !self.lines.is_empty() {
            self.lines.insert(0, format!("\n  {}", printable(&self.title)));
        }
        self.lines
    }
}

/// A label in lower case, unless it starts with an abbreviation.
fn in_a_sentence(label: &str) -> String {
    let is_abbreviation = label.chars().nth(1).is_some_and(char::is_uppercase);
    if is_abbreviation { label.to_owned() } else { label.trim().to_lowercase() }
}

fn card(device: &Device) -> Section {
    let mut section = Section::new("Card");
    section.text("PCI address", &device.pci.to_string());
    let state = match device.state {
        State::Suspended => "asleep, and left so: --wake reads the rest",
        _ if device.repeated => "idle, and left alone: the last readings are repeated",
        _ => "awake",
    };
    section.text("State", state);
    section.word("Kind", &device.kind);
    section.word("UUID", &device.uuid);
    section.word("Driver", &device.driver);
    section.word("Driver version", &device.driver_version);
    section.answer("Drives a display", &device.display_active);
    section.answer("Shared with guests", &device.has_guests);
    section
}

fn load(device: &Device) -> Section {
    let mut section = Section::new("Activity");
    section.load(&device.utilization_percent, &device.engines);
    section.number("Time awake", &device.awake_percent, 0, "%");
    section
}

fn memory(device: &Device) -> Section {
    if text::is_integrated(device) {
        let mut section = Section::new("Memory, shared with the system");
        section.size("Used by the GPU", &device.system_memory_used_bytes);
        section.size("Size", &device.system_memory_total_bytes);
        return section;
    }
    let mut section = Section::new("Memory");
    section.size("Used", &device.memory_used_bytes);
    section.size("Size", &device.memory_total_bytes);
    section.size("CPU-visible size", &device.memory_cpu_visible_bytes);
    section.traffic("Reads", &device.memory_read_bytes_per_s);
    section.traffic("Writes", &device.memory_write_bytes_per_s);
    section.traffic("Bandwidth", &device.memory_max_bytes_per_s);
    section
}

fn power(device: &Device) -> Section {
    let mut section = Section::new("Power");
    let domain = device.power_domain.value().map(|domain| format!(" ({domain})"));
    section.number("Draw", &device.power_w, 1, &format!(" W{}", domain.unwrap_or_default()));
    section.number("Energy used", &device.energy_j, 0, " J");
    if text::is_integrated(device) {
        section.number("Processor package", &device.cpu_package_power_w, 1, " W");
        return section;
    }
    section.number("Limit", &device.power_limit_w, 0, " W");
    section.number("Default limit", &device.power_default_limit_w, 0, " W");
    section.number("Voltage", &device.voltage_v, 3, " V");
    section
}

fn temperature(device: &Device) -> Section {
    let mut section = Section::new("Temperature");
    let integrated = text::is_integrated(device);
    if integrated {
        section.number("Processor package", &device.cpu_package_temperature_c, 0, "°C");
    }
    if !integrated || device.temperature_c.value().is_some() {
        section.number("GPU", &device.temperature_c, 0, "°C");
    }
    for sensor in device.temperatures.iter().filter(|sensor| sensor.sensor != "pkg") {
        section.number(&format!("Sensor {}", sensor.sensor), &sensor.celsius, 0, "°C");
    }
    for fan in &device.fans {
        section.number(&format!("Fan {}", fan.id), &fan.rpm, 0, " RPM");
    }
    if device.fans.is_empty() && !integrated {
        section.number("Fan", &device.fan_rpm, 0, " RPM");
    }
    section
}

/// The headline figures, for a card whose domains are not listed.
fn clocks(device: &Device) -> Section {
    let mut section = Section::new("Clock");
    if device.clocks.is_empty() {
        section.number("Actual", &device.frequency_mhz, 0, " MHz");
        section.number("Hardware maximum", &device.frequency_max_mhz, 0, " MHz");
    }
    section
}

fn clock(clock: &Clock, has_tiles: bool) -> Section {
    let tile = if has_tiles { format!(", tile {}", clock.tile) } else { String::new() };
    let mut section = Section::new(format!("Clock: {}{tile}", clock.domain));
    section.number("Actual", &clock.actual_mhz, 0, " MHz");
    section.number("Requested", &clock.requested_mhz, 0, " MHz");
    section.number("Minimum", &clock.min_mhz, 0, " MHz");
    section.number("Maximum", &clock.max_mhz, 0, " MHz");
    section.number("Hardware maximum", &clock.hardware_max_mhz, 0, " MHz");
    section.number("Time awake", &clock.awake_percent, 0, "%");
    section.throttling(&clock.throttle_reasons);
    section
}

fn tile(tile: &Tile) -> Section {
    let mut section = Section::new(format!("Tile {}", tile.id));
    section.word("UUID", &tile.uuid);
    section.load(&tile.utilization_percent, &tile.engines);
    section.size("Memory used", &tile.memory_used_bytes);
    section.size("Memory size", &tile.memory_total_bytes);
    section.number("Power", &tile.power_w, 1, " W");
    section.number("Temperature", &tile.temperature_c, 0, "°C");
    section
}

fn link(device: &Device) -> Section {
    let mut section = Section::new("PCIe");
    section.word("Generation", &device.pcie_generation);
    section.word("Highest generation", &device.pcie_max_generation);
    section.word("Lanes", &device.pcie_width);
    section.word("Most lanes", &device.pcie_max_width);
    section.traffic("Received", &device.pcie_rx_bytes_per_s);
    section.traffic("Sent", &device.pcie_tx_bytes_per_s);
    section.word("Replays", &device.pcie_replays);
    section
}

fn health(device: &Device) -> Section {
    let mut section = Section::new("Health");
    section.word("Memory", &device.memory_health);
    section.answer("ECC", &device.ecc_enabled);
    for (label, correctable) in [("Corrected errors", true), ("Uncorrected errors", false)] {
        section.value(label, &device.errors, |errors: &Vec<ErrorCount>| {
            let seen = errors.iter().filter(|e| e.correctable == correctable && e.count > 0);
            let seen: Vec<_> = seen.map(|e| format!("{} {}", e.category, e.count)).collect();
            if seen.is_empty() { "none".into() } else { seen.join(", ") }
        });
    }
    section
}

fn clients(device: &Device) -> Section {
    let mut section = Section::new("Processes");
    section.word("Number", &device.processes.map(Vec::len));
    if text::has_hidden_processes(device) {
        section.text("Note", text::HIDDEN_PROCESSES);
    }
    section
}

fn process(process: &Process, device: &Device) -> Section {
    let name = process.name.value().map(|name| format!(": {name}")).unwrap_or_default();
    let mut section = Section::new(format!("Process {}{name}", process.pid));
    if let Some(command) = process.command.value() {
        section.text("Command", command);
    }
    let busy = |all: &Vec<Engine>| all.iter().filter(|e| e.engines_busy > 0.0).cloned().collect();
    section.load(&process.utilization_percent, &process.engines.map(busy));
    if !text::is_integrated(device) {
        section.size("Card memory", &process.vram_bytes);
    }
    section.size("System memory", &process.host_bytes);
    section.size("Shared buffers", &process.shared_bytes);
    if process.shares_client {
        section.text("Note", "another process holds the same client, and shows the same use");
    }
    section
}
