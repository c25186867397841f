//! The cache folder, and filling an entry of it exactly once.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

/// The outcome of an installation step; the error is advice for the person running the tests.
pub(crate) type Outcome<T = ()> = Result<T, Box<dyn std::error::Error>>;

/// Where the rigs live: `ZELITH_RIGS_DIR`, or `zelith-rigs` in the user's cache folder.
pub fn cache_dir() -> PathBuf {
    env_path("ZELITH_RIGS_DIR").unwrap_or_else(|| {
        env_path("XDG_CACHE_HOME")
            .or_else(|| std::env::home_dir().map(|home| home.join(".cache")))
            .expect("there is no home folder: set ZELITH_RIGS_DIR")
            .join("zelith-rigs")
    })
}

/// The root of the checkout that this crate was built from.
pub fn workspace_root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).expect("crates live two levels down")
}

/// Returns the cache folder for `name` and `recipe`, first calling `fill` on it unless that has succeeded before.
///
/// Processes take turns through a file lock. A folder counts only once it is marked complete, so an interrupted
/// `fill` starts again from empty. It is filled in place because Python and conda prefixes cannot be moved.
///
/// # Panics
/// If `fill` fails.
pub fn installed(name: &str, recipe: impl Hash, fill: impl FnOnce(&Path) -> Outcome) -> PathBuf {
    try_installed(name, recipe, fill)
        .unwrap_or_else(|error| panic!("cannot install the test rig `{name}`: {error}"))
}

pub(crate) fn try_installed(
    name: &str,
    recipe: impl Hash,
    fill: impl FnOnce(&Path) -> Outcome,
) -> Outcome<PathBuf> {
    let mut hasher = DefaultHasher::new();
    recipe.hash(&mut hasher);
    let folder = cache_dir().join(format!("{name}-{:016x}", hasher.finish()));
    let complete = folder.join(".complete");
    if complete.exists() {
        return Ok(folder);
    }
    // The folder itself is made under the lock, since its holder may be emptying it.
    folder.parent().map_or(Ok(()), fs::create_dir_all).map_err(|error| {
        format!("{}: {error}; set ZELITH_RIGS_DIR to a writable folder", folder.display())
    })?;
    let lock = File::create(folder.with_added_extension("lock"))?;
    lock.lock()?;
    if !complete.exists() {
        if folder.exists() {
            fs::remove_dir_all(&folder)?;
        }
        fs::create_dir(&folder)?;
        fill(&folder)?;
        File::create(complete)?;
    }
    Ok(folder)
}

pub(crate) fn env_path(name: &str) -> Option<PathBuf> {
    std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

/// Runs `command` and returns all that it printed, standard output first.
pub(crate) fn capture(command: &mut Command) -> Outcome<String> {
    let output = command.stdin(Stdio::null()).output().map_err(|error| {
        format!("it needs the program {:?}, which did not start: {error}", command.get_program())
    })?;
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    if !output.status.success() {
        return Err(format!("{command:?} ended with {}\n{text}", output.status).into());
    }
    Ok(text)
}
