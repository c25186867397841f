//! One model's folder in Hugging Face's own cache, which the other tools that use it share.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};

use super::variables;
use crate::console;
use crate::output::{TEMPORARY_PREFIX, temporary_beside};

pub const BRANCH: &str = "main";
/// Python's tools look only at whether a mark exists, and leave it empty.
const CONFIRMED_MARK: &str = "zelith 1: the hub confirmed that there is no such file\n";
const PARTIAL_SUFFIX: &str = ".zelith.incomplete";
/// A temporary file that nobody has written to for this long has no owner.
const ABANDONED_AFTER: Duration = Duration::from_secs(600);

/// What the cache knows of a file.
pub enum Entry {
    File(PathBuf),
    Absent,
    /// An empty mark, which earlier versions left after any 404. It may be wrong.
    ReportedAbsent,
    Unknown,
}

pub struct Cache {
    folder: PathBuf,
    locks: PathBuf,
}

impl Cache {
    pub fn new(id: &str) -> Result<Self> {
        let (root, name) =
            (variables::cache_folder()?, format!("models--{}", id.replace('/', "--")));
        Ok(Self { folder: root.join(&name), locks: root.join(".locks").join(name) })
    }

    /// The commit that was current when the model's first file was fetched.
    pub fn commit(&self) -> Option<String> {
        let text = fs::read_to_string(self.reference()).ok()?;
        Some(text.trim().to_owned()).filter(|text| is_commit(text))
    }

    pub fn set_commit(&self, commit: &str) -> Result<()> {
        store(&self.reference(), commit)
    }

    pub fn entry(&self, commit: &str, file: &str) -> Entry {
        let path = self.snapshot(commit, file);
        if path.is_file() {
            return Entry::File(path);
        }
        match fs::read(self.mark(commit, file)) {
            Ok(mark) if mark.is_empty() => Entry::ReportedAbsent,
            Ok(_) => Entry::Absent,
            Err(_) => Entry::Unknown,
        }
    }

    /// A mark only saves a request, and the cache may be read-only, so a failure does not matter.
    pub fn mark_absent(&self, commit: &str, file: &str) {
        let _ = store(&self.mark(commit, file), CONFIRMED_MARK);
    }

    /// A wrong mark would mislead Python's tools too.
    pub fn remove_mark(&self, commit: &str, file: &str) {
        let _ = fs::remove_file(self.mark(commit, file));
    }

    /// The names of a commit's files, if they have been [stored](Self::set_listing).
    pub fn listing(&self, commit: &str) -> Option<Vec<String>> {
        serde_json::from_slice(&fs::read(self.listing_path(commit)).ok()?).ok()
    }

    /// As with a mark, a failure does not matter.
    pub fn set_listing(&self, commit: &str, names: &[String]) {
        let _ = store(&self.listing_path(commit), &serde_json::json!(names).to_string());
    }

    pub fn snapshot(&self, commit: &str, file: &str) -> PathBuf {
        self.folder.join("snapshots").join(commit).join(file)
    }

    /// Where the contents that are called `name` gather until they are whole.
    pub fn partial(&self, name: &str) -> PathBuf {
        self.folder.join("blobs").join(format!("{name}{PARTIAL_SUFFIX}"))
    }

    /// Waits until no other process downloads the contents that are called `name`. It is the lock
    /// that huggingface_hub takes. `None` where there are no locks, as on some network file systems.
    pub fn lock(&self, name: &str, label: &str) -> Option<File> {
        let lock = self.open_lock(name).ok()?;
        if let Err(TryLockError::WouldBlock) = lock.try_lock() {
            console::note(format_args!("waiting for another process that downloads {label}"));
            lock.lock().ok()?;
        }
        Some(lock)
    }

    /// Removes the unfinished downloads that no process is working on.
    pub fn remove_leftovers(&self) {
        for entry in entries(&self.folder.join("blobs")) {
            let file_name = entry.file_name();
            let name = file_name.to_str().and_then(|name| name.strip_suffix(PARTIAL_SUFFIX));
            if let Some(Ok(lock)) = name.map(|name| self.open_lock(name))
                && lock.try_lock().is_ok()
            {
                let _ = fs::remove_file(entry.path());
            }
        }
        remove_abandoned(&self.folder.join("snapshots"));
    }

    fn open_lock(&self, name: &str) -> io::Result<File> {
        fs::create_dir_all(&self.locks)?;
        let path = self.locks.join(format!("{name}.lock"));
        // In a shared cache the file may be another user's, and reading is enough to lock it.
        File::options()
            .append(true)
            .read(true)
            .create(true)
            .open(&path)
            .or_else(|_| File::open(&path))
    }

    fn reference(&self) -> PathBuf {
        self.folder.join("refs").join(BRANCH)
    }

    fn listing_path(&self, commit: &str) -> PathBuf {
        self.folder.join(".zelith").join(format!("{commit}.files.json"))
    }

    fn mark(&self, commit: &str, file: &str) -> PathBuf {
        self.folder.join(".no_exist").join(commit).join(file)
    }
}

/// Earlier versions downloaded beside the file itself, with no lock.
fn remove_abandoned(folder: &Path) {
    for entry in entries(folder) {
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            remove_abandoned(&entry.path());
        } else if entry.file_name().to_string_lossy().starts_with(TEMPORARY_PREFIX)
            && let Ok(written) = entry.metadata().and_then(|facts| facts.modified())
            && written.elapsed().is_ok_and(|age| age > ABANDONED_AFTER)
        {
            let _ = fs::remove_file(entry.path());
        }
    }
}

fn entries(folder: &Path) -> impl Iterator<Item = fs::DirEntry> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten()
}

/// Writes a small file, which gets its name only once it is complete.
fn store(path: &Path, text: &str) -> Result<()> {
    let write = || {
        create_folder_of(path)?;
        let mut file = temporary_beside(path)?;
        file.write_all(text.as_bytes())?;
        file.as_file().sync_data()?;
        anyhow::Ok(file.persist(path).map(drop)?)
    };
    write().with_context(|| cannot_write(path))
}

pub fn create_folder_of(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)
}

pub fn cannot_write(path: &Path) -> String {
    format!("cannot write {} (HF_HOME moves the cache)", path.display())
}

pub fn is_commit(text: &str) -> bool {
    text.len() == 40 && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}
