//! The compiler's passes. Each visits every node once, with bounded work and no recursion.

mod cleanup;

use crate::PlanOptions;
use crate::program::{Program, View};

/// Optimises `program`, and makes each of `results` the whole of a tensor of its own.
pub(crate) fn run(program: &mut Program, results: &mut [View], _options: &PlanOptions) {
    cleanup::share_common_nodes(program, results);
    cleanup::pin(program, results);
    cleanup::remove_dead_nodes(program, results);
}
