//! Two-dimensional buffers whose rows are padded.

use std::{fmt, ops::Range};

use bytemuck::Pod;

use super::Buffer;
use crate::{
    Context, Result,
    error::{invalid, require},
    kind::{self, Kind},
};

/// The alignment, and the least width, of a surface for 2D block loads.
const ROW_ALIGNMENT: usize = 64;

/// `rows` rows of `columns` elements, each starting `pitch` elements after the last.
pub struct PitchedBuffer<T, K = kind::Device> {
    buffer: Buffer<T, K>,
    rows: usize,
    columns: usize,
    pitch: usize,
}

impl<T: Pod, K: Kind> PitchedBuffer<T, K> {
    /// Reads `buffer` as a matrix. With `pitch == columns` it is a plain dense one.
    pub fn new(buffer: &Buffer<T, K>, rows: usize, columns: usize, pitch: usize) -> Result<Self> {
        require!(columns <= pitch, "rows of {columns} elements do not fit a pitch of {pitch}");
        let len = match rows {
            0 => 0,
            _ => (rows - 1).saturating_mul(pitch).saturating_add(columns),
        };
        let buffer = buffer.slice(..len)?;
        Ok(Self { buffer, rows, columns, pitch })
    }

    /// A handle to a rectangle within it.
    pub fn window(&self, rows: Range<usize>, columns: Range<usize>) -> Result<Self> {
        let within = |range: &Range<usize>, len| range.start < range.end && range.end <= len;
        require!(
            within(&rows, self.rows) && within(&columns, self.columns),
            "rows {rows:?} and columns {columns:?} are empty or outside a {}×{} matrix",
            self.rows,
            self.columns
        );
        let rest = self.buffer.slice(rows.start * self.pitch + columns.start..)?;
        Self::new(&rest, rows.len(), columns.len(), self.pitch)
    }

    /// The elements from the first to the last, padding included: the argument for a kernel.
    pub fn buffer(&self) -> &Buffer<T, K> {
        &self.buffer
    }

    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.rows
    }

    /// The number of elements in a row.
    pub fn columns(&self) -> usize {
        self.columns
    }

    /// The number of elements from the start of one row to the start of the next.
    pub fn pitch(&self) -> usize {
        self.pitch
    }
}

impl Context {
    /// Allocates a matrix in device memory whose rows start at multiples of 64 bytes, as 2D block
    /// loads need. Its values are unspecified.
    pub fn alloc_pitched<T: Pod>(&self, rows: usize, columns: usize) -> Result<PitchedBuffer<T>> {
        let step = ROW_ALIGNMENT >> size_of::<T>().trailing_zeros().min(ROW_ALIGNMENT.ilog2());
        let pitch = columns.max(1).checked_next_multiple_of(step);
        let (pitch, len) = pitch
            .and_then(|pitch| Some((pitch, pitch.checked_mul(rows)?)))
            .ok_or_else(|| invalid!("{rows}×{columns} exceeds the address space"))?;
        PitchedBuffer::new(&self.alloc_device(len)?, rows, columns, pitch)
    }
}

impl<T: Pod, K: Kind> fmt::Debug for PitchedBuffer<T, K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}×{} with pitch {} in {:?}", self.rows, self.columns, self.pitch, self.buffer)
    }
}
