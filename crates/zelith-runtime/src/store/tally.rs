//! A running total of a folder's entries, which spares each write from listing them.
//!
//! The file `zelith.tally` holds 8 bytes of magic, the folder's time of modification in nanoseconds
//! since 1970 (16 bytes), and the size of all entries (8 bytes). Numbers are little-endian.

use std::{
    fs::{self, File, TryLockError},
    io::{self, Read, Seek, Write},
    path::Path,
    thread,
    time::{Duration, UNIX_EPOCH},
};

const NAME: &str = "zelith.tally";
/// The file is this, the folder's time of modification, and the total. The last byte is the
/// format's version.
const MAGIC: &[u8; 8] = b"zeliSUM\x01";
pub(super) const FILE_BYTES: u64 = 8 + 16 + 8;
/// A folder with no more files than this is as quickly listed, and gets no tally.
const FEW_FILES: usize = 16;
/// The holder of the lock may have been stopped, so a writer goes on without it after about a second.
const LOCK_TRIES: u32 = 1000;
const LOCK_PAUSE: Duration = Duration::from_millis(1);

/// A folder's tally, locked against other writers.
///
/// It is believed only while the folder's time is the one that it was saved with. So whoever
/// changes the folder without it, be it an older release or the user, causes one new count.
pub(super) struct Tally<'a> {
    folder: &'a Path,
    file: File,
}

impl<'a> Tally<'a> {
    /// `None` if the folder needs no tally, or cannot have one.
    pub fn open(folder: &'a Path) -> Option<Self> {
        let path = folder.join(NAME);
        let is_usable = match fs::symlink_metadata(&path) {
            Ok(found) => found.is_file() && found.len() <= FILE_BYTES,
            Err(_) => fs::read_dir(folder).ok()?.nth(FEW_FILES).is_some(),
        };
        if !is_usable {
            return None;
        }
        let file =
            File::options().read(true).write(true).create(true).truncate(false).open(path).ok()?;
        for _ in 0..LOCK_TRIES {
            match file.try_lock() {
                Ok(()) => return Some(Self { folder, file }),
                Err(TryLockError::WouldBlock) => thread::sleep(LOCK_PAUSE),
                Err(TryLockError::Error(_)) => break,
            }
        }
        None
    }

    /// The bytes of all entries, unless the folder has changed since they were saved.
    pub fn total(&mut self) -> Option<u64> {
        let mut stored = [0; FILE_BYTES as usize];
        self.file.read_exact(&mut stored).ok()?;
        let total = stored.strip_prefix(&self.header().ok()?[..])?;
        Some(u64::from_le_bytes(total.try_into().ok()?))
    }

    pub fn save(mut self, total: u64) -> io::Result<()> {
        let stored = [&self.header()?[..], &total.to_le_bytes()].concat();
        self.file.rewind()?;
        self.file.write_all(&stored)
    }

    fn header(&self) -> io::Result<Vec<u8>> {
        let modified = fs::metadata(self.folder)?.modified()?;
        let nanoseconds = modified.duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos();
        Ok([&MAGIC[..], &nanoseconds.to_le_bytes()].concat())
    }
}

impl Drop for Tally<'_> {
    fn drop(&mut self) {
        // Closing is not enough while a child that another thread is starting shares the file.
        self.file.unlock().ok();
    }
}
