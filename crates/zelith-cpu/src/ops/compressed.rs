//! Reads pieces of a product's right operand, or of keys or values, in any encoding.

use std::ops::Range;

use multiversion::multiversion;
use zelith_ops::{Blocks, CodeValues, Encoding, Factor, Format, Layout, OperandInputs, TableType};

use crate::Result;
use crate::allocation::try_resize;
use crate::formula::Operands;
use crate::lanes::Lane;
use crate::matrix::{Matrix, submatrix};
use crate::real::Real;
use crate::storage::Source;

/// How many rows are expanded at once: a multiple of [`LEAST_GROUP`].
pub(super) const EXPANDED_ROWS: usize = 128;

/// Every group of the formats that have loops of their own is a multiple of this.
pub(super) const LEAST_GROUP: usize = 32;

/// The bits of a code, for the two formats that have loops of their own.
pub(super) fn symmetric_bits(blocks: Blocks) -> Option<usize> {
    [Format::INT4, Format::INT8].contains(blocks.format).then(|| blocks.format.planes[0])
}

/// An operand as matrices whose rows run along the packed axis.
pub(super) struct Matrices<'a> {
    encoding: Encoding,
    parts: Vec<Layout>,
    buffers: &'a [&'a [u8]],
    /// The entries of the index, if it has one, clamped to the pool.
    pub index: Option<Vec<usize>>,
    counts: Option<Vec<i32>>,
}

/// Part of one stored matrix.
pub(super) struct Piece<'a> {
    /// Counted over all the leading axes.
    pub matrix: usize,
    /// Starts and ends with a whole byte of every plane, or with a whole four.
    pub rows: &'a Range<usize>,
    pub columns: &'a Range<usize>,
}

/// The entries of an operand's index, if it has one, clamped to the pool.
fn pool_index(inputs: &OperandInputs, operands: &Operands) -> Option<Vec<usize>> {
    let entries: Vec<i32> = operands.source(inputs.index?).to_vec();
    let last = operands.layouts[inputs.parts.start].shape[0] - 1;
    Some(entries.into_iter().map(|entry| (entry.max(0) as usize).min(last)).collect())
}

impl<'a> Matrices<'a> {
    pub fn new(inputs: &OperandInputs, operands: &'a Operands) -> Self {
        let parts = operands.layouts[inputs.parts.clone()].to_vec();
        let index = pool_index(inputs, operands);
        let counts = inputs.counts.map(|input| operands.source(input).to_vec());
        let buffers = &operands.buffers[inputs.parts.clone()];
        Self { encoding: inputs.operand.encoding, parts, buffers, index, counts }
    }

    /// Keys or values, with a column for each token.
    pub fn of_tokens(inputs: &OperandInputs, operands: &'a Operands) -> Self {
        let mut matrices = Self::new(inputs, operands);
        matrices.parts.iter_mut().for_each(|part| *part = part.permuted(&[0, 1, 3, 2]));
        matrices
    }

    /// The stored matrix that one product of a batch takes.
    pub fn matrix_of(&self, batch: usize) -> usize {
        self.index.as_ref().map_or(batch, |experts| experts[batch])
    }

    /// One product of a batch needs no more rows than these.
    pub fn rows_in_use(&self, batch: usize) -> usize {
        self.counts.as_ref().map_or(usize::MAX, |counts| counts[batch].max(0) as usize)
    }

    /// The shape of the first part.
    pub fn stored_shape(&self) -> &[usize] {
        &self.parts[0].shape
    }

    /// The piece where it lies, if the product can read it there, and else in `scratch`.
    pub fn read<'s, T: Real>(
        &'s self,
        piece: &Piece,
        scratch: &'s mut Vec<T>,
    ) -> Result<Matrix<'s, T>> {
        let (rows, width) = (piece.rows.len(), piece.columns.len());
        if self.encoding == Encoding::Dense {
            return Matrix::of(&self.layout(0, piece, 1), self.buffers[0], scratch);
        }
        try_resize(scratch, rows * width)?;
        if let Encoding::Blocks(blocks) = self.encoding {
            let has_contiguous_columns = self.parts[0].strides.iter().rev().nth(1) == Some(&1);
            if has_contiguous_columns && let Some(bits) = symmetric_bits(blocks) {
                expand_columns(self, bits, blocks.group, piece, scratch);
                return Ok(Matrix::row_major(scratch, width, rows).transposed());
            }
            expand_blocks(self, blocks, piece, scratch);
        } else {
            expand_sparse(self, piece, scratch);
        }
        Ok(Matrix::row_major(scratch, rows, width))
    }

    /// The rows of a part that describe `piece`, where each stands for `span` rows of it.
    fn layout(&self, part: usize, piece: &Piece, span: usize) -> Layout {
        let rows = piece.rows.start / span..piece.rows.end.div_ceil(span);
        submatrix(&self.parts[part], piece.matrix, &rows, piece.columns)
    }

    fn part<T: Lane>(&self, part: usize, piece: &Piece, span: usize) -> Rows<T> {
        let values = Source::new(&self.layout(part, piece, span), self.buffers[part]).to_vec();
        Rows { values, span, first: piece.rows.start / span, width: piece.columns.len() }
    }
}

/// What one part holds for a piece, in row-major order.
struct Rows<T> {
    values: Vec<T>,
    span: usize,
    /// The part's own number for the first row here.
    first: usize,
    width: usize,
}

impl<T> Rows<T> {
    /// The entries that describe this row of the matrix.
    fn describing(&self, row: usize) -> &[T] {
        &self.values[(row / self.span - self.first) * self.width..][..self.width]
    }
}

fn expand_sparse<T: Real>(operand: &Matrices, piece: &Piece, out: &mut [T]) {
    let (values, places) = (operand.part::<T>(0, piece, 2), operand.part::<i32>(1, piece, 8));
    out.fill(T::zero());
    // Each kept value stands for two rows, and has two bits of its byte of places.
    for row in piece.rows.clone().step_by(2) {
        let four = row / 4 * 4 - piece.rows.start;
        let kept = values.describing(row).iter().zip(places.describing(row));
        for (column, (&value, places)) in kept.enumerate() {
            let place = (places >> (row % 8)) as usize % 4;
            out[(four + place) * values.width + column] = value;
        }
    }
}

/// Expands any format, as its row describes it, in row-major order.
#[multiversion(targets("x86_64+avx2"))]
fn expand_blocks<T: Real>(operand: &Matrices, blocks: Blocks, piece: &Piece, out: &mut [T]) {
    let (Blocks { format, group }, width) = (blocks, piece.columns.len());
    let mut planes: Vec<Rows<i32>> = Vec::new();
    for (part, bits) in format.planes.iter().enumerate() {
        planes.push(operand.part(part, piece, 8 / bits));
    }
    let mut tables: Vec<Rows<T>> = Vec::new();
    for (place, table) in format.tables.iter().enumerate() {
        let mut rows: Rows<T> = operand.part(planes.len() + place, piece, group * table.groups);
        if table.entries == TableType::Exponent {
            rows.values.iter_mut().for_each(|entry| *entry = power_of_two(*entry));
        }
        tables.push(rows);
    }

    let (mut scales, mut offsets) = (vec![T::zero(); width], vec![T::zero(); width]);
    let mut codes = vec![0; width];
    for (row, out) in piece.rows.clone().zip(out.chunks_mut(width)) {
        if row == piece.rows.start || row.is_multiple_of(group) {
            evaluate(format.scale, &tables, row, &mut scales);
            if let Some(offset) = format.offset {
                evaluate(offset, &tables, row, &mut offsets);
            }
        }
        codes.fill(0);
        let mut bits_below = 0;
        for (plane, bits) in planes.iter().zip(format.planes) {
            let (shift, mask) = (row * bits % 8, (1 << bits) - 1);
            for (code, byte) in codes.iter_mut().zip(plane.describing(row)) {
                *code |= (byte >> shift & mask) << bits_below;
            }
            bits_below += bits;
        }
        match format.values {
            CodeValues::Minus(zero) => codes.iter_mut().for_each(|code| *code -= i32::from(zero)),
            CodeValues::Table(table) => {
                codes.iter_mut().for_each(|code| *code = table[*code as usize].into())
            }
        }
        for (((out, &value), &scale), &offset) in
            out.iter_mut().zip(&codes).zip(&scales).zip(&offsets)
        {
            *out = T::of(f64::from(value)) * scale + offset;
        }
    }
}

fn power_of_two<T: Real>(entry: T) -> T {
    T::of(TableType::power_of_two(entry.as_() as u8).into())
}

/// The scales or offsets of one row.
fn evaluate<T: Real>(factor: Factor, tables: &[Rows<T>], row: usize, out: &mut [T]) {
    out.fill(T::of(factor.constant.into()));
    for &table in factor.tables {
        for (out, &entry) in out.iter_mut().zip(tables[table].describing(row)) {
            *out *= entry;
        }
    }
}

/// Expands symmetric codes whose columns are contiguous, and leaves them so.
#[multiversion(targets("x86_64+avx2"))]
fn expand_columns<T: Real>(
    operand: &Matrices,
    bits: usize,
    group: usize,
    piece: &Piece,
    out: &mut [T],
) {
    let (codes, scales) = (operand.layout(0, piece, 8 / bits), operand.part::<T>(1, piece, group));
    for (run, first) in piece.rows.clone().step_by(LEAST_GROUP).enumerate() {
        let columns = out.chunks_exact_mut(piece.rows.len()).zip(scales.describing(first));
        for (column, (out, &scale)) in columns.enumerate() {
            let start = codes.offset.wrapping_add_signed(column as isize * codes.strides[1]);
            let bytes = &operand.buffers[0][start + run * LEAST_GROUP * bits / 8..];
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
