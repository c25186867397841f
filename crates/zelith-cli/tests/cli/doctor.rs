//! `zelith doctor`, on made-up machines.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use zelith_rigs::{FakeLinux, Rig};

use crate::bridge::FAULTS;
use crate::support::{ZELITH, exits_with};

const CARD: &str = "sys/bus/pci/devices/0000:03:00.0";
const LIBRARY: &str = "usr/lib/x86_64-linux-gnu/libze_intel_gpu.so.1";
const NODE: &str = "dev/dri/renderD128";

struct Machine(FakeLinux);

impl Machine {
    /// A machine on which nothing is wrong with the card.
    fn with_card(device_id: &str, kernel_driver: &str) -> Self {
        let machine = Self(FakeLinux::default());
        for (name, text) in [
            ("vendor", "0x8086"),
            ("class", "0x030000"),
            ("device", device_id),
            ("drm/renderD128", ""),
        ] {
            machine.0.write(&format!("{CARD}/{name}"), text);
        }
        symlink(format!("../../drivers/{kernel_driver}"), machine.path(CARD).join("driver"))
            .unwrap();
        machine.set_bar(16 << 30);
        machine.0.write(NODE, "");
        machine.0.write(LIBRARY, "");
        machine
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.root().join(name)
    }

    fn set_bar(&self, bytes: u64) {
        let row = |start: u64, end: u64| format!("{start:#018x} {end:#018x} 0x000000000014220c\n");
        let rows = [row(0x8000_0000, 0x80ff_ffff), row(0, 0), row(1 << 38, (1 << 38) + bytes - 1)];
        self.0.write(&format!("{CARD}/resource"), rows.concat());
    }

    /// The problems that the doctor finds, each with its fix.
    fn problems_of(&self, mut program: Command) -> Vec<String> {
        let printed = exits_with(1, program.args(["doctor", "--root"]).arg(self.0.root()));
        printed.stdout.split("problem  ").skip(1).map(str::to_owned).collect()
    }

    /// Level Zero lists nothing, and the doctor must give this one reason.
    #[track_caller]
    fn assert_diagnosis(&self, words: &[&str]) {
        let problems = self.problems_of(Rig::bridge("none").command(ZELITH));
        assert!(problems.len() == 1 && says(&problems, words), "{words:?} in {problems:#?}");
    }
}

fn says(problems: &[String], words: &[&str]) -> bool {
    problems.iter().any(|problem| words.iter().all(|word| problem.contains(word)))
}

#[test]
fn a_working_gpu_is_ok_and_a_lost_one_is_not() {
    let root = tempfile::tempdir().unwrap();
    let doctor = |status, rig: Rig| {
        exits_with(status, rig.command(ZELITH).args(["doctor", "--root"]).arg(root.path())).stdout
    };
    assert!(doctor(0, Rig::bridge("bmg")).starts_with("ok       gpu:0"));
    let lost = Rig::bridge("bmg").env(FAULTS, "zeCommandListAppendMemoryCopy=lose");
    assert!(doctor(1, lost).contains("the GPU was lost"));
}

#[test]
fn no_gpu() {
    let machine = Machine::with_card("0xe20b", "xe");
    machine.0.write(&format!("{CARD}/vendor"), "0x1002");
    machine.assert_diagnosis(&["no Intel GPU"]);
}

#[test]
fn no_loader() {
    // Files that cannot be loaded hide any loader that this machine has.
    let machine = Machine::with_card("0xe20b", "xe");
    machine.0.write("broken/libze_loader.so.1", "");
    machine.0.write("broken/libze_loader.so", "");
    let mut program = Command::new(ZELITH);
    program.env("LD_LIBRARY_PATH", machine.path("broken"));
    let problems = machine.problems_of(program);
    assert!(
        problems.len() == 1 && says(&problems, &["libze_loader.so.1", "install libze1"]),
        "{problems:?}"
    );
}

#[test]
fn no_driver_library() {
    let machine = Machine::with_card("0xe20b", "xe");
    fs::remove_file(machine.path(LIBRARY)).unwrap();
    machine.assert_diagnosis(&["libze_intel_gpu.so.1", "install libze-intel-gpu1"]);
}

#[test]
fn no_render_node() {
    let machine = Machine::with_card("0xe20b", "xe");
    fs::remove_file(machine.path(NODE)).unwrap();
    machine.assert_diagnosis(&["/dev/dri/renderD128", "--device /dev/dri"]);
    fs::remove_dir_all(machine.path(CARD).join("drm")).unwrap();
    fs::remove_file(machine.path(CARD).join("driver")).unwrap();
    machine.assert_diagnosis(&["no render node", "kernel driver: none", "load i915 or xe"]);
}

#[test]
fn no_permission() {
    let machine = Machine::with_card("0xe20b", "xe");
    let node = fs::metadata(machine.path(NODE)).unwrap();
    machine.0.write("etc/group", format!("audio:x:64001:\ngpu-users:x:{}:ada", node.gid()));
    fs::set_permissions(machine.path(NODE), Permissions::from_mode(0o000)).unwrap();
    let mut program = Command::new(ZELITH);
    if node.uid() == 0 {
        // Root may open anything, so nobody runs a copy that it can reach.
        let copy = Command::new("cp").arg(ZELITH).arg(machine.path("zelith")).status();
        assert!(copy.unwrap().success());
        program = Command::new(machine.path("zelith"));
        program.uid(65534).gid(65534);
    }
    program.env("ZE_ENABLE_ALT_DRIVERS", machine.path(LIBRARY));
    let problems = machine.problems_of(program);
    assert!(says(&problems, &["/dev/dri/renderD128", "usermod -aG gpu-users"]), "{problems:?}");
}

#[test]
fn resizable_bar_off() {
    let machine = Machine::with_card("0xe20b", "xe");
    machine.set_bar(256 << 20);
    machine.assert_diagnosis(&["256.0 MiB", "hides it", "enable Resizable BAR"]);

    // An integrated GPU's aperture is as small, and is no fault.
    let integrated = machine.path("sys/bus/pci/devices/0000:00:02.0");
    fs::rename(machine.path(CARD), integrated).unwrap();
    machine.assert_diagnosis(&["does not list it"]);
}

#[test]
fn a_kernel_driver_that_the_runtime_does_not_support() {
    Machine::with_card("0x56a0", "xe").assert_diagnosis(&["kernel drives", "with xe", "use i915"]);
    Machine::with_card("0xe20b", "xe")
        .assert_diagnosis(&["with xe", "update Intel's compute runtime"]);
}
