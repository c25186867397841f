//! The main loop for Arc A, whose threads run in fused pairs.
//!
//! One operand is *held*: each lane loads a line of it from global memory, in the form that a matrix
//! instruction takes. The other is staged through local memory, and `dpasw` lets each sub-group of a
//! pair read only half of it. A tall product holds its rows. A short one holds its weights, which
//! are then read and expanded once.

mod held;
mod sums;

use zelith_ir::{Error, Target};
use zelith_ops::DType;

use super::engine::{Engine, LEFT, RIGHT};
use super::local::{Stager, TileLayout};
use super::product::Product;
use super::sink::{Share, scratch_len};
use super::source::{DEPTH, Edge};
use super::stretch::Stretch;
use crate::generator::{Generator, most_items, unsupported};
use crate::recorder::{Index, Recorder, div_rem};
use crate::storage;
use held::HeldLines;
use sums::PairedSums;

const LANES: usize = 8;
/// The held lines of a sub-group: two for each lane.
const HELD_LINES: usize = 16;
/// The bytes of one line that a matrix instruction takes.
const FRAGMENT_BYTES: usize = 32;
/// The matrix instructions along the depth that each cell takes in one step.
const FRAGMENTS: usize = 2;
/// The most that a work-item has room to copy to local memory in one step.
const MOST_STAGED_BYTES: usize = 32;

/// All lengths are powers of two.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Pairing {
    /// The side that is held.
    pub(super) held: usize,
    /// The staged lines of a sub-group: 16 or more.
    pub(super) staged_lines: usize,
    /// The sub-groups along the held side (2 or more) and along the staged one.
    pub(super) grid: [usize; 2],
    /// The sub-groups that share each tile of sums, each with a slice of every step's depth.
    pub(super) slices: usize,
    /// The bytes of an element, as it is multiplied.
    pub(super) element_size: usize,
}

impl Pairing {
    /// A pair of values for the held and staged sides, as one for the left and right. It is its own
    /// inverse.
    fn by_side<T>(&self, [held, staged]: [T; 2]) -> [T; 2] {
        if self.held == LEFT { [held, staged] } else { [staged, held] }
    }

    pub(super) fn tile(&self) -> [usize; 2] {
        self.by_side([HELD_LINES * self.grid[0], self.staged_lines * self.grid[1]])
    }

    pub(super) fn subgroups(&self) -> usize {
        self.grid[0] * self.grid[1] * self.slices
    }

    /// The depth of one step.
    pub(super) fn depth(&self) -> usize {
        self.slices * FRAGMENTS * FRAGMENT_BYTES / self.element_size
    }

    pub(super) fn name(&self) -> String {
        let ([rows, columns], side) = (self.tile(), ["rows", "columns"][self.held]);
        format!("dpasw_{side}_{rows}x{columns}_{}x{LANES}", self.subgroups())
    }

    /// How it would run `product`, if `target` has the instruction and the room.
    pub(super) fn plan(&self, product: &Product, target: &Target) -> Option<Plan> {
        let dtypes = self.by_side(Engine::Dpas.staged_types(product.dtypes(), target)?);
        let [held, staged] = self.by_side(product.sources.each_ref());
        let size = [self.staged_lines * self.grid[1], self.depth()];
        let layout = Engine::Dpas.layout(RIGHT, dtypes[1], size, DEPTH, LANES).staggered();
        let scratch = scratch_len(sums::piece(self.held)) * product.sum().size();
        let bytes = (2 * layout.bytes).max(scratch * self.subgroups());
        let items = self.subgroups() * LANES;
        let large_registers = self.staged_lines > 16 || held.is_blocks();
        let fits = target.has_split_multiply()
            && held::takes(held, dtypes[0])
            && staged.grain().least_depth <= size[DEPTH]
            && size[0] * size[1] * dtypes[1].size() <= items * MOST_STAGED_BYTES
            && layout.staging_words(staged, items) <= if large_registers { 36 } else { 24 }
            && bytes <= target.local_memory
            && items <= most_items(target, large_registers);
        fits.then_some(Plan { dtypes, layout, bytes, large_registers })
    }
}

pub(super) struct Plan {
    /// The types in which the held and staged operands are multiplied.
    dtypes: [DType; 2],
    layout: TileLayout,
    /// Of local memory.
    bytes: usize,
    large_registers: bool,
}

/// Multiplies in `parts` stretches of the depth, or as few less as leave none empty.
pub(super) fn multiply(
    g: &mut Generator,
    name: &str,
    product: &Product,
    pairing: &Pairing,
    parts: usize,
) -> Result<(), Error> {
    let Some(plan) = pairing.plan(product, g.target) else {
        return Err(unsupported(name, "room for its tiles", g.target));
    };
    let parts = parts.min(product.depth.div_ceil(pairing.depth()));
    product.in_parts(g, parts, |g, product| {
        let k = Recorder::new(name, g.target, pairing.subgroups() * LANES, LANES);
        if plan.large_registers {
            k.prefer_large_registers();
        }
        record(&k, product, pairing, &plan, parts);
        g.launch(&k, parts * product.tiles(pairing.tile()))
    })
}

fn record<'k>(k: &'k Recorder, product: &Product, pairing: &Pairing, plan: &Plan, parts: usize) {
    let (layout, step) = (&plan.layout, pairing.depth());
    // Unused tiles of a grouped product are computed too: a branch would turn EU fusion off.
    let tile = product.assign(k, pairing.tile());
    let [held_source, staged_source] = pairing.by_side(product.sources.each_ref());
    let [held_origin, staged_origin] = pairing.by_side(tile.origin);
    // Neighbours are a pair, and must have the same staged lines and the same slice.
    let (rest, along_held) = div_rem(k.subgroup_id(), pairing.grid[0]);
    let (along_staged, slice) = div_rem(rest, pairing.slices);
    let first_held = held_origin + along_held * HELD_LINES;
    let first_staged = along_staged * pairing.staged_lines;
    let first_depth = slice * (step / pairing.slices);

    let memory = k.local::<u8>(plan.bytes);
    let held = HeldLines::new(
        k,
        (held_source, &tile.batch),
        [first_held, first_depth],
        plan.dtypes[0],
        pairing.staged_lines,
    );
    let stager = Stager::new(k, staged_source, &tile.batch, layout);
    let strip = stager.strip(staged_origin);
    let element = storage::computed_as(product.sum());
    let sums = PairedSums::new(k, pairing, plan.dtypes, element);

    let stretch = Stretch::new(k, product.depth, step, parts, tile.part);
    let last = k.size(product.depth.saturating_sub(step));
    let stages = [0, layout.bytes].map(|offset| layout.place(memory, k.fixed(offset)));
    let addresses = stages.map(|stage| sums.addresses(stage.from([first_staged, first_depth])));
    // A step multiplies what is in one stage, and fills the other from `next` on.
    let take_step = |stage: usize, depth, edge, next: Option<Index<'k>>| {
        // The held lines arrive while the work-group gathers at the barrier.
        let lines = held.fetch(depth, edge);
        k.barrier();
        let fetched = next.map(|depth| strip.fetch(depth, Edge::Inside));
        sums.add(&lines(), &addresses[stage]);
        if let Some(fetched) = fetched {
            stager.store(fetched, stages[1 - stage]);
        }
    };

    stager.store(strip.fetch(stretch.first, Edge::Masked), stages[0]);
    if product.depth <= step {
        take_step(0, stretch.first, Edge::Masked, None);
    } else {
        take_step(0, stretch.first, Edge::Masked, Some(stretch.second.min(last)));
        let (taken, rest) = (k.variable(k.fixed(0)), stretch.len - step);
        let has_two_more = || taken.get().less(rest - step);
        k.when(has_two_more(), || {
            k.repeat_while(|| {
                let depth = stretch.second + taken.get();
                take_step(1, depth, Edge::Inside, Some(depth + step));
                // The last step fetches a tile that nobody uses, which costs less than a branch.
                take_step(0, depth + step, Edge::Inside, Some((depth + 2 * step).min(last)));
                taken.update(|taken| taken + 2 * step);
                has_two_more()
            });
        });
        k.when((rest & step).not_equal(0), || {
            take_step(1, stretch.second + rest - step, Edge::Inside, None);
        });
    }

    let writer = product.writer(k, &tile);
    let origin = pairing.by_side([first_held, staged_origin + first_staged]);
    if pairing.held == LEFT && pairing.slices == 1 && product.sink.epilogue.is_short() {
        sums.write_rows(&writer, origin);
    } else {
        k.barrier();
        let team = along_staged * pairing.grid[0] + along_held;
        let share = Share { origin, slices: pairing.slices, member: team * pairing.slices + slice };
        writer.drain(&sums.pieces(), &share, memory.cast_to(element));
    }
}
