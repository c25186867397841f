//! How a device's cache and memory steer the choice of tiles.

use fastrand::Rng;
use zelith_ir::Target;
use zelith_kernels::{Candidate, candidates};
use zelith_ops::DType::F16;

use crate::gemm::Case;

/// The sums in a tile of the best kernel that takes the whole depth.
fn tile_area(size: [usize; 3], target: &Target) -> usize {
    let all = candidates(&Case::new(F16, size).call(&mut Rng::with_seed(0)), target);
    let name = all.iter().map(Candidate::name).find(|name| !name.contains("split")).unwrap();
    let tile = name.rsplit('_').nth(1).unwrap();
    tile.split('x').take(2).map(|len| len.parse::<usize>().unwrap()).product()
}

fn layers() -> impl Iterator<Item = [usize; 3]> {
    let widths = [[1536, 384], [3072, 3072], [8192, 3072], [3072, 8192]];
    [96, 200, 512, 1200, 4096].into_iter().flat_map(move |m| widths.map(|[n, k]| [m, n, k]))
}

/// Larger tiles read their operands fewer times, and fill the cores less evenly.
#[test]
fn a_smaller_cache_or_a_slower_memory_gets_larger_tiles() {
    for name in ["pvc", "bmg", "tgllp"] {
        let mut ample = Target::named(name).unwrap();
        (ample.cache_bytes, ample.memory_bytes_per_clock) = (192 << 20, 16 * ample.cores);
        let mut small_cache = ample.clone();
        small_cache.cache_bytes = 1 << 20;
        let mut slow_too = small_cache.clone();
        slow_too.memory_bytes_per_clock /= 16;
        let areas = [ample, small_cache, slow_too]
            .map(|target| layers().map(|size| tile_area(size, &target)).sum::<usize>());
        assert!(areas.is_sorted() && areas[0] < areas[2], "on {name}: {areas:?}");
    }
}
