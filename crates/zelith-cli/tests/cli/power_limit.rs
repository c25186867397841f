//! `--power-limit`, on the bridge's scripted cards, whose limit starts at 190 W.

use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Output, Stdio};

use zelith_rigs::Rig;

use crate::bridge::FAULTS;
use crate::models::{SOFTMAX, with_small_encoder, with_tiny};
use crate::process::{eventually, send_signal};
use crate::support::{Folder, exits_with, succeeds};

const RUN: &str = "run m.onnx --input x.npy --power-limit 120";
const WRITE: &str = "zesPowerSetLimitsExt ZE_RESULT_SUCCESS";
const RESTORED: &str = "the power limit of 0000:03:00.0 is 190 W again";

fn logged(folder: &Folder, cards: &str, faults: &str) -> Rig {
    let _ = std::fs::remove_file(folder.join("log"));
    let rig = Rig::interpreted(cards).env("ZELITH_BRIDGE_LOG", folder.join("log"));
    rig.env(FAULTS, faults).env("ZELITH_SELF_CHECK", "off")
}

/// The order of what happened: `W` for each write of a limit, and `L` for any launches in a row.
fn history(folder: &Folder) -> String {
    let log = std::fs::read_to_string(folder.join("log")).unwrap_or_default();
    let mut history = String::new();
    for line in log.lines() {
        if line == WRITE {
            history.push('W');
        } else if line.starts_with("launches +1") && !history.ends_with('L') {
            history.push('L');
        }
    }
    history
}

#[test]
fn every_command_runs_under_the_limit_and_then_restores_it() {
    for (folder, command) in [
        (Folder::made_by(SOFTMAX), "run m.onnx --input x.npy"),
        (with_small_encoder(), "embed rain --model model"),
        (with_tiny(), "generate Hi -n 1 --model tiny"),
        (Folder::new(), "bench --size 16 --only sum"),
    ] {
        let line = format!("{command} --power-limit 120");
        let stderr = succeeds(&mut folder.zelith_on(&logged(&folder, "bmg", ""), &line)).stderr;
        assert!(stderr.contains("is 120 W for this run") && stderr.contains(RESTORED), "{stderr}");
        assert_eq!(history(&folder), "WLW", "{command}");
    }
}

#[test]
fn each_card_that_works_is_limited_once_and_no_other() {
    let folder = Folder::made_by(SOFTMAX);
    for (device, want, cards) in [("gpu:all", "WWLWW", 2), ("gpu:2", "WLW", 1)] {
        let line = format!("{RUN} --device {device}");
        let rig = logged(&folder, "pvc,bmg", "");
        let stderr = succeeds(&mut folder.zelith_on(&rig, &line)).stderr;
        assert_eq!(history(&folder), want, "{stderr}");
        assert_eq!(stderr.matches("190 W again").count(), cards);
        assert!(stderr.contains("0000:04:00.0 is 120 W"), "{stderr}");
    }
    let old = logged(&folder, "bmg", "").old_loader().env("ZELITH_BRIDGE_SYSMAN", "legacy");
    let stderr = succeeds(&mut folder.zelith_on(&old, &RUN.replace("120", "900"))).stderr;
    assert!(stderr.contains("to 400 W, not 900 W") && stderr.contains(RESTORED), "{stderr}");
}

#[test]
fn failures_restore_the_limit_too_and_a_limit_that_stays_is_an_error() {
    let folder = Folder::made_by(SOFTMAX);
    for (faults, more, want, words) in [
        ("zeCommandQueueExecuteCommandLists=fail", "", "WW", "cannot run"),
        // A lost card takes no more writes.
        ("lose-kernel=softmax", "", "WL", "warning: cannot restore"),
        ("zesPowerSetLimitsExt=fail:0x70010000", "", "", "run as root"),
        ("zesPowerSetLimitsExt#2=fail", "--device gpu:all", "WW", "cannot set"),
        (
            "zesPowerSetLimitsExt#2=fail",
            "",
            "WL",
            "zelith control -i 0000:03:00.0 --power-limit 190",
        ),
        ("", "--device cpu", "", "needs a GPU"),
    ] {
        let mut command =
            folder.zelith_on(&logged(&folder, "bmg,bmg", faults), &format!("{RUN} {more}"));
        let stderr = exits_with(1, &mut command).stderr;
        assert!(stderr.contains(words), "{stderr}");
        assert_eq!(history(&folder), want, "{faults}");
    }
    // The memory of a stuck queue stays reserved, which the leak checker would report.
    let stuck = logged(&folder, "bmg", "hang-kernel=").without_checks();
    exits_with(1, &mut folder.zelith_on(&stuck, &format!("{RUN} --timeout 1")));
    assert_eq!(history(&folder), "WLW");
    for watts in ["0", "-5", "nan", "much"] {
        let printed =
            exits_with(2, &mut folder.zelith(&format!("run m.onnx --power-limit={watts}")));
        assert!(printed.stderr.contains("number of watts"), "{}", printed.stderr);
    }
    for faults in ["zeCommandQueueExecuteCommandLists=abort", "zeModuleCreate=abort"] {
        let crashed = folder.zelith_on(&logged(&folder, "bmg", faults), RUN).output().unwrap();
        assert!(!crashed.status.success() && history(&folder) == "WW", "{crashed:?}");
    }
}

/// Sends a signal to a command once its GPU is stuck in a kernel.
fn signalled(folder: &Folder, mut command: Command, signal: i32) -> Output {
    let child = command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    eventually(|| {
        let history = history(folder);
        if history == "WL" { Ok(()) } else { Err(history) }
    });
    send_signal(&child, signal);
    child.wait_with_output().unwrap()
}

#[test]
fn signals_restore_the_limit_even_while_the_gpu_is_stuck() {
    let (run, generate) = (Folder::made_by(SOFTMAX), with_tiny());
    for (folder, line, signal, status) in [
        (&run, RUN, libc::SIGINT, (Some(130), None)),
        (&run, RUN, libc::SIGTERM, (None, Some(15))),
        (&run, RUN, libc::SIGHUP, (None, Some(1))),
        (&run, RUN, libc::SIGUSR1, (None, Some(10))),
        (&generate, "generate Hi --model tiny --power-limit 120", libc::SIGINT, (Some(130), None)),
    ] {
        let command = folder.zelith_on(&logged(folder, "bmg", "hang-kernel="), line);
        let output = signalled(folder, command, signal);
        assert_eq!((output.status.code(), output.status.signal()), status, "{output:?}");
        assert!(String::from_utf8_lossy(&output.stderr).contains(RESTORED), "{output:?}");
        assert_eq!(history(folder), "WLW");
    }
}
