//! The settings that an architecture reads, under their names in either kind of file.
//!
//! A model has at most 1,024 layers, heads or experts, 65,536 experts in all, and 512 values in a
//! head. Any other size is at most 2²⁴.

mod fields;
mod heads;
mod rotary;
mod sizes;

pub(crate) use fields::{Fields, Key, settings_under};
pub(crate) use heads::{HEAD_SIZE, Heads, KEY_HEADS, QUERY_HEADS, WINDOW};
pub(crate) use rotary::{Divisors, Parameters, Rotary};
pub(crate) use sizes::{LAYERS, Sizes};
pub(crate) use zelith::MAX_HEAD_SIZE;
pub(crate) use zelith_files::{MAX_COUNT, MAX_SIZE};
