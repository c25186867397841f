//! `--query-gpu` and `--query-compute-apps`, with nvidia-smi's field names and CSV layout.

use anyhow::{Context, Result};
use clap::ValueEnum;
use zelith_telemetry::{Device, EngineClass, Process, Reading, Snapshot};

use crate::console::printable;
use crate::telemetry::text::{MIB, local_time};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Format {
    /// Comma-separated values
    Csv,
    /// Without the line of field names
    Noheader,
    /// Without a unit after each number
    Nounits,
}

/// What one line of output is about.
struct Row<'a> {
    snapshot: &'a Snapshot,
    index: usize,
    device: &'a Device,
    process: Option<&'a Process>,
}

struct Field {
    /// The name in the header, then the other names that it answers to.
    names: &'static [&'static str],
    unit: &'static str,
    value: fn(&Row) -> Option<String>,
}

const fn field(
    names: &'static [&'static str],
    unit: &'static str,
    value: fn(&Row) -> Option<String>,
) -> Field {
    Field { names, unit, value }
}

fn shown(reading: &Reading<impl ToString>) -> Option<String> {
    reading.value().map(ToString::to_string)
}

fn rounded(reading: &Reading<f64>, decimals: usize) -> Option<String> {
    reading.get().map(|value| format!("{value:.decimals$}"))
}

fn mebibytes(bytes: Option<u64>) -> Option<String> {
    bytes.map(|bytes| format!("{:.0}", bytes as f64 / MIB))
}

/// The load of the first of `classes` that the card reports.
fn engine(row: &Row, classes: &[EngineClass]) -> Option<String> {
    let engines = row.device.engines.value()?;
    let engine = classes.iter().find_map(|&class| engines.iter().find(|e| e.class == class))?;
    Some(format!("{:.0}", engine.utilization_percent))
}

fn clock(row: &Row, domain: &str) -> Option<String> {
    rounded(&row.device.clocks.iter().find(|clock| clock.domain == domain)?.actual_mhz, 0)
}

fn errors(row: &Row, correctable: bool) -> Option<String> {
    let errors = row.device.errors.value()?.iter().filter(|error| error.correctable == correctable);
    Some(errors.fold(0_u64, |sum, error| sum.saturating_add(error.count)).to_string())
}

fn memory_traffic_percent(device: &Device) -> Option<String> {
    let traffic = device.memory_read_bytes_per_s.get()? + device.memory_write_bytes_per_s.get()?;
    Some(format!("{:.0}", (100.0 * traffic / device.memory_max_bytes_per_s.get()?).min(100.0)))
}

const TIMESTAMP: Field =
    field(&["timestamp"], "", |r| Some(local_time(r.snapshot, "%Y/%m/%d %T%.3f")));

const GPU_FIELDS: &[Field] = &[
    TIMESTAMP,
    field(&["index"], "", |r| Some(r.index.to_string())),
    field(&["count"], "", |r| Some(r.snapshot.devices.len().to_string())),
    field(&["name", "gpu_name"], "", |r| Some(r.device.name.clone())),
    field(&["uuid", "gpu_uuid"], "", |r| shown(&r.device.uuid)),
    field(&["pci.bus_id", "gpu_bus_id"], "", |r| Some(r.device.pci.to_string())),
    field(&["driver"], "", |r| shown(&r.device.driver)),
    field(&["driver_version"], "", |r| shown(&r.device.driver_version)),
    field(&["state"], "", |r| Some(r.device.state.to_string())),
    field(&["utilization.gpu"], "%", |r| rounded(&r.device.utilization_percent, 0)),
    field(&["utilization.memory"], "%", |r| memory_traffic_percent(r.device)),
    field(&["utilization.render"], "%", |r| engine(r, &[EngineClass::Render])),
    field(&["utilization.compute"], "%", |r| engine(r, &[EngineClass::Compute])),
    field(&["utilization.copy"], "%", |r| engine(r, &[EngineClass::Copy])),
    field(&["utilization.decoder"], "%", |r| {
        engine(r, &[EngineClass::MediaDecode, EngineClass::Media])
    }),
    field(&["utilization.encoder"], "%", |r| {
        engine(r, &[EngineClass::MediaEncode, EngineClass::Media])
    }),
    field(&["memory.total"], "MiB", |r| mebibytes(r.device.memory_total_bytes.get())),
    field(&["memory.used"], "MiB", |r| mebibytes(r.device.memory_used_bytes.get())),
    field(&["memory.free"], "MiB", |r| {
        mebibytes(r.device.memory_total_bytes.get()?.checked_sub(r.device.memory_used_bytes.get()?))
    }),
    field(&["temperature.gpu"], "", |r| rounded(&r.device.temperature_c, 0)),
    field(&["temperature.memory"], "", |r| {
        rounded(&r.device.temperatures.iter().find(|t| t.sensor == "vram")?.celsius, 0)
    }),
    field(&["power.draw", "power.draw.average"], "W", |r| rounded(&r.device.power_w, 2)),
    field(&["power.limit", "enforced.power.limit"], "W", |r| rounded(&r.device.power_limit_w, 2)),
    field(&["power.default_limit"], "W", |r| rounded(&r.device.power_default_limit_w, 2)),
    field(&["clocks.current.graphics", "clocks.gr"], "MHz", |r| {
        rounded(&r.device.frequency_mhz, 0)
    }),
    field(&["clocks.current.sm", "clocks.sm"], "MHz", |r| rounded(&r.device.frequency_mhz, 0)),
    field(&["clocks.current.memory", "clocks.mem"], "MHz", |r| clock(r, "memory")),
    field(&["clocks.current.video", "clocks.video"], "MHz", |r| clock(r, "media")),
    field(&["clocks.max.graphics", "clocks.max.gr", "clocks.max.sm"], "MHz", |r| {
        rounded(&r.device.frequency_max_mhz, 0)
    }),
    field(&["clocks_throttle_reasons.active", "clocks_event_reasons.active"], "", |r| {
        let reasons = r.device.throttle_reasons.value()?;
        Some(if reasons.is_empty() { "none".into() } else { reasons.join(" ") })
    }),
    field(&["fan.rpm"], "RPM", |r| rounded(&r.device.fan_rpm, 0)),
    field(&["pcie.link.gen.current"], "", |r| shown(&r.device.pcie_generation)),
    field(&["pcie.link.gen.max"], "", |r| shown(&r.device.pcie_max_generation)),
    field(&["pcie.link.width.current"], "", |r| shown(&r.device.pcie_width)),
    field(&["pcie.link.width.max"], "", |r| shown(&r.device.pcie_max_width)),
    field(&["ecc.mode.current"], "", |r| {
        shown(&r.device.ecc_enabled.map(|&on| if on { "Enabled" } else { "Disabled" }))
    }),
    field(&["ecc.errors.corrected.volatile.total"], "", |r| errors(r, true)),
    field(&["ecc.errors.uncorrected.volatile.total"], "", |r| errors(r, false)),
    // Scripts ask for these, and Intel's drivers have no such values.
    field(&["fan.speed"], "%", |_| None),
    field(&["pstate"], "", |_| None),
];

const PROCESS_FIELDS: &[Field] = &[
    TIMESTAMP,
    field(&["gpu_name"], "", |r| Some(r.device.name.clone())),
    field(&["gpu_bus_id"], "", |r| Some(r.device.pci.to_string())),
    field(&["gpu_uuid"], "", |r| shown(&r.device.uuid)),
    field(&["pid"], "", |r| Some(r.process?.pid.to_string())),
    field(&["process_name", "name"], "", |r| shown(&r.process?.name)),
    field(&["used_gpu_memory", "used_memory"], "MiB", |r| mebibytes(r.process?.vram_bytes.get())),
    field(&["used_host_memory"], "MiB", |r| mebibytes(r.process?.host_bytes.get())),
    field(&["utilization.gpu"], "%", |r| rounded(&r.process?.utilization_percent, 0)),
];

impl Field {
    fn heading(&self) -> String {
        match self.unit {
            "" => self.names[0].to_owned(),
            unit => format!("{} [{unit}]", self.names[0]),
        }
    }
}

pub fn help() -> String {
    let list = |fields: &[Field]| -> String {
        let line = |field: &Field| {
            let others = field.names[1..].iter().map(|name| format!(", {name}"));
            format!("  {}{}\n", field.heading(), others.collect::<String>())
        };
        fields.iter().map(line).collect()
    };
    format!("--query-gpu:\n{}\n--query-compute-apps:\n{}", list(GPU_FIELDS), list(PROCESS_FIELDS))
}

pub struct Query {
    fields: Vec<&'static Field>,
    per_process: bool,
    format: Vec<Format>,
}

impl Query {
    pub fn of_gpus(names: &str, format: &[Format]) -> Result<Self> {
        Ok(Self {
            fields: look_up(names, GPU_FIELDS)?,
            per_process: false,
            format: format.to_vec(),
        })
    }

    pub fn of_processes(names: &str, format: &[Format]) -> Result<Self> {
        Ok(Self {
            fields: look_up(names, PROCESS_FIELDS)?,
            per_process: true,
            format: format.to_vec(),
        })
    }

    pub fn header(&self) -> Option<String> {
        let headings =
            || self.fields.iter().map(|field| field.heading()).collect::<Vec<_>>().join(", ");
        (!self.format.contains(&Format::Noheader)).then(headings)
    }

    pub fn rows(&self, snapshot: &Snapshot, devices: &[(usize, &Device)]) -> Vec<String> {
        let mut lines = Vec::new();
        for &(index, device) in devices {
            let line = |process| self.line(&Row { snapshot, index, device, process });
            if self.per_process {
                lines.extend(device.processes.value().into_iter().flatten().map(Some).map(line));
            } else {
                lines.push(line(None));
            }
        }
        lines
    }

    fn line(&self, row: &Row) -> String {
        let mut line = String::new();
        for (position, field) in self.fields.iter().enumerate() {
            let cell = match (field.value)(row) {
                None => "[N/A]".to_owned(),
                Some(value) if field.unit.is_empty() => cell_text(&value),
                Some(number) if self.format.contains(&Format::Nounits) => number,
                Some(number) => format!("{number} {}", field.unit),
            };
            if position > 0 {
                // A strict reader takes a quote as one only straight after the comma.
                line += if cell.starts_with('"') { "," } else { ", " };
            }
            line += &cell;
        }
        line
    }
}

fn look_up(names: &str, known: &'static [Field]) -> Result<Vec<&'static Field>> {
    let find = |name: &str| {
        let field = known.iter().find(|field| field.names.contains(&name));
        field.with_context(|| {
            format!("{name:?} is not a field: `zelith smi --help-query-gpu` lists them")
        })
    };
    names.split(',').map(str::trim).map(find).collect()
}

/// A cell that neither a terminal nor a spreadsheet will run.
fn cell_text(text: &str) -> String {
    let is_formula =
        text.trim_start().starts_with(['=', '+', '-', '@']) && text.parse::<i32>().is_err();
    let text = format!("{}{}", if is_formula { "'" } else { "" }, printable(text));
    if text.contains([',', ';', '"']) { format!("\"{}\"", text.replace('"', "\"\"")) } else { text }
}
