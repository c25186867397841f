//! Macros with which zelith's other crates refuse an argument.
//!
//! The calling crate names the constructor of its error, which takes a `String`, `error::Invalid`.

/// The calling crate's error for a wrong argument, with a formatted message.
#[doc(hidden)]
#[macro_export]
#[allow(clippy::crate_in_macro_def, reason = "each crate has its own error")]
macro_rules! invalid {
    ($($message:tt)+) => {
        crate::error::Invalid(format!($($message)+))
    };
}

/// Returns that error unless the condition holds.
#[doc(hidden)]
#[macro_export]
macro_rules! require {
    ($condition:expr, $($message:tt)+) => {
        if !$condition {
            return Err($crate::invalid!($($message)+));
        }
    };
}
