//! The report of `selftest`, `bench` and `prove`, which can be attached to a bug.

use std::path::Path;
use std::time::Instant;

use anyhow::Result;
use serde::Serialize;
use serde_json::{Value, json};
use zelith::Device;

use crate::console;
use crate::failure::with_causes;
use crate::output::Destination;

/// Raise this when a field of the report changes its meaning or goes.
const FORMAT: u32 = 1;

/// A report that is yet to be written.
pub struct Evidence<'a> {
    path: &'a Path,
    destination: Destination,
    start: Instant,
}

impl<'a> Evidence<'a> {
    /// Checks that the report can be written, before any time is spent.
    pub fn begin(path: &'a Path) -> Result<Self> {
        Ok(Self { path, destination: Destination::new(path)?, start: Instant::now() })
    }

    /// Writes `results`, or the error that ended them, with what is known of the device.
    pub fn write(
        self,
        device: Option<&Device>,
        results: &impl Serialize,
        error: Option<&anyhow::Error>,
    ) -> Result<()> {
        let mut report = json!({
            "format": FORMAT,
            "zelith": env!("CARGO_PKG_VERSION"),
            "system": format!("{} {}", std::env::consts::OS, std::env::consts::ARCH),
            "device": device.map(describe),
            "seconds": self.start.elapsed().as_secs_f64(),
            "results": results,
            "error": error.map(with_causes),
        });
        // A message may hold a path, and the home folder holds the user's name.
        if let Some(home) = std::env::home_dir().filter(|home| home.parent().is_some()) {
            abbreviate(&mut report, &home.to_string_lossy());
        }
        self.destination.stage_json(&report)?.commit()?;
        console::note(format_args!("the report is in {}", self.path.display()));
        Ok(())
    }
}

fn abbreviate(value: &mut Value, home: &str) {
    match value {
        Value::String(text) => *text = text.replace(home, "~"),
        Value::Array(items) => items.iter_mut().for_each(|item| abbreviate(item, home)),
        Value::Object(fields) => fields.values_mut().for_each(|field| abbreviate(field, home)),
        _ => {}
    }
}

/// The model and the driver, and nothing that tells one owner's card from another's.
fn describe(device: &Device) -> Value {
    let (Some(stream), Some(target)) = (device.stream(), device.target()) else {
        return json!({ "name": device.name() });
    };
    let (info, driver) =
        (stream.context().device().info(), stream.context().device().driver_info());
    json!({
        "name": info.name,
        "pci_id": format!("{:04x}:{:04x}", info.vendor_id, info.device_id),
        "ip_version": info.ip_version.map(|version| version.to_string()),
        "target": target.name,
        "integrated": info.integrated,
        "eu_count": info.eu_count,
        "clock_mhz": info.clock_mhz,
        "memory_bytes": info.memory_bytes,
        "driver_version": driver.version,
        "api_version": format!("{}.{}", driver.api_version.0, driver.api_version.1),
    })
}

#[test]
fn the_home_folder_leaves_every_text_of_a_report() {
    let mut report = json!({ "peers": [{ "failure": "no /home/maria/lib/a.so" }], "rate": 1 });
    abbreviate(&mut report, "/home/maria");
    assert_eq!(report, json!({ "peers": [{ "failure": "no ~/lib/a.so" }], "rate": 1 }));
}
