//! The main loop for Max, Arc B and later: 2D block loads straight into matrix instructions.
//!
//! The hardware gives zeros outside a surface, so there are no edges to handle. Sub-groups share
//! operands through the cache: each prefetches a part of the work-group's tiles some steps ahead,
//! and a split barrier keeps them close enough together for that to pay.
//!
//! A product with few rows has too few tiles to fill the GPU, so there the sub-groups of a
//! work-group take slices of one tile's depth. They share nothing and are many enough to hide the
//! memory's latency, so they neither prefetch nor wait for each other.
//!
//! An operand's rows must be at least 64 bytes long, start on 64 bytes, and lie a multiple of 16
//! bytes apart, under 16 MiB. The left one is dense and not transposed. The right one is dense or
//! in a block format. A result that breaks these rules is finished through local memory.

mod bias;
mod convolution;
mod finish;
mod lines;
mod matrix;
mod operands;
mod prefetch;
mod weights;

use zelith_ir::{Error, Surface, Target, Value};
use zelith_ops::DType;

pub(super) use self::matrix::{SURFACE_LIMIT, keeps_block_rules};
use super::assignment::{Assignment, subgroup_place};
use super::engine::{ColumnSums, LEFT, RIGHT};
use super::product::Product;
use super::sink::{Pieces, Share, scratch_len};
use super::source::{RUN, Source};
use crate::generator::{Generator, most_items, unsupported};
use crate::recorder::{Index, Recorder};
use crate::storage;
use bias::Bias;
pub(super) use convolution::padded_rows;
use finish::{Finisher, Rows};
use operands::Operands;
use prefetch::Prefetcher;
use weights::Weights;

pub(super) const LANES: usize = 16;
/// The rows of one matrix instruction's sums. Such a cell has a column in each lane.
pub(super) const CELL_ROWS: usize = 8;
/// The columns of the right operand that one load can bring.
const STRIP: usize = 32;
/// The greatest depth at which prefetching does not pay for its instructions.
const SHALLOW: usize = 256;
const PIECE: [usize; 2] = [CELL_ROWS, LANES];

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Streaming {
    /// The rows (a multiple of 8) and columns (16, 32 or 64) of a sub-group's sums.
    sums: [usize; 2],
    /// The sub-groups down and across a work-group.
    grid: [usize; 2],
    /// The sub-groups that share each tile of sums, and take the turns of the loop in rotation.
    pub(super) slices: usize,
    /// The steps in one turn of the loop. The last turn may run past the depth, on zeros.
    steps: usize,
    /// Whether it is for products so shallow that starting and finishing a tile is most of the work.
    pub(super) is_shallow: bool,
}

/// The tilings to offer for `product`, each with its [rating](super::choice).
pub(super) fn tilings(product: &Product) -> Vec<(Streaming, f64)> {
    let tall = |sums, grid, steps| Streaming { sums, grid, slices: 1, steps, is_shallow: false };
    let short = |rows, slices, steps| Streaming { slices, ..tall([rows, STRIP], [1, 1], steps) };
    match [&product.sources[LEFT], product.sources[RIGHT].stored()] {
        [Source::Patches(_), _] => vec![
            (tall([32, 64], [4, 2], 1), 7.46),
            (tall([32, 64], [8, 1], 1), 7.46),
            (tall([32, 32], [8, 1], 1), 7.12),
            (short(32, 4, 1), 7.10),
        ],
        [_, Source::Blocks(weights)] => {
            let mut all = vec![
                (tall([128, 16], [1, 8], 1), 6.62),
                (short(8, 8, 1), 2.87),
                (short(16, 8, 1), 3.93),
                (short(32, 4, 1), 4.56),
            ];
            // Beside these sums there is no room for the factors of shorter groups.
            all.extend(weights.blocks.group.is_multiple_of(RUN).then_some((short(64, 4, 1), 6.26)));
            all
        }
        _ => vec![
            (tall([40, 64], [8, 4], 4), 7.58),
            (tall([40, 64], [4, 4], 4), 7.57),
            // Rated 7.46. It is held back for the two above, which load an eighth fewer bytes.
            (tall([32, 64], [8, 4], 2), 6.60),
            (tall([32, 32], [4, 4], 2), 7.12),
            (tall([16, 32], [2, 2], 1), 6.24),
            (Streaming { is_shallow: true, ..tall([32, 32], [2, 2], 2) }, 7.12),
            (short(8, 8, 2), 4.96),
            (short(16, 8, 2), 6.37),
            (short(32, 8, 2), 7.13),
            (short(64, 8, 2), 7.47),
        ],
    }
}

impl Streaming {
    pub(super) fn tile(&self) -> [usize; 2] {
        [0, 1].map(|axis| self.sums[axis] * self.grid[axis])
    }

    pub(super) fn subgroups(&self) -> usize {
        self.grid[0] * self.grid[1] * self.slices
    }

    /// The depth that a work-group covers in one turn of the loop, where an element is 16 bits
    /// wide or a code 4.
    pub(super) fn depth(&self, product: &Product) -> usize {
        self.slices * self.steps * if product.sources[RIGHT].is_blocks() { 128 } else { 32 }
    }

    /// A depth at which every sub-group loops, whatever the operands.
    pub(super) fn probe_depth(&self) -> usize {
        self.slices * (64 * self.steps).max(128)
    }

    pub(super) fn name(&self) -> String {
        let [rows, columns] = self.tile();
        format!("block2d_{rows}x{columns}x{}_{}x{LANES}", self.steps, self.subgroups())
    }

    pub(super) fn suits(&self, product: &Product, target: &Target) -> bool {
        // Intel's compiler copies tf32 operands, and so has less room for sums.
        let most_sums = if product.dtypes()[LEFT] == DType::F32 { 32 * 32 } else { 40 * 64 };
        let of_lines = convolution::with_lines(product).map(|(_, product)| product);
        target.block_2d
            && (!self.is_shallow || product.depth <= SHALLOW)
            && self.sums[0] * self.sums[1] <= most_sums
            && self.subgroups() * LANES <= most_items(target, target.large_registers)
            && Operands::of(of_lines.as_ref().unwrap_or(product), target).is_some()
    }
}

/// Multiplies in `parts` stretches of the depth, or as few less as leave none empty.
pub(super) fn multiply(
    g: &mut Generator,
    name: &str,
    product: &Product,
    tiling: &Streaming,
    parts: usize,
) -> Result<(), Error> {
    if matches!(product.sources[LEFT], Source::Patches(_)) {
        return convolution::convolve(g, name, product, tiling);
    }
    let Some(operands) = Operands::of(product, g.target) else {
        return Err(unsupported(name, "2D block loads of such operands", g.target));
    };
    let steps = product.depth.div_ceil(operands.step());
    let stretch = steps.div_ceil(parts).next_multiple_of(tiling.slices * tiling.steps);
    let parts = steps.div_ceil(stretch);
    product.in_parts(g, parts, |g, product| {
        let k = Recorder::new(name, g.target, tiling.subgroups() * LANES, LANES);
        k.prefer_large_registers();
        let stretch = (parts > 1).then_some(stretch);
        product.in_tile(&k, tiling.tile(), |tile| {
            record(&k, product, tile, tiling, &operands, stretch)
        });
        g.launch(&k, parts * product.tiles(tiling.tile()))
    })
}

/// Where a sub-group's operands lie at one step.
struct Position<'k> {
    /// Its first row and column.
    origin: [Index<'k>; 2],
    depth: Index<'k>,
    left: Surface<'k>,
    strips: Vec<Strip<'k>>,
}

/// The right operand of one or two columns of cells.
struct Strip<'k> {
    surface: Surface<'k>,
    /// Its first column, and the depth in the surface's units.
    at: [Index<'k>; 2],
    cells: usize,
}

/// `stretch` is the steps of each part, where the depth is split among work-groups.
fn record<'k>(
    k: &'k Recorder,
    product: &Product,
    tile: &Assignment<'k>,
    tiling: &Streaming,
    operands: &Operands,
    stretch: Option<usize>,
) {
    let product = &mut product.clone();
    // Sums that enter a loop with the same value make Intel's compiler copy them on every turn.
    let bias = if tiling.is_shallow { Bias::take(product) } else { None };
    let [row, column, slice] = subgroup_place(k, tiling.grid[1], tiling.slices);
    let origin = [tile.origin[0] + row * tiling.sums[0], tile.origin[1] + column * tiling.sums[1]];
    let batches = product.sources.each_ref().map(|source| source.matrix_at(k, &tile.batch));
    let ([left, right], step) = (&operands.matrices, operands.step());
    let (first_step, end) = match stretch.map(|steps| k.size(steps)) {
        Some(steps) => {
            let first = tile.part * steps;
            (first, first * step + (k.size(product.depth) - first * step).min(steps * step))
        }
        None => (k.fixed(0), k.size(product.depth)),
    };
    let prefetcher = (tiling.slices == 1 && !tiling.is_shallow)
        .then(|| Prefetcher::start(k, operands, tiling, &batches, tile.origin, first_step));
    let columns: Vec<_> =
        (0..tiling.sums[1]).step_by(LANES).map(|i| origin[1] + k.lane() + i).collect();
    let weights = (operands.weights)
        .map(|source| Weights::new(k, source, operands, tiling.sums[0], &batches[RIGHT], &columns));

    // A load with a surface of its own keeps its message from turn to turn. Where messages can
    // carry an offset, the steps of a turn share one.
    let own_surfaces = |_| {
        let strips = (0..tiling.sums[1].div_ceil(STRIP))
            .map(|_| right.reading(k, &batches[RIGHT], right.right_unit()));
        (left.reading(k, &batches[LEFT], left.tensor.dtype()), strips.collect::<Vec<_>>())
    };
    let distinct = if k.target().message_offsets { 1 } else { tiling.steps };
    let own: Vec<_> = (0..distinct).map(own_surfaces).collect();
    let right_step = matrix::LINE_BYTES / right.right_unit().size();
    // Each side counts the depth in its own units, so that a turn's steps differ by constants.
    let first_step = first_step + slice * tiling.steps;
    let depths = [step, right_step].map(|step| k.variable(first_step * step));
    let turns = [step, right_step].map(|step| k.size(tiling.slices * tiling.steps * step));
    let position = |now: usize| {
        let (left, surfaces) = &own[now % distinct];
        let strip = |(i, &surface): (usize, &Surface<'k>)| Strip {
            surface,
            at: [origin[1] + i * STRIP, depths[RIGHT].get() + now * right_step],
            cells: tiling.sums[1].min(STRIP) / LANES,
        };
        let strips = surfaces.iter().enumerate().map(strip).collect();
        Position { origin, depth: depths[LEFT].get() + now * step, left: *left, strips }
    };

    let sum = storage::computed_as(product.sum());
    let sums = ColumnSums::new(k, sum, tiling.sums, PIECE, CELL_ROWS);
    for (column, start) in bias.iter().flat_map(|bias| bias.read(k, tile, &columns)).enumerate() {
        (0..tiling.sums[0] / CELL_ROWS).for_each(|row| sums.cell(row, column).set(start));
    }
    let take_turn = || {
        prefetcher.iter().for_each(|_| k.barrier_arrive());
        for now in 0..tiling.steps {
            prefetcher.iter().for_each(|prefetcher| prefetcher.issue(now));
            let at = position(now);
            match &weights {
                Some(weights) => weights.multiply(&sums, &at),
                None => {
                    let rows = left.left_fragments(at.left, [origin[0], at.depth], tiling.sums[0]);
                    multiply_strips(operands, &sums, &rows, &at.strips);
                }
            }
        }
        prefetcher.iter().for_each(|_| k.barrier_wait());
        depths.iter().zip(turns).for_each(|(depth, turn)| depth.update(|depth| depth + turn));
        depths[LEFT].get().less(end)
    };
    if tiling.is_shallow {
        // Outside the loop, the first matrix instructions need no copy of the first value for each cell.
        k.when(take_turn(), || k.repeat_while(take_turn));
    } else {
        k.repeat_while(take_turn);
    }

    if let Some(finisher) = Finisher::new(k, product, tile) {
        let rows = |row: Index<'k>| Rows { first: origin[0] + row * CELL_ROWS, end: None };
        finisher.finish(&sums, tiling, &rows, origin[1]);
    } else {
        let scratch = k.local_of(sum, tiling.subgroups() * scratch_len(PIECE));
        let share = Share { origin, slices: tiling.slices, member: k.subgroup_id() };
        product.writer(k, tile).drain(&Pieces::of(&sums), &share, scratch);
    }
}

/// Adds one step's product of the left operands for each half of it with dense `strips`.
fn multiply_strips<'k>(
    operands: &Operands,
    sums: &ColumnSums<'k>,
    halves: &[Vec<Value<'k>>; 2],
    strips: &[Strip<'k>],
) {
    for (i, strip) in strips.iter().enumerate() {
        let columns =
            operands.matrices[RIGHT].right_fragments(strip.surface, strip.at, strip.cells);
        for (rows, columns) in halves.iter().zip(columns) {
            sums.add_fragments(operands.formats, rows, &columns, [0, i * STRIP / LANES]);
        }
    }
}
