//! Runs cargo and other programs in the workspace's root.

use std::path::PathBuf;
use std::process::{Command, ExitStatus, Stdio};

/// The crates of `dev/`, which are never published.
pub const DEVELOPMENT_CRATES: [&str; 5] =
    ["xtask", "zelith-bindgen", "zelith-costs", "zelith-promises", "zelith-rigs"];

#[derive(Clone, Copy, PartialEq)]
pub enum Profile {
    Debug,
    Release,
}

impl Profile {
    /// The profile that `--debug` or its absence asks for, and the other arguments.
    pub fn take(arguments: &[String]) -> (Self, Vec<String>) {
        let (debug, others): (Vec<_>, _) =
            arguments.iter().cloned().partition(|it| it == "--debug");
        (if debug.is_empty() { Self::Release } else { Self::Debug }, others)
    }

    /// Runs a `cargo build`, and returns the folder of what it built.
    pub fn build(self, command: &mut Command) -> Result<PathBuf, String> {
        let (profile, folder) = match self {
            Self::Debug => ("dev", "debug"),
            Self::Release => ("release", "release"),
        };
        run(command.args(["--profile", profile]))?;
        Ok(target_dir().join(folder))
    }
}

/// Cargo's options that leave out these crates.
pub fn excluding(crates: &[&str]) -> Vec<String> {
    crates.iter().map(|name| format!("--exclude={name}")).collect()
}

pub fn target_dir() -> PathBuf {
    let folder = std::env::var_os("CARGO_TARGET_DIR").unwrap_or_else(|| "target".into());
    zelith_rigs::workspace_root().join(folder)
}

pub fn cargo(words: &str) -> Command {
    let mut cargo = zelith_rigs::cargo();
    cargo.args(words.split(' '));
    cargo
}

pub fn run(command: &mut Command) -> Result<(), String> {
    run_in_place(command.current_dir(zelith_rigs::workspace_root()))
}

/// As [`run`], but in the folder that `command` names, or else the user's own.
pub fn run_in_place(command: &mut Command) -> Result<(), String> {
    let status = command.status().map_err(|error| not_started(command, error))?;
    require_success(command, status)
}

/// What `command` prints.
pub fn output(command: &mut Command) -> Result<String, String> {
    command.current_dir(zelith_rigs::workspace_root()).stderr(Stdio::inherit());
    let done = command.output().map_err(|error| not_started(command, error))?;
    require_success(command, done.status)?;
    Ok(String::from_utf8_lossy(&done.stdout).into_owned())
}

fn not_started(command: &Command, error: std::io::Error) -> String {
    format!("{command:?} did not start: {error}")
}

fn require_success(command: &Command, status: ExitStatus) -> Result<(), String> {
    if status.success() { Ok(()) } else { Err(format!("{command:?} ended with {status}")) }
}
