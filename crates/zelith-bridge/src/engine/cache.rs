//! Keeps built programs in the folder `ZELITH_BRIDGE_CACHE`, by content. Any trouble with the folder
//! costs a build and nothing more.

use std::fs;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::sealed;

/// The place of one binary.
pub struct Entry {
    key: Vec<u8>,
    path: PathBuf,
}

impl Entry {
    /// `key` is all that the binary depends on. `None` if there is no cache.
    pub fn new(key: &[&[u8]]) -> Option<Self> {
        let folder = std::env::var_os("ZELITH_BRIDGE_CACHE").filter(|folder| !folder.is_empty())?;
        let key = key.concat();
        let path = PathBuf::from(folder).join(format!("{:016x}.bin", sealed::checksum(&key)));
        Some(Self { key, path })
    }

    pub fn read(&self) -> Option<Vec<u8>> {
        let stored = fs::read(&self.path).ok()?;
        let [key, binary] = sealed::open(&stored)?;
        (key == self.key).then(|| binary.to_vec())
    }

    pub fn write(&self, binary: &[u8]) {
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
