//! Weights in the 4-bit floats of bitsandbytes.

use zelith_graph::{Array, BinaryOp, DType, Graph, Value};

use crate::error::{Result, refuse, require};
use crate::node::Node;
use crate::operators::row::{Operator, one};

pub const OPERATORS: &[Operator] = &[one("MatMulBnb4", 1, matmul)];

/// The magnitudes of FP4, in twelfths. A code's top bit is its sign.
const FP4_TWELFTHS: [f32; 8] = [0.0, 0.0625, 8.0, 12.0, 4.0, 6.0, 2.0, 3.0];

/// NF4: quantiles of the normal distribution.
const NF4: [f32; 16] = [
    -1.0,
    -0.696_192_8,
    -0.525_073_05,
    -0.394_917_5,
    -0.284_441_38,
    -0.184_773_43,
    -0.091_050_036,
    0.0,
    0.079_580_3,
    0.160_930_2,
    0.246_112_3,
    0.337_915_24,
    0.440_709_83,
    0.562_617,
    0.722_956_84,
    1.0,
];

/// No block format has such values, and blocks may span rows, so a step expands the weights.
fn matmul(g: &Graph, n: &Node) -> Result<Value> {
    require!(n.flag("transB", true), "transB = 0, which only training uses, is not supported");
    let [x, bytes, scales] = n.inputs()?;
    let [depth, columns, block] = ["K", "N", "block_size"].map(|name| n.size(name, None));
    let (shape, block) = ([columns?, depth?], block?);
    let count = shape[0].saturating_mul(shape[1]);
    require!(
        (bytes.dtype(), bytes.elements()) == (DType::U8, count.div_ceil(2))
            && scales.elements() == count.div_ceil(block),
        "{} {:?} with the scales {:?} are not {shape:?} codes in blocks of {block}",
        bytes.dtype(),
        bytes.shape(),
        scales.shape()
    );
    let values = match n.int("quant_type").unwrap_or(1) {
        0 => [12.0, -12.0].map(|whole| FP4_TWELFTHS.map(|part| part / whole)).concat(),
        1 => NF4.to_vec(),
        other => refuse!("its quant_type cannot be {other}"),
    };
    let values = g.constant(Array::from_vec(&[16], values)?)?;
    let (bytes, scales) =
        (g.reshape(bytes, &[bytes.elements()])?, g.reshape(scales, &[scales.elements()])?);
    let weights = g.map(x.dtype(), &shape, |at| {
        let place = at.position(0) * shape[1] + at.position(1);
        let byte = at.lookup(&bytes, &[place / 2]).cast(DType::I32);
        // The earlier code is in the high half.
        let code = (place & 1).equal(0).select(byte.binary(BinaryOp::ShiftRight, 4), byte & 15);
        at.lookup(&values, &[code]) * at.lookup(&scales, &[place / block])
    })?;
    g.linear(x, &weights, None)
}
