//! What every rig asks of the system that it runs on.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};

/// The outcome of an installation step; the error is advice for the person running the tests.
pub(crate) type Outcome<T = ()> = Result<T, Box<dyn std::error::Error>>;

/// The root of the checkout that this crate was built from.
pub fn workspace_root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).expect("crates live two levels down")
}

/// The cargo that built this crate.
pub fn cargo() -> Command {
    let mut cargo = Command::new(env!("CARGO"));
    // Build scripts watch the variables that cargo gave this program, and would run again.
    for (name, _) in std::env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            cargo.env_remove(&name);
        }
    }
    cargo
}

/// The entries of `folder` whose names begin with `prefix`, sorted.
pub(crate) fn files_named(folder: &Path, prefix: &str) -> Outcome<Vec<PathBuf>> {
    let mut entries = fs::read_dir(folder)?.collect::<Result<Vec<_>, _>>()?;
    entries.retain(|entry| entry.file_name().to_string_lossy().starts_with(prefix));
    entries.sort_by_key(fs::DirEntry::file_name);
    Ok(entries.iter().map(fs::DirEntry::path).collect())
}

pub(crate) fn env_path(name: &str) -> Option<PathBuf> {
    std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

/// Runs `command` and returns all that it printed, standard output first.
pub(crate) fn capture(command: &mut Command) -> Outcome<String> {
    Ok(printed(&finish(command.stdin(Stdio::null()))?))
}

/// Runs `command` to its end.
///
/// # Panics
/// With all that it printed, unless it succeeds.
#[track_caller]
pub fn succeeds(command: &mut Command) -> Output {
    match finish(command) {
        Ok(output) => output,
        Err(error) => panic!("{error}"),
    }
}

fn finish(command: &mut Command) -> Outcome<Output> {
    let output = command.output().map_err(|error| {
        format!("it needs the program {:?}, which did not start: {error}", command.get_program())
    })?;
    if !output.status.success() {
        return Err(
            format!("{command:?} ended with {}\n{}", output.status, printed(&output)).into()
        );
    }
    Ok(output)
}

/// Standard output, and then standard error.
pub(crate) fn printed(output: &Output) -> String {
    String::from_utf8_lossy(&[&output.stdout[..], &output.stderr].concat()).into_owned()
}
