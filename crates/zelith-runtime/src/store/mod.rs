//! Small files that may vanish at any time, but never come back wrong.

mod tally;

use std::{
    env,
    fmt::LowerHex,
    fs::{self, File},
    io::{self, Read, Write},
    path::PathBuf,
    time::SystemTime,
};

use sha2::{Digest, Sha256};

use tally::Tally;

/// An entry is this, then the SHA-256 of the key's digest and the value, then the value. The last
/// byte is the format's version.
const MAGIC: &[u8; 8] = b"zelith\0\x01";
const HEADER_BYTES: usize = MAGIC.len() + 32;
/// Entries and half-written files both end in this. No other file is ever removed.
const SUFFIX: &str = ".zelith";
/// A full store frees one part in this many at once, so that many writes share one listing.
const EVICTED_PART: u64 = 10;

/// The folder for zelith's caches: `ZELITH_CACHE_DIR`, or else `zelith` in the platform's cache
/// folder. `None` if the user has no home.
pub fn cache_dir() -> Option<PathBuf> {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    variable("ZELITH_CACHE_DIR").or_else(|| {
        let base = if cfg!(windows) {
            variable("LOCALAPPDATA")?
        } else if cfg!(target_os = "macos") {
            env::home_dir()?.join("Library/Caches")
        } else {
            let xdg = variable("XDG_CACHE_HOME").filter(|path| path.is_absolute());
            xdg.or_else(|| Some(env::home_dir()?.join(".cache")))?
        };
        Some(base.join("zelith"))
    })
}

/// A key-value cache in a folder, which any number of processes may share.
///
/// Entries are versioned, checksummed and written atomically. A damaged one reads as absent. On
/// average, a write costs the same however many there are.
///
/// ```
/// # let folder = tempfile::tempdir()?;
/// let store = zelith_runtime::Store::new(folder.path(), 1 << 20);
/// store.put(b"gemm 4096", b"tile 256x256")?;
/// assert_eq!(store.get(b"gemm 4096").as_deref(), Some(&b"tile 256x256"[..]));
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Store {
    folder: PathBuf,
    max_bytes: u64,
}

impl Store {
    /// A store in `folder`, which is created on the first write. Past `max_bytes`, the least
    /// recently used entries are removed.
    pub fn new(folder: impl Into<PathBuf>, max_bytes: u64) -> Self {
        let folder = folder.into();
        Self { folder, max_bytes }
    }

    /// A store in the sub-folder `name` of [`cache_dir`].
    pub fn in_cache(name: &str, max_bytes: u64) -> Option<Self> {
        Some(Self::new(cache_dir()?.join(name), max_bytes))
    }

    /// The value last put under `key`, if it is still there and intact.
    pub fn get(&self, key: &[u8]) -> Option<Vec<u8>> {
        let key = Sha256::digest(key);
        let path = self.path_of(key);
        // Opening anything but a plain file could block.
        let metadata = fs::metadata(&path).ok()?;
        if !metadata.is_file() || metadata.len() > self.max_bytes {
            return None;
        }
        let file = File::open(&path).ok()?;
        let mut entry = Vec::new();
        (&file).take(self.max_bytes).read_to_end(&mut entry).ok()?;
        let (found, value) = entry.split_at_checked(HEADER_BYTES)?;
        if found != header(&key, value) {
            tracing::debug!("ignoring the damaged or outdated {}", path.display());
            return None;
        }
        // In a read-only folder the entry merely ages.
        file.set_modified(SystemTime::now()).ok();
        Some(entry.split_off(HEADER_BYTES))
    }

    /// Stores `value` under `key`. A reader sees the old entry or the new one, never a mix.
    pub fn put(&self, key: &[u8], value: &[u8]) -> io::Result<()> {
        let Some(room) = self.max_bytes.checked_sub((HEADER_BYTES + value.len()) as u64) else {
            return Err(io::ErrorKind::FileTooLarge.into());
        };
        fs::create_dir_all(&self.folder)?;
        let mut tally = Tally::open(&self.folder);
        let held = match &mut tally {
            Some(tally) => {
                let room = room.saturating_sub(tally::FILE_BYTES);
                match tally.total() {
                    Some(total) if total <= room => total,
                    _ => {
                        self.make_room(room, room.saturating_sub(self.max_bytes / EVICTED_PART))?
                    }
                }
            }
            None => self.make_room(room, room)?,
        };

        let key = Sha256::digest(key);
        let path = self.path_of(key);
        let replaced = fs::symlink_metadata(&path).map_or(0, |old| old.len());
        let mut file = tempfile::Builder::new().suffix(SUFFIX).tempfile_in(&self.folder)?;
        file.write_all(&header(&key, value))?;
        file.write_all(value)?;
        // No fsync: after a crash the checksum finds a torn entry.
        file.persist(path)?;
        if let Some(tally) = tally {
            // A tally that is not saved is out of date, and the next write counts again.
            tally.save(held.saturating_sub(replaced) + (HEADER_BYTES + value.len()) as u64).ok();
        }
        Ok(())
    }

    fn path_of(&self, digest: impl LowerHex) -> PathBuf {
        self.folder.join(format!("{digest:x}{SUFFIX}"))
    }

    /// Lists the entries. If they take more than `room`, removes the least recently used until they
    /// take at most `goal`. Returns what they take then.
    fn make_room(&self, room: u64, goal: u64) -> io::Result<u64> {
        let mut entries: Vec<_> = fs::read_dir(&self.folder)?
            .flatten()
            .filter(|entry| entry.file_name().to_string_lossy().ends_with(SUFFIX))
            .filter_map(|entry| {
                let metadata = entry.metadata().ok()?;
                Some((metadata.modified().ok()?, metadata.len(), entry.path()))
            })
            .collect();
        let mut total: u64 = entries.iter().map(|(_, size, _)| size).sum();
        if total <= room {
            return Ok(total);
        }
        entries.sort();
        for (_, size, path) in entries {
            if total <= goal {
                break;
            }
            // Another process may be removing it too.
            fs::remove_file(path).ok();
            total -= size;
        }
        Ok(total)
    }
}

fn header(key: &[u8], value: &[u8]) -> Vec<u8> {
    let checksum = Sha256::new().chain_update(key).chain_update(value).finalize();
    [&MAGIC[..], &checksum].concat()
}
