//! GGUF's formats on the matrix engines, and grouped products, against the CPU.

use fastrand::Rng;
use zelith_ir::{Family, Target};
use zelith_kernels::candidates;
use zelith_ops::DType::{self, BF16, F16, I32};
use zelith_ops::{Format, Indexing, Layout, Op};

use crate::attention::assert_probe_has_the_kernels;
use crate::data::{POISON, buffer, on_cpu, relative_error, values};
use crate::fused::gguf;
use crate::gpu::Gpu;
use crate::on_profiles;
use crate::operands::{inputs_for, of_experts};

fn check(gpu: &Gpu, format: &'static Format, dtype: DType, size: [usize; 3], kernel: &str) {
    let rng = &mut Rng::with_seed(1);
    let call = of_experts(rng, gguf(format), dtype, size);
    // Unless the sums are scaled, each weight is rounded to the activations' type.
    let tolerance = if dtype == F16 { 5e-4 } else { 4e-3 };
    let inputs = inputs_for(rng, &call, &[4, 1]);
    assert!(gpu.agrees(&call, &gpu.candidate(&call, kernel), &inputs, tolerance));
}

on_profiles!(block_loads_take_two_planes_and_groups_of_16: bmg_xe);
fn block_loads_take_two_planes_and_groups_of_16(gpu: &Gpu) {
    check(gpu, &Format::Q6_K, F16, [9, 20, 512], "gemm_block2d_128x128");
    check(gpu, &Format::Q3_K, BF16, [5, 20, 512], "gemm_block2d_8x32");
    // The last step is not whole, and the fifth bits come a word at a time.
    check(gpu, &Format::Q5_0, F16, [5, 37, 160], "gemm_block2d_8x32");
}

on_profiles!(bare_codes_take_offsets: acm_g10_xe, bmg_xe);
fn bare_codes_take_offsets(gpu: &Gpu) {
    let kernel = if gpu.target.block_2d { "gemm_block2d_16x32" } else { "gemm_dpasw_columns_16x" };
    for dtype in [F16, BF16] {
        check(gpu, &Format::Q4_K, dtype, [11, 20, 512], kernel);
    }
}

on_profiles!(deep_steps_are_swizzled: nvidia);
fn deep_steps_are_swizzled(gpu: &Gpu) {
    check(gpu, &Format::Q4_K, F16, [9, 20, 768], "gemm_coop_16x16x512");
    check(gpu, &Format::Q5_0, BF16, [9, 20, 160], "gemm_coop_32x32x128");
}

on_profiles!(codes_go_straight_into_fragments: nvidia);
fn codes_go_straight_into_fragments(gpu: &Gpu) {
    check(gpu, &Format::Q4_K, F16, [5, 37, 1280], "gemm_mma_8x");
    check(gpu, &Format::Q6_K, F16, [13, 20, 512], "gemm_mma_16x");
    // The first step is not whole.
    check(gpu, &Format::Q5_0, BF16, [27, 40, 160], "gemm_mma_32x");
}

#[test]
fn the_first_use_check_masks_the_first_turn_only_if_the_call_does() {
    let (rng, target) = (&mut Rng::with_seed(3), Target::named("native-cuda").unwrap());
    for depth in [160, 512, 576] {
        let call = of_experts(rng, gguf(&Format::Q5_0), F16, [13, 4096, depth]);
        let all = candidates(&call, &target);
        let candidate = all.iter().find(|it| it.name().contains("gemm_mma")).unwrap();
        assert_probe_has_the_kernels(&call, candidate, &target);
    }
}

on_profiles!(a_grouped_product_skips_unused_tiles: acm_g10_xe, bmg, tgllp, nvidia);
fn a_grouped_product_skips_unused_tiles(gpu: &Gpu) {
    const COLUMNS: usize = 20;
    let rng = &mut Rng::with_seed(2);
    for (rows, used) in [(16, 5), (2, 2)] {
        let mut call = of_experts(rng, gguf(&Format::Q4_K), F16, [rows, COLUMNS, 256]);
        let Op::Gemm(gemm) = &mut call.op else { unreachable!("it is a product") };
        gemm.right.indexing = Indexing::CountedExpert;
        let counts = Layout::contiguous(I32, &[2]);
        let mut inputs = inputs_for(rng, &call, &[4, 1]);
        inputs.push(buffer(&counts, &[used as f64, 0.0]));
        call.inputs.push(counts);

        let kernel = if gpu.target.family == Family::Nvidia { "gemm_mma" } else { "gemm" };
        let candidate = &gpu.candidate(&call, kernel);
        let bytes = gpu.run(&call, candidate, &inputs).unwrap().outputs.remove(0);
        let [got, want] = [values(&call.outputs[0], &bytes), on_cpu(&call, &inputs).remove(0)]
            .map(|it| it.to_f64_vec());
        let error = relative_error(&got[..used * COLUMNS], &want[..used * COLUMNS]);
        assert!(error < 5e-4, "{} is off by {error}", candidate.name());
        let is_untouched = bytes[bytes.len() / 2..].iter().all(|&byte| byte == POISON);
        // Fused pairs of threads cannot branch around a matrix instruction.
        assert_eq!(is_untouched, !candidate.name().contains("dpasw"), "{}", candidate.name());
    }
}
