//! `top` in a real terminal.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde_json::Value;
use tempfile::TempDir;

use super::{HOSTILE_NAME, Machine};
use crate::process::{Running, eventually};
use crate::support::{ZELITH, exits_with, succeeds, zelith};
use crate::terminal::Terminal;

impl Terminal {
    /// Runs `zelith top ARGUMENTS` at 80×24, then shows its status and the terminal's modes.
    pub fn top(arguments: &str) -> Self {
        Self::of_size(["-x80", "-y24"], arguments)
    }

    fn of_size(size: [&str; 2], arguments: &str) -> Self {
        Self::running(
            size,
            &format!("sh -c 'echo $$ >pid; exec \"$0\" \"$@\"' '{ZELITH}' top {arguments}"),
        )
    }

    fn ended_cleanly(&self) {
        let screen = self.shows(&["status 0", "icanon"]);
        assert!(!screen.contains("-icanon") && !screen.contains("zelith top"), "{screen}");
    }
}

#[test]
fn keys_sort_select_and_explain_and_any_size_is_survived() {
    let machine = Machine::new();
    machine.tree.command_line(52, &format!("/bin/{HOSTILE_NAME}"));
    let terminal = Terminal::top(&format!("-d 0.2 --root '{}'", machine.tree.root().display()));
    machine.while_working(|| {
        let graphs =
            ["Load 75%", "Power", "Temp 61°C", "Clock 2400 MHz", "█", "0–100%", "0–2850 MHz"];
        let engines = ["Engines (fdinfo)", "render ×1", "25%", "compute ×1", "75%"];
        terminal.shows(
            &[
                &["2400 MHz", "Arc A770", "asleep"][..],
                &graphs,
                &engines,
                &["Load▼", "compute 75% trainer --model resnet50…\n", "render 25%", "q quit"],
            ]
            .concat(),
        );
    });
    terminal.press("v");
    terminal.shows(&["VRAM▼", "0 52", "trainer"]);
    terminal.press("v");
    terminal.shows(&["VRAM▲", "trainer", "0 52"]);
    terminal.press("Tab");
    terminal.shows(&["Temp 54°C"]);
    terminal.press("Right");
    terminal.press("?");
    terminal.shows(&["Why", "reading it would wake it"]);
    terminal.press("?");
    for (width, height, sign) in
        [("9", "3", ""), ("200", "60", r"=1+\u{1b}[31m"), ("30", "12", "q quit")]
    {
        succeeds(&mut terminal.tmux(&["resize-window", "-x", width, "-y", height]));
        terminal.shows(&["GPU", sign]);
    }
    terminal.press("q");
    terminal.ended_cleanly();
}

#[test]
fn a_large_terminal_opens_on_the_busiest_card_is_filled_and_filters() {
    let machine = Machine::new().with_integrated();
    let arguments = format!("-d 0.2 --root '{}'", machine.tree.root().display());
    machine.while_working(|| {
        let terminal = Terminal::of_size(["-x160", "-y50"], &arguments);
        let command = "compute 75% /opt/venv/bin/trainer --model resnet50 --batch-size 256";
        let graphs = ["Load 75%", "100┤", "50┤", "0┤", "last", "Clock 2400 MHz", "2850┤"];
        let screen = terminal.shows(&[&graphs[..], &["Engines", command, "compositor"]].concat());
        let used = screen.lines().filter(|line| !line.is_empty()).count();
        assert_eq!(used, 50, "{screen}");
        // A `q` that is typed into the filter does not quit.
        for key in ["/", "RESq", "BSpace", "Enter"] {
            terminal.press(key);
        }
        let filtered = terminal.shows(&[command, "filter: RES Esc clears"]);
        assert!(!filtered.contains("compositor"), "{filtered}");
        terminal.press("Escape");
        terminal.shows(&["compositor", "q quit"]);
        terminal.press("Left");
        terminal.shows(&["System memory 0.5 GiB", "Package power", "Package temperature 55°C"]);
        terminal.press("q");
        terminal.ended_cleanly();
    });
}

#[test]
fn a_recording_of_the_first_release_plays_and_its_fields_all_remain() {
    let file = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cli/telemetry/recording-1.jsonl");
    let terminal = Terminal::top(&format!("--replay '{}'", file.display()));
    terminal.shows(&["end of recording\n", "Arc B580", "asleep", "Load 88%", "python3", "ffmpeg"]);
    let text = fs::read_to_string(&file).unwrap();
    let old: Value = serde_json::from_str(text.lines().nth(1).unwrap()).unwrap();
    let new = succeeds(&mut Machine::new().zelith("smi --json")).stdout;
    let new: Value = serde_json::from_str(&new).unwrap();
    for part in ["", "/clocks/0", "/processes/0", "/temperatures/0", "/fans/0"] {
        let old = old["devices"][1].pointer(part).unwrap().as_object().unwrap();
        let new = new["devices"][0].pointer(part).unwrap();
        assert!(old.keys().all(|field| new.get(field).is_some()), "{part}");
    }
}

#[test]
fn a_signal_leaves_the_terminal_as_it_was() {
    let machine = Machine::new();
    let terminal = Terminal::top(&format!("--root '{}'", machine.tree.root().display()));
    terminal.shows(&["q quit"]);
    succeeds(Command::new("sh").args(["-c", "kill $(cat pid)"]).current_dir(&terminal.0));
    terminal.ended_cleanly();
}

/// Records until there are three samples, and is then killed.
pub fn record(mut top: Command, folder: &TempDir) -> PathBuf {
    let file = folder.path().join("gpus.jsonl");
    let _running = Running(
        top.arg("--record").arg(&file).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap(),
    );
    eventually(|| {
        let text = fs::read_to_string(&file).unwrap_or_default();
        if text.matches('\n').count() > 3 { Ok(()) } else { Err(text) }
    });
    file
}

#[test]
fn a_recording_that_is_cut_off_plays_up_to_the_cut() {
    let (machine, folder) = (Machine::new(), tempfile::tempdir().unwrap());
    let file = record(machine.zelith("top -d 0.05"), &folder);
    let text = fs::read_to_string(&file).unwrap();
    let lines: Vec<_> = text.lines().collect();
    assert_eq!(lines[0], r#"{"format":"zelith-recording","version":1}"#);
    let hotter = lines[2].replace("61.0", "77.0");
    fs::write(&file, [lines[0], lines[1], &hotter, &lines[3][..500]].join("\n")).unwrap();
    drop(machine);

    let terminal = Terminal::top(&format!("--replay '{}'", file.display()));
    terminal.shows(&["end of recording; cut off or damaged lines: 1", "Temp 77°C", "trainer"]);
    terminal.press("C-c");
    terminal.ended_cleanly();
}

#[test]
fn the_release_s_recording_plays_to_its_end() {
    let file = crate::released::released("recording.jsonl");
    let terminal = Terminal::top(&format!("--replay '{}'", file.display()));
    let screen = terminal.shows(&["end of recording", "Arc B580", "Arc A770", "trainer"]);
    assert!(!screen.contains("damaged"), "{screen}");
    terminal.press("C-c");
    terminal.ended_cleanly();
}

#[test]
fn a_foreign_newer_or_existing_file_is_refused_and_kept() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("old.jsonl");
    for (text, advice) in [
        (r#"{"format":"zelith-recording","version":2}"#, "version 2"),
        (r#"{"format":"zelith-recording","version":1}"#, "no whole sample"),
        ("precious", "not a recording"),
    ] {
        fs::write(&file, text).unwrap();
        let stderr = exits_with(1, zelith("top --replay").arg(&file)).stderr;
        assert!(stderr.contains(advice) && stderr.contains("old.jsonl"), "{stderr}");
    }
    assert!(
        exits_with(1, Machine::new().zelith("top").arg("--record").arg(&file))
            .stderr
            .contains("new file")
    );
    assert_eq!(fs::read_to_string(&file).unwrap(), "precious");
}
