//! Tells one build of Intel's compiler from another. Level Zero has no query for this.

use std::{fs, path::Path, sync::OnceLock, time::UNIX_EPOCH};

/// The path, size and time of the IGC library that the driver loaded when it started.
///
/// `None` on Windows, where the compiler comes with the driver and so shares its version.
pub(super) fn loaded_compiler() -> Option<&'static str> {
    static IDENTITY: OnceLock<Option<String>> = OnceLock::new();
    IDENTITY.get_or_init(|| cfg!(target_os = "linux").then(find).flatten()).as_deref()
}

fn find() -> Option<String> {
    let mappings = fs::read("/proc/self/maps").ok()?;
    let mappings = String::from_utf8_lossy(&mappings);
    let mut paths = mappings.lines().filter_map(|line| Some(&line[line.find('/')?..]));
    let path = paths.find(|path| {
        Path::new(path)
            .file_name()
            .is_some_and(|name| name.as_encoded_bytes().starts_with(b"libigc.so"))
    })?;
    // A library that was replaced under this process has no file, and its path says "(deleted)".
    let file = fs::metadata(path).ok().map(|file| {
        let modified = file.modified().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
        (file.len(), modified)
    });
    Some(format!("{path} {file:?}"))
}
