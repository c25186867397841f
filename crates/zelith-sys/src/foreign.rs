//! Macros with which zelith's other crates declare what they use of other C libraries.
//!
//! In the tests of the crate that calls it, each also lists what it has declared, so that a
//! compiler can compare that with the library's header.

/// Declares a table of a library's functions. The calling crate must depend on `libloading`.
#[doc(hidden)]
#[macro_export]
macro_rules! foreign_functions {
    ($table:ident { $($name:ident($($parameter:ty),*) -> $result:ty;)* }) => {
        #[allow(non_snake_case)]
        pub struct $table {
            $(pub $name: unsafe extern "C" fn($($parameter),*) -> $result,)*
        }

        impl $table {
            /// Each function's name, result and parameters.
            #[cfg(test)]
            #[allow(dead_code)]
            pub const SIGNATURES: &[(&str, &str, &[&str])] =
                &[$((stringify!($name), stringify!($result), &[$(stringify!($parameter)),*])),*];

            /// The library is never unloaded: it may have threads of its own.
            ///
            /// # Safety
            /// `file` must be safe to load, and its functions must have the declared signatures.
            pub unsafe fn load(file: &std::ffi::OsStr) -> std::result::Result<Self, libloading::Error> {
                // SAFETY: the caller vouches for the library.
                unsafe {
                    let library = Box::leak(Box::new(libloading::Library::new(file)?));
                    Ok(Self { $($name: *library.get(stringify!($name))?,)* })
                }
            }
        }
    };
}

/// Declares constants under their names in C.
#[doc(hidden)]
#[macro_export]
macro_rules! foreign_constants {
    ($($name:ident: $type:ty = $value:literal;)*) => {
        $(#[allow(non_upper_case_globals)] pub const $name: $type = $value;)*

        #[cfg(test)]
        #[allow(dead_code)]
        pub const CONSTANTS: &[(&str, i64)] = &[$((stringify!($name), $name as i64)),*];
    };
}
