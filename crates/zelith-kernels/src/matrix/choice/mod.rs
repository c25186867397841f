//! Which main loops and tiles to offer for a product, and in what order.

mod estimate;
mod ratings;

use zelith_ir::{Error, Family, Target};

use super::engine::{Engine, RIGHT};
use super::gemv::{self, Sweep};
use super::mma::{self, Slicing};
use super::paired::{self, Pairing};
use super::product::Product;
use super::source::Source;
use super::staged::{self, Tiling};
use super::streamed::{self, Streaming};
use crate::generator::Generator;
use ratings::Rated;

/// Each part of a split depth is at least this long.
const SHORTEST_PART: usize = 256;
/// How many times faster than its [`favourites`] another loop must be to run a convolution.
const HANDICAP: f64 = 1.5;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Loop {
    Staged(Tiling),
    Paired(Pairing),
    Streamed(Streaming),
    Mma(Slicing),
    Gemv(Sweep),
}

/// One way to compute a product.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Method {
    main_loop: Loop,
    /// Whether the depth is shared among work-groups.
    split: bool,
}

/// The methods that `target` can run `product` with, the one expected to be fastest first.
pub(crate) fn methods(product: &Product, target: &Target) -> Vec<Method> {
    let fit = |(main_loop, speed): Rated| Some((main_loop.fitted(product, target)?, speed));
    let loops: Vec<Rated> = ratings::loops(product, target).into_iter().filter_map(fit).collect();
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
        match self {
            Self::Staged(mut tiling) => {
                let size = tiling.engine.staged_types(product.dtypes(), target)?[0].size();
                tiling.depth =
                    (tiling.depth * if tiling.engine.is_matrix() { 2 } else { 4 } / size).max(4);
                tiling.plan(product, target).map(|_| Self::Staged(tiling))
            }
            Self::Paired(mut pairing) => {
                pairing.element_size =
                    Engine::Dpas.staged_types(product.dtypes(), target)?[0].size();
                pairing.plan(product, target).map(|_| Self::Paired(pairing))
            }
            Self::Streamed(tiling) => tiling.suits(product, target).then_some(self),
            Self::Mma(slicing) => slicing.fitted(product, target).map(Self::Mma),
            Self::Gemv(_) => Some(self),
        }
    }

    fn tile(&self, product: &Product, target: &Target) -> [usize; 2] {
        match self {
            Self::Staged(tiling) => tiling.tile(),
            Self::Paired(pairing) => pairing.tile(),
            Self::Streamed(tiling) => tiling.tile(),
            Self::Mma(slicing) => slicing.tile(),
            Self::Gemv(sweep) => [product.size[0], sweep.coverage(product, target).columns()],
        }
    }

    fn tiles(&self, product: &Product, target: &Target) -> usize {
        let [rows, columns] = self.tile(product, target);
        let all_rows = match self {
            Self::Streamed(_) => streamed::padded_rows(product),
            _ => product.size[0],
        };
        product.extent()[0] * all_rows.div_ceil(rows) * product.size[1].div_ceil(columns)
    }

    fn step(&self, product: &Product, target: &Target) -> usize {
        match self {
            Self::Staged(tiling) => tiling.depth,
            Self::Paired(pairing) => pairing.depth(),
            Self::Streamed(tiling) => tiling.depth(product),
            Self::Mma(slicing) => slicing.depth(),
            Self::Gemv(sweep) => sweep.coverage(product, target).step(),
        }
    }

    fn can_split(&self, product: &Product) -> bool {
        !matches!(
            (self, &product.sources[0]),
            (Self::Streamed(_), Source::Patches(_)) | (Self::Mma(_), _)
        )
    }

    /// How many work-groups a core needs at once to run at full speed.
    fn groups_per_core(&self, product: &Product, target: &Target) -> usize {
        let is_short = self.tile(product, target)[0] <= 64 && !matches!(self, Self::Mma(_));
        let wanted: usize = match target.family {
            // A short tile has no work with which to hide the wait for its codes. `mma` has them in
            // flight instead, which leaves no registers for more sub-groups.
            Family::Nvidia if product.sources[RIGHT].is_blocks() && is_short => 16,
            Family::Nvidia => 8,
            _ => 16,
        };
        self.subgroups().map_or(4, |subgroups| wanted.div_ceil(subgroups))
    }

    /// Of a work-group, where the tile decides that.
    fn subgroups(&self) -> Option<usize> {
        match self {
            Self::Staged(tiling) => Some(tiling.subgroups()),
            Self::Paired(pairing) => Some(pairing.subgroups()),
            Self::Streamed(tiling) => Some(tiling.subgroups()),
            Self::Mma(slicing) => Some(slicing.slices),
            Self::Gemv(_) => None,
        }
    }
}

impl Method {
    pub fn name(&self) -> String {
        let name = match &self.main_loop {
            Loop::Staged(tiling) => tiling.name(),
            Loop::Paired(pairing) => pairing.name(),
            Loop::Streamed(tiling) => tiling.name(),
            Loop::Mma(slicing) => slicing.name(),
            Loop::Gemv(sweep) => sweep.name(),
        };
        format!("{}{name}", if self.split { "split_" } else { "" })
    }

    pub fn uses_matrix_engines(&self) -> bool {
        match self.main_loop {
            Loop::Staged(tiling) => tiling.engine.is_matrix(),
            Loop::Paired(_) | Loop::Streamed(_) | Loop::Mma(_) => true,
            Loop::Gemv(_) => false,
        }
    }

    /// The rows, columns and depth of a product that reaches all of its code. Rows are `None`
    /// where they are part of the kernel.
    pub fn probe_size(&self) -> (Option<usize>, usize, usize) {
        let (rows, columns, depth) = match self.main_loop {
            Loop::Staged(tiling) => (Some(tiling.tile()[0]), tiling.tile()[1], 2 * tiling.depth),
            Loop::Paired(pairing) => {
                (Some(pairing.tile()[0]), pairing.tile()[1], 4 * pairing.depth())
            }
            Loop::Streamed(tiling) => {
                (Some(tiling.tile()[0]), tiling.tile()[1], tiling.probe_depth())
            }
            Loop::Mma(slicing) => (None, 2 * slicing.tile()[1], 2 * slicing.depth()),
            Loop::Gemv(_) => (None, 128, 4096),
        };
        (rows, columns, if self.split { depth.max(2 * SHORTEST_PART) } else { depth })
    }

    /// A probe's depth must equal its call's modulo this, for the two to have the same code.
    pub fn depth_period(&self) -> usize {
        if matches!(self.main_loop, Loop::Mma(_)) { mma::TURN } else { 1 }
    }

    pub fn generate(&self, g: &mut Generator, name: &str, product: &Product) -> Result<(), Error> {
        let parts = self.parts(product, g.target);
        match &self.main_loop {
            _ if product.depth == 0 => product.write_zeros(g),
            Loop::Staged(tiling) => staged::multiply(g, name, product, tiling, parts),
            Loop::Paired(pairing) => paired::multiply(g, name, product, pairing, parts),
            Loop::Streamed(tiling) => streamed::multiply(g, name, product, tiling, parts),
            Loop::Mma(slicing) => mma::multiply(g, name, product, slicing),
            Loop::Gemv(sweep) => gemv::multiply(g, name, product, sweep, parts),
        }
    }

    /// Enough parts of the depth to give every core work.
    fn parts(&self, product: &Product, target: &Target) -> usize {
        if !self.split || !self.main_loop.can_split(product) {
            return 1;
        }
        let wanted = target.cores * self.main_loop.groups_per_core(product, target);
        let tiles = self.main_loop.tiles(product, target).max(1);
        (wanted / tiles).min(product.depth / SHORTEST_PART).max(1)
    }
}
