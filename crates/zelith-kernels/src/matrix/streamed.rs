//! The main loop for Max, Arc B and later: 2D block loads straight into matrix instructions.
//!
//! The hardware gives zeros outside a surface, so there are no edges to handle. Sub-groups share
//! operands through the cache: each prefetches a part of the work-group's tiles some steps ahead,
//! and a split barrier keeps them close enough together for that to pay.

use zelith_ir::{Block, Error, MatrixFormat, Surface, Target, Value, Variable};
use zelith_ops::DType;

use super::engine::{ColumnSums, LEFT, RIGHT, format_of};
use super::product::Product;
use super::sink::{Share, Writer, scratch_len};
use super::source::{DEPTH, OUTER, Source};
use crate::program::{Generator, Tensor};
use crate::recorder::{Index, Recorder, div_rem};
use crate::storage;

const LANES: usize = 16;
/// Bytes along the depth in one step: a cache line, and two matrix instructions deep.
const STEP_BYTES: usize = 64;
const PREFETCH_STEPS: usize = 2;
const PREFETCH_ROWS: usize = 32;
/// The columns of the right operand that are in registers at once.
const STRIP: usize = 32;
const PIECE: [usize; 2] = [8, 16];
const MAX_SURFACE: usize = 1 << 24;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Streaming {
    /// The rows (a multiple of 8) and columns (32 or 64) of a sub-group's sums.
    pub(super) sums: [usize; 2],
    /// The sub-groups down and across a work-group.
    pub(super) grid: [usize; 2],
    /// The steps in one turn of the loop. The last turn may run past the depth, on zeros.
    pub(super) steps: usize,
}

/// An operand that keeps the rules of 2D block I/O.
struct Operand<'a> {
    tensor: &'a Tensor,
    format: MatrixFormat,
    /// The axis along which it is contiguous.
    axis: usize,
}

impl<'a> Operand<'a> {
    fn of(product: &'a Product, side: usize, target: &Target) -> Option<Self> {
        let Source::Dense(tensor) = &product.sources[side] else { return None };
        let format = match tensor.dtype() {
            DType::F32 if product.tf32 => MatrixFormat::TF32,
            dtype => format_of(dtype)?,
        };
        let (axis, size) = (product.sources[side].grain().axis, tensor.dtype().size());
        let (batch, layout) = (product.batch.len(), &tensor.layout);
        let row = layout.shape[batch + axis] * size;
        let pitch = usize::try_from(layout.strides[batch + 1 - axis]).ok()? * size;
        let mut bases =
            layout.strides[..batch].iter().map(|s| s.unsigned_abs()).chain([layout.offset]);
        let keeps_rules = layout.strides[batch + axis] == 1
            && bases.all(|elements| (elements * size).is_multiple_of(64))
            && row >= 64
            && row.is_multiple_of(4)
            && (row..=MAX_SURFACE).contains(&pitch)
            && pitch.is_multiple_of(16)
            && layout.shape[batch + 1 - axis] <= MAX_SURFACE;
        let loadable = side == RIGHT || axis == DEPTH;
        (keeps_rules && loadable && target.matrix_formats.contains(&format)).then_some(Self {
            tensor,
            format,
            axis,
        })
    }

    /// Its surface, counted in elements of `dtype`.
    fn surface<'k>(&self, k: &'k Recorder, batch: &[Index<'k>], dtype: DType) -> Surface<'k> {
        let (layout, first) = (&self.tensor.layout, batch.len());
        let count = |elements: usize| k.size(elements * layout.dtype.size() / dtype.size());
        let (rows, pitch) =
            (layout.shape[first + 1 - self.axis], layout.strides[first + 1 - self.axis]);
        let base = k.reading(self.tensor).address(batch).cast_to(storage::stored_as(dtype));
        base.surface(k.size(rows), count(layout.shape[first + self.axis]), count(pitch as usize))
    }

    fn size(&self) -> usize {
        self.tensor.dtype().size()
    }

    /// Blocks that are a cache line wide.
    fn lines(&self, height: usize) -> Block {
        Block { width: 32 / self.size(), height, count: 2 }
    }

    /// How many prefetches cover one step of a tile that is `len` long.
    fn blocks(&self, len: usize) -> usize {
        let step = STEP_BYTES / self.size();
        match self.axis {
            DEPTH => len.div_ceil(PREFETCH_ROWS),
            _ => step.div_ceil(PREFETCH_ROWS) * len.div_ceil(step),
        }
    }
}

/// One sub-group's share of the prefetching: a block that moves along the depth.
struct Prefetch<'k> {
    surface: Surface<'k>,
    block: Block,
    at: [Variable<'k, i32>; 2],
    advance: [Index<'k>; 2],
}

impl<'k> Prefetch<'k> {
    /// Block `number` of the work-group's tiles, counted step by step.
    ///
    /// Intel's compiler builds each prefetch message anew, so it pays to have few and large ones:
    /// a sub-group takes a block of either operand, not a thin slice of both.
    fn new(
        number: Index<'k>,
        operands: [(&Operand, Surface<'k>); 2],
        origin: [Index<'k>; 2],
        tiling: &Streaming,
        turn: Index<'k>,
    ) -> Self {
        let (k, counts) = (
            number.kernel(),
            [LEFT, RIGHT].map(|side| operands[side].0.blocks(tiling.tile()[side])),
        );
        let step = STEP_BYTES / operands[LEFT].0.size();
        let (steps, number) = div_rem(number, counts[LEFT] + counts[RIGHT]);
        let [left, right] =
            [(LEFT, number), (RIGHT, number - counts[LEFT])].map(|(side, number)| {
                let (depth, none) = (steps * step, k.constant(0));
                if operands[side].0.axis == DEPTH {
                    return [origin[side] + number * PREFETCH_ROWS, depth, none, turn];
                }
                let (across, down) = div_rem(number, step.div_ceil(PREFETCH_ROWS));
                [depth + down * PREFETCH_ROWS, origin[side] + across * step, turn, none]
            });
        let is_left = number.less(counts[LEFT]);
        let [row, column, down, across] =
            std::array::from_fn(|i| is_left.select(left[i], right[i]));
        Self {
            surface: operands[LEFT].1.or_else(is_left, operands[RIGHT].1),
            block: operands[LEFT].0.lines(PREFETCH_ROWS),
            at: [row, column].map(|at| k.variable(at)),
            advance: [down, across],
        }
    }

    fn issue(&self) {
        self.surface.prefetch(self.block, self.at.map(Variable::get));
        self.at.iter().zip(self.advance).for_each(|(at, by)| at.update(|at| at + by));
    }
}

impl Streaming {
    pub(super) fn tile(&self) -> [usize; 2] {
        [0, 1].map(|axis| self.sums[axis] * self.grid[axis])
    }

    pub(super) fn subgroups(&self) -> usize {
        self.grid[0] * self.grid[1]
    }

    pub(super) fn name(&self) -> String {
        let [rows, columns] = self.tile();
        format!("block2d_{rows}x{columns}x{}_{}x{LANES}", self.steps, self.subgroups())
    }

    pub(super) fn suits(&self, product: &Product, target: &Target) -> bool {
        // Intel's compiler copies tf32 operands, and so has less room for sums.
        let most_sums = if product.dtypes()[LEFT] == DType::F32 { 32 * 32 } else { 40 * 64 };
        target.block_2d
            && self.sums[0] * self.sums[1] <= most_sums
            && self.subgroups() * LANES <= target.max_work_group
            && [LEFT, RIGHT].iter().all(|&side| Operand::of(product, side, target).is_some())
    }
}

pub(super) fn multiply(
    g: &mut Generator,
    name: &str,
    product: &Product,
    tiling: &Streaming,
) -> Result<(), Error> {
    let [Some(left), Some(right)] = [LEFT, RIGHT].map(|side| Operand::of(product, side, g.target))
    else {
        return Err(crate::unsupported(name, "2D block loads of such operands", g.target));
    };
    let k = Recorder::new(name, g.target, tiling.subgroups() * LANES, LANES);
    k.prefer_large_registers();
    record(&k, product, tiling, [&left, &right]);
    g.launch(&k, product.tiles(tiling.tile()))
}

fn record<'k>(
    k: &'k Recorder,
    product: &Product,
    tiling: &Streaming,
    [left, right]: [&Operand; 2],
) {
    let tile = product.assign(k, tiling.tile());
    let (row, column) = div_rem(k.subgroup_id(), tiling.grid[1]);
    let origin = [tile.origin[0] + row * tiling.sums[0], tile.origin[1] + column * tiling.sums[1]];
    let surfaces =
        [left, right].map(|operand| operand.surface(k, &tile.batch, operand.tensor.dtype()));
    let operands = [(left, surfaces[LEFT]), (right, surfaces[RIGHT])];
    let (blocks, subgroups) =
        (left.blocks(tiling.tile()[LEFT]) + right.blocks(tiling.tile()[RIGHT]), tiling.subgroups());
    let step = STEP_BYTES / left.size();
    let turn = k.size(tiling.steps * step);
    let prefetch =
        |first: usize| Prefetch::new(k.subgroup_id() + first, operands, tile.origin, tiling, turn);
    // Each is due at the step of a turn that its first block belongs to.
    let prefetches: Vec<_> = (0..blocks * tiling.steps)
        .step_by(subgroups)
        .map(|first| (first / blocks, prefetch(first + blocks * PREFETCH_STEPS)))
        .collect();
    (0..blocks * PREFETCH_STEPS).step_by(subgroups).for_each(|first| prefetch(first).issue());

    let sum = storage::computed_as(product.sum());
    let sums = ColumnSums::new(k, sum, tiling.sums, PIECE, 8);
    // A load with a surface of its own keeps its message from turn to turn. Where messages can
    // carry an offset, the steps of a turn share one.
    let counted_in = if right.axis == DEPTH { DType::U32 } else { right.tensor.dtype() };
    let own_surfaces = |_| {
        let strips = (0..tiling.sums[1] / STRIP).map(|_| right.surface(k, &tile.batch, counted_in));
        (left.surface(k, &tile.batch, left.tensor.dtype()), strips.collect::<Vec<_>>())
    };
    let distinct = if k.target().message_offsets { 1 } else { tiling.steps };
    let own: Vec<_> = (0..distinct).map(own_surfaces).collect();
    let multiply = |now: usize, depth: Index<'k>| {
        let (surface, strips) = &own[now % distinct];
        let rows = left_fragments(left, *surface, [origin[0], depth], tiling.sums[0]);
        for (i, &surface) in strips.iter().enumerate() {
            let columns = right_fragments(right, surface, [origin[1] + i * STRIP, depth]);
            for (rows, columns) in rows.iter().zip(columns) {
                sums.add_fragments([left.format, right.format], rows, &columns, i * STRIP / LANES);
            }
        }
    };
    let (next, end) = (k.variable(k.fixed(0)), k.size(product.depth));
    k.repeat_while(|| {
        k.barrier_arrive();
        for now in 0..tiling.steps {
            prefetches
                .iter()
                .filter(|(due, _)| *due == now)
                .for_each(|(_, prefetch)| prefetch.issue());
            multiply(now, next.get() + now * step);
        }
        k.barrier_wait();
        next.update(|depth| depth + turn);
        next.get().less(end)
    });

    let scratch = k.local_of(sum, tiling.subgroups() * scratch_len(PIECE));
    Writer::new(k, product, &tile).drain(&sums, &Share { origin, slices: 1 }, scratch);
}

/// For each half of a step, the left operand of each 8 of `rows` rows.
fn left_fragments<'k>(
    operand: &Operand,
    surface: Surface<'k>,
    at: [Index<'k>; 2],
    rows: usize,
) -> [Vec<Value<'k>>; 2] {
    let (mut halves, mut row) = ([Vec::new(), Vec::new()], 0);
    while row < rows {
        let height = 1 << (rows - row).min(32).ilog2();
        let loaded = surface.load(operand.lines(height), [at[OUTER] + row, at[DEPTH]]);
        halves.iter_mut().zip(loaded.chunks(height / 8)).for_each(|(half, part)| half.extend(part));
        row += height;
    }
    halves
}

/// For each half of a step, the right operand of each 16 columns of a strip.
fn right_fragments<'k>(
    operand: &Operand,
    surface: Surface<'k>,
    at: [Index<'k>; 2],
) -> [[Value<'k>; 2]; 2] {
    let (size, half) = (operand.size(), operand.format.depth());
    let block = |height, count| Block { width: LANES, height, count };
    let from = |down: usize, across: usize| [at[DEPTH] + down, at[OUTER] + across];
    match (operand.axis, size) {
        // A row for each column: its words are already packed, and the surface counts in them.
        (DEPTH, _) => {
            let word = div_rem(at[DEPTH], 4 / size).0;
            [0, 8].map(|half| {
                [0, LANES].map(|column| surface.load_transposed([at[OUTER] + column, word + half]))
            })
        }
        (_, 1) => [0, half]
            .map(|down| surface.load_packed(block(half, 2), from(down, 0)))
            .map(|pair| [pair[0], pair[1]]),
        (_, 2) => {
            let all = surface.load_packed(block(2 * half, 2), from(0, 0));
            [[all[0], all[2]], [all[1], all[3]]]
        }
        _ => {
            let [first, second] =
                [0, LANES].map(|across| surface.load(block(2 * half, 1), from(0, across)));
            [[first[0], second[0]], [first[1], second[1]]]
        }
    }
}
