//! The cache folder, and filling an entry of it exactly once.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};

use crate::system::{Outcome, env_path};

/// Where the rigs live: `ZELITH_RIGS_DIR`, or `zelith-rigs` in the user's cache folder.
///
/// Unlike zelith's own cache, that is XDG's folder on every platform.
pub fn cache_dir() -> PathBuf {
    env_path("ZELITH_RIGS_DIR").unwrap_or_else(|| {
        env_path("XDG_CACHE_HOME")
            .or_else(|| std::env::home_dir().map(|home| home.join(".cache")))
            .expect("there is no home folder: set ZELITH_RIGS_DIR")
            .join("zelith-rigs")
    })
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
