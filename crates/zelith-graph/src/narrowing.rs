//! The record of which weights a lower precision narrows.

use crate::{Constant, Precision};

/// The lower precision that a plan gives to some of its matrix operands.
#[derive(Clone, Debug)]
pub struct Narrowing {
    /// The type that they get.
    pub precision: Precision,
    /// Those that are constant, as they were before, each with the name of a node that reads it.
    pub weights: Vec<(String, Constant)>,
}
