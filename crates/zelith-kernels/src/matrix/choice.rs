//! Which main loops and tiles to offer for a product, and in what order.

use zelith_ir::{Error, Family, Target};

use super::engine::Engine::{self, Cooperative, Dpas, Fma, Shuffle};
use super::engine::RIGHT;
use super::gemv::{self, Sweep};
use super::product::{FEW_ROWS, Product};
use super::source::{DEPTH, Source};
use super::staged::{self, Tiling};
use super::streamed::{self, Streaming};
use crate::program::{Generator, group_size};

/// What a second launch costs, in the time that a core takes for so many FMAs.
const LAUNCH: f64 = 600_000.0;
/// What reading one weight costs, in the same measure.
const READ: f64 = 10.0;
/// What starting and finishing a tile costs, in steps along the depth.
const TILE_OVERHEAD: usize = 32;
/// Each part of a split depth is at least this long.
const SHORTEST_PART: usize = 256;
/// How many times faster than its [`favourites`] another loop must be to run a convolution.
const HANDICAP: f64 = 1.5;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Loop {
    Staged(Tiling),
    Streamed(Streaming),
    Gemv(Sweep),
}

/// One way to compute a product.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Method {
    main_loop: Loop,
    /// Whether the depth is shared among work-groups.
    split: bool,
}

/// A loop, and its expected speed on a full core: against the FMA peak, or for GEMV the memory's.
type Rated = (Loop, f64);

/// Depths are for 4-byte elements with FMA, and for 2-byte ones on the matrix engines.
fn tiled(
    engine: Engine,
    lanes: usize,
    sums: [usize; 2],
    grid: [usize; 2],
    slices: usize,
    depth: usize,
) -> Loop {
    Loop::Staged(Tiling { engine, lanes, sums, grid, slices, depth })
}

fn nvidia() -> Vec<Rated> {
    vec![
        (tiled(Fma, 32, [64, 64], [2, 2], 1, 8), 0.69),
        (tiled(Fma, 32, [32, 64], [2, 2], 1, 16), 0.68),
        (tiled(Fma, 32, [64, 64], [2, 4], 1, 8), 0.67),
        (tiled(Fma, 32, [32, 32], [2, 2], 1, 16), 0.61),
        (tiled(Fma, 32, [32, 32], [1, 1], 4, 64), 0.39),
        (tiled(Fma, 32, [16, 32], [1, 1], 4, 64), 0.31),
        (tiled(Cooperative, 32, [64, 64], [2, 4], 1, 64), 5.9),
        (tiled(Cooperative, 32, [64, 64], [2, 2], 1, 64), 4.8),
        (tiled(Cooperative, 32, [64, 64], [2, 2], 1, 32), 4.5),
        (tiled(Cooperative, 32, [32, 32], [2, 2], 1, 64), 3.1),
        (tiled(Cooperative, 32, [32, 32], [1, 1], 4, 128), 1.6),
    ]
}

/// Those whose sums and staging overflow a target's registers are left out later.
fn intel_fma() -> Vec<Rated> {
    vec![
        (tiled(Shuffle, 16, [32, 32], [4, 4], 1, 16), 0.85),
        (tiled(Shuffle, 16, [32, 16], [4, 4], 1, 16), 0.75),
        (tiled(Shuffle, 16, [32, 16], [2, 8], 1, 8), 0.65),
        (tiled(Shuffle, 16, [16, 16], [4, 4], 1, 16), 0.55),
        (tiled(Shuffle, 16, [16, 16], [4, 4], 1, 8), 0.50),
        (tiled(Shuffle, 8, [16, 16], [4, 4], 1, 16), 0.42),
        (tiled(Shuffle, 16, [16, 16], [2, 2], 2, 16), 0.40),
        (tiled(Fma, 16, [16, 16], [2, 2], 1, 8), 0.25),
        (tiled(Shuffle, 8, [8, 8], [2, 2], 2, 16), 0.20),
    ]
}

fn intel_matrix(target: &Target) -> Vec<Rated> {
    let engine = if target.matrix_formats.is_empty() { Cooperative } else { Dpas };
    match target.family {
        Family::XeHpg => vec![
            (tiled(engine, 8, [32, 32], [8, 8], 1, 32), 6.5),
            (tiled(engine, 8, [32, 32], [8, 4], 1, 32), 6.0),
            (tiled(engine, 8, [32, 32], [4, 4], 1, 32), 5.0),
            (tiled(engine, 8, [32, 16], [4, 8], 1, 32), 4.0),
            (tiled(engine, 8, [16, 16], [4, 4], 1, 32), 3.0),
            (tiled(engine, 8, [16, 16], [2, 2], 2, 64), 1.5),
            (tiled(Cooperative, 8, [16, 16], [4, 4], 1, 32), 1.4),
        ],
        Family::Xe2 => vec![
            (tiled(engine, 16, [32, 32], [4, 4], 1, 32), 3.5),
            (tiled(engine, 16, [16, 16], [2, 2], 2, 64), 1.2),
        ],
        _ => Vec::new(),
    }
}

fn block2d(product: &Product) -> Vec<Rated> {
    let tilings = streamed::tilings(product).into_iter();
    tilings.map(|(tiling, speed)| (Loop::Streamed(tiling), speed)).collect()
}

fn sweeps(product: &Product) -> Vec<Rated> {
    let sweep = |abreast, columns| Loop::Gemv(Sweep { abreast, columns });
    match product.sources[RIGHT].grain().axis {
        _ if product.size[0] > FEW_ROWS => Vec::new(),
        DEPTH => vec![
            (sweep(32, 2), 1.0),
            (sweep(32, 1), 0.95),
            (sweep(256, 2), 0.9),
            (sweep(8, 1), 0.7),
        ],
        _ => vec![(sweep(16, 1), 1.0), (sweep(8, 1), 0.95), (sweep(4, 1), 0.8)],
    }
}

/// The methods that `target` can run `product` with, the one expected to be fastest first.
pub(crate) fn methods(product: &Product, target: &Target) -> Vec<Method> {
    let tiles = match target.family {
        Family::Nvidia => nvidia(),
        _ => [block2d(product), intel_matrix(target), intel_fma()].concat(),
    };
    let fit = |(main_loop, speed): Rated| Some((main_loop.fitted(product, target)?, speed));
    let loops: Vec<Rated> = sweeps(product).into_iter().chain(tiles).filter_map(fit).collect();
    let favourites = favourites(&loops, product, target);
    let mut rated: Vec<(Method, f64)> = Vec::new();
    for (main_loop, speed) in loops {
        let handicap = if favourites.contains(&main_loop) { 1.0 } else { HANDICAP };
        for method in [false, true].map(|split| Method { main_loop, split }) {
            let useful = !method.split || method.parts(product, target) > 1;
            if useful && rated.iter().all(|known| known.0 != method) {
                rated.push((method, handicap * method.time(product, target, speed)));
            }
        }
    }
    rated.sort_by(|a, b| a.1.total_cmp(&b.1));
    rated.into_iter().map(|(method, _)| method).collect()
}

/// For a convolution, the best loops for a tiny image and for a huge one. They serve the sizes
/// between too, or every layer would want another kernel for each new size of image. Other products
/// favour all loops alike.
fn favourites(loops: &[Rated], product: &Product, target: &Target) -> Vec<Loop> {
    let Some(side) = product.sources.iter().position(|it| matches!(it, Source::Patches(_))) else {
        return loops.iter().map(|&(main_loop, _)| main_loop).collect();
    };
    let best_for = |pixels: usize| {
        let mut product = product.clone();
        product.size[side] = pixels;
        let time = |&(main_loop, speed): &Rated| {
            Method { main_loop, split: false }.time(&product, target, speed)
        };
        loops.iter().min_by(|a, b| time(a).total_cmp(&time(b))).map(|&(main_loop, _)| main_loop)
    };
    [1, 1 << 24].into_iter().filter_map(best_for).collect()
}

impl Loop {
    /// The loop with its depth suited to the operands, if the target can run it.
    fn fitted(self, product: &Product, target: &Target) -> Option<Self> {
        // An integrated GPU shares a cache of a few MiB with the processor.
        let [rows, columns] = self.tile(product, target);
        if target.integrated && rows * columns > 256 * 128 {
            return None;
        }
        match self {
            Self::Staged(mut tiling) => {
                let size = tiling.engine.staged_types(product.dtypes(), target)?[0].size();
                tiling.depth =
                    (tiling.depth * if tiling.engine.is_matrix() { 2 } else { 4 } / size).max(4);
                tiling.plan(product, target).map(|_| Self::Staged(tiling))
            }
            Self::Streamed(tiling) => tiling.suits(product, target).then_some(self),
            Self::Gemv(_) => Some(self),
        }
    }

    fn tile(&self, product: &Product, target: &Target) -> [usize; 2] {
        match self {
            Self::Staged(tiling) => tiling.tile(),
            Self::Streamed(tiling) => tiling.tile(),
            Self::Gemv(sweep) => {
                [product.size[0], sweep.coverage(product, group_size(target)).columns()]
            }
        }
    }

    fn step(&self, product: &Product, target: &Target) -> usize {
        match self {
            Self::Staged(tiling) => tiling.depth,
            Self::Streamed(tiling) => tiling.depth(product),
            Self::Gemv(sweep) => sweep.coverage(product, group_size(target)).step(),
        }
    }

    /// How many work-groups a core needs at once to run at full speed.
    fn groups_per_core(&self, target: &Target) -> usize {
        let wanted: usize = if target.family == Family::Nvidia { 8 } else { 16 };
        match self {
            Self::Staged(tiling) => wanted.div_ceil(tiling.subgroups()),
            Self::Streamed(tiling) => wanted.div_ceil(tiling.subgroups()),
            Self::Gemv(_) => 4,
        }
    }
}

impl Method {
    pub fn name(&self) -> String {
        let name = match &self.main_loop {
            Loop::Staged(tiling) => tiling.name(),
            Loop::Streamed(tiling) => tiling.name(),
            Loop::Gemv(sweep) => sweep.name(),
        };
        format!("{}{name}", if self.split { "split_" } else { "" })
    }

    pub fn uses_matrix_engines(&self) -> bool {
        match self.main_loop {
            Loop::Staged(tiling) => tiling.engine.is_matrix(),
            Loop::Streamed(_) => true,
            Loop::Gemv(_) => false,
        }
    }

    /// The rows, columns and depth of a product that reaches all of its code. Rows are `None`
    /// where they are part of the kernel.
    pub fn probe_size(&self) -> (Option<usize>, usize, usize) {
        let (rows, columns, depth) = match self.main_loop {
            Loop::Staged(tiling) => (Some(tiling.tile()[0]), tiling.tile()[1], 2 * tiling.depth),
            Loop::Streamed(tiling) => {
                (Some(tiling.tile()[0]), tiling.tile()[1], tiling.probe_depth())
            }
            Loop::Gemv(_) => (None, 128, 4096),
        };
        (rows, columns, if self.split { depth.max(2 * SHORTEST_PART) } else { depth })
    }

    pub fn generate(&self, g: &mut Generator, name: &str, product: &Product) -> Result<(), Error> {
        let parts = self.parts(product, g.target);
        match &self.main_loop {
            _ if product.depth == 0 => product.write_zeros(g),
            Loop::Staged(tiling) => staged::multiply(g, name, product, tiling, parts),
            Loop::Streamed(tiling) => streamed::multiply(g, name, product, tiling, parts),
            Loop::Gemv(sweep) => gemv::multiply(g, name, product, sweep, parts),
        }
    }

    /// Enough parts of the depth to give every core work.
    fn parts(&self, product: &Product, target: &Target) -> usize {
        if !self.split {
            return 1;
        }
        let wanted = target.cores * self.main_loop.groups_per_core(target);
        let tiles = product.tiles(self.main_loop.tile(product, target)).max(1);
        (wanted / tiles).min(product.depth / SHORTEST_PART).max(1)
    }

    /// A rough time for the busiest core, good only for ranking.
    fn time(&self, product: &Product, target: &Target, speed: f64) -> f64 {
        let (tile, parts) = (self.main_loop.tile(product, target), self.parts(product, target));
        let groups = (product.tiles(tile) * parts).div_ceil(target.cores) as f64;
        // A core with too few work-groups takes longer for each, though not as long as for all.
        let rounds = groups.max((groups * self.main_loop.groups_per_core(target) as f64).sqrt());
        let depth =
            product.depth.div_ceil(parts).next_multiple_of(self.main_loop.step(product, target));
        let per_weight = match self.main_loop {
            Loop::Gemv(_) => READ / speed,
            _ => (tile[0] as f64 / speed).max(2.0 * READ),
        };
        let second_launch = if parts > 1 { LAUNCH } else { 0.0 };
        rounds * per_weight * (tile[1] * (depth + TILE_OVERHEAD)) as f64 + second_launch
    }
}
