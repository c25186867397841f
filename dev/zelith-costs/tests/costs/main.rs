//! Tests on Intel's machine code.

mod baseline;
mod onednn;
