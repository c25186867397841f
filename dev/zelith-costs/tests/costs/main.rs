//! Tests on Intel's machine code.

mod baseline;
mod command;
mod onednn;
mod products;
mod transposition;
