//! The power of an integrated GPU, from the processor's `uncore` energy zone.

use std::path::Path;

use super::files;
use crate::counter::Fall;
use crate::options::Now;
use crate::power::{Domain, Energy, PowerMeter};
use crate::{Device, Source};

pub(super) fn read(root: &Path, meter: &mut PowerMeter, now: &Now, device: &mut Device) {
    let class = root.join("sys/class/powercap");
    let zones = files::names(&class).into_iter().filter(|name| name.starts_with("intel-rapl:"));
    let is_gpu =
        |zone: &std::path::PathBuf| files::text(&zone.join("name")).as_deref() == Ok("uncore");
    let Some(zone) = zones.map(|name| class.join(name)).find(is_gpu) else { return };
    let energy = files::number(&zone.join("energy_uj")).map(|microjoules| Energy {
        microjoules,
        micros: now().as_micros() as u64,
        fall: files::number(&zone.join("max_energy_range_uj")).map_or(Fall::Reset, Fall::WrapsAt),
    });
    meter.update([(Domain::Gpu, energy)], Source::Rapl).store(device);
}
