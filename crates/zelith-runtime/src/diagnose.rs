//! Works out why a GPU cannot be used.

use std::{
    fmt, fs, io,
    path::{Path, PathBuf},
};

use zelith_hardware::{Aperture, INTEL_VENDOR, WSL_DEVICE, hexadecimal};
use zelith_sys::{Api, LoadError};

use crate::{Bytes, Device, Finding, Problem, device::list_gpus};

/// Without Resizable BAR, the host sees this much of a card's memory.
const SMALL_BAR_BYTES: u64 = 256 << 20;
const DRIVER_LIBRARY: &str = "libze_intel_gpu.so.1";

fn finding(problem: Problem, summary: impl Into<String>, fix: impl Into<String>) -> Finding {
    Finding { problem, summary: summary.into(), fix: fix.into() }
}

/// Everything that keeps an Intel GPU from this process; empty if all is well.
///
/// `root` stands for `/` in the paths of `sys`, `dev`, `etc` and the library folders. The
/// loader and its devices are always those of this process.
pub fn diagnose(root: &Path) -> Vec<Finding> {
    let mut findings = Vec::new();
    let devices = match Api::get() {
        Err(error @ LoadError::UnsupportedPlatform) => {
            return vec![finding(
                Problem::UnsupportedPlatform,
                error.to_string(),
                "run on the CPU",
            )];
        }
        Err(error) => {
            let fix = match cfg!(windows) {
                true => "install Intel's graphics driver",
                false => {
                    "install libze1 (Debian, Ubuntu), oneapi-level-zero (Fedora) or level-zero-loader (Arch)"
                }
            };
            findings.push(finding(Problem::NoLoader, error.to_string(), fix));
            Vec::new()
        }
        Ok(_) => list_gpus().unwrap_or_else(|error| {
            let fix = "update the GPU driver, and look for GPU errors in the system's log";
            findings.push(finding(Problem::DriverFailure, error.to_string(), fix));
            Vec::new()
        }),
    };
    if cfg!(target_os = "linux") {
        diagnose_linux(root, &devices, &mut findings);
    }
    if devices.is_empty() && findings.is_empty() {
        let fix =
            "install or update Intel's GPU driver, and check that ZE_AFFINITY_MASK hides nothing";
        findings.push(finding(Problem::DriverFailure, "Level Zero lists no GPU", fix));
    }
    findings
}

fn diagnose_linux(root: &Path, devices: &[Device], findings: &mut Vec<Finding>) {
    let cards = Card::all(root);
    // WSL reaches the GPU through Windows, and shows no card.
    let is_wsl = root.join(WSL_DEVICE).exists();
    if devices.is_empty() && cards.is_empty() && !is_wsl {
        let fix = "use the CPU; in a virtual machine, pass the card through";
        findings.insert(
            0,
            finding(Problem::NoGpu, "this machine has no Intel GPU on its PCI bus", fix),
        );
        return;
    }
    if devices.is_empty() && !has_driver_library(root) {
        findings.push(finding(
            Problem::NoDriverLibrary,
            format!("Intel's Level Zero GPU driver, {DRIVER_LIBRARY}, is not installed"),
            "install libze-intel-gpu1 (Debian, Ubuntu), intel-level-zero (Fedora) or intel-compute-runtime (Arch)",
        ));
    }
    let software_is_sound = findings.is_empty();
    for card in cards {
        let listed = devices.iter().map(Device::info).any(|info| match &info.pci_address {
            Some(address) => *address == card.address,
            None => info.device_id == card.device_id,
        });
        let obstacles = [card.node_problem(root).filter(|_| !listed), card.bar_problem()];
        if software_is_sound && !listed && obstacles.iter().all(Option::is_none) {
            findings.push(card.not_listed());
        }
        findings.extend(obstacles.into_iter().flatten());
    }
}

fn has_driver_library(root: &Path) -> bool {
    let standard =
        ["usr/lib/x86_64-linux-gnu", "usr/lib64", "usr/lib", "usr/local/lib", "usr/local/lib64"];
    let extra = std::env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    let mut folders = standard.map(PathBuf::from).into_iter().chain(std::env::split_paths(&extra));
    folders.any(|folder| {
        root.join(folder.strip_prefix("/").unwrap_or(&folder)).join(DRIVER_LIBRARY).exists()
    })
}

/// An Intel display controller, as sysfs shows it. Telemetry's readers lie above this crate, and give
/// a reason for each value that is missing.
struct Card {
    path: PathBuf,
    address: String,
    device_id: u32,
    kernel_driver: Option<String>,
}

impl fmt::Display for Card {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the Intel GPU {:04x} at {}", self.device_id, self.address)
    }
}

fn file_name(path: &Path) -> Option<String> {
    Some(path.file_name()?.to_string_lossy().into_owned())
}

fn children(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut paths: Vec<_> = entries.map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

impl Card {
    fn all(root: &Path) -> Vec<Self> {
        children(&root.join("sys/bus/pci/devices")).into_iter().filter_map(Self::read).collect()
    }

    fn read(path: PathBuf) -> Option<Self> {
        let number = |name| hexadecimal(&fs::read_to_string(path.join(name)).ok()?);
        if number("vendor")? != u64::from(INTEL_VENDOR) || number("class")? >> 16 != 0x03 {
            return None;
        }
        Some(Self {
            address: file_name(&path)?,
            device_id: number("device")? as u32,
            kernel_driver: fs::read_link(path.join("driver"))
                .ok()
                .and_then(|link| file_name(&link)),
            path,
        })
    }

    fn node_problem(&self, root: &Path) -> Option<Finding> {
        let names =
            children(&self.path.join("drm")).into_iter().filter_map(|path| file_name(&path));
        let Some(name) = names.into_iter().find(|name| name.starts_with("renderD")) else {
            let driver = self.kernel_driver.as_deref().unwrap_or("none");
            return Some(finding(
                Problem::NoRenderNode,
                format!("{self} has no render node (kernel driver: {driver})"),
                "load i915 or xe, with a kernel and linux-firmware new enough for the card, and \
                 boot without nomodeset; dmesg says why it did not bind",
            ));
        };
        let node = root.join("dev/dri").join(&name);
        let error = fs::File::options().read(true).write(true).open(&node).err()?;
        Some(if error.kind() == io::ErrorKind::PermissionDenied {
            let group = owning_group(root, &node).unwrap_or_else(|| "render".into());
            finding(
                Problem::NoPermission,
                format!(
                    "this user may not open /dev/dri/{name}, which belongs to the group {group}"
                ),
                format!(
                    "run `sudo usermod -aG {group} $USER` and log in again; give a container --group-add"
                ),
            )
        } else {
            finding(
                Problem::NoRenderNode,
                format!("/dev/dri/{name}, the render node of {self}, cannot be opened: {error}"),
                "give a container --device /dev/dri; on a host, check that udev is running",
            )
        })
    }

    fn bar_problem(&self) -> Option<Finding> {
        // An integrated GPU sits on the root bus, and its small aperture is as it should be.
        if self.address.split(':').nth(1) == Some("00") {
            return None;
        }
        let resources = fs::read_to_string(self.path.join("resource")).ok()?;
        let Aperture { start, bytes } = Aperture::parse(&resources)?;
        let effect = match self.kernel_driver.as_deref() {
            Some("xe") => "on xe, that hides it from Level Zero",
            _ => "transfers are slower",
        };
        (start != 0 && bytes <= SMALL_BAR_BYTES).then(|| {
            finding(
                Problem::SmallBar,
                format!("Resizable BAR is off: the host sees only {} of {self}; {effect}", Bytes(bytes)),
                "enable Resizable BAR and Above 4G Decoding in the firmware's setup, and disable CSM",
            )
        })
    }

    fn not_listed(&self) -> Finding {
        let (id, driver) = (self.device_id, self.kernel_driver.as_deref().unwrap_or("no driver"));
        // Tiger Lake to Arrow Lake and Alchemist, for which xe is only experimental.
        let belongs_on_i915 = matches!(id >> 8, 0x46 | 0x49 | 0x4c | 0x56 | 0x7d | 0x9a | 0xa7);
        let fix = if driver == "xe" && belongs_on_i915 {
            format!(
                "use i915: remove xe.force_probe={id:04x} and i915.force_probe=!{id:04x} from the kernel's command line"
            )
        } else {
            "update Intel's compute runtime to a release that knows this card (before Tiger Lake, \
             its legacy one), and check that ZE_AFFINITY_MASK does not hide it"
                .into()
        };
        let summary = format!(
            "the kernel drives {self} with {driver}, but the Level Zero runtime does not list it"
        );
        finding(Problem::UnsupportedKernelDriver, summary, fix)
    }
}

#[cfg(unix)]
fn owning_group(root: &Path, node: &Path) -> Option<String> {
    let id = std::os::unix::fs::MetadataExt::gid(&fs::metadata(node).ok()?).to_string();
    let groups = fs::read_to_string(root.join("etc/group")).unwrap_or_default();
    let entry = groups.lines().find(|line| line.split(':').nth(2) == Some(&id));
    Some(entry.and_then(|line| line.split(':').next()).unwrap_or(&id).into())
}

#[cfg(not(unix))]
fn owning_group(_root: &Path, _node: &Path) -> Option<String> {
    None
}
