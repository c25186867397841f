//! Arc A's main loop with `dpasw`: every tile, every length of the loop, and its epilogues.

use fastrand::Rng;
use zelith_ir::Target;
use zelith_kernels::{Candidate, candidates};
use zelith_ops::DType::{BF16, F16, I8, U8};
use zelith_ops::{Call, UnaryOp};

use crate::block2d::{by_column, check_long_epilogues, named, with_activation};
use crate::compiled::main_kernel;
use crate::conv::{self, channels_last, same_size};
use crate::gemm::{Case, symmetric};
use crate::gpu::Gpu;
use crate::on_profiles;

fn unsplit(all: Vec<Candidate>) -> Vec<Candidate> {
    all.into_iter().filter(|it| it.name()["gemm".len()..].starts_with("_dpasw")).collect()
}

on_profiles!(every_tile: acm_g10_xe);
fn every_tile(gpu: &Gpu) {
    let rng = &mut Rng::with_seed(1);
    let names = by_column(Case::new(F16, [70, 136, 808])).check(gpu, rng, |_, all| unsplit(all));
    for side in ["rows", "columns"] {
        assert!(names.iter().filter(|name| name.contains(side)).count() >= 4, "{names:?}");
    }
}

on_profiles!(every_count_of_steps: acm_g10, acm_g10_xe);
fn every_count_of_steps(gpu: &Gpu) {
    let rng = &mut Rng::with_seed(2);
    for depth in [8, 32, 48, 96, 104, 160, 176] {
        Case::new(F16, [19, 48, depth]).check(gpu, rng, named(&["dpasw_rows_128x32"]));
    }
    // The parts have 9 and 8 steps.
    Case::new(BF16, [19, 40, 536]).check(gpu, rng, named(&["split_dpasw_rows_128x32"]));
    // Each part has one step, so the last has none to fetch ahead.
    by_column(Case::new(F16, [16, 64, 512])).check(gpu, rng, named(&["split_dpasw_columns_16x64"]));
}

on_profiles!(integers: acm_g10, acm_g10_xe, acm_g10_compiled);
fn integers(gpu: &Gpu) {
    let rng = &mut Rng::with_seed(3);
    for dtypes in [[I8, I8], [U8, I8]] {
        let case = Case { dtypes, batch: 2, ..Case::new(I8, [9, 40, 208]) };
        case.check(gpu, rng, named(&["dpasw_rows_128x32"]));
        by_column(case).check(gpu, rng, named(&["dpasw_columns_16x64"]));
    }
}

on_profiles!(quantized_weights: acm_g10, acm_g10_xe);
fn quantized_weights(gpu: &Gpu) {
    let rng = &mut Rng::with_seed(4);
    let case = |dtype, bits, group, size| {
        by_column(Case { weights: symmetric(bits, group), ..Case::new(dtype, size) })
    };
    // The first scales the sums, and the others the weights.
    let tiles = named(&["dpasw_columns_32x256", "dpasw_columns_64x256", "dpasw_rows_256x256"]);
    case(F16, 4, 32, [19, 41, 416]).check(gpu, rng, tiles);
    let shortest = named(&["dpasw_columns_16x64"]);
    case(BF16, 4, 96, [11, 35, 864]).check(gpu, rng, &shortest);
    case(BF16, 8, 64, [7, 40, 320]).check(gpu, rng, &shortest);
    case(F16, 4, 32, [5, 32, 1312]).check(gpu, rng, named(&["split_dpasw_columns_16x64"]));
}

on_profiles!(epilogues: acm_g10_xe);
fn epilogues(gpu: &Gpu) {
    check_long_epilogues(gpu, &["dpasw_rows_256x64", "dpasw_rows_64x32"]);
}

#[test]
fn no_tile_spills_or_turns_fusion_off() {
    let (rng, target) = (&mut Rng::with_seed(5), Target::named("acm-g10").unwrap());
    let int4 = by_column(Case { weights: symmetric(4, 32), ..Case::new(F16, [4096; 3]) });
    let layer = conv::call(F16, same_size(1), [32, 128, 56, 56], [128, 128, 3, 3], &[56, 56]);
    let calls: [Call; 4] = [
        by_column(Case::new(BF16, [4096; 3])).call(rng),
        int4.call(rng),
        with_activation(UnaryOp::Erf),
        channels_last(layer, 0),
    ];
    for call in calls {
        let all = unsplit(candidates(&call, &target));
        assert!(!all.is_empty(), "{call:?}");
        for candidate in all {
            let (name, compiled) = (candidate.name(), main_kernel(&call, &candidate, &target));
            assert_eq!((compiled.spill_size, compiled.private_size), (0, 0), "{name}\n{call:?}");
            assert!(compiled.assembly.contains("dpasw") && !compiled.disables_eu_fusion, "{name}");
        }
    }
}
