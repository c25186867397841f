//! Readings as text. Names are chosen by whoever starts a process, so none is written raw.

use serde::Serialize;
use zelith_telemetry::{Device, PciAddress, Process, Reading, Snapshot, Source, State};

use crate::console::printable;

pub const MIB: f64 = (1 << 20) as f64;

/// What stands for an unknown value on screen.
const UNKNOWN: &str = "-";

pub fn whole(reading: &Reading<f64>, unit: &str) -> String {
    reading.get().map_or_else(|| UNKNOWN.into(), |value| format!("{value:.0}{unit}"))
}

pub fn mebibytes(reading: &Reading<u64>, unit: &str) -> String {
    match reading.map(|&bytes| bytes as f64 / MIB) {
        Reading::Known { value, .. } if 0.0 < value && value < 1.0 => format!("<1{unit}"),
        size => whole(&size, unit),
    }
}

/// A load, marked if it is only a lower bound.
pub fn percent(reading: &Reading<f64>) -> String {
    let bound = if reading.source() == Some(Source::PartialFdinfo) { "≥" } else { "" };
    format!("{bound}{}", whole(reading, "%"))
}

pub fn memory(used: &Reading<u64>, total: &Reading<u64>) -> String {
    match (used.get(), total.get()) {
        (None, None) => UNKNOWN.into(),
        _ => format!("{}/{}", mebibytes(used, ""), mebibytes(total, " MiB")),
    }
}

fn short_address(pci: PciAddress) -> String {
    pci.to_string().trim_start_matches("0000:").to_owned()
}

pub fn local_time(snapshot: &Snapshot, format: &str) -> String {
    let utc =
        i64::try_from(snapshot.unix_time_ms).ok().and_then(chrono::DateTime::from_timestamp_millis);
    utc.map_or_else(
        || UNKNOWN.into(),
        |utc| utc.with_timezone(&chrono::Local).format(format).to_string(),
    )
}

pub const DEVICE_COLUMNS: [&str; 8] =
    ["GPU", "Name", "PCI", "Load", "Memory", "Power", "Temp", "Clock"];

pub fn device_row(index: usize, device: &Device) -> [String; 8] {
    let name = printable(&device.name).replace("(R)", "").replace("(TM)", "");
    let power = match device.power_limit_w.get() {
        Some(limit) => format!("{}/{limit:.0} W", whole(&device.power_w, "")),
        None => whole(&device.power_w, " W"),
    };
    [
        index.to_string(),
        name.trim_start_matches("Intel ").to_owned(),
        short_address(device.pci),
        if device.state == State::Suspended {
            "asleep".into()
        } else {
            percent(&device.utilization_percent)
        },
        memory(&device.memory_used_bytes, &device.memory_total_bytes),
        power,
        whole(&device.temperature_c, "°C"),
        whole(&device.frequency_mhz, " MHz"),
    ]
}

pub const PROCESS_COLUMNS: [&str; 6] = ["GPU", "PID", "Load", "VRAM", "Host", "Process"];

pub fn process_row(index: usize, process: &Process) -> [String; 6] {
    [
        index.to_string(),
        process.pid.to_string(),
        percent(&process.utilization_percent),
        mebibytes(&process.vram_bytes, " MiB"),
        mebibytes(&process.host_bytes, " MiB"),
        process.name.value().map_or_else(|| UNKNOWN.into(), |name| printable(name)),
    ]
}

/// Why cells of a card's row are empty or only lower bounds, each reason once.
pub fn caveats(device: &Device) -> Vec<String> {
    let cells = [
        ("load", device.utilization_percent.missing()),
        ("memory used", device.memory_used_bytes.missing()),
        ("memory size", device.memory_total_bytes.missing()),
        ("power", device.power_w.missing()),
        ("temperature", device.temperature_c.missing()),
        ("clock", device.frequency_mhz.missing()),
        ("processes", device.processes.missing()),
    ];
    let missing: Vec<_> = cells.into_iter().filter_map(|(name, why)| Some((name, why?))).collect();
    let mut lines = Vec::new();
    for (position, &(_, why)) in missing.iter().enumerate() {
        if missing[..position].iter().all(|earlier| earlier.1 != why) {
            let names: Vec<_> =
                missing.iter().filter(|cell| cell.1 == why).map(|cell| cell.0).collect();
            let fix = why.fix().map(|fix| format!(". Fix: {fix}")).unwrap_or_default();
            let names = if device.state == State::Suspended {
                "all values".into()
            } else {
                names.join(", ")
            };
            lines.push(printable(&format!("{names}: {}{fix}", why.reason())));
        }
    }
    if device.all_processes_visible.get() == Some(false) {
        lines.push("some processes are hidden. Fix: run as root, outside any container".into());
    }
    if let Some(reasons) = device.throttle_reasons.value().filter(|reasons| !reasons.is_empty()) {
        lines.push(printable(&format!("throttled by {}", reasons.join(", "))));
    }
    lines
}

/// The width of each column, in characters.
pub fn widths<const N: usize>(rows: &[[String; N]]) -> [usize; N] {
    std::array::from_fn(|column| {
        rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0)
    })
}

/// Lines of aligned columns. Those in `left` hold words, the rest numbers.
pub fn table<const N: usize>(
    header: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
    left: &[usize],
) -> Vec<String> {
    let rows: Vec<_> = [header.map(str::to_owned)].into_iter().chain(rows).collect();
    let widths = widths(&rows);
    let line = |row: &[String; N]| {
        let cells = row.iter().zip(widths).enumerate().map(|(column, (cell, width))| {
            if left.contains(&column) {
                format!("{cell:<width$}")
            } else {
                format!("{cell:>width$}")
            }
        });
        cells.collect::<Vec<_>>().join("  ").trim_end().to_owned()
    };
    rows.iter().map(line).collect()
}

/// JSON that is safe to print: the standard leaves DEL and the C1 escape codes unescaped.
pub fn json(value: &impl Serialize, pretty: bool) -> serde_json::Result<String> {
    let json =
        if pretty { serde_json::to_string_pretty(value) } else { serde_json::to_string(value) }?;
    let mut safe = String::with_capacity(json.len());
    for character in json.chars() {
        match character {
            '\u{7f}'..='\u{9f}' => safe += &format!("\\u{:04x}", u32::from(character)),
            _ => safe.push(character),
        }
    }
    Ok(safe)
}
