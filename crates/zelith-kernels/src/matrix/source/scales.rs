//! The side tables of a block format, for a work-item that follows one line along the depth.

use zelith_ir::{Pointer, Value};
use zelith_ops::{DType, Format, TableType};

use super::BlockSource;
use super::blocks::{entry, line_factors};
use super::codes::Factors;
use crate::recorder::{Divisor, Index, Recorder, div_rem};

/// Reads the factors of several runs of codes at once, as neighbouring entries share a cache line.
pub(in crate::matrix) struct Scales<'k> {
    k: &'k Recorder,
    format: &'static Format,
    /// The runs of a step.
    runs: usize,
    /// Each table, with the start of this line in it.
    tables: Vec<(Table<'k>, Pointer<'k>)>,
}

#[derive(Clone, Copy)]
struct Table<'k> {
    entries: TableType,
    dtype: DType,
    stride: Index<'k>,
    span: Span<'k>,
    /// The entries of one load, and the last place at which such a load can start.
    width: usize,
    last: Index<'k>,
    /// The loads of a step, and the codes from each to the next.
    loads: usize,
    load_codes: usize,
}

/// How many codes share an entry.
#[derive(Clone, Copy)]
enum Span<'k> {
    /// A step holds a whole number of them.
    Short(usize),
    Any(Divisor<'k>),
}

impl<'k> Scales<'k> {
    /// One for each of `lines`, which are clamped. A step is `runs` runs of `run` codes, and both are
    /// powers of two. The codes of a run must lie in one group.
    pub fn of_lines(
        k: &'k Recorder,
        source: &BlockSource,
        batch: &[Index<'k>],
        lines: &[Index<'k>],
        [runs, run]: [usize; 2],
    ) -> Vec<Self> {
        let (format, step) = (source.blocks.format, runs * run);
        let mut all: Vec<Self> =
            lines.iter().map(|_| Self { k, format, runs, tables: Vec::new() }).collect();
        for (table, tensor) in format.tables.iter().zip(&source.tables) {
            let (view, depth_axis) = (k.reading(tensor), batch.len() + 1);
            let codes = source.blocks.group * table.groups;
            // The longest stretches of a step that never straddle two entries.
            let shared = (1 << codes.trailing_zeros()).min(step);
            let (span, width) = match shared == codes {
                true => (Span::Short(codes), tensor.widest_vector(depth_axis, step / codes)),
                false => (Span::Any(k.divisor(codes)), 1),
            };
            let table = Table {
                entries: table.entries,
                dtype: tensor.dtype(),
                stride: view.strides[depth_axis],
                span,
                width,
                last: k.size(tensor.shape()[depth_axis] - width),
                loads: step / (shared * width),
                load_codes: shared * width,
            };
            let last_line = k.size(tensor.shape()[batch.len()] - 1);
            for (scales, line) in all.iter_mut().zip(lines) {
                scales
                    .tables
                    .push((table, view.address(&[batch, &[line.min(last_line)]].concat())));
            }
        }
        all
    }

    /// The factors of each run of the step at `depth`. Runs past the end get those of earlier ones.
    pub fn read(&self, depth: Index<'k>) -> Vec<Factors<'k>> {
        let entries: Vec<_> =
            self.tables.iter().map(|(table, line)| table.read(*line, depth, self.runs)).collect();
        (0..self.runs).map(|run| line_factors(self.k, self.format, &entries, run)).collect()
    }
}

impl<'k> Table<'k> {
    /// An `f32` for each run.
    fn read(&self, line: Pointer<'k>, depth: Index<'k>, runs: usize) -> Vec<Value<'k>> {
        let mut entries = Vec::new();
        for load in 0..self.loads {
            let depth = depth + load * self.load_codes;
            let place = match self.span {
                Span::Short(codes) => div_rem(depth, codes).0,
                Span::Any(codes) => codes.div_rem(depth).0,
            };
            let stored = line.at(place.min(self.last) * self.stride).load_vector(self.width);
            entries.extend(stored.components().iter().map(|&x| entry(self.entries, self.dtype, x)));
        }
        (0..runs).map(|run| entries[run * entries.len() / runs]).collect()
    }
}
