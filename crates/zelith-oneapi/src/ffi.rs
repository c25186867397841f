//! Loading C libraries, and declaring what is used of them in a form that tests can check.

use std::error::Error as _;
use std::path::Path;

use libloading::Library;

use crate::{Error, Result};

/// Declares tables of functions that are looked up by name.
///
/// They may unwind: oneDNN's C functions can let SYCL's exceptions through.
macro_rules! functions {
    ($($(#[$doc:meta])* $table:ident {
        $($name:ident($($parameter:ident: $input:ty),*) $(-> $output:ty)?;)*
    })*) => {
        $(
            $(#[$doc])*
            #[derive(Clone, Copy)]
            pub struct $table {
                $(pub $name: unsafe extern "C-unwind" fn($($parameter: $input),*) $(-> $output)?,)*
            }

            impl $table {
                pub fn load(library: &'static libloading::Library) -> $crate::Result<Self> {
                    // SAFETY: the tests compare each signature with the library's header.
                    Ok(unsafe { Self { $($name: $crate::ffi::symbol(library, stringify!($name))?,)* } })
                }
            }
        )*

        /// Each function's name, its parameters' types and its result's.
        #[cfg(all(test, target_os = "linux"))]
        pub const FUNCTIONS: &[(&str, &[&str], &str)] = &[
            $($((stringify!($name), &[$(stringify!($input)),*], stringify!($($output)?)),)*)*
        ];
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

/// Loads a library for the life of the process: these ones leave threads and exit handlers behind.
///
/// # Safety
/// Its initialisers ask nothing of the caller.
pub(crate) unsafe fn load(path: &Path) -> Result<&'static Library> {
    // SAFETY: the caller's promise is the function's rule.
    match unsafe { Library::new(path) } {
        Ok(library) => Ok(Box::leak(Box::new(library))),
        Err(error) => Err(load_error(&path.display().to_string(), &error)),
    }
}

/// # Safety
/// `F` is the type of a pointer to that function.
pub(crate) unsafe fn symbol<F: Copy>(library: &'static Library, name: &str) -> Result<F> {
    // SAFETY: the caller vouches for the type, and the library is never unloaded.
    unsafe { library.get::<F>(name) }
        .map(|symbol| *symbol)
        .map_err(|error| load_error(name, &error))
}

fn load_error(what: &str, error: &libloading::Error) -> Error {
    let cause = error.source().unwrap_or(error).to_string();
    Error::Load(if cause.starts_with(what) { cause } else { format!("{what}: {cause}") })
}
