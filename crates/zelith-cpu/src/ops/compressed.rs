//! Expands sparse and quantized weights, a block at a time.

use std::ops::Range;

use multiversion::multiversion;
use zelith_ops::Weights;

use crate::formula::Operands;
use crate::lanes::{Lane, Real};
use crate::matrix::submatrix;
use crate::storage::Source;

/// How many rows are expanded at once: a multiple of 8, so that blocks start on whole bytes.
pub(super) const EXPANDED_ROWS: usize = 128;

/// The rows of an input that describe `rows` of the weights, `per_row` in each.
fn read<T: Lane>(
    operands: &Operands,
    input: usize,
    batch: usize,
    (rows, columns): Block,
    per_row: usize,
) -> Vec<T> {
    let rows = rows.start / per_row..rows.end.div_ceil(per_row);
    Source::new(
        &submatrix(&operands.layouts[input], batch, &rows, columns),
        operands.buffers[input],
    )
    .to_vec()
}

/// Rows and columns of the weights.
type Block<'a> = (&'a Range<usize>, &'a Range<usize>);

/// Leaves a block of the weights in `out`, row-major.
pub(super) fn expand<T: Real>(
    weights: Weights,
    operands: &Operands,
    batch: usize,
    block: Block,
    out: &mut Vec<T>,
) {
    let (rows, width) = (block.0, block.1.len());
    out.resize(rows.len() * width, T::zero());
    if let Weights::Quantized { bits, group } = weights {
        let per_byte = 8 / bits;
        let codes: Vec<i32> = read(operands, 1, batch, block, per_byte);
        let scales: Vec<T> = read(operands, 2, batch, block, group);
        for (row, out) in out.chunks_mut(width).enumerate() {
            let scales = &scales[((rows.start + row) / group - rows.start / group) * width..];
            dequantize(&codes[row / per_byte * width..], row % per_byte * bits, bits, scales, out);
        }
    } else {
        let values: Vec<T> = read(operands, 1, batch, block, 2);
        let places: Vec<i32> = read(operands, 2, batch, block, 8);
        out.fill(T::zero());
        for (row, values) in values.chunks(width).enumerate() {
            for (column, (&value, places)) in
                values.iter().zip(&places[row / 4 * width..]).enumerate()
            {
                let place = (places >> (2 * (row % 4))) as usize % 4;
                out[(row / 2 * 4 + place) * width + column] = value;
            }
        }
    }
}

#[multiversion(targets("x86_64+avx2"))]
fn dequantize<T: Real>(codes: &[i32], shift: usize, bits: usize, scales: &[T], out: &mut [T]) {
    let (mask, zero) = ((1 << bits) - 1, 1 << (bits - 1));
    for ((out, code), &scale) in out.iter_mut().zip(codes).zip(scales) {
        *out = T::of(f64::from(((code >> shift) & mask) - zero)) * scale;
    }
}
