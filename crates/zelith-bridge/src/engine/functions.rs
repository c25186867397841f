//! Tables of a C library's functions, loaded at run time.

/// Declares such a table.
macro_rules! functions {
    ($table:ident { $($name:ident($($parameter:ty),*) -> $result:ty;)* }) => {
        #[allow(non_snake_case)]
        pub struct $table {
            $(pub $name: unsafe extern "C" fn($($parameter),*) -> $result,)*
        }

        impl $table {
            /// The library is never unloaded.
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

pub(super) use functions;
