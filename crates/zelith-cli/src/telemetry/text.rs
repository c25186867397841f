//! Readings as text. Names are chosen by whoever starts a process, so none is written raw.

use zelith_telemetry::{
    Cause, Device, Kind, Missing, PciAddress, Process, Reading, Snapshot, Source, State,
};

use crate::console::printable;

pub const MIB: f64 = (1 << 20) as f64;

/// The columns that printed text keeps within, where it can.
pub const PAGE_WIDTH: usize = 80;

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

/// What stands before a value that is only a lower bound.
pub fn bound<T>(reading: &Reading<T>) -> &'static str {
    if reading.source() == Some(Source::PartialFdinfo) { "≥" } else { "" }
}

pub fn percent(reading: &Reading<f64>) -> String {
    format!("{}{}", bound(reading), whole(reading, "%"))
}

fn memory(used: &Reading<u64>, total: &Reading<u64>) -> String {
    match (used.get(), total.get()) {
        (None, None) => UNKNOWN.into(),
        _ => format!("{}{}/{}", bound(used), mebibytes(used, ""), mebibytes(total, " MiB")),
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

pub const SHARED_LEGEND: &str = "* The system's memory, or the whole processor package.";

/// Marks a figure that an integrated GPU shares with the processor.
fn shared(cell: String) -> String {
    if cell == UNKNOWN { cell } else { cell + "*" }
}

pub fn has_shared_mark(row: &[String; 8]) -> bool {
    row[2..].iter().any(|cell| cell.ends_with('*'))
}

pub fn is_integrated(device: &Device) -> bool {
    device.kind.get() == Some(Kind::Integrated)
}

pub fn has_hidden_processes(device: &Device) -> bool {
    device.all_processes_visible.get() == Some(false)
}

/// The bytes in use and in all, of the card's memory or of what an integrated GPU can take.
pub fn memory_of(device: &Device) -> (&Reading<u64>, &Reading<u64>) {
    if is_integrated(device) {
        (&device.system_memory_used_bytes, &device.system_memory_total_bytes)
    } else {
        (&device.memory_used_bytes, &device.memory_total_bytes)
    }
}

pub fn device_row(index: usize, device: &Device) -> [String; 8] {
    let (used, size) = memory_of(device);
    let name = printable(&device.name).replace("(R)", "").replace("(TM)", "");
    let package = device.cpu_package_power_w.get();
    let power = match (device.power_w.get(), package, device.power_limit_w.get()) {
        (Some(own), Some(package), _) => shared(format!("{own:.0} of {package:.0} W")),
        (None, Some(package), _) => shared(format!("{package:.0} W")),
        (_, None, Some(limit)) => format!("{}/{limit:.0} W", whole(&device.power_w, "")),
        (_, None, None) => whole(&device.power_w, " W"),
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
        if is_integrated(device) { shared(memory(used, size)) } else { memory(used, size) },
        power,
        match device.temperature_c.get() {
            Some(celsius) => format!("{celsius:.0}°C"),
            None => shared(whole(&device.cpu_package_temperature_c, "°C")),
        },
        whole(&device.frequency_mhz, " MHz"),
    ]
}

/// A product's name for a narrow table. `pci.ids` puts the familiar part in square brackets.
pub fn shorter_name(name: &str) -> String {
    let familiar = name.split_once('[').and_then(|(_, rest)| rest.strip_suffix(']'));
    familiar.unwrap_or(name).replace("Data Center GPU ", "").replace(" Graphics", "")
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

/// `names: reason. Fix: fix` for each distinct reason.
pub fn by_reason(missing: &[(&str, &Missing)]) -> Vec<String> {
    let mut lines = Vec::new();
    for (position, &(_, why)) in missing.iter().enumerate() {
        if missing[..position].iter().all(|earlier| earlier.1 != why) {
            let names: Vec<_> =
                missing.iter().filter(|cell| cell.1 == why).map(|cell| cell.0).collect();
            let wake = (why.cause() == Cause::Asleep).then_some("--wake reads it");
            let fix = why.fix().or(wake).map(|fix| format!(". Fix: {fix}")).unwrap_or_default();
            lines.push(printable(&format!("{}: {}{fix}", names.join(", "), why.reason())));
        }
    }
    lines
}

/// Why each empty cell of a card's row is so.
fn empty_cells(device: &Device) -> Vec<(&'static str, &Missing)> {
    let (used, size) = memory_of(device);
    let (power, temperature) = if is_integrated(device) {
        let power = device.power_w.missing().and(device.cpu_package_power_w.missing());
        let heat = device.temperature_c.missing().and(device.cpu_package_temperature_c.missing());
        (power, heat)
    } else {
        (device.power_w.missing(), device.temperature_c.missing())
    };
    let cells = [
        ("load", device.utilization_percent.missing()),
        ("memory used", used.missing()),
        ("memory size", size.missing()),
        ("power", power),
        ("temperature", temperature),
        ("clock", device.frequency_mhz.missing()),
        ("processes", device.processes.missing()),
    ];
    cells.into_iter().filter_map(|(name, why)| Some((name, why?))).collect()
}

/// Why cells of a card's row are empty or only lower bounds, each reason once.
pub fn caveats(device: &Device) -> Vec<String> {
    let mut lines = by_reason(&empty_cells(device));
    if has_hidden_processes(device) {
        lines.push(HIDDEN_PROCESSES.into());
    }
    lines
}

pub const HIDDEN_PROCESSES: &str = "some processes are hidden: other users', those outside this \
                                    container, or a guest's. Root on the host sees the first two";

/// What has gone wrong just now. What a card or a user always lacks is left to `smi -q`.
pub fn alerts(device: &Device) -> Vec<String> {
    let mut faults = empty_cells(device);
    faults.retain(|(_, why)| matches!(why.cause(), Cause::Failed | Cause::Invalid));
    let mut lines = by_reason(&faults);
    if let Some(reasons) = device.throttle_reasons.value().filter(|reasons| !reasons.is_empty()) {
        lines.push(printable(&format!("throttled by {}", reasons.join(", "))));
    }
    lines
}
