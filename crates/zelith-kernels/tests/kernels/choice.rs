//! How a device's cache and memory steer the choice of tiles.

use fastrand::Rng;
use zelith_ir::Target;
use zelith_kernels::{Candidate, candidates};
use zelith_ops::DType::F16;

use crate::gemm::Case;

/// The rows and columns in a tile of the best kernel that takes the whole depth.
fn tile(size: [usize; 3], target: &Target) -> [usize; 2] {
    let all = candidates(&Case::new(F16, size).call(&mut Rng::with_seed(0)), target);
    let name = all.iter().map(Candidate::name).find(|name| !name.contains("split")).unwrap();
    let tile = name.rsplit('_').nth(1).unwrap();
    let mut lengths = tile.split('x').map(|len| len.parse().unwrap());
    [(); 2].map(|()| lengths.next().unwrap())
}

fn layers() -> impl Iterator<Item = [usize; 3]> {
    let widths = [[1536, 384], [3072, 3072], [8192, 3072], [3072, 8192]];
    [96, 200, 512, 1200, 4096].into_iter().flat_map(move |m| widths.map(|[n, k]| [m, n, k]))
}

/// Larger tiles read their operands fewer times, and fill the cores less evenly. Height comes
/// first, even at the cost of width, since the weights are read once for each band of rows.
#[test]
fn a_smaller_cache_or_a_slower_memory_gets_larger_tiles() {
    for name in ["pvc", "bmg", "tgllp"] {
        let mut ample = Target::named(name).unwrap();
        (ample.cache_bytes, ample.memory_bytes_per_clock) = (192 << 20, 16 * ample.cores);
        let mut small_cache = ample.clone();
        small_cache.cache_bytes = 1 << 20;
        let mut slow_too = small_cache.clone();
        slow_too.memory_bytes_per_clock /= 16;
        let tiles = [ample, small_cache, slow_too]
            .map(|target| Vec::from_iter(layers().map(|size| tile(size, &target))));
        let total = |of: fn(&[usize; 2]) -> usize| -> [usize; 3] {
            tiles.each_ref().map(|tiles| tiles.iter().map(of).sum())
        };
        let (heights, areas) = (total(|[rows, _]| *rows), total(|[rows, columns]| rows * columns));
        assert!(heights.is_sorted() && heights[0] < heights[2], "on {name}: {heights:?}");
        assert!(areas[0] < areas[2] && areas[1] <= areas[2], "on {name}: {areas:?}");
    }
}
