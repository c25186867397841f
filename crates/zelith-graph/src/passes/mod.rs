//! The compiler's passes. Each visits every node once, with bounded work and no recursion.

mod attention;
mod channels_last;
mod cleanup;
mod compose;
mod cursor;
mod few_rows;
mod fuse;
mod merge;
mod norms;
mod precision;
mod weights;

use zelith_ops::Op;

pub(crate) use cleanup::remove_dead_nodes;
pub(crate) use few_rows::few_rows_product;

use crate::PlanOptions;
use crate::formula::Formula;
use crate::program::Program;
use crate::view::View;

/// Finds the norms and the attention in `program`, and leaves its other nodes as they are.
pub(crate) fn recognize(program: &mut Program, results: &mut [View]) {
    cleanup::share_common_nodes(program, results);
    cleanup::remove_dead_nodes(program, results);
    norms::recognize(program);
    attention::recognize(program, results, None);
    cleanup::share_common_nodes(program, results);
    cleanup::remove_dead_nodes(program, results);
}

/// Optimises `program`, and makes each of `results` the whole of a tensor of its own.
pub(crate) fn run(program: &mut Program, results: &mut [View], options: &PlanOptions) {
    cleanup::share_common_nodes(program, results);
    cleanup::remove_dead_nodes(program, results);
    if options.fuse {
        norms::recognize(program);
        attention::recognize(program, results, options.precision);
        // The layers of a model make equal masks.
        cleanup::share_common_nodes(program, results);
    }
    if options.channels_last && channels_last::arrange(program, results, options.precision) {
        if options.fuse {
            // A norm over the channels now has trailing rows.
            norms::recognize(program);
        }
        cleanup::share_common_nodes(program, results);
        cleanup::remove_dead_nodes(program, results);
    }
    pin(program, results);
    if options.fuse {
        cleanup::remove_dead_nodes(program, results);
        fuse::fuse(program);
        cleanup::remove_dead_nodes(program, results);
    }
    weights::derive(program);
    if options.channels_last {
        channels_last::lower_pointwise(program);
    }
    if options.merge_products {
        merge::merge_products(program, options.max_allocation);
    }
    if let Some(precision) = options.precision {
        precision::convert(program, precision);
    }
    if options.row_major_weights {
        weights::make_row_major(program);
    }
    if options.fuse && options.fused_rows > 0 {
        few_rows::fold_gates(program, options.fused_rows);
        cleanup::remove_dead_nodes(program, results);
        few_rows::fold_norms(program, options.fused_rows);
        cleanup::remove_dead_nodes(program, results);
    }
    for node in &mut program.nodes {
        if let Op::Gemm(gemm) = &mut node.op {
            gemm.tf32 = options.tf32;
        }
    }
}

/// Gives each result a computed tensor of its own, copying where it has none.
fn pin(program: &mut Program, results: &mut [View]) {
    for view in results {
        let producer = program.producer_index(view.tensor);
        if producer.is_none() || program.tensors[view.tensor].pinned || !program.is_whole(view) {
            let name = producer.map_or("output".into(), |index| program.nodes[index].name.clone());
            let copy = Formula::of(view.clone());
            *view = program.push_map(name, copy, view.layout.dtype, &view.layout.shape);
        }
        program.tensors[view.tensor].pinned = true;
    }
}
