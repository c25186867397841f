//! Keeps a convolutional network's activations channels-last, from its first layer to its last.
//!
//! Shapes stay as they are, and only the order in memory changes. A convolution writes its channels
//! innermost, and a map, reduction or norm that reads such a tensor walks it in that order and
//! writes its own result likewise. Readers get other strides. Where strides cannot say what a reader
//! wants, as when it flattens the images, it reads a row-major copy.
//!
//! A graph's only convolution stays row-major if it is plain, dense and in `f32`. Its arithmetic
//! then hides the gathering, and the copies would not pay.

mod convolution;
mod follow;
mod pointwise;
mod statistics;
mod transposed;

use std::collections::HashMap;

use zelith_ops::{Layout, Op};

pub(super) use pointwise::lower_pointwise;

use super::compose::redirect;
use crate::Precision;
use crate::axes::inverse;
use crate::formula::Formula;
use crate::program::{Node, Program};
use crate::view::{TensorId, View};

#[derive(Default)]
struct Pass {
    /// For a row-major tensor, the view that shows the same values in their new place.
    moved: HashMap<TensorId, View>,
    /// For a channels-last tensor, how many channels it has.
    channels: HashMap<TensorId, usize>,
}

/// Leaves copies that nothing reads for dead-code removal. Gives whether it changed anything.
pub(super) fn arrange(
    program: &mut Program,
    results: &mut [View],
    precision: Option<Precision>,
) -> bool {
    let convolutions = program.nodes.iter().filter(|node| matches!(node.op, Op::Conv(_)));
    match convolutions.take(2).collect::<Vec<_>>()[..] {
        [] => return false,
        [only] if !convolution::repays_copies(only, precision) => return false,
        _ => {}
    }
    let mut pass = Pass::default();
    program.rewrite(|program, node| pass.visit(program, node));
    results.iter_mut().for_each(|view| redirect(view, &pass.moved));
    true
}

impl Pass {
    fn visit(&mut self, program: &mut Program, mut node: Node) {
        node.reads_mut().for_each(|view| redirect(view, &self.moved));
        match node.op {
            _ if node.reads().any(|view| view.layout.elements() == 0) => program.push(node),
            Op::Conv(_) => self.convolution(program, node),
            Op::Map(_) | Op::Reduce(_) | Op::Normalize(_) => self.follow(program, node),
            _ => program.push(node),
        }
    }

    /// Pushes `node`, which computes the row-major `result` with its axes in the `order` given.
    /// `write` turns that tensor into the node's own output.
    fn push_moved(
        &mut self,
        program: &mut Program,
        mut node: Node,
        (order, channels): (&[usize], usize),
        write: impl FnOnce(&View) -> View,
    ) {
        let result = node.outputs[0].clone();
        let permuted = result.layout.permuted(order);
        let stays = permuted.is_contiguous();
        let stored = if stays {
            result.with(Layout::contiguous(permuted.dtype, &permuted.shape))
        } else {
            program.result(permuted.dtype, &permuted.shape)
        };
        let name = node.name.clone();
        node.outputs = vec![write(&stored)];
        program.push(node);
        self.channels.insert(stored.tensor, channels);
        if !stays {
            let moved = stored.with(stored.layout.permuted(&inverse(order)));
            self.moved.insert(result.tensor, moved.clone());
            program.push(Node { outputs: vec![result], ..Node::map(name, Formula::of(moved)) });
        }
    }
}

/// The axes `[n, .., c]` of a tensor `[n, c, ..]`.
fn channels_last(rank: usize) -> Vec<usize> {
    [0].into_iter().chain(2..rank).chain([1]).collect()
}
