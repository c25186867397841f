//! The main loop that takes both operands through local memory, double-buffered.

use zelith_ir::{Error, Target};

use super::engine::{Engine, LEFT, RIGHT};
use super::local::{Stager, TileLayout};
use super::product::Product;
use super::sink::{Share, Writer, scratch_len};
use super::source::Edge;
use crate::program::Generator;
use crate::recorder::{Recorder, div_rem};
use crate::storage;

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

    /// The operands' tiles and the bytes of local memory in all, if the target can run it.
    pub(super) fn plan(
        &self,
        product: &Product,
        target: &Target,
    ) -> Option<([TileLayout; 2], usize)> {
        let dtypes = self.engine.staged_types(product.dtypes(), target)?;
        let layouts = [LEFT, RIGHT].map(|side| {
            let (size, axis) =
                ([self.tile()[side], self.depth], product.sources[side].grain().axis);
            self.engine.layout(side, dtypes[side], size, axis, self.lanes)
        });
        let scratch = scratch_len(self.engine.piece(self.sums, self.lanes)) * product.sum().size();
        let bytes =
            (2 * (layouts[LEFT].bytes + layouts[RIGHT].bytes)).max(scratch * self.subgroups());
        let fits = bytes <= target.local_memory
            && self.subgroups() * self.lanes <= target.max_work_group
            && target.subgroup_sizes.contains(&self.lanes)
            && (!self.engine.is_matrix() || self.depth / self.slices * dtypes[LEFT].size() >= 32);
        fits.then_some((layouts, bytes))
    }
}

/// Multiplies in `parts` stretches of the depth, or as few less as leave none empty.
pub(super) fn multiply(
    g: &mut Generator,
    name: &str,
    product: &Product,
    tiling: &Tiling,
    parts: usize,
) -> Result<(), Error> {
    let stretch = product.depth.div_ceil(parts).next_multiple_of(tiling.depth);
    let parts = product.depth.div_ceil(stretch);
    product.in_parts(g, parts, |g, product| {
        let Some((layouts, bytes)) = tiling.plan(product, g.target) else {
            return Err(crate::unsupported(name, "room for its tiles", g.target));
        };
        let k = Recorder::new(name, g.target, tiling.subgroups() * tiling.lanes, tiling.lanes);
        if tiling.sums[0] * tiling.sums[1] * product.sum().size()
            > crate::small_register_file(g.target) / 2
        {
            k.prefer_large_registers();
        }
        record(&k, product, tiling, &layouts, bytes, stretch);
        g.launch(&k, parts * product.tiles(tiling.tile()))
    })
}

fn record(
    k: &Recorder,
    product: &Product,
    tiling: &Tiling,
    layouts: &[TileLayout; 2],
    bytes: usize,
    stretch: usize,
) {
    let (step, slice_depth) = (tiling.depth, tiling.depth / tiling.slices);
    let tile = product.assign(k, tiling.tile());
    let (team, slice) = div_rem(k.subgroup_id(), tiling.slices);
    let (row, column) = div_rem(team, tiling.grid[1]);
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
    // Where this lane reads each operand: in the one stage, and summed over both.
    let reads = [LEFT, RIGHT].map(|side| {
        let (layout, mine) = (&layouts[side], [corner[side], slice * slice_depth]);
        let position = layout.position(mine) + sums.lane_offset(side, layout);
        let offset = position * layout.dtype.size() + side * layouts[LEFT].bytes;
        (k.variable(offset), offset * 2 + stage_bytes)
    });
    let multiply = || {
        sums.add_product(
            [LEFT, RIGHT].map(|side| layouts[side].place(memory, reads[side].0.get())),
            slice_depth,
        );
    };

    // Stretches are counted back from the end, so that only a first step can be short.
    let stretch = k.size(stretch);
    let end = k.size(product.depth) - tile.part * stretch;
    let start = end - ((end.min(stretch) + (step - 1)) & -(step as i32));
    let stage = k.variable(k.fixed(0));
    store(fetch(start, Edge::Masked), stage.get());
    k.barrier();
    k.for_range(start + step, end, step, |depth| {
        let fetched = fetch(depth, Edge::Inside);
        multiply();
        reads.iter().for_each(|&(offset, both)| offset.update(|offset| both - offset));
        stage.update(|stage| stage ^ stage_bytes);
        store(fetched, stage.get());
        k.barrier();
    });
    multiply();
    k.barrier();

    let share = Share {
        origin: [0, 1].map(|axis| tile.origin[axis] + corner[axis]),
        slices: tiling.slices,
    };
    let scratch = memory.cast_to(storage::computed_as(product.sum()));
    Writer::new(k, product, &tile).drain(&*sums, &share, scratch);
}
