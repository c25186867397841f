//! Merges products of one left operand with constant weights, such as a layer's queries, keys and
//! values, into one wider product.

use std::collections::HashMap;

use zelith_ops::{Layout, MAX_ELEMENTS, Op, Term};

use super::compose::{compose, redirect};
use super::weights::side_by_side;
use crate::ARENA_ALIGNMENT;
use crate::program::{Node, Program};
use crate::view::{TensorId, View};

/// The most products in one: all their results are alive at once.
const MAX_MERGED: usize = 4;

pub(super) fn merge_products(program: &mut Program, max_allocation: usize) {
    let mut families = sibling_families(program);
    let mut reads: HashMap<TensorId, Vec<&Layout>> = HashMap::new();
    for view in program.nodes.iter().flat_map(Node::reads) {
        reads.entry(view.tensor).or_default().push(&view.layout);
    }
    families.retain(|family| {
        let (whole, parts) = joint_output(family);
        let sizes = family[0].reads().skip(1).map(|view| &view.layout).chain([&whole]);
        let mut sizes = sizes.map(|layout| (layout.shape[0] * whole.shape[1], layout.dtype.size()));
        // Readers must be able to find their part by strides alone.
        family.len() > 1
            && sizes.all(|(len, size)| {
                len <= MAX_ELEMENTS && len * size + ARENA_ALIGNMENT <= max_allocation
            })
            && family.iter().zip(&parts).all(|(node, part)| {
                reads[&node.outputs[0].tensor].iter().all(|read| compose(read, part).is_some())
            })
    });
    let mut families: HashMap<TensorId, Vec<Node>> =
        families.into_iter().map(|family| (family[0].outputs[0].tensor, family)).collect();
    let mut parts: HashMap<TensorId, View> = HashMap::new();
    program.rewrite(|program, mut node| {
        let output = node.outputs[0].tensor;
        if let Some(family) = families.remove(&output)
            && let Some(merged) = merged(program, &family)
        {
            for (sibling, part) in family.iter().zip(joint_output(&family).1) {
                parts.insert(sibling.outputs[0].tensor, merged.outputs[0].with(part));
            }
            node = merged;
        } else if parts.contains_key(&output) {
            return;
        }
        node.reads_mut().for_each(|view| redirect(view, &parts));
        program.push(node);
    });
}

/// Products that differ only in constants that vary by column, in order.
fn sibling_families(program: &Program) -> Vec<Vec<Node>> {
    let (mut families, mut open) = (Vec::<Vec<Node>>::new(), HashMap::new());
    let is_plain = |node: &&Node| matches!(&node.op, Op::Gemm(gemm) if !gemm.is_fused());
    for node in program.nodes.iter().filter(is_plain) {
        let (Some(epilogue), output) = (&node.epilogue, &node.outputs[0]) else { continue };
        let by_column = |term: &Term| match *term {
            Term::Input(input) => {
                output.layout.shape[0] == 1 || epilogue.views[input].layout.strides[0] == 0
            }
            Term::Position(_) | Term::Lookup { .. } => false,
            _ => true,
        };
        if output.layout.rank() == 2
            && program.is_whole(output)
            && !program.tensors[output.tensor].pinned
            && node.reads().skip(1).all(|view| program.constant_of(view.tensor).is_some())
            && epilogue.terms.iter().all(by_column)
        {
            let types: Vec<_> =
                node.reads().chain([output]).map(|view| view.layout.dtype).collect();
            let family = open
                .entry((&node.op, &node.operands[0], &epilogue.terms, types))
                .or_insert(usize::MAX);
            if families.get(*family).is_none_or(|family| family.len() == MAX_MERGED) {
                *family = families.len();
                families.push(Vec::new());
            }
            families[*family].push(node.clone());
        }
    }
    families
}

/// The layout of the merged result, and of each product's columns in it.
fn joint_output(family: &[Node]) -> (Layout, Vec<Layout>) {
    let widths = family.iter().map(|node| node.outputs[0].layout.shape[1]);
    let first = &family[0].outputs[0].layout;
    let whole = Layout::contiguous(first.dtype, &[first.shape[0], widths.clone().sum()]);
    let parts = widths.scan(0, |end, width| {
        Some(whole.sliced(1, std::mem::replace(end, *end + width), width, 1))
    });
    (whole.clone(), parts.collect())
}

fn merged(program: &mut Program, family: &[Node]) -> Option<Node> {
    let mut node = family[0].clone();
    for (place, view) in node.reads_mut().enumerate().skip(1) {
        let views: Vec<&View> =
            family.iter().filter_map(|sibling| sibling.reads().nth(place)).collect();
        *view = side_by_side(program, &views, view.layout.dtype)?;
    }
    let (whole, _) = joint_output(family);
    node.outputs = vec![program.result(whole.dtype, &whole.shape)];
    node.name = family.iter().map(|sibling| &*sibling.name).collect::<Vec<_>>().join(" + ").into();
    Some(node)
}
