//! Bringing a work-group's tiles into the cache some steps before they are loaded.
//!
//! Intel's compiler builds each prefetch message anew, so it pays to have few and large ones: a
//! sub-group takes a block of either operand, not a thin slice of both.

use zelith_ir::{Block, Surface, Variable};

use super::Streaming;
use super::matrix::{LINE_BYTES, MAX_HEIGHT, Matrix};
use super::operands::{Batches, Operands};
use crate::matrix::engine::{LEFT, RIGHT};
use crate::matrix::source::DEPTH;
use crate::recorder::{Index, Recorder, div_rem};

const STEPS_AHEAD: usize = 2;

/// One sub-group's share of the prefetching.
pub(super) struct Prefetcher<'k> {
    /// Each with the step of a turn at which it is due.
    blocks: Vec<(usize, MovingBlock<'k>)>,
}

/// A block that moves along the depth, a turn of the main loop at a time.
struct MovingBlock<'k> {
    surface: Surface<'k>,
    block: Block,
    at: [Variable<'k, i32>; 2],
    advance: [Index<'k>; 2],
}

impl MovingBlock<'_> {
    fn issue(&self) {
        self.surface.prefetch(self.block, self.at.map(Variable::get));
        self.at.iter().zip(self.advance).for_each(|(at, by)| at.update(|at| at + by));
    }
}

/// The rectangle of memory that holds one step of one operand's tile. Its columns are counted in
/// elements of the left operand, so that one message serves for both.
struct Region<'k> {
    surface: Surface<'k>,
    /// The row and column of the first step's.
    corner: [Index<'k>; 2],
    /// Its blocks down and across, and their size.
    blocks: [usize; 2],
    block: [usize; 2],
    /// From one step's corner to the next one's.
    step: [usize; 2],
    /// The same for a turn.
    turn: [Index<'k>; 2],
}

impl<'k> Region<'k> {
    /// The tile is `len` long from `origin` on, and `deep` elements of `matrix` deep.
    fn new(
        k: &'k Recorder,
        (matrix, surface): (&Matrix, Surface<'k>),
        origin: Index<'k>,
        [len, deep]: [usize; 2],
        unit: usize,
        steps: usize,
    ) -> Self {
        let (columns, none) = (|elements: usize| elements * matrix.size() / unit, k.fixed(0));
        let (corner, size, step) = match matrix.axis {
            DEPTH => ([origin, none], [len, columns(deep)], [0, columns(deep)]),
            _ => ([none, div_rem(origin, unit / matrix.size()).0], [deep, columns(len)], [deep, 0]),
        };
        let block = [MAX_HEIGHT, LINE_BYTES / unit];
        let blocks = [0, 1].map(|i| size[i].div_ceil(block[i]));
        let turn = step.map(|step| if step == 0 { none } else { k.size(steps * step) });
        Self { surface, corner, blocks, block, step, turn }
    }

    fn count(&self) -> usize {
        self.blocks[0] * self.blocks[1]
    }

    /// Where block `number` of a step lies.
    fn place(&self, step: Index<'k>, number: Index<'k>) -> [Index<'k>; 2] {
        let (across, down) = match self.blocks {
            [_, 1] => (number.kernel().constant(0), number),
            [down, _] => div_rem(number, down),
        };
        [0, 1].map(|i| self.corner[i] + step * self.step[i] + [down, across][i] * self.block[i])
    }
}

impl<'k> Prefetcher<'k> {
    /// Prefetches the first steps of the tile at `origin`, from `first_step` on.
    pub fn start(
        k: &'k Recorder,
        operands: &Operands,
        tiling: &Streaming,
        batches: &Batches<'k>,
        origin: [Index<'k>; 2],
        first_step: Index<'k>,
    ) -> Self {
        let unit = operands.matrices[LEFT].tensor.dtype();
        let [left, right] = [LEFT, RIGHT].map(|side| {
            let matrix = &operands.matrices[side];
            let surface = matrix.reading(k, &batches[side], unit);
            let size = [tiling.tile()[side], operands.stored_step(side)];
            Region::new(k, (matrix, surface), origin[side], size, unit.size(), tiling.steps)
        });
        let per_step = left.count() + right.count();
        // The work-group's blocks are counted step by step, and its sub-groups take them in turn.
        let block = |first: usize| {
            let (step, number) = div_rem(k.subgroup_id() + first, per_step);
            let (step, is_left) = (first_step + step, number.less(left.count()));
            let places = [left.place(step, number), right.place(step, number - left.count())];
            MovingBlock {
                surface: left.surface.or_else(is_left, right.surface),
                block: operands.matrices[LEFT].lines(MAX_HEIGHT),
                at: [0, 1].map(|i| k.variable(is_left.select(places[LEFT][i], places[RIGHT][i]))),
                advance: [0, 1].map(|i| is_left.select(left.turn[i], right.turn[i])),
            }
        };
        let firsts = |steps: usize| (0..per_step * steps).step_by(tiling.subgroups());
        let ahead = |first: usize| (first / per_step, block(first + per_step * STEPS_AHEAD));
        let blocks = firsts(tiling.steps).map(ahead).collect();
        firsts(STEPS_AHEAD).for_each(|first| block(first).issue());
        Self { blocks }
    }

    /// Issues what is due at this step of a turn.
    pub fn issue(&self, step: usize) {
        self.blocks.iter().filter(|(due, _)| *due == step).for_each(|(_, block)| block.issue());
    }
}
