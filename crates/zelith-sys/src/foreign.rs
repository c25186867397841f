//! Macros with which zelith's other crates declare what they use of other C libraries.
//!
//! In the tests of the crate that calls it, each also lists what it has declared, so that a
//! compiler can compare that with the library's header.

/// Declares a table of a library's functions. The calling crate must depend on `libloading`.
#[doc(hidden)]
#[macro_export]
macro_rules! foreign_functions {
    ($table:ident $functions:tt) => {
        $crate::foreign_functions!(extern "C" $table $functions);
    };
    ($(#[$doc:meta])* extern $abi:literal $table:ident {
        $($name:ident($($parameter:ty),*) -> $result:ty;)*
    }) => {
        $(#[$doc])*
        #[derive(Clone, Copy)]
        #[allow(non_snake_case)]
        pub struct $table {
            $(pub $name: unsafe extern $abi fn($($parameter),*) -> $result,)*
        }

        #[allow(dead_code)]
        impl $table {
            /// Each function's name, result and parameters.
            #[cfg(test)]
            pub const SIGNATURES: &[(&str, &str, &[&str])] =
                &[$((stringify!($name), stringify!($result), &[$(stringify!($parameter)),*])),*];

            /// # Safety
            /// `file` must be safe to load, and its functions must have the declared signatures.
            pub unsafe fn load(file: &std::ffi::OsStr) -> std::result::Result<Self, libloading::Error> {
                // SAFETY: the caller vouches for the library.
                unsafe { Self::look_up($crate::load_for_ever(file)?).map_err(|(_, error)| error) }
            }

            /// An error comes with the name of the function that is missing.
            ///
            /// # Safety
            /// The library's functions must have the declared signatures.
            pub unsafe fn look_up(
                library: &'static libloading::Library,
            ) -> std::result::Result<Self, (&'static str, libloading::Error)> {
                // SAFETY: the caller vouches for the signatures, and the library is never unloaded.
                unsafe {
                    Ok(Self {
                        $($name: *library.get(stringify!($name)).map_err(|error| (stringify!($name), error))?,)*
                    })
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
