//! An integrated GPU has no memory or sensors of its own. It shares the system's memory, and the
//! processor's package. Reading these does not wake it.

use std::path::{Path, PathBuf};

use super::{History, files};
use crate::counter::Fall;
use crate::options::Now;
use crate::power::{Domain, Energy, MAX_LIMITED_WATTS, Power, PowerMeter};
use crate::reading::Outcome;
use crate::{Device, Missing, Reading, Source};

pub(super) fn read(root: &Path, history: &mut History, now: &Now, device: &mut Device) {
    device.memory_used_bytes = Reading::Missing(Missing::shared_memory());
    device.memory_total_bytes = Reading::Missing(Missing::shared_memory());
    device.system_memory_total_bytes.fill(Reading::new(installed_memory(root), Source::Sysfs));
    if let Some(power) = rapl(root, "uncore", Domain::Gpu, &mut history.power, now) {
        power.store(device);
    }
    let package = rapl(root, "package-0", Domain::Package, &mut history.package_power, now);
    let no_zone = || Reading::Missing(Missing::unsupported("the processor has no RAPL counter"));
    device.cpu_package_power_w = package.map_or_else(no_zone, |power| power.watts);
    device.cpu_package_temperature_c = package_temperature(root);
}

fn installed_memory(root: &Path) -> Outcome<u64> {
    let path = root.join("proc/meminfo");
    let text = files::text(&path)?;
    let line = text.lines().find_map(|line| line.strip_prefix("MemTotal:"));
    let kibibytes = line.and_then(|line| line.trim().strip_suffix(" kB")?.parse::<u64>().ok());
    kibibytes.and_then(|size| size.checked_mul(1024)).ok_or_else(|| files::garbled(&path))
}

/// The first folder of `class` that starts with `prefix`, and whose `file` says `name`.
fn find(root: &Path, class: &str, prefix: &str, file: &str, name: &str) -> Option<PathBuf> {
    let class = root.join("sys/class").join(class);
    let folders = files::names(&class).into_iter().filter(|folder| folder.starts_with(prefix));
    let is_named = |folder: &PathBuf| files::text(&folder.join(file)).as_deref() == Ok(name);
    folders.map(|folder| class.join(folder)).find(is_named)
}

fn rapl(
    root: &Path,
    zone: &str,
    domain: Domain,
    meter: &mut PowerMeter,
    now: &Now,
) -> Option<Power> {
    let zone = find(root, "powercap", "intel-rapl:", "name", zone)?;
    let energy = files::number(&zone.join("energy_uj")).map(|microjoules| Energy {
        microjoules,
        micros: now().as_micros() as u64,
        fall: files::number(&zone.join("max_energy_range_uj")).map_or(Fall::Reset, Fall::WrapsAt),
    });
    Some(meter.update([(domain, energy)], Source::Rapl, MAX_LIMITED_WATTS))
}

fn package_temperature(root: &Path) -> Reading<f64> {
    // coretemp's first channel is the package, where the processor has a sensor for it.
    if let Some(folder) = find(root, "hwmon", "hwmon", "temp1_label", "Package id 0") {
        return Reading::new(files::celsius(&folder.join("temp1_input")), Source::Hwmon);
    }
    match find(root, "thermal", "thermal_zone", "type", "x86_pkg_temp") {
        Some(zone) => Reading::new(files::celsius(&zone.join("temp")), Source::Sysfs),
        None => Reading::Missing(Missing::unsupported("the processor reports no temperature")),
    }
}
