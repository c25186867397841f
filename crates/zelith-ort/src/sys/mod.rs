//! onnxruntime's C API, as `cargo xtask bindings` generates it.

#![allow(dead_code, non_camel_case_types, non_snake_case, non_upper_case_globals)]
#![allow(clippy::type_complexity, clippy::upper_case_acronyms)]

#[cfg(all(test, target_os = "linux"))]
mod abi;

use std::ffi::{c_char, c_int, c_void};

/// A character of a path.
#[cfg(windows)]
pub type ORTCHAR_T = u16;
#[cfg(not(windows))]
pub type ORTCHAR_T = c_char;

macro_rules! bindings {
    (
        version $version:literal;
        opaque { $($opaque:ident;)* }
        enums { $($enum:ident { $($variant:ident = $value:literal,)* })* }
        callbacks { $($callback:ident: $signature:ty;)* }
        structs { $($struct:ident { $($field:ident: $type:ty,)* })* }
    ) => {
        pub const ORT_API_VERSION: u32 = $version;

        $(
            #[repr(C)]
            pub struct $opaque([u8; 0]);
        )*
        $(
            pub type $enum = c_int;
            $(pub const $variant: $enum = $value;)*
        )*
        $(pub type $callback = $signature;)*
        $(
            #[repr(C)]
            #[derive(Default)]
            pub struct $struct { $(pub $field: $type,)* }
        )*
    };
}

include!("generated.rs");
