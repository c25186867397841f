//! The commands on the bridge's scripted devices.

use std::process::Command;

use serde_json::Value;
use zelith_rigs::{FakeLinux, Rig, cargo, workspace_root};

use super::Machine;
use super::serve::{Server, assert_promtool_is_content, dashboard_queries};
use super::top::record;
use crate::bridge::FAULTS;
use crate::support::{ZELITH, exits_with, on, succeeds};
use crate::terminal::{Terminal, squeezed};

/// The command with Sysman added to `tree`.
fn merged(rig: &Rig, line: &str, tree: &FakeLinux) -> Command {
    let mut command = on(rig, line);
    command.args(["--sysman", "on", "--root"]).arg(tree.root());
    command
}

#[test]
fn smi_uses_sysman_on_a_new_loader_and_on_an_old_one() {
    let query = "smi -i 03:00.0 --query-gpu=utilization.gpu,utilization.memory,utilization.encoder,memory.used,power.draw --format=csv,noheader";
    for rig in
        [Rig::bridge("bmg"), Rig::bridge("bmg").old_loader().env("ZELITH_BRIDGE_SYSMAN", "legacy")]
    {
        let printed = succeeds(&mut merged(&rig, query, &FakeLinux::default())).stdout;
        assert_eq!(printed.lines().next(), Some("80 %, 50 %, 40 %, 4096 MiB, 150.00 W"));
    }
}

#[test]
fn engine_resets_are_not_ecc_errors() {
    let rig = Rig::bridge("bmg").env("ZELITH_BRIDGE_SYSMAN", "resets=5");
    let run = |line| succeeds(&mut merged(&rig, line, &FakeLinux::default())).stdout;
    let query = "smi --format=noheader --query-gpu=ecc.errors.corrected.volatile.total,ecc.errors.uncorrected.volatile.total";
    assert_eq!(run(query).lines().next(), Some("2, 0"));
    assert!(squeezed(&run("smi -q")).contains(&"Uncorrected errors reset 5 sysman".into()));
}

#[test]
fn sysman_on_does_not_wait_for_a_sleeping_card() {
    let line = "smi -i 0 --query-gpu=memory.used --format=noheader";
    let printed = succeeds(&mut merged(&Rig::bridge("bmg"), line, &Machine::new().tree)).stdout;
    assert_eq!(printed.lines().next(), Some("4096 MiB"));
}

#[test]
fn sysman_is_on_by_default_and_a_root_or_a_switch_keeps_level_zero_unloaded() {
    let rig = Rig::bridge("bmg");
    assert!(succeeds(&mut on(&rig, "smi -L")).stdout.contains("B580 Graphics (scripted)"));
    let machine = Machine::new();
    for line in [
        "smi --json --sysman off".to_owned(),
        format!("smi --root {}", machine.tree.root().display()),
    ] {
        let loaded =
            succeeds(on(&rig, &line).env(FAULTS, "zesInit=abort").env("LD_DEBUG", "files")).stderr;
        assert!(loaded.contains("libc.so") && !loaded.contains("libze_"), "{loaded}");
    }
}

#[test]
fn a_program_without_the_feature_holds_no_reference_to_level_zero() {
    let mut build = cargo();
    build.args([
        "build",
        "--package",
        "zelith-telemetry",
        "--example",
        "watch",
        "--message-format=json",
    ]);
    let messages = succeeds(build.current_dir(workspace_root())).stdout;
    let mut messages = messages.lines().flat_map(serde_json::from_str::<Value>);
    let example =
        messages.find_map(|message| Some(message["executable"].as_str()?.to_owned())).unwrap();
    succeeds(&mut Command::new(&example));
    for trace in ["ze_loader", "zesInit", "zeInit", "zelith_sys", "ZES_ENABLE"] {
        let holds = |program: &str| {
            Command::new("grep").args(["-qaF", trace, program]).status().unwrap().success()
        };
        assert!(holds(ZELITH) && !holds(&example), "{trace}");
    }
}

#[test]
fn serve_has_every_series_of_the_dashboard_and_promtool_passes_them() {
    let machine = Machine::new().with_integrated();
    machine.tree.write("sys/class/drm/card2/device/power/runtime_status", "active");
    let server = Server::start(merged(&Rig::bridge("bmg,pvc"), "serve", &machine.tree));
    let page = machine.while_working(|| server.page_with("zelith_gpu_cpu_package_power_watts"));
    assert_promtool_is_content(&page);
    assert!(
        page.contains("zelith_gpu_tile_utilization_ratio{pci=\"0000:04:00.0\",tile=\"1\"} 0.4\n"),
        "{page}"
    );
    for query in dashboard_queries() {
        let name = query.trim_start_matches("increase(").split('{').next().unwrap();
        assert!(page.contains(&format!("\n{name}{{")), "{name} is not in\n{page}");
    }
}

#[test]
fn top_shows_engines_and_tiles() {
    let (tree, folder) = (FakeLinux::default(), tempfile::tempdir().unwrap());
    let file = record(merged(&Rig::bridge("pvc"), "top -d 0.05", &tree), &folder);
    let terminal = Terminal::top(&format!("--replay '{}'", file.display()));
    terminal.shows(&[
        "150/190 W 70°C 1200 MHz",
        "Tiles",
        "compute ×4",
        "0 80% 4096 MiB 80 W 70°C",
        "1 40% 2048 MiB 40 W 65°C",
        "media ×2",
    ]);
}

#[test]
fn control_shows_sets_and_reports_a_clamp() {
    let rig = Rig::bridge("bmg,pvc");
    assert!(
        succeeds(&mut on(&rig, "control"))
            .stdout
            .contains("the sustained power limit of 0000:04:00.0: 190 W")
    );
    let set = succeeds(&mut on(
        &rig,
        "control -i 03:00.0 --power-limit 900 --frequency 600-2000 --performance-factor 75",
    ));
    let expected = [
        "the sustained power limit of 0000:03:00.0: 400 W (was 190 W)",
        "the render frequency range of 0000:03:00.0: 600-2000 MHz (was 300-2850 MHz)",
        "the compute performance factor of 0000:03:00.0: 75 (was 50)",
    ];
    assert_eq!(set.stdout.lines().take(3).collect::<Vec<_>>(), expected);
    assert!(
        set.stderr
            .contains("clamped the sustained power limit of 0000:03:00.0 to 400 W, not 900 W"),
        "{}",
        set.stderr
    );
    let tile =
        succeeds(&mut on(&rig, "control -i 04:00.0 --tile 1 --media --frequency 400-500")).stdout;
    assert!(
        tile.starts_with("the media frequency range of 0000:04:00.0 tile 1: 400-500"),
        "{tile}"
    );
    assert!(exits_with(1, &mut on(&rig, "control --power-limit 100")).stderr.contains("--id"));
    assert!(
        exits_with(1, &mut on(&rig, "control -i 04:00.0 --tile 2 --frequency 400-500"))
            .stderr
            .contains("tile 2")
    );
}

#[test]
fn control_shows_what_is_allowed_and_resets_what_was_tuned() {
    let run = |script, line| {
        succeeds(&mut on(&Rig::bridge("bmg").env("ZELITH_BRIDGE_SYSMAN", script), line))
    };
    let shown = run("tuned", "control").stdout;
    assert!(shown.contains(": 120 W (allowed 50-400 W, default 190 W)\n"), "{shown}");
    assert!(shown.contains(": 300-900 MHz (allowed 300-2850 MHz, default 300-2850 MHz)\n"));
    assert!(run("rated-only", "control").stdout.contains("(allowed up to 190 W, default 190 W)"));
    let reset = run("tuned", "control --reset");
    let expected = [
        "the sustained power limit of 0000:03:00.0: 190 W (was 120 W)",
        "the media frequency range of 0000:03:00.0: 300-2850 MHz (was 300-900 MHz)",
        "the render frequency range of 0000:03:00.0: 300-2850 MHz (was 300-900 MHz)",
    ];
    assert_eq!(reset.stdout.lines().take(3).collect::<Vec<_>>(), expected);
    assert!(reset.stderr.contains("burst power limit of 0000:03:00.0 stays"), "{}", reset.stderr);
    assert!(run("", "control --reset").stdout.starts_with("0000:03:00.0 has nothing to reset"));
}

#[test]
fn under_wsl_no_command_starts_sysman_unless_told_to() {
    let rig = Rig::bridge("bmg").env(FAULTS, "zesInit=abort");
    let rig = rig.env("WSL_DISTRO_NAME", "Debian");
    assert!(exits_with(1, &mut on(&rig, "control -i 0")).stderr.contains("from Windows"));
    succeeds(&mut on(&rig, "smi --json"));
}

#[test]
fn a_denied_write_undoes_the_rest_of_its_command_and_watching_writes_nothing() {
    let folder = FakeLinux::default();
    let log = folder.root().join("calls");
    let rig = Rig::bridge("bmg")
        .env("ZELITH_BRIDGE_LOG", &log)
        .env(FAULTS, "zesFrequencySetRange=fail:0x70010000");
    let writes = || {
        std::fs::read_to_string(&log)
            .unwrap()
            .lines()
            .filter(|call| {
                call.contains("SetLimits")
                    || call.contains("SetRange")
                    || call.contains("SetConfig")
            })
            .count()
    };
    succeeds(&mut merged(&rig, "smi", &folder));
    succeeds(&mut on(&rig, "control"));
    assert_eq!(writes(), 0);
    let denied =
        exits_with(1, &mut on(&rig, "control --power-limit 100 --frequency 600-900")).stderr;
    assert!(denied.contains("frequency range") && denied.contains("run as root"), "{denied}");
    assert_eq!(writes(), 3, "the limit is set, the range refused, and the limit put back");
}

#[test]
fn metrics_lists_groups_and_counters_and_measures_a_launch() {
    let rig = Rig::bridge("bmg");
    let lines = |line| squeezed(&succeeds(&mut on(&rig, line)).stdout);
    assert_eq!(lines("metrics")[1], "ComputeBasic 4 yes yes Scripted by the bridge");
    assert_eq!(lines("metrics ComputeBasic")[1], "GpuTime ns Time elapsed on the GPU.");
    assert_eq!(
        lines("metrics ComputeBasic --measure")[2..4],
        ["0 Launches 1 events", "0 XveActive 62.50 percent"]
    );
    assert!(lines("metrics ComputeBasic --measure --json").contains(&"\"value\": 62.5".into()));
    let old = exits_with(1, on(&rig, "metrics").env("ZELITH_BRIDGE_OPTIONS", "api=1.9")).stderr;
    assert!(old.contains("ZET_ENABLE_METRICS=1"), "{old}");
}
