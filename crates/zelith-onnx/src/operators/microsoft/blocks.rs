//! Weights whose codes share a scale and a zero point in blocks.

use zelith_graph::{DType, Graph, PadMode, Value};

use crate::error::{Result, refuse, require};
use crate::narrow::NarrowType;
use crate::node::Node;
use crate::operators::operands::plus;
use crate::operators::quantize;
use crate::operators::row::{Operator, one};
use crate::packed::{Packed, Stored};
use crate::quantized::{Quantized, Zero};

pub const OPERATORS: &[Operator] = &[
    // The quantizer writes these two for types that the model's own opset lacks.
    one("DequantizeLinear", 1, quantize::dequantize),
    one("QuantizeLinear", 1, quantize::quantize),
    one("GatherBlockQuantized", 1, gather),
    one("MatMulNBits", 1, matmul),
];

/// The type of codes that are packed into `u8`.
fn code_type(n: &Node) -> Result<NarrowType> {
    match n.size("bits", Some(4))? {
        bits @ (2 | 4 | 8) => Ok(NarrowType { bits, signed: false }),
        bits => refuse!("codes of {bits} bits are not supported"),
    }
}

fn matmul(g: &Graph, n: &Node) -> Result<Value> {
    require!(!n.flag("weight_prepacked", false), "weights packed for CUDA are not supported");
    let ([x, bytes, scales], kind) = (n.inputs()?, code_type(n)?);
    let [depth, columns, block] = ["K", "N", "block_size"].map(|name| n.size(name, None));
    let (depth, columns, block) = (depth?, columns?, block?);
    require!(block.is_multiple_of(16), "its block_size must be a multiple of 16, not {block}");
    require!(x.shape().last() == Some(&depth), "its K is {depth}, but it is given {:?}", x.shape());

    let blocks = depth.div_ceil(block);
    let (shape, groups) = ([columns, blocks * block], [columns, blocks]);
    let zero = match n.optional(3) {
        None => Zero::Uniform(kind.middle()),
        Some(zeros) if zeros.dtype().is_float() => {
            Zero::Table(Stored::Plain(g.reshape(zeros, &groups)?))
        }
        Some(zeros) => Zero::Table(Stored::Packed(Packed::by_rows(g, zeros, kind, &groups)?)),
    };
    let weights = Quantized {
        codes: Stored::Packed(Packed::by_rows(g, bytes, kind, &shape)?),
        scale: g.reshape(scales, &groups)?,
        zero,
        spans: vec![1, block],
    };
    let y = match n.optional(4) {
        Some(order) => g.matmul(x, &reordered(g, &weights, order, depth)?)?,
        None => {
            // The last block is stored whole, so zeros meet what fills it.
            let mut amounts = vec![(0, 0); x.rank()];
            amounts[x.rank() - 1].1 = (shape[1] - depth) as isize;
            let bytes = g.reshape(bytes, &[columns, shape[1] / kind.per_byte()])?;
            weights.linear(g, &g.pad(x, &amounts, PadMode::Zero)?, &bytes)?
        }
    };
    plus(g, &y, n.optional(5))
}

/// The weights `[depth, columns]` as floats, where `order` names the block of each row.
fn reordered(g: &Graph, weights: &Quantized, order: &Value, depth: usize) -> Result<Value> {
    let (columns, blocks) = (weights.scale.shape()[0], weights.scale.shape()[1]);
    let order = g.reshape(&g.slice(order, 0, 0..depth)?, &[depth, 1])?;
    g.map(weights.scale.dtype(), &[depth, columns], |at| {
        let (row, column) = (at.position(0), at.position(1));
        weights.in_group(at, &[column, row], &[column, at.read(&order).checked_index(blocks)])
    })
}

fn gather(g: &Graph, n: &Node) -> Result<Value> {
    let [data, indices, scale] = n.inputs()?;
    let axis = data.axis(n.int("quantize_axis").unwrap_or(1) as isize)?;
    let (codes, zero) = if data.dtype() == DType::U8 && n.held_type(0).is_none() {
        let (kind, mut shape) = (code_type(n)?, data.shape().to_vec());
        shape[data.rank() - 1] *= kind.per_byte();
        let zero = match n.optional(3) {
            Some(zeros) => {
                Zero::Table(Stored::Packed(Packed::by_rows(g, zeros, kind, scale.shape())?))
            }
            None => Zero::Uniform(kind.middle()),
        };
        (Stored::Packed(Packed::by_rows(g, data, kind, &shape)?), zero)
    } else {
        let zero = match n.optional(3) {
            Some(_) => Zero::Table(n.stored_input(3)?.reshaped(g, scale.shape())?),
            None => Zero::Uniform(0),
        };
        (n.stored_input(0)?, zero)
    };

    let (mut spans, mut groups) = (vec![1; data.rank()], codes.shape().to_vec());
    spans[axis] = match n.int("block_size") {
        Some(0) => groups[axis].max(1),
        _ => n.size("block_size", Some(128))?,
    };
    groups[axis] = groups[axis].div_ceil(spans[axis]);
    let fits =
        |other| scale.shape()[other] == groups[other] || other != axis && scale.shape()[other] == 1;
    require!(
        scale.rank() == data.rank() && (0..data.rank()).all(fits),
        "it needs {groups:?} scales, not {:?}",
        scale.shape()
    );
    let table = Quantized { codes, scale: scale.clone(), zero, spans };
    let along = data.axis(n.int("gather_axis").unwrap_or(0) as isize)?;
    table.gather_or_zeros(g, indices, along)
}
