//! What every rig asks of the system that it runs on.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};

/// The outcome of an installation step; the error is advice for the person running the tests.
pub(crate) type Outcome<T = ()> = Result<T, Box<dyn std::error::Error>>;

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

/// The value of a variable such as `PATH` that lists these folders.
pub(crate) fn search_path(folders: impl IntoIterator<Item = impl AsRef<OsStr>>) -> OsString {
    std::env::join_paths(folders).expect("a rig's path holds a colon")
}

/// Runs `command` and returns all that it printed, standard output first.
pub fn capture(command: &mut Command) -> Outcome<String> {
    Ok(printed(&finish(command.stdin(Stdio::null()))?))
}

/// Runs `command` to its end.
///
/// # Panics
/// With all that it printed, unless it succeeds.
#[track_caller]
pub fn succeeds(command: &mut Command) -> Output {
    or_panic(finish(command))
}

#[track_caller]
pub(crate) fn or_panic<T>(result: Result<T, impl std::fmt::Display>) -> T {
    match result {
        Ok(value) => value,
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
