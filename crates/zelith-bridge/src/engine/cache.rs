//! Keeps built programs in the folder `ZELITH_BRIDGE_CACHE`, by content. Any trouble with the folder
//! costs a build and nothing more.

use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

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
    drop(entry.write(&program.binary()?));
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

    fn write(&self, binary: &[u8]) -> io::Result<()> {
        let folder = self.path.parent().ok_or(io::ErrorKind::NotFound)?;
        fs::create_dir_all(folder)?;
        // The umask alone decides who may read it, since users may share the folder.
        let everyone = Permissions::from_mode(0o666);
        let mut draft = tempfile::Builder::new().permissions(everyone).tempfile_in(folder)?;
        draft.write_all(&sealed::seal(&[&self.key, binary]))?;
        draft.persist(&self.path)?;
        Ok(())
    }
}
