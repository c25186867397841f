//! Loading C libraries, and declaring what is used of them in a form that tests can check.

use std::path::Path;

use libloading::Library;
use zelith_runtime::sys::{load_failure, load_for_ever};

use crate::{Error, Result};

/// Declares tables of functions that are looked up by name.
///
/// They may unwind: oneDNN's C functions can let SYCL's exceptions through.
macro_rules! functions {
    ($($(#[$doc:meta])* $table:ident {
        $($name:ident($($parameter:ident: $input:ty),*) -> $output:ty;)*
    })*) => {
        $(
            zelith_runtime::sys::foreign_functions!($(#[$doc])* extern "C-unwind" $table {
                $($name($($input),*) -> $output;)*
            });

            impl $table {
                pub fn of(library: &'static libloading::Library) -> $crate::Result<Self> {
                    // SAFETY: the tests compare each signature with the library's header.
                    unsafe { Self::look_up(library) }
                        .map_err(|(name, error)| $crate::ffi::load_error(name, &error))
                }
            }
        )*

        /// The `SIGNATURES` of each table.
        #[cfg(all(test, target_os = "linux"))]
        pub const TABLES: &[&[(&str, &str, &[&str])]] = &[$($table::SIGNATURES),*];
    };
}

/// Declares structures under their names in C.
macro_rules! structures {
    ($($name:ident { $($field:ident: $type:ty,)* })*) => {
        $(#[repr(C)] #[allow(non_camel_case_types)] pub struct $name { $(pub $field: $type,)* })*

        /// Each structure's name and size, and its fields' names, types and offsets.
        #[cfg(all(test, target_os = "linux"))]
        #[allow(clippy::type_complexity)]
        pub const STRUCTURES: &[(&str, usize, &[(&str, &str, usize)])] = &[$((
            stringify!($name),
            size_of::<$name>(),
            &[$((stringify!($field), stringify!($type), std::mem::offset_of!($name, $field)),)*],
        ),)*];
    };
}

/// Loads a library for the life of the process.
///
/// # Safety
/// Its initialisers ask nothing of the caller.
pub(crate) unsafe fn load(path: &Path) -> Result<&'static Library> {
    // SAFETY: the caller's promise is the function's rule.
    unsafe { load_for_ever(path.as_ref()) }
        .map_err(|error| load_error(&path.display().to_string(), &error))
}

pub(crate) fn load_error(what: &str, error: &libloading::Error) -> Error {
    let cause = load_failure(error);
    Error::Load(if cause.starts_with(what) { cause } else { format!("{what}: {cause}") })
}
