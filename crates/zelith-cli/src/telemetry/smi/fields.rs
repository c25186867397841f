//! The fields that can be queried, under nvidia-smi's names.

use zelith_telemetry::{Device, EngineClass, Process, Reading, Snapshot};

use crate::telemetry::text::{MIB, local_time};

/// What one line of output is about.
pub struct Row<'a> {
    pub snapshot: &'a Snapshot,
    pub index: usize,
    pub device: &'a Device,
    pub process: Option<&'a Process>,
}

pub struct Field {
    /// The name in the header, then the other names that it answers to.
    pub names: &'static [&'static str],
    pub unit: &'static str,
    pub value: fn(&Row) -> Option<String>,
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
    if engines.is_empty() {
        // An idle card lists no classes.
        return Some("0".into());
    }
    let engine = classes.iter().find_map(|&class| engines.iter().find(|e| e.class == class))?;
    Some(format!("{:.0}", engine.utilization_percent))
}

fn clock(row: &Row, domain: &str) -> Option<String> {
    rounded(&row.device.clocks.iter().find(|clock| clock.domain == domain)?.actual_mhz, 0)
}

/// Errors in memories and caches. Sysman counts the card's memory under `non-compute`, and also
/// lists engine resets and faults of programs and of the driver, which have nothing to do with ECC.
fn ecc_errors(row: &Row, correctable: bool) -> Option<String> {
    let errors = row.device.errors.value()?.iter().filter(|error| {
        error.correctable == correctable
            && ["cache", "compute", "non-compute"].contains(&error.category.as_str())
    });
    Some(errors.fold(0_u64, |sum, error| sum.saturating_add(error.count)).to_string())
}

fn throttled_by(row: &Row, reasons: &[&str]) -> Option<String> {
    let is_active = row.device.throttle_reasons.value()?.iter().any(|r| reasons.contains(&&**r));
    Some(if is_active { "Active" } else { "Not Active" }.into())
}

fn switch(reading: &Reading<bool>) -> Option<String> {
    shown(&reading.map(|&on| if on { "Enabled" } else { "Disabled" }))
}

fn memory_traffic_percent(device: &Device) -> Option<String> {
    let traffic = device.memory_read_bytes_per_s.get()? + device.memory_write_bytes_per_s.get()?;
    Some(format!("{:.0}", (100.0 * traffic / device.memory_max_bytes_per_s.get()?).min(100.0)))
}

const TIMESTAMP: Field =
    field(&["timestamp"], "", |r| Some(local_time(r.snapshot, "%Y/%m/%d %T%.3f")));

pub const GPU_FIELDS: &[Field] = &[
    TIMESTAMP,
    field(&["index"], "", |r| Some(r.index.to_string())),
    field(&["count"], "", |r| Some(r.snapshot.devices.len().to_string())),
    field(&["name", "gpu_name"], "", |r| Some(r.device.name.clone())),
    field(&["uuid", "gpu_uuid"], "", |r| shown(&r.device.uuid)),
    field(&["pci.bus_id", "gpu_bus_id"], "", |r| Some(r.device.pci.to_string())),
    field(&["pci.domain"], "", |r| Some(format!("0x{:04X}", r.device.pci.domain))),
    field(&["pci.bus"], "", |r| Some(format!("0x{:02X}", r.device.pci.bus))),
    field(&["pci.device"], "", |r| Some(format!("0x{:02X}", r.device.pci.device))),
    field(&["display_active"], "", |r| switch(&r.device.display_active)),
    field(&["driver"], "", |r| shown(&r.device.driver)),
    field(&["driver_version"], "", |r| shown(&r.device.driver_version)),
    field(&["state"], "", |r| Some(r.device.state.to_string())),
    field(&["repeated"], "", |r| Some(if r.device.repeated { "Yes" } else { "No" }.into())),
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
    field(&["memory.system.total"], "MiB", |r| mebibytes(r.device.system_memory_total_bytes.get())),
    field(&["memory.system.used"], "MiB", |r| mebibytes(r.device.system_memory_used_bytes.get())),
    field(&["temperature.cpu_package"], "", |r| rounded(&r.device.cpu_package_temperature_c, 0)),
    field(&["temperature.gpu"], "", |r| rounded(&r.device.temperature_c, 0)),
    field(&["temperature.memory"], "", |r| {
        rounded(&r.device.temperatures.iter().find(|t| t.sensor == "vram")?.celsius, 0)
    }),
    field(&["power.draw", "power.draw.average"], "W", |r| rounded(&r.device.power_w, 2)),
    field(&["power.draw.cpu_package"], "W", |r| rounded(&r.device.cpu_package_power_w, 2)),
    field(&["power.limit", "enforced.power.limit"], "W", |r| rounded(&r.device.power_limit_w, 2)),
    field(&["power.default_limit"], "W", |r| rounded(&r.device.power_default_limit_w, 2)),
    field(&["clocks.current.graphics", "clocks.gr"], "MHz", |r| {
        rounded(&r.device.frequency_mhz, 0)
    }),
    field(&["clocks.current.sm", "clocks.sm"], "MHz", |r| rounded(&r.device.frequency_mhz, 0)),
    field(&["clocks.current.memory", "clocks.mem"], "MHz", |r| clock(r, "memory")),
    field(&["clocks.current.video", "clocks.video"], "MHz", |r| clock(r, "media")),
    field(&["clocks.max.sm"], "MHz", |r| rounded(&r.device.frequency_max_mhz, 0)),
    field(&["clocks.max.graphics", "clocks.max.gr"], "MHz", |r| {
        rounded(&r.device.frequency_max_mhz, 0)
    }),
    field(&["clocks_throttle_reasons.active", "clocks_event_reasons.active"], "", |r| {
        let reasons = r.device.throttle_reasons.value()?;
        Some(if reasons.is_empty() { "none".into() } else { reasons.join(" ") })
    }),
    field(
        &["clocks_event_reasons.sw_power_cap", "clocks_throttle_reasons.sw_power_cap"],
        "",
        |r| throttled_by(r, &["pl1", "pl2", "power"]),
    ),
    field(
        &[
            "clocks_event_reasons.hw_thermal_slowdown",
            "clocks_throttle_reasons.hw_thermal_slowdown",
        ],
        "",
        |r| throttled_by(r, &["thermal", "prochot", "ratl", "vr_thermalert", "soc_thermal"]),
    ),
    field(&["fan.rpm"], "RPM", |r| rounded(&r.device.fan_rpm, 0)),
    field(&["pcie.link.gen.current", "pcie.link.gen.gpucurrent"], "", |r| {
        shown(&r.device.pcie_generation)
    }),
    field(&["pcie.link.gen.max", "pcie.link.gen.gpumax"], "", |r| {
        shown(&r.device.pcie_max_generation)
    }),
    field(&["pcie.link.width.current"], "", |r| shown(&r.device.pcie_width)),
    field(&["pcie.link.width.max"], "", |r| shown(&r.device.pcie_max_width)),
    field(&["ecc.mode.current"], "", |r| switch(&r.device.ecc_enabled)),
    field(&["ecc.errors.corrected.volatile.total"], "", |r| ecc_errors(r, true)),
    field(&["ecc.errors.uncorrected.volatile.total"], "", |r| ecc_errors(r, false)),
    // These have no value here, but a unit or a second name that the header must get right.
    field(&["serial", "gpu_serial"], "", |_| None),
    field(&["memory.reserved"], "MiB", |_| None),
    field(&["utilization.jpeg"], "%", |_| None),
    field(&["utilization.ofa"], "%", |_| None),
    field(&["power.draw.instant"], "W", |_| None),
    field(&["power.min_limit"], "W", |_| None),
    field(&["power.max_limit"], "W", |_| None),
    field(&["clocks.max.memory", "clocks.max.mem"], "MHz", |_| None),
    field(&["fan.speed"], "%", |_| None),
];

pub const PROCESS_FIELDS: &[Field] = &[
    TIMESTAMP,
    field(&["gpu_name"], "", |r| Some(r.device.name.clone())),
    field(&["gpu_bus_id"], "", |r| Some(r.device.pci.to_string())),
    field(&["gpu_uuid"], "", |r| shown(&r.device.uuid)),
    field(&["pid"], "", |r| Some(r.process?.pid.to_string())),
    field(&["process_name", "name"], "", |r| shown(&r.process?.name)),
    field(&["command"], "", |r| shown(&r.process?.command)),
    field(&["used_gpu_memory", "used_memory"], "MiB", |r| mebibytes(r.process?.vram_bytes.get())),
    field(&["used_host_memory"], "MiB", |r| mebibytes(r.process?.host_bytes.get())),
    field(&["utilization.gpu"], "%", |r| rounded(&r.process?.utilization_percent, 0)),
];

/// The value of the GPU's field `name`.
pub fn value(name: &str, row: &Row) -> Option<String> {
    (GPU_FIELDS.iter().find(|field| field.names.contains(&name))?.value)(row)
}

impl Field {
    pub fn heading(&self) -> String {
        match self.unit {
            "" => self.names[0].to_owned(),
            unit => format!("{} [{unit}]", self.names[0]),
        }
    }
}

/// nvidia-smi's fields that have no value here. One that ends in a dot stands for its whole family.
const NVIDIA_ONLY: &str = "\
    accounting. addressing_mode c2c.mode clocks.applications. clocks.default_applications. \
    clocks_event_reasons. clocks_event_reasons_counters. clocks_throttle_reasons. \
    clocks_throttle_reasons_counters. compute_cap compute_mode display_attached display_mode \
    dramEncryption. driver_model. ecc.errors. ecc.mode.pending encoder.stats. fabric. gom. \
    gpu_operation_mode. gpu_recovery_action gsp.mode. inforom. mig.mode. module. pci.baseClass \
    pci.device_id pci.subClass pci.sub_device_id pcie.link.gen.hostmax persistence_mode platform. \
    power.management protected_memory. pstate remapped_rows. reset_status. retired_pages. \
    temperature.gpu.tlimit vbios_version vgpu_device_capability. vgpu_driver_capability.";

pub fn is_nvidias_alone(name: &str) -> bool {
    let in_family = |family: &str| name.len() > family.len() && name.starts_with(family);
    let mut known = NVIDIA_ONLY.split_whitespace();
    known.any(|known| if known.ends_with('.') { in_family(known) } else { known == name })
}
