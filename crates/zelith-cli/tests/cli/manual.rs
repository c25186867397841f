//! The manual page, the completions, and the commands in the docs.

use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;
use std::{env, fs};

use zelith_rigs::{cache_dir, manual_blocks, minilm, workspace_root};

use crate::support::{ZELITH, closed_pipe, exits_with, succeeds, zelith};

fn commands() -> Vec<String> {
    let help = succeeds(&mut zelith("--help")).stdout;
    let listing = help.split("Commands:\n").nth(1).unwrap().split("\n\n").next().unwrap();
    let names = listing.lines().filter_map(|line| line.split_whitespace().next());
    names.filter(|&name| name != "help").map(str::to_owned).collect()
}

#[test]
fn the_manual_has_a_section_for_every_command_in_the_help() {
    let page = succeeds(&mut zelith("man")).stdout;
    for command in commands() {
        let heading = format!(".SH \"ZELITH {}\"", command.to_uppercase());
        assert!(page.contains(&heading), "no section for {command}");
    }
    assert!(page.contains(".SH \"ZELITH SMI DMON\""));
}

#[test]
fn bash_accepts_its_completions() {
    let script = succeeds(&mut zelith("completions bash")).stdout;
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("zelith.bash"), script).unwrap();
    let mut bash = Command::new("bash");
    bash.args(["-c", "source zelith.bash && complete -p zelith"]).current_dir(&folder);
    assert!(succeeds(&mut bash).stdout.contains("_zelith"));
}

#[test]
fn a_malformed_command_line_has_status_2() {
    assert!(exits_with(2, &mut zelith("completions cobol")).stderr.contains("bash"));
}

#[test]
fn a_closed_pipe_ends_the_program_quietly() {
    for line in ["man", "completions zsh"] {
        assert_eq!(succeeds(zelith(line).stdout(closed_pipe())).stderr, "");
    }
}

#[test]
fn the_command_s_page_lists_every_command() {
    let page = fs::read_to_string(workspace_root().join("docs/command.md")).unwrap();
    let table = page.split("\n## ").next().unwrap();
    for command in commands() {
        assert!(table.contains(&format!("`{command}`")), "{command} is not listed");
    }
}

/// A block marked `sh` is quick, and one marked `bash` is slow or needs what CI lacks.
#[test]
fn the_quick_commands_of_the_manual_work() {
    let blocks = manual_blocks("sh");
    assert!(blocks.len() >= 5);
    let programs = Path::new(ZELITH).parent().unwrap().to_owned();
    let inherited = env::var_os("PATH").unwrap();
    let search = env::join_paths([programs].into_iter().chain(env::split_paths(&inherited)));
    let search = search.unwrap();
    for (page, block) in blocks {
        let folder = tempfile::tempdir().unwrap();
        symlink(minilm().join("onnx/model.onnx"), folder.path().join("model.onnx")).unwrap();
        let mut shell = Command::new("sh");
        shell.args(["-ec", &block]).current_dir(&folder).env("PATH", &search);
        // The default models come from the hub as they do for a new user, but only once.
        shell.env("HF_HUB_CACHE", cache_dir().join("manual-hub"));
        shell.env("ZELITH_CACHE_DIR", folder.path().join("cache"));
        println!("{}", page.display());
        succeeds(&mut shell);
    }
}
