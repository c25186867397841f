//! The main loops and their tiles, each with a rating.
//!
//! Those for Intel's GPUs are what `cargo xtask costs --ratings` prints, from the bounds of the
//! machine code, unless a comment says otherwise. NVIDIA's are timings.

use zelith_ir::{Family, Target};

use super::Loop;
use crate::matrix::engine::Engine::{self, Cooperative, Dpas, Fma, Shuffle};
use crate::matrix::engine::{LEFT, RIGHT};
use crate::matrix::gemv::Sweep;
use crate::matrix::mma::Slicing;
use crate::matrix::paired::Pairing;
use crate::matrix::product::{FEW_ROWS, Product};
use crate::matrix::source::{DEPTH, Source};
use crate::matrix::staged::Tiling;
use crate::matrix::streamed;

/// A loop, and its expected speed on a full core: against the FMA peak, or for GEMV the memory's.
pub(super) type Rated = (Loop, f64);

/// The loops that might suit, whether or not the target has room for them.
pub(super) fn loops(product: &Product, target: &Target) -> Vec<Rated> {
    let tiles = match target.family {
        Family::Nvidia if product.sources[RIGHT].is_blocks() => {
            [nvidia_fma(), nvidia_blocks(), nvidia_short_batches()].concat()
        }
        Family::Nvidia => [nvidia_fma(), nvidia_dense()].concat(),
        _ => [block2d(product), paired(), intel_matrix(target), intel_fma()].concat(),
    };
    [sweeps(product, target), tiles].concat()
}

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

fn nvidia_fma() -> Vec<Rated> {
    vec![
        (tiled(Fma, 32, [64, 64], [2, 2], 1, 8), 0.69),
        (tiled(Fma, 32, [32, 64], [2, 2], 1, 16), 0.68),
        (tiled(Fma, 32, [64, 64], [2, 4], 1, 8), 0.67),
        (tiled(Fma, 32, [32, 32], [2, 2], 1, 16), 0.61),
        (tiled(Fma, 32, [32, 32], [1, 1], 4, 64), 0.39),
        (tiled(Fma, 32, [16, 32], [1, 1], 4, 64), 0.31),
    ]
}

fn nvidia_dense() -> Vec<Rated> {
    vec![
        (tiled(Cooperative, 32, [64, 64], [2, 4], 1, 64), 5.9),
        (tiled(Cooperative, 32, [64, 64], [2, 2], 1, 64), 4.8),
        (tiled(Cooperative, 32, [64, 64], [2, 2], 1, 32), 4.5),
        (tiled(Cooperative, 32, [32, 32], [2, 2], 1, 64), 3.1),
        (tiled(Cooperative, 32, [32, 32], [1, 1], 4, 128), 1.6),
    ]
}

/// With Q4_K and Q6_K. A short tile waits for each step's codes, so its steps are deep.
fn nvidia_blocks() -> Vec<Rated> {
    vec![
        (tiled(Cooperative, 32, [64, 64], [4, 2], 1, 64), 5.4),
        (tiled(Cooperative, 32, [64, 64], [2, 4], 1, 64), 5.2),
        (tiled(Cooperative, 32, [64, 64], [2, 2], 1, 64), 4.9),
        (tiled(Cooperative, 32, [64, 32], [1, 4], 1, 64), 2.9),
        (tiled(Cooperative, 32, [32, 32], [2, 2], 2, 128), 2.3),
        (tiled(Cooperative, 32, [32, 32], [1, 4], 1, 64), 1.79),
        (tiled(Cooperative, 32, [32, 32], [1, 1], 4, 128), 1.5),
        (tiled(Cooperative, 32, [32, 32], [1, 2], 4, 256), 1.36),
        (tiled(Cooperative, 32, [16, 32], [1, 2], 2, 128), 1.07),
        (tiled(Cooperative, 32, [16, 32], [1, 1], 8, 256), 0.9),
        (tiled(Cooperative, 32, [16, 16], [1, 1], 8, 512), 0.77),
    ]
}

/// At the 3B shape these match or beat the staged tiles everywhere, so they are rated where the
/// estimate for those is the most hopeful: on the deepest matrix.
fn nvidia_short_batches() -> Vec<Rated> {
    let slicing = |slices| Loop::Mma(Slicing { rows: 16, slices });
    vec![(slicing(4), 1.58), (slicing(8), 1.3), (slicing(12), 1.5)]
}

/// Rated on Arc A and Meteor Lake, which agree. Xe2 has them in nearly the same order.
fn intel_fma() -> Vec<Rated> {
    vec![
        (tiled(Shuffle, 16, [32, 32], [4, 4], 1, 16), 0.84),
        (tiled(Shuffle, 16, [32, 16], [4, 4], 1, 16), 0.79),
        (tiled(Shuffle, 16, [32, 16], [2, 8], 1, 8), 0.79),
        (tiled(Shuffle, 16, [16, 16], [4, 4], 1, 16), 0.73),
        (tiled(Shuffle, 16, [16, 16], [4, 4], 1, 8), 0.70),
        (tiled(Shuffle, 8, [16, 16], [4, 4], 1, 16), 0.56),
        (tiled(Shuffle, 16, [16, 16], [2, 2], 2, 16), 0.67),
        (tiled(Fma, 16, [16, 16], [2, 2], 1, 8), 0.70),
        (tiled(Shuffle, 16, [16, 16], [1, 8], 1, 16), 0.71),
        (tiled(Shuffle, 8, [8, 8], [2, 2], 2, 16), 0.27),
    ]
}

fn intel_matrix(target: &Target) -> Vec<Rated> {
    let engine = if target.matrix_formats.is_empty() { Cooperative } else { Dpas };
    match target.family {
        Family::XeHpg => vec![
            (tiled(engine, 8, [32, 32], [8, 8], 1, 32), 6.52),
            (tiled(engine, 8, [32, 32], [8, 4], 1, 32), 6.32),
            (tiled(engine, 8, [32, 32], [4, 4], 1, 32), 5.90),
            (tiled(engine, 8, [32, 16], [4, 8], 1, 32), 5.21),
            (tiled(engine, 8, [16, 16], [4, 4], 1, 32), 3.86),
            (tiled(engine, 8, [16, 16], [2, 2], 2, 64), 3.04),
            (tiled(Cooperative, 8, [16, 16], [4, 4], 1, 32), 3.56),
        ],
        Family::Xe2 => vec![
            (tiled(engine, 16, [32, 32], [4, 4], 1, 32), 6.07),
            (tiled(engine, 16, [16, 16], [2, 2], 2, 64), 3.13),
        ],
        _ => Vec::new(),
    }
}

fn paired() -> Vec<Rated> {
    let pairing = |held, staged_lines, grid, slices| {
        Loop::Paired(Pairing { held, staged_lines, grid, slices, element_size: 2 })
    };
    vec![
        (pairing(LEFT, 64, [32, 2], 1), 7.38),
        (pairing(LEFT, 64, [16, 4], 1), 7.22),
        (pairing(LEFT, 64, [16, 2], 1), 7.22),
        (pairing(LEFT, 64, [16, 1], 1), 7.22),
        (pairing(LEFT, 32, [8, 2], 1), 6.39),
        (pairing(LEFT, 32, [8, 1], 1), 6.39),
        (pairing(LEFT, 16, [4, 2], 2), 4.71),
        (pairing(RIGHT, 64, [16, 1], 4), 7.12),
        (pairing(RIGHT, 32, [16, 1], 4), 6.31),
        (pairing(RIGHT, 16, [16, 1], 4), 4.77),
        (pairing(RIGHT, 16, [4, 1], 8), 4.54),
    ]
}

fn block2d(product: &Product) -> Vec<Rated> {
    let tilings = streamed::tilings(product).into_iter();
    tilings.map(|(tiling, speed)| (Loop::Streamed(tiling), speed)).collect()
}

fn sweeps(product: &Product, target: &Target) -> Vec<Rated> {
    let sweep = |abreast, columns| Loop::Gemv(Sweep { abreast, columns });
    let right = &product.sources[RIGHT];
    match right.grain().axis {
        _ if product.size[0] > FEW_ROWS => Vec::new(),
        DEPTH => {
            let mut all = vec![
                (sweep(32, 2), 1.0),
                (sweep(32, 1), 0.95),
                (sweep(256, 2), 0.9),
                (sweep(8, 1), 0.7),
            ];
            // Activations are larger than the codes that they meet, so more columns should share them.
            // Tiger Lake has no room for that, and nor have formats with more to each code.
            let is_simple = matches!(right.stored(), Source::Blocks(it) if it.is_symmetric());
            if is_simple && product.size[0] == 1 && target.large_registers {
                all.push((sweep(32, 4), 1.2));
            }
            all
        }
        _ => vec![(sweep(16, 1), 1.0), (sweep(8, 1), 0.95), (sweep(4, 1), 0.8)],
    }
}
