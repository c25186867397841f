//! Tests on Intel's machine code.

mod attention;
mod baseline;
mod command;
mod onednn;
mod products;
mod transposition;
