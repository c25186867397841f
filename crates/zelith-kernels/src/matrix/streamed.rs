//! The main loop for Max, Arc B and later: 2D block loads straight into matrix instructions.
//!
//! The hardware gives zeros outside a surface, so there are no edges to handle. Sub-groups share
//! operands through the cache: each prefetches a part of the work-group's tiles some steps ahead,
//! and a split barrier keeps them close enough together for that to pay.

use zelith_ir::{Block, Error, MatrixFormat, Surface, Target, Value};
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
const PREFETCH_STEPS: usize = 3;
const PIECE: [usize; 2] = [8, 16];
const MAX_SURFACE: usize = 1 << 24;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Streaming {
    /// The rows (a multiple of 8) and columns (32 or 64) of a sub-group's sums.
    pub(super) sums: [usize; 2],
    /// The sub-groups down and across a work-group.
    pub(super) grid: [usize; 2],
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

    /// Gives a function that prefetches this sub-group's part of the work-group's tile at a depth.
    fn prefetcher<'k>(
        &self,
        k: &'k Recorder,
        surface: Surface<'k>,
        outer: Index<'k>,
        len: usize,
    ) -> impl Fn(Index<'k>) + 'k {
        let (step, subgroups) = (STEP_BYTES / self.size(), k.group_size() / LANES);
        let (rows, columns) =
            if self.axis == DEPTH { (len, 1) } else { (step, len.div_ceil(step)) };
        let height = rows.div_ceil((subgroups / columns).max(1)).next_power_of_two().min(32);
        let (down, across) = div_rem(k.subgroup_id(), columns);
        let (down, across) = ((down * height).min(rows.saturating_sub(height)), across * step);
        let (block, axis) = (self.lines(height), self.axis);
        move |depth| match axis {
            DEPTH => surface.prefetch(block, [outer + down, depth]),
            _ => surface.prefetch(block, [depth + down, outer + across]),
        }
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
        format!("block2d_{rows}x{columns}_{}x{LANES}", self.subgroups())
    }

    pub(super) fn suits(&self, product: &Product, target: &Target) -> bool {
        target.block_2d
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

fn record(k: &Recorder, product: &Product, tiling: &Streaming, [left, right]: [&Operand; 2]) {
    let tile = product.assign(k, tiling.tile());
    let (row, column) = div_rem(k.subgroup_id(), tiling.grid[1]);
    let origin = [tile.origin[0] + row * tiling.sums[0], tile.origin[1] + column * tiling.sums[1]];
    let surfaces =
        [left, right].map(|operand| operand.surface(k, &tile.batch, operand.tensor.dtype()));
    let words = (right.axis == DEPTH).then(|| right.surface(k, &tile.batch, DType::U32));
    let prefetchers = [(LEFT, left), (RIGHT, right)].map(|(side, operand)| {
        operand.prefetcher(k, surfaces[side], tile.origin[side], tiling.tile()[side])
    });
    let prefetch = |depth| prefetchers.iter().for_each(|prefetch| prefetch(depth));

    let (step, sum) = (STEP_BYTES / left.size(), storage::computed_as(product.sum()));
    let sums = ColumnSums::new(k, sum, tiling.sums, PIECE, 8);
    (0..PREFETCH_STEPS).for_each(|ahead| prefetch(k.fixed(ahead * step)));
    let (next, end) = (k.variable(k.fixed(0)), k.size(product.depth));
    k.repeat_while(|| {
        let depth = next.get();
        k.barrier_arrive();
        let rows = left_fragments(left, surfaces[LEFT], [origin[0], depth], tiling.sums[0]);
        for (half, rows) in rows.iter().enumerate() {
            let at = [origin[1], depth + half * step / 2];
            let columns = match words {
                Some(words) => transposed_fragments(right, words, at, tiling.sums[1]),
                None => right_fragments(right, surfaces[RIGHT], at, tiling.sums[1]),
            };
            if half == 0 {
                prefetch(depth + PREFETCH_STEPS * step);
            }
            sums.add_fragments([left.format, right.format], rows, &columns);
        }
        k.barrier_wait();
        next.set(depth + step);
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

/// The right operand of each 16 of `columns` columns, from a matrix with a row for each depth.
fn right_fragments<'k>(
    operand: &Operand,
    surface: Surface<'k>,
    at: [Index<'k>; 2],
    columns: usize,
) -> Vec<Value<'k>> {
    let count = (64 / (LANES * operand.size())).min(columns / LANES);
    let block = Block { width: LANES, height: operand.format.depth(), count };
    let load = |column: usize| {
        let at = [at[DEPTH], at[OUTER] + column];
        if operand.size() == 4 { surface.load(block, at) } else { surface.load_packed(block, at) }
    };
    (0..columns).step_by(LANES * count).flat_map(load).collect()
}

/// The same from a matrix with a row for each column, whose words are already packed.
fn transposed_fragments<'k>(
    operand: &Operand,
    words: Surface<'k>,
    at: [Index<'k>; 2],
    columns: usize,
) -> Vec<Value<'k>> {
    let word = div_rem(at[DEPTH], 4 / operand.size()).0;
    (0..columns)
        .step_by(LANES)
        .map(|column| words.load_transposed([at[OUTER] + column, word]))
        .collect()
}
