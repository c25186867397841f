//! A 1 × 1 convolution is a matrix product of its pixels and its filters.

use zelith_ops::{ConvAxis, Expr, Gemm, Layout, Op};

use super::channels_last;
use crate::program::{Node, Program};

/// Runs after fusion, because a convolution's axes suit more epilogues than a matrix's do.
pub(in crate::passes) fn lower_pointwise(program: &mut Program) {
    for node in &mut program.nodes {
        if let Some(product) = as_product(node) {
            *node = product;
        }
    }
}

fn as_product(node: &Node) -> Option<Node> {
    let (Op::Conv(conv), [images, filters]) = (&node.op, &node.operands[..]) else { return None };
    let (output, epilogue) = (&node.outputs[0], node.epilogue.as_ref()?);
    let (shape, channels) = (&output.layout.shape, images.layout.shape[1]);
    let is_plain = |axis: &ConvAxis| ConvAxis { dilation: 1, ..*axis } == ConvAxis::PLAIN;
    // With one channel it would be an outer product, which keeps its precision.
    let is_pointwise = conv.groups == 1
        && channels > 1
        && conv.axes.iter().all(is_plain)
        && filters.layout.shape[2..].iter().all(|&taps| taps == 1)
        && images.layout.shape[2..] == shape[2..];
    if !is_pointwise {
        return None;
    }
    let (order, pixels) = (channels_last(shape.len()), shape[2..].iter().product::<usize>());
    // One matrix if strides allow, else one for each image.
    [vec![shape[0] * pixels], vec![shape[0], pixels]].into_iter().find_map(|rows| {
        let matrix = |layout: &Layout| {
            layout.permuted(&order).reshaped(&[&rows[..], &[layout.shape[1]]].concat())
        };
        let right = [&rows[..rows.len() - 1], &[channels, shape[1]]].concat();
        let right = filters.layout.permuted(&[1, 0]).broadcast(&right)?;
        Some(Node {
            op: Op::Gemm(Gemm::new(Expr::default())),
            operands: vec![images.with(matrix(&images.layout)?), filters.with(right)],
            epilogue: Some(epilogue.moved(shape, matrix)?),
            outputs: vec![output.with(matrix(&output.layout)?)],
            ..node.clone()
        })
    })
}
