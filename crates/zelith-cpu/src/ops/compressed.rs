//! Expands sparse and quantized weights, a block at a time.

use std::ops::Range;

use multiversion::multiversion;
use zelith_ops::Weights;

use crate::formula::Operands;
use crate::lanes::{Lane, Real};
use crate::matrix::{Matrix, submatrix};
use crate::storage::Source;

/// How many rows are expanded at once: a multiple of [`LEAST_GROUP`].
pub(super) const EXPANDED_ROWS: usize = 128;

/// Every group of quantized weights is a multiple of this.
pub(super) const LEAST_GROUP: usize = 32;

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

/// A block of the weights, which is left in `out`.
pub(super) fn expand<'a, T: Real>(
    weights: Weights,
    operands: &Operands,
    batch: usize,
    block: Block,
    out: &'a mut Vec<T>,
) -> Matrix<'a, T> {
    let (rows, width) = (block.0, block.1.len());
    out.resize(rows.len() * width, T::zero());
    if let Weights::Quantized { bits, group } = weights {
        if operands.layouts[1].strides.iter().rev().nth(1) == Some(&1) {
            expand_columns([bits, group], operands, batch, block, out);
            return Matrix::row_major(out, width, rows.len()).transposed();
        }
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
    Matrix::row_major(out, rows.len(), width)
}

/// Expands codes whose columns are contiguous, and leaves them so.
#[multiversion(targets("x86_64+avx2"))]
fn expand_columns<T: Real>(
    format: [usize; 2],
    operands: &Operands,
    batch: usize,
    block: Block,
    out: &mut [T],
) {
    let ([bits, group], (rows, columns)) = (format, block);
    let bytes = rows.start * bits / 8..rows.end * bits / 8;
    let codes = submatrix(&operands.layouts[1], batch, &bytes, columns);
    let scales: Vec<T> = read(operands, 2, batch, block, group);
    let runs = (rows.start..rows.end).step_by(LEAST_GROUP).enumerate();
    for (run, first) in runs {
        let scales = &scales[(first / group - rows.start / group) * columns.len()..];
        for (column, (out, &scale)) in out.chunks_exact_mut(rows.len()).zip(scales).enumerate() {
            let start = codes.offset.wrapping_add_signed(column as isize * codes.strides[1]);
            let bytes = &operands.buffers[1][start + run * LEAST_GROUP * bits / 8..];
            let mut centred = [0i8; LEAST_GROUP];
            if bits == 8 {
                for (centred, &byte) in centred.iter_mut().zip(&bytes[..LEAST_GROUP]) {
                    *centred = byte.wrapping_sub(128) as i8;
                }
            } else {
                for (pair, &byte) in
                    centred.as_chunks_mut().0.iter_mut().zip(&bytes[..LEAST_GROUP / 2])
                {
                    *pair = [(byte & 15) as i8 - 8, (byte >> 4) as i8 - 8];
                }
            }
            for (out, code) in out[run * LEAST_GROUP..][..LEAST_GROUP].iter_mut().zip(centred) {
                *out = T::of(f64::from(code)) * scale;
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
