//! A rough time for a product, good only for ranking its methods.
//!
//! The unit is the time that a core takes for one FMA. Work on different resources overlaps, but
//! never perfectly, so their times are joined as the sides of a right angle.
//!
//! The cache's size and the memory's bandwidth come from the driver, or else from a typical part of
//! the design.

use zelith_ir::{Family, Target};

use super::{Loop, Method};
use crate::matrix::engine::{LEFT, RIGHT};
use crate::matrix::product::{BAND, FEW_ROWS, Product};

const FMAS_PER_CLOCK: f64 = 128.0;
/// What a second launch costs.
const LAUNCH: f64 = 600_000.0;
/// What reading one weight costs GEMV.
const READ: f64 = 10.0;
/// What a core takes to fetch a byte from the shared cache, at an assumed 64 bytes a clock.
const FETCH: f64 = FMAS_PER_CLOCK / 64.0;
/// The instructions that make a code into an element.
const EXPAND: f64 = 4.0;
/// Rows that fit the cache this many times are used too often to be evicted.
const SMALL: f64 = 4.0;
/// The usual [overhead](Method::overhead).
const TILE_OVERHEAD: usize = 32;

impl Method {
    /// What starting and finishing a tile costs, in steps along the depth. Each slice does both.
    fn overhead(&self, target: &Target) -> usize {
        match self.main_loop {
            // Beside matrix instructions, the way out through local memory is long.
            Loop::Staged(tiling)
                if tiling.engine.is_matrix() && target.family != Family::Nvidia =>
            {
                3 * TILE_OVERHEAD * tiling.slices
            }
            Loop::Streamed(tiling) if tiling.is_shallow => TILE_OVERHEAD / 2,
            Loop::Streamed(tiling) => TILE_OVERHEAD * tiling.slices,
            Loop::Paired(pairing) => TILE_OVERHEAD * pairing.slices,
            Loop::Staged(_) | Loop::Mma(_) | Loop::Gemv(_) => TILE_OVERHEAD,
        }
    }

    /// `speed` is its loop's rating.
    pub(super) fn time(&self, product: &Product, target: &Target, speed: f64) -> f64 {
        let (tile, parts) = (self.main_loop.tile(product, target), self.parts(product, target));
        let groups = (self.main_loop.tiles(product, target) * parts).div_ceil(target.cores) as f64;
        let groups_per_core = self.main_loop.groups_per_core(product, target);
        // A core with too few work-groups takes longer for each, though not as long as for all.
        let rounds = groups.max((groups * groups_per_core as f64).sqrt());
        let depth =
            product.depth.div_ceil(parts).next_multiple_of(self.main_loop.step(product, target));
        let weights = rounds * (tile[1] * (depth + self.overhead(target))) as f64;
        let second_launch = if parts > 1 { LAUNCH } else { 0.0 };

        let (multiply, right) = (tile[0] as f64 / speed, &product.sources[RIGHT]);
        let is_timed = target.family == Family::Nvidia;
        // Codes are read so fast that GEMV has time for only one row's FMAs.
        let gemv_rows = if right.is_blocks() && !is_timed { product.size[0] } else { 1 };
        second_launch
            + match self.main_loop {
                Loop::Gemv(_) => weights * READ * gemv_rows as f64 / speed,
                // NVIDIA's ratings are timings, so they include its memory.
                _ if is_timed && right.is_blocks() => weights * multiply,
                _ if is_timed || (product.size[0] <= FEW_ROWS && gemv_rows == 1) => {
                    weights * multiply.max(2.0 * READ)
                }
                main_loop => {
                    // `block2d` has loops of its own for block formats, rated with their expansion.
                    let is_rated = matches!(main_loop, Loop::Streamed(_));
                    let expand = if right.is_blocks() && !is_rated { EXPAND } else { 0.0 };
                    let left =
                        product.sources[LEFT].element_bytes() * tile[0] as f64 / tile[1] as f64;
                    let fetch = FETCH * (left + right.element_bytes());
                    let core = weights * multiply.hypot(expand).hypot(fetch);
                    let threads: usize = if target.family == Family::Xe2 { 32 } else { 64 };
                    let resident = threads.div_ceil(main_loop.subgroups().unwrap_or(threads));
                    let running = (target.cores * resident).div_ceil(parts);
                    core.hypot(memory_time(product, target, tile, [running, parts]))
                }
            }
    }
}

/// For all that passes between the cache and memory, while `running` tiles are computed at a time.
///
/// Those move along the depth together, and share what they read. The next ones have the same rows,
/// until a band is done, and find them in the cache if it held all that was read since.
fn memory_time(
    product: &Product,
    target: &Target,
    tile: [usize; 2],
    [running, parts]: [usize; 2],
) -> f64 {
    if target.memory_bytes_per_clock == 0 {
        return 0.0;
    }
    let [down, across] = [0, 1].map(|side| product.size[side].div_ceil(tile[side]).max(1));
    let running_down = BAND.max(running / across).min(down);
    let [bands, waves] = [down.div_ceil(running_down), (across * running_down).div_ceil(running)];
    let [left, right] = [0, 1].map(|side| {
        product.sources[side].element_bytes() * product.size[side] as f64 * product.depth as f64
    });
    let (band, fits) = (left / bands as f64, |bytes: f64| bytes <= target.cache_bytes as f64);
    let left_reads =
        if fits(SMALL * band) || fits(band + right / waves as f64) { 1 } else { waves };
    let right_reads = if fits(band + right) { 1 } else { bands };

    let sums = (product.size[0] * product.size[1] * product.sum().size()) as f64;
    let partial = if parts > 1 { parts as f64 * sums } else { 0.0 };
    let bytes = left * left_reads as f64
        + right * right_reads as f64
        + if fits(partial) { 0.0 } else { 2.0 * partial };
    product.extent()[0] as f64 * bytes * FMAS_PER_CLOCK / target.memory_bytes_per_clock as f64
}
