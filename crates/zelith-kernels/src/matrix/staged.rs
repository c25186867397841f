//! The main loop that takes both operands through local memory, double-buffered.

use zelith_ir::{Error, Family, Target};

use super::assignment::{Assignment, subgroup_place};
use super::engine::{Engine, LEFT, RIGHT};
use super::local::{Stager, Tile, TileLayout};
use super::product::Product;
use super::sink::{Pieces, Share, scratch_len};
use super::source::Edge;
use super::stretch::Stretch;
use crate::generator::{Generator, most_items, unsupported};
use crate::recorder::{Recorder, div_rem};
use crate::storage;

/// The words that a work-item holds for loop counters, the epilogue and the like.
const OTHER_WORDS: usize = 14;
/// The words by which that estimate may fall short.
const MARGIN: usize = 6;

/// All lengths are powers of two.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Tiling {
    pub(super) engine: Engine,
    pub(super) lanes: usize,
    /// The rows and columns of a sub-group's sums.
    pub(super) sums: [usize; 2],
    /// The sub-groups down and across a work-group.
    pub(super) grid: [usize; 2],
    /// The sub-groups that share each tile of sums, each with a slice of every step's depth.
    pub(super) slices: usize,
    /// The depth of one step.
    pub(super) depth: usize,
}

impl Tiling {
    pub(super) fn tile(&self) -> [usize; 2] {
        [0, 1].map(|axis| self.sums[axis] * self.grid[axis])
    }

    pub(super) fn subgroups(&self) -> usize {
        self.grid[0] * self.grid[1] * self.slices
    }

    pub(super) fn name(&self) -> String {
        let (Self { engine, depth, .. }, [rows, columns]) = (self, self.tile());
        format!("{}_{rows}x{columns}x{depth}_{}x{}", engine.name(), self.subgroups(), self.lanes)
    }

    /// How it would run `product`, if `target` has the room.
    pub(super) fn plan(&self, product: &Product, target: &Target) -> Option<Plan> {
        let dtypes = self.engine.staged_types(product.dtypes(), target)?;
        let mut layouts = [LEFT, RIGHT].map(|side| {
            let (size, axis) =
                ([self.tile()[side], self.depth], product.sources[side].grain().axis);
            self.engine.layout(side, dtypes[side], size, axis, self.lanes)
        });
        let scratch = scratch_len(self.engine.piece(self.sums, self.lanes)) * product.sum().size();
        let bytes =
            (2 * (layouts[LEFT].bytes + layouts[RIGHT].bytes)).max(scratch * self.subgroups());

        let items = self.subgroups() * self.lanes;
        let swizzles = product.sources[RIGHT].is_blocks()
            && self.depth > 64
            && layouts.iter().zip(&product.sources).all(|(it, from)| it.can_swizzle(from, items));
        layouts.iter_mut().for_each(|layout| layout.is_swizzled = swizzles);
        let staging = [LEFT, RIGHT].map(|side| {
            let source = &product.sources[side];
            // NVIDIA's compiler expands a few codes at a time, and Intel's all at once.
            let is_packed = target.family == Family::Nvidia && source.is_blocks();
            layouts[side].staging_words(source, items) / if is_packed { 4 } else { 1 }
        });
        let words = self.engine.words(self.sums, product.sum(), self.lanes)
            + staging[LEFT]
            + staging[RIGHT]
            + OTHER_WORDS;
        let small_file = match target.family {
            Family::Nvidia => 256,
            Family::Xe2 => 2048 / self.lanes,
            _ => 1024 / self.lanes,
        };
        let large_registers = words + MARGIN > small_file && target.large_registers;
        let file = if large_registers { 2 * small_file } else { small_file };
        let spare = file.checked_sub(words)?;

        let addresses = 2 * (self.sums[0] + self.sums[1]) * self.depth / self.slices
            * dtypes[LEFT].size()
            / 256;
        let pins =
            self.engine == Engine::Dpas && self.lanes == 8 && addresses <= spare + OTHER_WORDS / 2;
        let fits = bytes <= target.local_memory
            && items <= most_items(target, large_registers)
            && product.sources.iter().all(|source| source.grain().least_depth <= self.depth)
            && target.subgroup_sizes.contains(&self.lanes)
            && (!self.engine.is_matrix() || self.depth / self.slices * dtypes[LEFT].size() >= 32);
        fits.then_some(Plan { layouts, bytes, large_registers, pins })
    }
}

pub(super) struct Plan {
    layouts: [TileLayout; 2],
    /// Of local memory.
    bytes: usize,
    large_registers: bool,
    /// Whether the addresses of the fragments, in both stages, stay in registers.
    pins: bool,
}

/// Multiplies in `parts` stretches of the depth, or as few less as leave none empty.
pub(super) fn multiply(
    g: &mut Generator,
    name: &str,
    product: &Product,
    tiling: &Tiling,
    parts: usize,
) -> Result<(), Error> {
    let parts = parts.min(product.depth.div_ceil(tiling.depth));
    product.in_parts(g, parts, |g, product| {
        let Some(plan) = tiling.plan(product, g.target) else {
            return Err(unsupported(name, "room for its tiles", g.target));
        };
        let k = Recorder::new(name, g.target, tiling.subgroups() * tiling.lanes, tiling.lanes);
        if plan.large_registers {
            k.prefer_large_registers();
        }
        product.in_tile(&k, tiling.tile(), |tile| record(&k, product, tile, tiling, &plan, parts));
        g.launch(&k, parts * product.tiles(tiling.tile()))
    })
}

fn record<'k>(
    k: &'k Recorder,
    product: &Product,
    tile: &Assignment<'k>,
    tiling: &Tiling,
    plan: &Plan,
    parts: usize,
) {
    let &Plan { ref layouts, bytes, pins, .. } = plan;
    let (step, slice_depth) = (tiling.depth, tiling.depth / tiling.slices);
    let [row, column, slice] = subgroup_place(k, tiling.grid[1], tiling.slices);
    let corner = [row * tiling.sums[0], column * tiling.sums[1]];

    let (memory, stage_bytes) = (k.local::<u8>(bytes), layouts[LEFT].bytes + layouts[RIGHT].bytes);
    let staged =
        |stage, side: usize| layouts[side].place(memory, stage + side * layouts[LEFT].bytes);
    let stagers = [LEFT, RIGHT]
        .map(|side| Stager::new(k, &product.sources[side], &tile.batch, &layouts[side]));
    let strips = [LEFT, RIGHT].map(|side| stagers[side].strip(tile.origin[side]));
    let fetch = |depth, edge| strips.each_ref().map(|strip| strip.fetch(depth, edge));
    let store = |[left, right]: [_; 2], stage| {
        stagers[LEFT].store(left, staged(stage, LEFT));
        stagers[RIGHT].store(right, staged(stage, RIGHT));
    };
    let sums = tiling.engine.sums(k, layouts[LEFT].dtype, tiling.sums);
    let multiplier = |stage| {
        let tiles =
            [LEFT, RIGHT].map(|side| staged(stage, side).from([corner[side], slice * slice_depth]));
        sums.multiplier(if pins { tiles.map(Tile::pinned) } else { tiles }, slice_depth)
    };

    let stretch = Stretch::new(k, product.depth, step, parts, tile.part);
    let stages = [0, stage_bytes].map(|offset| k.fixed(offset));
    store(fetch(stretch.first, Edge::Masked), stages[0]);
    k.barrier();

    let (next, taken) = (k.variable(stretch.second), k.variable(k.fixed(0)));
    let last = k.size(product.depth.saturating_sub(step));
    let stage_in_use = || div_rem((next.get() ^ stretch.second) & step, step).0 * stage_bytes;
    let take_step = |multiply: &dyn Fn()| {
        // The last step fetches a tile that nobody uses, which costs less than a branch.
        let fetched = fetch(next.get().min(last), Edge::Inside);
        multiply();
        store(fetched, stage_in_use() ^ stage_bytes);
        k.barrier();
        next.update(|next| next + step);
        taken.update(|taken| taken + step);
        taken.get().less(stretch.len)
    };
    if product.depth <= step {
        multiplier(stages[0])();
        k.barrier();
    } else if pins {
        let [first, second] = stages.map(multiplier);
        k.repeat_while(|| {
            let more = k.variable(take_step(&first));
            k.when(more.get(), || more.set(take_step(&second)));
            more.get()
        });
    } else {
        k.repeat_while(|| take_step(&multiplier(stage_in_use())));
    }

    let share = Share {
        origin: [0, 1].map(|axis| tile.origin[axis] + corner[axis]),
        slices: tiling.slices,
        member: k.subgroup_id(),
    };
    let scratch = memory.cast_to(storage::computed_as(product.sum()));
    product.writer(k, tile).drain(&Pieces::of(&*sums), &share, scratch);
}
