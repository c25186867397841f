//! The sums of one sub-group of a pair. A lane has those of two held lines.
//!
//! Each of the pair reads eight of every 16 staged lines, and an instruction takes four from each.
//! So the two cells of those 16 have lines 0–3 and 8–11, and lines 4–7 and 12–15.

use zelith_ir::{Element, Pointer, Value, Variable};
use zelith_ops::DType;

use super::held::{Scaling, Step};
use super::{FRAGMENT_BYTES, FRAGMENTS, HELD_LINES, LANES, Pairing};
use crate::matrix::engine::{LEFT, format};
use crate::matrix::local::Tile;
use crate::matrix::sink::{Pieces, Writer};
use crate::recorder::{Index, Recorder};

/// The staged lines that a pair reads together.
const BLOCK: usize = 16;
/// Those that each of the pair gives to one instruction.
const QUARTER: usize = BLOCK / 4;

/// For each fragment along the depth, where this lane's share of each block is.
pub(super) type Addresses<'k> = Vec<Vec<Pointer<'k>>>;

pub(super) struct PairedSums<'k> {
    k: &'k Recorder,
    held: usize,
    /// The held and staged operands' types.
    dtypes: [DType; 2],
    /// For each eight held lines, two cells for each block.
    cells: Vec<Vec<Variable<'k>>>,
}

/// The rows and columns in which the sums pass through local memory.
pub(super) fn piece(held: usize) -> [usize; 2] {
    if held == LEFT { [LANES, BLOCK] } else { [BLOCK / 2, HELD_LINES] }
}

impl<'k> PairedSums<'k> {
    pub fn new(k: &'k Recorder, pairing: &Pairing, dtypes: [DType; 2], element: Element) -> Self {
        let zero = k.integer(element, 0).splat(BLOCK / 2);
        let cells = |_| (0..2 * pairing.staged_lines / BLOCK).map(|_| k.variable(zero)).collect();
        Self { k, held: pairing.held, dtypes, cells: (0..HELD_LINES / LANES).map(cells).collect() }
    }

    fn blocks(&self) -> usize {
        self.cells[0].len() / 2
    }

    /// Of the pair's lines, which start at the corner of `staged`.
    pub fn addresses(&self, staged: Tile<'k, '_>) -> Addresses<'k> {
        let first = (self.k.subgroup_id() & 1) * (BLOCK / 2);
        let mine = staged.from([first, self.k.fixed(0)]).pinned();
        let blocks = |fragment: usize| {
            let depth = fragment * FRAGMENT_BYTES / self.dtypes[1].size();
            let share = |block: usize| mine.share([BLOCK * block, depth], FRAGMENT_BYTES);
            (0..self.blocks()).map(|block| share(block).cast_to(Element::U32)).collect()
        };
        (0..FRAGMENTS).map(blocks).collect()
    }

    pub fn add(&self, held: &Step<'k>, staged: &Addresses<'k>) {
        let quarters = |blocks: &Vec<Pointer<'k>>| -> Vec<Value<'k>> {
            let words = blocks.iter().flat_map(|block| block.load_vector(BLOCK / 2).components());
            Vec::from_iter(words).chunks(QUARTER).map(|words| self.k.vector(words)).collect()
        };
        if let Some(scaling) = &held.scaling {
            let quarters: Vec<_> = staged.iter().map(quarters).collect();
            return self.add_scaled(&held.fragments, &quarters, scaling);
        }
        for (fragment, blocks) in staged.iter().enumerate() {
            let quarters = quarters(blocks);
            // Consecutive instructions that share the held operand issue back to back.
            for (cells, line) in self.cells.iter().zip(&held.fragments) {
                for (cell, &quarter) in cells.iter().zip(&quarters) {
                    cell.update(|sums| self.product(quarter, line[fragment], sums));
                }
            }
        }
    }

    /// Multiplies by bare codes, and scales the sums.
    fn add_scaled(
        &self,
        lines: &[Vec<Value<'k>>],
        quarters: &[Vec<Value<'k>>],
        &Scaling { biased, zeros, ref factors }: &Scaling<'k>,
    ) {
        for cell in 0..self.cells[0].len() {
            let whole_step = |line: &[Value<'k>], start| {
                let fragments = quarters.iter().zip(line);
                fragments
                    .fold(start, |sums, (quarters, &line)| self.product(quarters[cell], line, sums))
            };
            let nothing = self.k.constant(0.0f32).dynamic().splat(BLOCK / 2);
            let start = whole_step(&[zeros; FRAGMENTS], nothing);
            for ((cells, line), &factors) in self.cells.iter().zip(lines).zip(factors) {
                let unscaled = whole_step(line, start);
                cells[cell].update(|sums| biased.add_scaled(sums, [unscaled, start], factors));
            }
        }
    }

    fn product(&self, quarter: Value<'k>, line: Value<'k>, sums: Value<'k>) -> Value<'k> {
        let formats = [self.dtypes[1], self.dtypes[0]].map(format);
        self.k.split_multiply_accumulate(formats, quarter, line, sums)
    }

    /// The sums of one of this lane's lines with a block's, in order.
    fn block(&self, line: usize, block: usize) -> Vec<Value<'k>> {
        let [even, odd] = [0, 1].map(|i| self.cells[line][2 * block + i].get().components());
        [&even[..QUARTER], &odd[..QUARTER], &even[QUARTER..], &odd[QUARTER..]].concat()
    }

    /// Where rows are held, finishes the sums where they are. The first is at `origin`.
    pub fn write_rows(&self, writer: &Writer<'k>, origin: [Index<'k>; 2]) {
        for block in 0..self.blocks() {
            let first = origin[1] + block * BLOCK;
            // The branch also keeps Intel's compiler from starting on all cells at once, for which
            // it has no registers.
            self.k.when(first.less(writer.size[1]), || {
                let mut runs = Vec::new();
                for line in 0..self.cells.len() {
                    let row = origin[0] + self.k.lane() + line * LANES;
                    for (i, sums) in self.block(line, block).chunks(writer.widest).enumerate() {
                        runs.push(([row, first + i * writer.widest], sums.to_vec()));
                    }
                }
                writer.write(&runs);
            });
        }
    }

    pub fn pieces(&self) -> Pieces<'_, 'k> {
        let (k, size, lines) = (self.k, piece(self.held), self.cells.len());
        if self.held == LEFT {
            let spill = move |[line, block]: [usize; 2], to: Pointer<'k>, pitch: usize| {
                let mine = to.at(k.lane() * pitch);
                for (i, sums) in self.block(line, block).chunks(QUARTER).enumerate() {
                    mine.at(i * QUARTER).store(k.vector(sums));
                }
            };
            return Pieces { size, count: [lines, self.blocks()], spill: Box::new(spill) };
        }
        let spill = move |[half, _]: [usize; 2], to: Pointer<'k>, pitch: usize| {
            let mine = to.at(k.lane());
            for line in 0..lines {
                let sums = self.block(line, half / 2);
                for (row, &sum) in sums[half % 2 * size[0]..][..size[0]].iter().enumerate() {
                    mine.at(row * pitch + line * LANES).store(sum);
                }
            }
        };
        Pieces { size, count: [2 * self.blocks(), 1], spill: Box::new(spill) }
    }
}
