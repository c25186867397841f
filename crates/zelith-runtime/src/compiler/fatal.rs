//! Builds that ended their process.
//!
//! A build holds a locked file that names its module, and removes it when the compiler returns.
//! So a file that nobody has locked was left by a process that died.
//!
//! The file ends in `.build`. It lies under `builds` in the cache, in a folder named by the SHA-256
//! of the line that names the GPU, the driver and the compiler. Its four lines are the format's
//! version, the SHA-256 of the SPIR-V, the first kernel's name, and the module's matrix and 2D
//! block extensions. An empty one blames nothing, and is removed.

use std::{
    cell::Cell,
    fmt,
    fs::{self, File},
    io::{Read, Write},
    path::{Path, PathBuf},
    ptr,
    sync::OnceLock,
};

use sha2::{Digest, Sha256};
use tempfile::NamedTempFile;

const FORMAT: &str = "1";
const SUFFIX: &str = ".build";
const MAX_RECORD_BYTES: u64 = 4096;
const MAX_NAME_CHARACTERS: usize = 255;

/// Set where the program itself says which build is to blame.
static ON_EXIT: OnceLock<fn()> = OnceLock::new();

thread_local! {
    /// It has no destructor, so it can be read in a signal handler and after `exit`.
    static CURRENT: Cell<*const Witness> = const { Cell::new(ptr::null()) };
    static EXIT_WATCH: ExitWatch = const { ExitWatch };
}

/// `exit` drops the calling thread's locals first of all. A function given to `atexit` would run
/// after the compiler's own destructors, which can crash the builds of other threads.
struct ExitWatch;

impl Drop for ExitWatch {
    fn drop(&mut self) {
        if let Some(on_exit) = ON_EXIT.get() {
            on_exit();
        }
    }
}

/// A module that an earlier process died building. It displays as the reason to avoid it.
#[derive(Debug)]
pub struct FatalBuild {
    pub(super) record: PathBuf,
    pub(super) digest: String,
    pub(super) kernel: String,
    pub(super) extensions: Vec<String>,
}

impl fmt::Display for FatalBuild {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "an earlier process died while the driver's compiler was building `{}` (update the \
             driver, or delete {} to try again)",
            self.kernel,
            self.record.display()
        )
    }
}

impl FatalBuild {
    pub(super) fn all_in(folder: &Path) -> Vec<Self> {
        let entries = fs::read_dir(folder).into_iter().flatten().flatten();
        let records = entries.filter(|entry| {
            entry.file_name().to_string_lossy().ends_with(SUFFIX)
                && entry.file_type().is_ok_and(|kind| kind.is_file())
        });
        records.filter_map(|entry| Self::read(entry.path())).collect()
    }

    fn read(record: PathBuf) -> Option<Self> {
        let file = File::open(&record).ok()?;
        file.try_lock_shared().ok()?;
        let mut text = String::new();
        file.take(MAX_RECORD_BYTES).read_to_string(&mut text).ok()?;
        if text.is_empty() {
            // Its process was stopped from outside.
            fs::remove_file(record).ok();
            return None;
        }
        let [FORMAT, digest, kernel, extensions] = text.lines().collect::<Vec<_>>()[..] else {
            return None;
        };
        let extensions = extensions.split_whitespace().map(str::to_owned).collect();
        Some(Self { record, digest: digest.into(), kernel: kernel.into(), extensions })
    }
}

pub(super) fn digest(bytes: &[u8]) -> String {
    format!("{:x}", Sha256::digest(bytes))
}

/// What one build leaves behind if the process dies in it. All is prepared beforehand, since a
/// signal handler cannot allocate.
pub(super) struct Witness {
    file: Option<NamedTempFile>,
    record: String,
    announcement: String,
}

impl Witness {
    pub fn new(folder: Option<&Path>, spirv: &[u8], kernel: &str, extensions: &[&str]) -> Self {
        let kernel: String = kernel.escape_debug().take(MAX_NAME_CHARACTERS).collect();
        let file = folder.and_then(locked_file_in);
        let advice = match file {
            Some(_) => "run the command again, and that kernel will be avoided",
            None => {
                "set ZELITH_CACHE_DIR to a folder that you can write, so that it can be avoided"
            }
        };
        Self {
            file,
            record: format!("{FORMAT}\n{}\n{kernel}\n{}\n", digest(spirv), extensions.join(" ")),
            announcement: format!(
                "the GPU driver's compiler ended the process while building the kernel \
                 `{kernel}`: {advice}; `zelith doctor` says more"
            ),
        }
    }

    pub fn watch<T>(self, build: impl FnOnce() -> T) -> T {
        match ON_EXIT.get() {
            Some(_) => _ = EXIT_WATCH.try_with(|_| ()),
            None => self.blame(),
        }
        CURRENT.set(&self);
        build()
    }

    fn blame(&self) {
        if let Some(file) = &self.file {
            file.as_file().write_all(self.record.as_bytes()).ok();
        }
    }
}

impl Drop for Witness {
    fn drop(&mut self) {
        CURRENT.set(ptr::null());
        // Another process may have opened the file already, and gets its lock next.
        if let Some(file) = &self.file {
            file.as_file().set_len(0).ok();
        }
    }
}

fn locked_file_in(folder: &Path) -> Option<NamedTempFile> {
    fs::create_dir_all(folder).ok()?;
    let file = tempfile::Builder::new().prefix("").suffix(SUFFIX).tempfile_in(folder).ok()?;
    file.as_file().lock().ok()?;
    Some(file)
}

/// Promises that the program calls [`blame_current_build`] when it crashes, and in `on_exit`,
/// which runs when a thread that has built a module ends or calls `exit`.
///
/// Without that, every build that is under way when the process dies is blamed, even for Ctrl-C.
pub fn blame_builds_on_request(on_exit: fn()) {
    ON_EXIT.get_or_init(|| on_exit);
}

/// If this thread is inside the compiler, records that build as fatal, and gives `announce` a
/// message for the user. A signal handler may call this.
pub fn blame_current_build(announce: impl FnOnce(&str)) {
    // SAFETY: the pointer is set only while `Witness::watch` is on this thread's stack.
    if let Some(witness) = unsafe { CURRENT.get().as_ref() } {
        witness.blame();
        announce(&witness.announcement);
    }
}
