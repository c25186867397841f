//! Lays out a convolution's images, filters and result.

use std::sync::Arc;

use zelith_ops::{BinaryOp, MAX_ELEMENTS, Op, Term, Terms};

use super::{Pass, channels_last, transposed};
use crate::Precision;
use crate::axes::inverse;
use crate::formula::Formula;
use crate::precision::operand_type;
use crate::program::{Node, Program};
use crate::view::View;

/// Whether a graph's only convolution gains more than transposing its images and result costs.
///
/// A dense one in `f32` does not: its arithmetic hides the gathering of row-major images.
pub(super) fn repays_copies(node: &Node, precision: Option<Precision>) -> bool {
    let (Op::Conv(conv), images) = (&node.op, &node.operands[0].layout) else { return false };
    operand_type(precision, images.dtype).size() < 4
        || conv.groups > 1
        || images.strides[1] == 1
        || conv.axes.iter().any(|axis| axis.input_dilation > 1)
}

impl Pass {
    pub(super) fn convolution(&mut self, program: &mut Program, mut node: Node) {
        let Op::Conv(conv) = &node.op else { return };
        if let Some(phases) = transposed::phases(conv, &node) {
            return self.in_phases(program, &node, &phases);
        }
        let (images, filters) = (node.operands[0].clone(), node.operands[1].clone());
        let (rank, mut channels) = (images.layout.rank(), images.layout.shape[1]);
        let order = channels_last(rank);
        if channels > 1 && images.layout.strides[1] != 1 {
            // Since the images are copied anyway, three channels become a whole vector.
            let padded = channels.next_multiple_of(if channels < 8 { 4 } else { 8 });
            let fits = |view: &View| view.layout.elements() / channels * padded <= MAX_ELEMENTS;
            if conv.groups == 1 && channels % 2 == 1 && fits(&images) && fits(&filters) {
                channels = padded;
            }
            node.operands[0] = copy(program, &node.name, &images, &order, channels);
        }
        // `[tap.., channel, filter]` is the row-major right operand of the product.
        let by_tap: Vec<usize> = (2..rank).chain([1, 0]).collect();
        node.operands[1] = copy(program, &node.name, &filters, &by_tap, channels / conv.groups);
        let filters = filters.layout.shape[0];
        self.push_moved(program, node, (&order, filters), |stored| {
            stored.with(stored.layout.permuted(&inverse(&order)))
        });
    }
}

/// `view` with its axes stored in `order`, and with zeros to make axis 1 `channels` long.
fn copy(
    program: &mut Program,
    name: &Arc<str>,
    view: &View,
    order: &[usize],
    channels: usize,
) -> View {
    let (permuted, back) = (view.with(view.layout.permuted(order)), inverse(order));
    let (mut shape, len) = (permuted.layout.shape.clone(), view.layout.shape[1]);
    if channels == len && permuted.layout.is_contiguous() {
        return view.clone();
    }
    shape[back[1]] = channels;
    let mut value = Formula::default();
    if channels == len {
        value.read(permuted);
    } else {
        let at: Vec<_> = (0..shape.len()).map(|axis| value.push(Term::Position(axis))).collect();
        let exists = value.with_integer(BinaryOp::Less, at[back[1]], len);
        let (element, zero) = (value.look_up(permuted, at), value.number(view.layout.dtype, 0.0));
        value.push(Term::Select(exists, element, zero));
    }
    let stored = program.push_map(name.clone(), value, view.layout.dtype, &shape);
    stored.with(stored.layout.permuted(&back))
}
