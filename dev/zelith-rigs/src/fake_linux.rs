//! A made-up `/sys` and `/proc`, laid out as i915 and xe lay them out.

use std::fmt::Display;
use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use tempfile::TempDir;

/// A temporary folder to give as `--root`. It starts with no card and no process.
#[derive(Debug)]
pub struct FakeLinux(TempDir);

/// One card of a [`FakeLinux`].
#[derive(Clone, Debug)]
pub struct FakeCard {
    /// Its PCI address.
    pub pci: String,
    /// The folder of its PCI function.
    pub function: PathBuf,
    /// Its `cardN` folder.
    pub drm: PathBuf,
    /// The path of its render node, for [`FakeLinux::open`].
    pub node: String,
    driver: String,
}

/// Replaces a file in one step, so that a reader in another process never sees half of it.
fn write(path: &Path, text: impl Display) {
    fs::create_dir_all(path.parent().expect("a file has a folder")).expect("a writable tree");
    let draft = path.with_file_name(".draft");
    fs::write(&draft, format!("{text}\n"))
        .and_then(|()| fs::rename(&draft, path))
        .expect("a writable tree");
}

fn link(target: impl AsRef<Path>, path: &Path) {
    fs::create_dir_all(path.parent().expect("a link has a folder")).expect("a writable tree");
    if fs::symlink_metadata(path).is_ok() {
        fs::remove_file(path).expect("a writable tree");
    }
    symlink(target, path).expect("a writable tree");
}

impl Default for FakeLinux {
    fn default() -> Self {
        let root = tempfile::tempdir().expect("a temporary folder");
        fs::set_permissions(&root, fs::Permissions::from_mode(0o755)).expect("a folder of our own");
        for folder in ["sys/class/drm", "proc"] {
            fs::create_dir_all(root.path().join(folder)).expect("a writable tree");
        }
        Self(root)
    }
}

impl FakeLinux {
    /// The folder that holds `sys` and `proc`.
    pub fn root(&self) -> &Path {
        self.0.path()
    }

    /// Writes a file, given relative to the root.
    pub fn write(&self, path: &str, text: impl Display) {
        write(&self.root().join(path), text);
    }

    /// Adds `cardN` with no sensors. `pci` may be a path of bridges that ends in the card's address.
    pub fn card(&self, number: u32, pci: &str, driver: &str, id: u16) -> FakeCard {
        let function = self.root().join("sys/devices/pci0000:00").join(pci);
        let pci = pci.rsplit('/').next().unwrap_or(pci).to_owned();
        let (name, render) = (format!("card{number}"), format!("renderD{}", 128 + number));
        for node in [&name, &render] {
            let folder = function.join("drm").join(node);
            link(format!("../../../{pci}"), &folder.join("device"));
            link(&folder, &self.root().join("sys/class/drm").join(node));
        }
        link(format!("../../../bus/pci/drivers/{driver}"), &function.join("driver"));
        let (drm, node) = (function.join("drm").join(name), format!("/dev/dri/{render}"));
        let card = FakeCard { pci, function, drm, node, driver: driver.to_owned() };
        card.set_all(
            "",
            &format!("vendor=0x8086 device={id:#06x} revision=0x08 power/runtime_status=active"),
        );
        card
    }

    /// Adds an Arc B580 on xe with a render GT, a media GT and its usual sensors.
    pub fn b580(&self, number: u32, pci: &str) -> FakeCard {
        let card = self.card(number, pci, "xe", 0xe20b);
        card.xe_gt(0, 0, "rc", 2400);
        card.xe_gt(0, 1, "mc", 1200);
        card.hwmon(
            "energy1_label=card energy1_input=5000000000 energy2_label=pkg energy2_input=3000000000 \
             power1_label=card power1_cap=190000000 power1_crit=380000000 \
             temp2_label=pkg temp2_input=61000 temp3_label=vram temp3_input=58000 fan1_input=1100",
        );
        card
    }

    /// Adds an Arc A770 on i915 with its usual sensors.
    pub fn a770(&self, number: u32, pci: &str) -> FakeCard {
        let card = self.card(number, pci, "i915", 0x56a0);
        card.set_all(
            &format!("drm/card{number}/gt/gt0"),
            "rps_act_freq_mhz=2100 rps_cur_freq_mhz=2400 rps_min_freq_mhz=300 rps_max_freq_mhz=2400 \
             rps_RP0_freq_mhz=2400 rc6_residency_ms=1000 throttle_reason_status=0 \
             throttle_reason_pl1=0 throttle_reason_thermal=0",
        );
        card.hwmon(
            "energy1_input=7000000000 power1_max=190000000 power1_rated_max=225000000 \
             temp1_input=54000 fan1_input=900 in0_input=1050",
        );
        card
    }

    /// Adds a process with no open files, or renames one.
    pub fn process(&self, pid: u32, name: &str) {
        self.write(&format!("proc/{pid}/comm"), name);
        fs::create_dir_all(self.root().join(format!("proc/{pid}/fd"))).expect("a writable tree");
    }

    /// Gives a process a command line: the words of `line`.
    pub fn command_line(&self, pid: u32, line: &str) {
        let arguments = line.replace(' ', "\0") + "\0";
        fs::write(self.root().join(format!("proc/{pid}/cmdline")), arguments).expect("a process");
    }

    /// Gives the processor 16 GiB of memory, a package at 55 °C, and its energy counter.
    pub fn processor(&self, package_microjoules: u64) {
        self.write("proc/meminfo", "MemTotal:       16777216 kB\nMemFree:         9000000 kB");
        self.write("sys/class/hwmon/hwmon2/temp1_label", "Package id 0");
        self.write("sys/class/hwmon/hwmon2/temp1_input", 55_000);
        self.write("sys/class/powercap/intel-rapl:0/name", "package-0");
        self.write("sys/class/powercap/intel-rapl:0/energy_uj", package_microjoules);
    }

    /// Points a descriptor of a process at `target`.
    pub fn open(&self, pid: u32, fd: u32, target: &str) {
        link(target, &self.root().join(format!("proc/{pid}/fd/{fd}")));
    }

    /// Makes a descriptor the `client` of `card`, with `lines` in its fdinfo after the identity.
    pub fn client(&self, pid: u32, fd: u32, card: &FakeCard, client: u64, lines: &str) {
        let FakeCard { driver, pci, node, .. } = card;
        let identity = format!("drm-driver:\t{driver}\ndrm-client-id:\t{client}\ndrm-pdev:\t{pci}");
        self.write(
            &format!("proc/{pid}/fdinfo/{fd}"),
            format!("pos:\t0\nflags:\t02\n{identity}\n{lines}"),
        );
        let open = fs::read_link(self.root().join(format!("proc/{pid}/fd/{fd}")));
        if !open.is_ok_and(|target| target == Path::new(node)) {
            self.open(pid, fd, node);
        }
    }

    /// Ends a process.
    pub fn exit(&self, pid: u32) {
        fs::remove_dir_all(self.root().join(format!("proc/{pid}")))
            .expect("a process of this tree");
    }
}

impl FakeCard {
    /// Writes a file, given relative to the PCI function.
    pub fn set(&self, path: &str, text: impl Display) {
        write(&self.function.join(path), text);
    }

    /// Writes `file=value` pairs, separated by spaces, into a folder of the PCI function.
    pub fn set_all(&self, folder: &str, pairs: &str) {
        for pair in pairs.split_whitespace() {
            let (file, value) = pair.split_once('=').expect("file=value");
            write(&self.function.join(folder).join(file), value);
        }
    }

    /// Writes `file=value` pairs into the card's hardware monitor.
    pub fn hwmon(&self, pairs: &str) {
        self.set_all("hwmon/hwmon4", &format!("name={} {pairs}", self.driver));
    }

    /// Adds one of xe's GTs. `role` is `rc` for render or `mc` for media.
    pub fn xe_gt(&self, tile: u32, gt: u32, role: &str, mhz: u32) {
        self.set_all(
            &format!("tile{tile}/gt{gt}"),
            &format!(
                "freq0/act_freq={mhz} freq0/cur_freq=2850 freq0/min_freq=400 freq0/max_freq=2850 \
                 freq0/rp0_freq=2850 freq0/throttle/reasons=none \
                 gtidle/name=gt{gt}-{role} gtidle/idle_residency_ms=1000"
            ),
        );
    }
}
