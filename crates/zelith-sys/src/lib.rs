//! The Level Zero ABI: core (`ze`), Sysman (`zes`) and tools (`zet`), loaded at run time.
//!
//! Every name is the one in the C headers, so the Level Zero specification documents it. Nothing
//! is linked: a program that uses this crate starts on a machine without Level Zero.
//!
//! | In C | Here |
//! |---|---|
//! | A function | A method of [`Api`]. The field of the same name is `None` if the loader lacks it |
//! | An enum | A newtype over `u32` with constants, so that a newer driver's values are harmless |
//! | A `_flag_t` enum | `u32` constants, to combine with `\|` |
//! | A structure | The same, with a `Default` that is all zeros but for the right `stype` |
//! | A handle | A newtype over a pointer, whose `Default` is null |
//! | An extension's name | A `&str` |
//! | A driver's dispatch table | The same `_dditable_t`; each `_pfn…_t` is an `Option` |
//!
//! ```no_run
//! use zelith_sys::*;
//!
//! let api = Api::get()?;
//! let mut count = 0;
//! // SAFETY: `count` is valid for writes, and a null list asks for the count alone.
//! let result = unsafe {
//!     api.zeInit(0);
//!     api.zeDriverGet(&mut count, std::ptr::null_mut())
//! };
//! println!("{result:?}: {count} drivers");
//! # Ok::<(), LoadError>(())
//! ```

use std::ffi::c_char;

mod foreign;
#[macro_use]
mod macros;
#[rustfmt::skip]
#[allow(missing_docs, non_camel_case_types, non_snake_case, non_upper_case_globals)]
#[allow(clippy::missing_safety_doc, clippy::too_many_arguments)]
mod generated;
mod lists;
mod load;

pub use generated::*;
pub use load::{LOADER_NAMES, LoadError};
#[doc(hidden)]
pub use {
    lists::count_then_fill,
    load::{load_failure, load_for_ever},
};

impl ze_api_version_t {
    /// The version `major.minor`. Versions compare in order of release.
    pub const fn new(major: u16, minor: u16) -> Self {
        Self((major as u32) << 16 | minor as u32)
    }

    /// The number before the dot.
    pub const fn major(self) -> u16 {
        (self.0 >> 16) as u16
    }

    /// The number after the dot.
    pub const fn minor(self) -> u16 {
        self.0 as u16
    }
}

/// Reads a `char` array of a structure up to its first NUL, or whole if a driver left none.
pub fn text(field: &[c_char]) -> String {
    let bytes = field.iter().map(|c| c.to_ne_bytes()[0]);
    let bytes: Vec<u8> = bytes.take_while(|&byte| byte != 0).collect();
    String::from_utf8_lossy(&bytes).into_owned()
}
