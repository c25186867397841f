//! What scripts written for nvidia-smi do.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};
use zelith_rigs::{pypi, python};

use super::Machine;
use crate::process::eventually;
use crate::support::{ZELITH, exits_with, succeeds};
use crate::terminal::squeezed;

const A770_UUID: &str = "8680a056-0800-0000-0800-000000000000";

#[test]
fn gputil_lists_the_cards_and_picks_the_free_one() {
    let (machine, folder) = (Machine::new(), tempfile::tempdir().unwrap());
    let vram = |busy: u64, asleep: u64| {
        format!("drm/0000:03:00.0/vram0 {}\ndrm/0000:0c:00.0/vram0 {}", busy << 20, asleep << 20)
    };
    machine.tree.write("sys/fs/cgroup/dmem.capacity", vram(12216, 12216));
    machine.tree.write("sys/fs/cgroup/dmem.current", vram(6200, 16));
    let shim = folder.path().join("nvidia-smi");
    let root = machine.tree.root().display();
    fs::write(&shim, format!("#!/bin/sh\nexec '{ZELITH}' smi --root '{root}' \"$@\"\n")).unwrap();
    fs::set_permissions(&shim, fs::Permissions::from_mode(0o755)).unwrap();
    // GPUtil imports distutils, which setuptools supplies from Python 3.12.
    let site = pypi(&["GPUtil==1.4.0", "setuptools==80.9.0"]).join("site");
    let script = "import json, setuptools, GPUtil
gpus = [[g.id, g.name, g.serial, str(g.load), str(g.memoryFree), str(g.temperature)] for g in GPUtil.getGPUs()]
print(json.dumps([gpus, GPUtil.getAvailable(order='memory', limit=3)]))";
    let mut command = python();
    command.args(["-B", "-c", script]).env("PYTHONPATH", site).env("PATH", folder.path());
    let expected = json!([
        [
            [0, "Intel Arc B580", "[N/A]", "0.75", "6016.0", "61.0"],
            [1, "Intel Arc A770", "[N/A]", "0.0", "nan", "54.0"],
            [2, "Intel Arc B580", "[N/A]", "0.0", "12200.0", "nan"],
        ],
        [2]
    ]);
    machine.while_working(|| {
        eventually(|| {
            let printed = succeeds(&mut command).stdout;
            let found: Value = serde_json::from_str(&printed).unwrap();
            if found == expected { Ok(()) } else { Err(printed) }
        })
    });
}

#[test]
fn their_other_fields_read_not_available() {
    let fields =
        "gpu_serial,vbios_version,power.max_limit,ecc.errors.corrected.aggregate.dram,pci.bus";
    let printed = succeeds(&mut Machine::new().zelith(&format!("smi -i 2 --query-gpu={fields}")));
    assert_eq!(
        printed.stdout,
        "serial, vbios_version, power.max_limit [W], ecc.errors.corrected.aggregate.dram, pci.bus\n\
         [N/A], [N/A], [N/A], [N/A], 0x0C\n"
    );
}

#[test]
fn a_card_is_chosen_by_its_uuid_and_the_output_goes_to_a_file() {
    let (machine, folder) = (Machine::new(), tempfile::tempdir().unwrap());
    let file = folder.path().join("gpus.txt");
    for id in [A770_UUID.to_owned(), format!("GPU-{}", A770_UUID.to_uppercase())] {
        fs::write(&file, "a longer text from an earlier run\n".repeat(9)).unwrap();
        let printed = succeeds(machine.zelith(&format!("smi -L -i {id}")).arg("-f").arg(&file));
        assert_eq!(printed.stdout, "");
        let expected = format!("GPU 1: Intel Arc A770 (PCI: 0000:08:00.0) (UUID: {A770_UUID})\n");
        assert_eq!(fs::read_to_string(&file).unwrap(), expected);
    }
    let other = A770_UUID.replace("8680", "8681");
    assert!(
        exits_with(1, &mut machine.zelith(&format!("smi -i {other}"))).stderr.contains("no GPU")
    );
    for path in ["/no/such/folder/x", "/dev/full"] {
        assert!(
            exits_with(1, &mut machine.zelith(&format!("smi -L -f {path}"))).stderr.contains(path)
        );
    }
}

#[test]
fn dmon_prints_their_columns_for_as_long_as_asked() {
    let machine = Machine::new();
    let dmon = |line: &str| succeeds(&mut machine.zelith(&format!("smi dmon {line}"))).stdout;
    let row = "    1      -     54      -      0      -      0      0      -      -      -   2100";
    assert_eq!(
        dmon("-i 1 -c 2 -d 0.05").lines().collect::<Vec<_>>(),
        [
            "# gpu    pwr  gtemp  mtemp     sm    mem    enc    dec    jpg    ofa   mclk   pclk",
            "# Idx      W      C      C      %      %      %      %      %      %    MHz    MHz",
            row,
            row,
        ]
    );
    let timed = squeezed(&dmon("-c 1 -d 0.05 -s c -o T"));
    assert_eq!(timed[..2], ["#Time gpu mclk pclk", "#HH:MM:SS Idx MHz MHz"]);
    assert_eq!((timed.len(), &timed[2][8..]), (5, " 0 - 2400"));
}
