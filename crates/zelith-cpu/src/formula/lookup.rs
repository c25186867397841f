//! Lookups a row at a time, as in a pool, a resize, padding or a concatenation.
//!
//! One index varies along the row. The others give the row a base, and all come from tables.

use std::ops::Range;

use bytemuck::{cast_slice_mut, pod_collect_to_vec};
use zelith_ops::{DType, Layout, TermId};

use super::Preparation;
use crate::arithmetic::add_offsets;
use crate::lanes::{BLOCK, lane_of};
use crate::storage::{Run, Source, as_lanes, load_at, load_run, offsets_of};

/// Shorter rows are looked up an element at a time.
const LEAST_ROW: usize = 8;

/// The most rows that a block touches.
const MAX_ROWS: usize = BLOCK / LEAST_ROW + 2;

/// The offsets that the varying index adds along one row.
struct Columns {
    offsets: Vec<i32>,
    /// The columns around the middle whose offsets are evenly spaced. Padding clamps the others.
    even: Range<usize>,
    stride: isize,
}

impl Columns {
    fn new(offsets: &[i32]) -> Self {
        let step_after = |column: usize| offsets[column + 1] as isize - offsets[column] as isize;
        let (middle, last) = (offsets.len() / 2, offsets.len() - 1);
        let stride = step_after(middle);
        let start = (0..middle).rfind(|&column| step_after(column) != stride);
        let end = (middle..last).find(|&column| step_after(column) != stride);
        let even = start.map_or(0, |column| column + 1)..end.unwrap_or(last) + 1;
        let even = if even.len() * 2 < offsets.len() { 0..0 } else { even };
        Self { offsets: offsets.to_vec(), even, stride }
    }
}

pub(super) struct RowLookup<'a> {
    input: &'a Layout,
    bytes: &'a [u8],
    row_len: usize,
    /// For each index that is fixed along a row, the offset that it adds to each row.
    bases: Vec<Source<'a>>,
    patterns: Vec<Columns>,
    /// Its offsets say which of `patterns` each row has.
    pattern_numbers: Layout,
}

impl<'a> RowLookup<'a> {
    pub fn new(known: &mut Preparation<'_, 'a>, input: usize, indices: &[TermId]) -> Option<Self> {
        let (space, layout) = (known.space, &known.operands.layouts[input]);
        let row_axis = space.row_axis().filter(|&axis| space.shape[axis] >= LEAST_ROW)?;
        let (row_len, rows) = (space.shape[row_axis], space.only(!(1 << row_axis)));
        let along_row =
            indices.iter().filter(|id| known.dependence[id.index()] >> row_axis & 1 == 1);
        if along_row.count() != 1
            || indices.len() > known.tables_left
            || !indices.iter().all(|id| known.suits_table(id.index()))
        {
            return None;
        }
        let (mut bases, mut along_row) = (Vec::new(), None);
        for (axis, id) in indices.iter().enumerate() {
            let table: Vec<i32> = pod_collect_to_vec(&known.tabulate(id.index()));
            let (axes, mut offsets) = (known.dependence[id.index()], vec![0; table.len()]);
            add_offsets(&mut offsets, &table, layout.shape[axis], layout.strides[axis]);
            let places = rows.layout(DType::I32, &rows.table_strides(axes), 0);
            if axes >> row_axis & 1 == 1 {
                let patterns = offsets.chunks(row_len).map(Columns::new).collect();
                along_row = Some((patterns, places.coalesced()));
            } else if offsets.iter().any(|&offset| offset != 0) {
                bases.push(Source::owning(&places, pod_collect_to_vec(&offsets)));
            }
        }
        let (patterns, pattern_numbers) = along_row?;
        let bytes = known.operands.buffers[input];
        Some(Self { input: layout, bytes, row_len, bases, patterns, pattern_numbers })
    }

    /// Fills at most a block of lanes from the flat position `start` on, unless it returns them as
    /// they lie in the input.
    pub fn load(&self, start: usize, mut lanes: &mut [u8]) -> Option<&'a [u8]> {
        let (dtype, size) = (self.input.dtype, lane_of(self.input.dtype).size());
        let (first_row, first_column) = (start / self.row_len, start % self.row_len);
        let len = lanes.len() / size;
        let count = (first_column + len).div_ceil(self.row_len);
        let bases = &mut [self.input.offset as i32; MAX_ROWS][..count];
        let entries = &mut [0; MAX_ROWS][..count];
        for table in &self.bases {
            table.load(first_row, cast_slice_mut(entries));
            bases
                .iter_mut()
                .zip(&*entries)
                .for_each(|(base, more)| *base = base.wrapping_add(*more));
        }
        offsets_of(&self.pattern_numbers, first_row, entries);
        let rows = bases.iter().zip(entries.iter().map(|&number| &self.patterns[number as usize]));

        let origin = bases[0].wrapping_add(self.patterns[entries[0] as usize].offsets[0]) as usize;
        let is_contiguous = rows.clone().enumerate().all(|(row, (base, columns))| {
            (columns.stride, columns.even.len()) == (1, self.row_len)
                && base.wrapping_add(columns.offsets[0]) as usize == origin + row * self.row_len
        });
        if is_contiguous
            && let Some(lanes) = as_lanes(dtype, self.bytes, origin + first_column, len)
        {
            return Some(lanes);
        }

        let mut column = first_column;
        for (&base, Columns { offsets, even, stride }) in rows {
            let end = self.row_len.min(column + lanes.len() / size);
            let [from, to] = [even.start, even.end].map(|edge| edge.clamp(column, end));
            for (part, is_even) in [(column..from, false), (from..to, true), (to..end, false)] {
                if part.is_empty() {
                    continue;
                }
                let lanes = lanes.split_off_mut(..part.len() * size).unwrap_or_default();
                if is_even {
                    let offset = base.wrapping_add(offsets[part.start]) as usize;
                    let run = Run { positions: part, offset, stride: *stride };
                    load_run(dtype, self.bytes, &run, lanes);
                } else {
                    load_at(dtype, self.bytes, base, &offsets[part], lanes);
                }
            }
            column = 0;
        }
        None
    }
}
