//! Keeps built programs in the folder `ZELITH_BRIDGE_CACHE`, by content. Any trouble with the folder
//! costs a build and nothing more.

use std::fs;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::{Program, Result};
use crate::sealed;

/// Loads the program from its stored binary, or else builds and stores it. `key` is all that the
/// binary depends on.
pub fn load_or_build<P: Program>(
    key: &[&[u8]],
    load: impl FnOnce(&[u8]) -> Result<P>,
    build: impl FnOnce() -> Result<P>,
) -> Result<P> {
    let Some(entry) = Entry::new(key) else { return build() };
    if let Some(binary) = entry.read()
        && let Ok(program) = load(&binary)
    {
        return Ok(program);
    }
    let program = build()?;
    entry.write(&program.binary()?);
    Ok(program)
}

/// The place of one binary.
struct Entry {
    key: Vec<u8>,
    path: PathBuf,
}

impl Entry {
    /// `None` if there is no cache.
    fn new(key: &[&[u8]]) -> Option<Self> {
        let folder = std::env::var_os("ZELITH_BRIDGE_CACHE").filter(|folder| !folder.is_empty())?;
        let key = key.concat();
        let path = PathBuf::from(folder).join(format!("{:016x}.bin", sealed::checksum(&key)));
        Some(Self { key, path })
    }

    fn read(&self) -> Option<Vec<u8>> {
        let stored = fs::read(&self.path).ok()?;
        let [key, binary] = sealed::open(&stored)?;
        (key == self.key).then(|| binary.to_vec())
    }

    fn write(&self, binary: &[u8]) {
        static WRITES: AtomicU64 = AtomicU64::new(0);
        let writer = format!("{}-{}", std::process::id(), WRITES.fetch_add(1, Relaxed));
        let draft = self.path.with_extension(writer);
        if (self.path.parent().map_or(Ok(()), fs::create_dir_all))
            .and_then(|()| fs::write(&draft, sealed::seal(&[&self.key, binary])))
            .and_then(|()| fs::rename(&draft, &self.path))
            .is_err()
        {
            drop(fs::remove_file(&draft));
        }
    }
}
