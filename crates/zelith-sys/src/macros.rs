//! What each kind of generated declaration becomes in Rust.

/// Declares the modules of one folder, and flattens them into it.
macro_rules! modules {
    ($($module:ident,)*) => {
        $(
            mod $module;
            // A region may hold nothing but functions, which are methods of `Api`.
            #[allow(unused_imports)]
            pub use $module::*;
        )*
    };
}

/// Declares the table of the loader's functions.
macro_rules! api {
    ($($function:ident: $pointer:ident,)*) => {
        /// The functions of the Level Zero loader. [`Api::get`] loads it.
        ///
        /// Each function is a field, `None` when the loader is too old to have it, and a method,
        /// which then returns `ZE_RESULT_ERROR_UNSUPPORTED_FEATURE`. A method's safety rules are
        /// those that the Level Zero specification gives for the function.
        #[non_exhaustive]
        pub struct Api {
            $(pub $function: crate::$pointer,)*
        }

        impl Api {
            /// # Safety
            /// `library` must be a Level Zero loader.
            pub(crate) unsafe fn from_library(library: &'static libloading::Library) -> Self {
                type Untyped = unsafe extern "C" fn();
                // SAFETY: each address takes the type of the function that it was looked up as
                // before anything can call it.
                unsafe {
                    Self {
                        $($function: std::mem::transmute::<Option<Untyped>, crate::$pointer>(
                            crate::macros::symbol(library, stringify!($function)),
                        ),)*
                    }
                }
            }
        }
    };
}

/// Gives a structure or a union its zeroed default.
macro_rules! zeroed_default {
    ($name:ident $($tag:ident)?) => {
        impl Default for $name {
            #[inline]
            fn default() -> Self {
                // SAFETY: every field is a number, a raw pointer, an optional function pointer or
                // an aggregate of these, so all zeros is a value.
                let zeroed: Self = unsafe { std::mem::zeroed() };
                $(let zeroed = Self { stype: $tag, ..zeroed };)?
                zeroed
            }
        }
    };
}

/// Declares the contents of one region of a header.
macro_rules! bindings {
    (
        $(constants { $($constant:ident: $constant_type:ty = $number:literal;)* })?
        $(strings { $($string:ident = $text:literal;)* })?
        $(handles { $($handle:ident;)* })?
        $(aliases { $($alias:ident = $aliased:ty;)* })?
        $(enums { $($enum:ident { $($variant:ident = $value:literal,)* })* })?
        $(structs { $($struct:ident $(= $tag:ident)? { $($field:ident: $field_type:ty,)* })* })?
        $(unions { $($union:ident { $($member:ident: $member_type:ty,)* })* })?
        $(pointers { $($pointer:ident($($input:ty),*) -> $output:ty;)* })?
        $(functions { $($function:ident($($argument:ident: $type:ty),*) -> $result:ty;)* })?
    ) => {
        #[allow(unused_imports)]
        use {crate::generated::*, std::ffi::{c_char, c_int, c_uint, c_void}};

        $($(pub const $constant: $constant_type = $number;)*)?
        $($(pub const $string: &str = $text;)*)?
        $($(pub type $alias = $aliased;)*)?
        $($(pub type $pointer = Option<unsafe extern "C" fn($($input),*) -> $output>;)*)?

        $($(
            #[repr(transparent)]
            #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
            pub struct $handle(pub *mut c_void);

            impl $handle {
                /// The handle of no object.
                pub const NULL: Self = Self(std::ptr::null_mut());
            }

            // SAFETY: a handle is only a name. Every use of the object is an unsafe call.
            unsafe impl Send for $handle {}
            // SAFETY: as for `Send`.
            unsafe impl Sync for $handle {}
        )*)?

        $($(
            #[repr(transparent)]
            #[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
            pub struct $enum(pub u32);

            $(pub const $variant: $enum = $enum($value);)*

            impl $enum {
                /// The header's name for this value, if it has one.
                #[inline]
                pub fn name(self) -> Option<&'static str> {
                    crate::macros::name_of(self.0, &[$(($value, stringify!($variant))),*])
                }
            }

            impl std::fmt::Debug for $enum {
                #[inline]
                fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                    crate::macros::write_enum(f, self.name(), self.0)
                }
            }
        )*)?

        $($(
            #[repr(C)]
            #[derive(Clone, Copy)]
            pub struct $struct { $(pub $field: $field_type,)* }
            zeroed_default!($struct $($tag)?);
        )*)?

        $($(
            #[repr(C)]
            #[derive(Clone, Copy)]
            pub union $union { $(pub $member: $member_type,)* }
            zeroed_default!($union);
        )*)?

        $(impl Api {$(
            #[inline]
            pub unsafe fn $function(&self, $($argument: $type),*) -> $result {
                match self.$function {
                    // SAFETY: the caller keeps the function's rules.
                    Some(function) => unsafe { function($($argument),*) },
                    None => crate::macros::Missing::MISSING,
                }
            }
        )*})?
    };
}

/// Looks up one function.
///
/// # Safety
/// `F` must be the type of a pointer to that function.
pub(crate) unsafe fn symbol<F: Copy>(
    library: &'static libloading::Library,
    name: &str,
) -> Option<F> {
    // SAFETY: the caller vouches for the type, and the library is never unloaded.
    unsafe { library.get::<F>(name) }.ok().map(|symbol| *symbol)
}

/// What a call returns when the loader lacks the function.
pub(crate) trait Missing {
    const MISSING: Self;
}

pub(crate) fn name_of(value: u32, names: &[(u32, &'static str)]) -> Option<&'static str> {
    let found = names.iter().find(|(known, _)| *known == value);
    found.map(|(_, name)| *name)
}

pub(crate) fn write_enum(
    f: &mut std::fmt::Formatter<'_>,
    name: Option<&str>,
    value: u32,
) -> std::fmt::Result {
    match name {
        Some(name) => f.write_str(name),
        None => write!(f, "{value:#x}"),
    }
}
