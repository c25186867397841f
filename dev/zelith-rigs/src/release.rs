//! The latest release, as git's history has it.

use std::process::Command;

use crate::system::capture;
use crate::workspace_root;

/// The commit whose programs and files must keep working.
pub const RELEASE: &str = "5d36a8b3d0cc677e05818bcc17848b08c2452917";

/// The paths of all the release's files.
pub fn released_paths() -> Result<Vec<String>, String> {
    Ok(git(&["ls-tree", "-r", "--name-only", RELEASE])?.lines().map(str::to_owned).collect())
}

/// A text file of the release.
pub fn released_file(path: &str) -> Result<String, String> {
    git(&["show", &format!("{RELEASE}:{path}")])
}

fn git(arguments: &[&str]) -> Result<String, String> {
    capture(Command::new("git").args(arguments).current_dir(workspace_root())).map_err(|error| {
        format!("this needs a clone with its history (git fetch --unshallow): {error}")
    })
}
