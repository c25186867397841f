//! Finds the Level Zero loader.

use std::{error::Error, ffi::OsStr, fmt, sync::OnceLock};

use libloading::Library;

use crate::macros::Missing;
use crate::{Api, ZE_RESULT_ERROR_UNSUPPORTED_FEATURE, ze_context_handle_t, ze_result_t};

/// The file names that [`Api::get`] tries, in order. Empty where Level Zero does not exist.
pub const LOADER_NAMES: &[&str] = if cfg!(windows) {
    &["ze_loader.dll"]
} else if cfg!(target_os = "linux") {
    &["libze_loader.so.1", "libze_loader.so"]
} else {
    &[]
};

/// Why the Level Zero loader could not be loaded.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum LoadError {
    /// Level Zero exists only on Linux and Windows.
    UnsupportedPlatform,
    /// The system could not load it, for this reason.
    NotFound(String),
}

impl fmt::Display for LoadError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::UnsupportedPlatform => {
                f.write_str("unsupported platform: Level Zero exists only on Linux and Windows")
            }
            Self::NotFound(reason) => write!(f, "cannot load the Level Zero loader: {reason}"),
        }
    }
}

impl Error for LoadError {}

impl Api {
    /// Loads the system's Level Zero loader on first use, and keeps it for the life of the
    /// process. Calls none of its functions.
    pub fn get() -> Result<&'static Self, LoadError> {
        static API: OnceLock<Result<Api, LoadError>> = OnceLock::new();
        API.get_or_init(load).as_ref().map_err(Clone::clone)
    }
}

fn load() -> Result<Api, LoadError> {
    let mut first_reason = None;
    for &name in LOADER_NAMES {
        // SAFETY: a library of this name is the Level Zero loader, whose initialisers ask nothing
        // of the caller.
        match unsafe { load_for_ever(name.as_ref()) } {
            // SAFETY: the loader's functions have the signatures of its headers.
            Ok(library) => return Ok(unsafe { Api::from_library(library) }),
            Err(error) => {
                first_reason.get_or_insert(load_failure(&error));
            }
        }
    }
    Err(first_reason.map_or(LoadError::UnsupportedPlatform, LoadError::NotFound))
}

/// Loads a library and never unloads it, since it may leave threads and exit handlers behind.
///
/// # Safety
/// Its initialisers ask nothing of the caller.
pub unsafe fn load_for_ever(file: &OsStr) -> Result<&'static Library, libloading::Error> {
    // SAFETY: the caller's promise is the function's rule.
    Ok(Box::leak(Box::new(unsafe { Library::new(file) }?)))
}

/// The system's reason. The error's own text only names the call that failed.
pub fn load_failure(error: &libloading::Error) -> String {
    error.source().unwrap_or(error).to_string()
}

impl Missing for ze_result_t {
    const MISSING: Self = ZE_RESULT_ERROR_UNSUPPORTED_FEATURE;
}

impl Missing for ze_context_handle_t {
    const MISSING: Self = Self::NULL;
}
