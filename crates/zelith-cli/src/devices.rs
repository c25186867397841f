//! `zelith devices`.

use std::io::Write;

use anyhow::Result;
use serde_json::{Value, json};
use zelith_runtime::{Bytes, Device, Error};

use crate::console;

const MATRIX_EXTENSIONS: [&str; 2] =
    ["SPV_KHR_cooperative_matrix", "SPV_INTEL_subgroup_matrix_multiply_accumulate"];

/// List the GPUs that Level Zero offers, in the order of `--device gpu:N`
#[derive(clap::Args)]
pub struct Devices {
    /// Print JSON, with every limit and extension
    #[arg(long)]
    json: bool,
}

impl Devices {
    pub fn run(self) -> Result<()> {
        let devices = match zelith_runtime::devices() {
            Err(reason @ (Error::NoGpu(_) | Error::UnsupportedPlatform)) => {
                console::line(console::printable(&reason.to_string()));
                Vec::new()
            }
            found => found?,
        };
        let mut out = console::stdout();
        if self.json {
            let devices = devices.iter().zip(0..).map(to_json).collect::<Result<Vec<_>>>()?;
            return Ok(writeln!(out, "{}", console::json(&json!({ "devices": devices }), true)?)?);
        }
        for (index, device) in devices.iter().enumerate() {
            writeln!(out, "{}", describe(index, device)?)?;
        }
        Ok(())
    }
}

/// A line that identifies the device.
pub fn headline(index: usize, device: &Device) -> String {
    let info = device.info();
    let kind = if info.integrated { "integrated" } else { "discrete" };
    let place = info.pci_address.as_ref().map(|address| format!(", at {address}"));
    let name = console::printable(&info.name);
    format!("gpu:{index}  {name} ({kind}{})", place.unwrap_or_default())
}

fn version((major, minor): (u16, u16)) -> String {
    format!("{major}.{minor}")
}

fn describe(index: usize, device: &Device) -> Result<String> {
    let (info, driver) = (device.info(), device.driver_info());
    let ip = info.ip_version.map_or("unknown".into(), |ip| ip.to_string());
    let engines = |compute| -> u32 {
        let groups = info.queue_groups.iter().filter(|group| group.compute == compute);
        groups.fold(0, |sum, group| sum.saturating_add(group.engines))
    };
    let features = [
        ("fp16", info.fp16),
        ("fp64", info.fp64),
        (
            "matrix instructions",
            MATRIX_EXTENSIONS.iter().any(|name| info.has_spirv_extension(name)),
        ),
        ("2D block I/O", info.has_spirv_extension("SPV_INTEL_2d_block_io")),
    ];
    let features: Vec<_> = features.iter().filter(|(_, has)| *has).map(|(name, _)| *name).collect();
    let memory = match info.memory_bytes {
        0 => "unknown".into(),
        bytes if info.integrated => format!("{} shared with the host", Bytes(bytes)),
        bytes => Bytes(bytes).to_string(),
    };
    let mut rows = vec![
        ("id", format!("{:04x}:{:04x}, IP version {ip}", info.vendor_id, info.device_id)),
        ("compute", format!("{} EUs at {} MHz", info.eu_count, info.clock_mhz)),
        ("memory", format!("{memory}, at most {} a buffer", Bytes(info.max_allocation_bytes))),
        (
            "work-group",
            format!(
                "{} work-items, {} local, sub-groups of {:?}",
                info.max_group_size,
                Bytes(info.local_memory_bytes.into()),
                info.sub_group_sizes
            ),
        ),
        ("engines", format!("{} compute, {} copy", engines(true), engines(false))),
        ("features", features.join(", ")),
        (
            "driver",
            format!(
                "{}{}, Level Zero {}, SPIR-V {}",
                driver.version,
                driver.build().map(|build| format!(" (build {build})")).unwrap_or_default(),
                version(driver.api_version),
                version(info.spirv_version)
            ),
        ),
    ];
    for (number, tile) in device.sub_devices()?.iter().enumerate() {
        let (eus, memory) = (tile.info().eu_count, Bytes(tile.info().memory_bytes));
        rows.push(("tile", format!("{number}: {eus} EUs, {memory}")));
    }
    let rows = rows.iter().map(|(label, value)| format!("\n  {label:<12}{value}"));
    Ok(rows.fold(headline(index, device), |text, row| text + &row))
}

fn to_json((device, index): (&Device, usize)) -> Result<Value> {
    let (info, driver) = (device.info(), device.driver_info());
    let tiles = device.sub_devices()?.iter().zip(0..).map(to_json).collect::<Result<Vec<_>>>()?;
    let groups = info.queue_groups.iter().map(|group| {
        json!({ "ordinal": group.ordinal, "compute": group.compute, "copy": group.copy, "engines": group.engines })
    });
    Ok(json!({
        "index": index,
        "name": info.name,
        "vendor_id": info.vendor_id,
        "device_id": info.device_id,
        "uuid": format!("{:032x}", u128::from_be_bytes(info.uuid)),
        "pci": info.pci_address,
        "ip_version": info.ip_version.map(|ip| ip.to_string()),
        "integrated": info.integrated,
        "eu_count": info.eu_count,
        "clock_mhz": info.clock_mhz,
        "memory_bytes": (info.memory_bytes > 0).then_some(info.memory_bytes),
        "max_allocation_bytes": info.max_allocation_bytes,
        "max_group_size": info.max_group_size,
        "local_memory_bytes": info.local_memory_bytes,
        "sub_group_sizes": info.sub_group_sizes,
        "fp16": info.fp16,
        "fp64": info.fp64,
        "spirv_version": version(info.spirv_version),
        "spirv_extensions": info.spirv_extensions,
        "queue_groups": groups.collect::<Vec<_>>(),
        "driver": {
            "version": driver.version,
            "build": driver.build(),
            "api_version": version(driver.api_version),
            "extensions": driver.extensions,
        },
        "tiles": tiles,
    }))
}
