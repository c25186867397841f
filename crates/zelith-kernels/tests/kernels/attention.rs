//! Fused attention against the CPU executor.

use fastrand::Rng;
use zelith_ir::Target;
use zelith_kernels::{Candidate, candidates, with_epilogue_of};
use zelith_ops::DType::{self, BF16, F16, F32};
use zelith_ops::{Attention, Call, Layout, Op};

use crate::data::{POISON, buffer, on_cpu, pick, positions, random_inputs, relative_error};
use crate::gpu::Gpu;
use crate::on_profiles;

/// Four query heads on two key heads, with the heads of a token side by side as models have them.
pub fn call(
    dtype: DType,
    [queries, keys, depth, columns]: [usize; 4],
    causal: Option<isize>,
) -> Call {
    let layout = |dtype, tokens, heads, size| {
        Layout::contiguous(dtype, &[2, tokens, heads, size]).permuted(&[0, 2, 1, 3])
    };
    Call {
        op: Op::Attention(Attention::new(0.5, causal)),
        inputs: vec![
            layout(dtype, queries, 4, depth),
            layout(dtype, keys, 2, depth),
            layout(dtype, keys, 2, columns),
        ],
        outputs: vec![layout(F32, queries, 4, columns)],
    }
}

/// As a language model has it: causal, in a cache with a length, and stored in the queries' type.
pub fn cached(dtype: DType, size: [usize; 4], window: Option<usize>) -> Call {
    let mut call = call(dtype, size, None);
    call.op =
        Op::Attention(Attention { window, has_lengths: true, ..Attention::new(0.5, Some(0)) });
    call.inputs.push(Layout::contiguous(DType::I32, &[2]));
    call.outputs[0].dtype = dtype;
    call
}

pub fn tolerance(dtype: DType) -> f64 {
    match dtype {
        F32 => 1e-5,
        F16 => 1e-3,
        _ => 8e-3,
    }
}

on_profiles!(shapes: tgllp, acm_g10, arl_h, bmg, nvidia, pvc);
fn shapes(gpu: &Gpu) {
    let rng = &mut Rng::with_seed(1);
    for (dtype, size, causal) in [
        (F16, [128, 128, 64, 64], Some(0)),
        (F32, [37, 75, 32, 32], None),
        (BF16, [5, 70, 24, 13], Some(65)),
        (F16, [19, 33, 136, 136], Some(-2)),
        (F32, [1, 1, 3, 5], None),
        (F16, [1, 700, 64, 64], None),
        (BF16, [3, 150, 80, 200], Some(100)),
    ] {
        let call = call(dtype, size, causal);
        gpu.check(&call, &random_inputs(rng, &call.inputs), tolerance(dtype));
    }
}

/// Lengths, causal bounds, windows and masks at random. Tokens past a length hold NaN.
fn random_case(rng: &mut Rng) -> (Call, Vec<Vec<u8>>) {
    let (dtype, size) = (pick(rng, &[F16, F16, BF16, F32]), pick(rng, &[20, 32, 64, 128]));
    let (key_heads, heads_per_key) = (rng.usize(1..=2), pick(rng, &[1, 3, 7]));
    let queries =
        if rng.u8(..3) == 0 { rng.usize(1..=4) } else { rng.usize(5..150 / heads_per_key) };
    let keys = queries + if queries <= 4 { rng.usize(..400) } else { rng.usize(..70) };
    let heads = |dtype, heads, tokens| Layout::contiguous(dtype, &[2, heads, tokens, size]);
    let cache = heads(dtype, key_heads, keys);
    let mut layouts = vec![heads(dtype, key_heads * heads_per_key, queries), cache.clone(), cache];
    let mut inputs = random_inputs(rng, &layouts);

    let causal = (rng.u8(..4) > 0).then(|| rng.isize(-3..=3));
    let op = Attention {
        window: causal.filter(|_| rng.bool()).map(|_| rng.usize(1..=keys)),
        has_lengths: rng.bool(),
        zero_if_all_masked: true,
        // Scores of this size keep outgrowing their reference.
        ..Attention::new(pick(rng, &[0.2, -0.2, 3.0]), causal)
    };
    if op.has_lengths {
        let lengths = [rng.usize(1..=keys), rng.usize(keys..keys + queries + 3)];
        let unused = layouts[1].sliced(0, 0, 1, 1).sliced(2, lengths[0], keys - lengths[0], 1);
        for at in positions(&unused) {
            inputs[1..]
                .iter_mut()
                .for_each(|it| it[at * dtype.size()..][..dtype.size()].fill(POISON));
        }
        layouts.push(Layout::contiguous(DType::I32, &[2]));
        inputs.push(buffer(&layouts[3], &lengths.map(|length| length as f64)));
    }
    let output = heads(F32, key_heads * heads_per_key, queries);
    if rng.u8(..4) == 0 {
        let mask = Layout::contiguous(F32, &[output.shape[1], queries, keys]);
        inputs.extend(random_inputs(rng, std::slice::from_ref(&mask)));
        layouts.push(mask.broadcast(&[2, output.shape[1], queries, keys]).unwrap());
    }
    (Call { op: Op::Attention(op), inputs: layouts, outputs: vec![output] }, inputs)
}

on_profiles!(random_bounds: tgllp, mtl, acm_g10, arl_h, bmg, nvidia, acm_g10_xe, bmg_xe);
fn random_bounds(gpu: &Gpu) {
    let rng = &mut Rng::with_seed(6);
    for turn in 0..16 {
        let (call, inputs) = random_case(rng);
        let candidates = candidates(&call, &gpu.target);
        let candidate = &candidates[rng.usize(..candidates.len()) * (turn % 2)];
        assert!(gpu.agrees(&call, candidate, &inputs, tolerance(call.inputs[0].dtype)));
    }
}

on_profiles!(sinks: tgllp, acm_g10, arl_h, bmg, nvidia);
fn sinks(gpu: &Gpu) {
    let rng = &mut Rng::with_seed(8);
    for (queries, keys, is_masked) in
        [(1, 40, false), (2, 300, false), (20, 70, false), (9, 40, true)]
    {
        let mut call = cached(F16, [queries, keys, 64, 64], None);
        let Op::Attention(op) = &mut call.op else { unreachable!() };
        op.has_sinks = true;
        let (mut inputs, sinks) =
            (random_inputs(rng, &call.inputs[..3]), Layout::contiguous(F32, &[4]));
        inputs.push(buffer(&sinks, &[-30.0, 2.0, 5.0, 200.0]));
        inputs.push(buffer(&call.inputs[3], &[0.0, keys as f64 - 3.0]));
        call.inputs.insert(3, sinks.broadcast(&[2, 4]).unwrap());
        if is_masked {
            call.inputs.push(Layout::contiguous(F32, &[2, 4, queries, keys]));
            inputs.extend(random_inputs(rng, &call.inputs[5..]));
        }
        gpu.check(&call, &inputs, tolerance(F16));
    }
}

on_profiles!(an_empty_sequence_gives_zeros_whatever_its_cache_holds: tgllp, acm_g10, bmg, nvidia);
fn an_empty_sequence_gives_zeros_whatever_its_cache_holds(gpu: &Gpu) {
    for queries in [2, 12] {
        let mut call = cached(F16, [queries, 40, 64, 64], None);
        let Op::Attention(op) = &mut call.op else { unreachable!() };
        op.zero_if_all_masked = true;
        let mut inputs = random_inputs(&mut Rng::with_seed(7), &call.inputs[..3]);
        for cache in &mut inputs[1..] {
            cache[..40 * 2 * 64 * F16.size()].fill(POISON);
        }
        inputs.push(buffer(&call.inputs[3], &[0.0, 40.0]));
        gpu.check(&call, &inputs, tolerance(F16));
    }
}

on_profiles!(masks: tgllp, acm_g10, bmg, nvidia, bmg_compiled);
fn masks(gpu: &Gpu) {
    let (rng, keys) = (&mut Rng::with_seed(2), 140);
    let mask = |i: usize| match (i / keys % 6, i % keys) {
        (0, _) => f64::NEG_INFINITY,
        (1, _) => f64::from(f32::MIN),
        (2, ..100) | (3, 7..) => f64::NEG_INFINITY,
        // Scores that keep rising make the sums be rescaled.
        (4, key) => key as f64 / 4.0,
        _ => 0.0,
    };
    for (dtype, queries, zero_if_all_masked) in
        [(F32, 12, false), (F16, 12, true), (F32, 3, true), (F16, 3, false)]
    {
        let mut call = call(dtype, [queries, keys, 32, 32], None);
        call.op = Op::Attention(Attention { zero_if_all_masked, ..Attention::new(0.2, None) });
        let (mut inputs, layout) =
            (random_inputs(rng, &call.inputs), Layout::contiguous(F32, &[2, 1, queries, keys]));
        inputs.push(buffer(&layout, &(0..2 * queries * keys).map(mask).collect::<Vec<_>>()));
        call.inputs.push(layout.broadcast(&[2, 4, queries, keys]).unwrap());
        gpu.check(&call, &inputs, tolerance(dtype));
    }
}

on_profiles!(replaced_scores_and_guarded_rows: tgllp, acm_g10, nvidia, bmg_compiled);
fn replaced_scores_and_guarded_rows(gpu: &Gpu) {
    let (rng, keys) = (&mut Rng::with_seed(5), 40);
    for queries in [3, 12] {
        let mut call = call(F16, [queries, keys, 32, 32], None);
        let op = Attention { mask_replaces: true, zero_if_nan: true, ..Attention::new(0.2, None) };
        call.op = Op::Attention(op);
        let mut inputs = random_inputs(rng, &call.inputs);
        // The first key of the first head is NaN, and only the first query sees it.
        inputs[1][..2].fill(0xff);
        let mask = |i: usize| if i > 0 && i.is_multiple_of(keys) { f32::MIN.into() } else { 0.0 };
        let layout = Layout::contiguous(F32, &[queries, keys]);
        inputs.push(buffer(&layout, &(0..queries * keys).map(mask).collect::<Vec<_>>()));
        call.inputs.push(layout.broadcast(&[2, 4, queries, keys]).unwrap());
        gpu.check(&call, &inputs, tolerance(F16));
    }
}

on_profiles!(every_tiling_passes_its_probe: bmg, nvidia);
fn every_tiling_passes_its_probe(gpu: &Gpu) {
    let (rng, call) = (&mut Rng::with_seed(3), call(F16, [4096, 4096, 64, 64], Some(0)));
    for candidate in candidates(&call, &gpu.target) {
        let (_, probe) = candidate.probe(&call).unwrap();
        assert!(gpu.agrees(&probe, &candidate, &random_inputs(rng, &probe.inputs), 1e-3));
    }
}

pub fn assert_probe_has_the_kernels(call: &Call, candidate: &Candidate, target: &Target) {
    let probe = with_epilogue_of(call, &candidate.probe(call).unwrap().1);
    let [real, checked] = [call, &probe].map(|call| -> Vec<_> {
        let launches = candidate.generate(call, target).unwrap().launches;
        launches.into_iter().map(|launch| launch.module).collect()
    });
    assert!(real == checked, "{} on {}", candidate.name(), target.name);
}

#[test]
fn the_first_use_check_runs_the_very_kernels_of_a_call() {
    for target in ["acm-g10", "bmg", "mtl"].map(|name| Target::named(name).unwrap()) {
        for (queries, keys) in [(1, 4096), (1, 64), (512, 4096)] {
            let call = cached(BF16, [queries, keys, 128, 128], Some(1000));
            assert_probe_has_the_kernels(&call, &candidates(&call, &target)[0], &target);
        }
    }
}

on_profiles!(decoding_splits_the_cache_and_ignores_what_is_unused: acm_g10, bmg, nvidia);
fn decoding_splits_the_cache_and_ignores_what_is_unused(gpu: &Gpu) {
    let (rng, [used, capacity]) = (&mut Rng::with_seed(4), [131, 1024]);
    let mut short = call(F16, [1, used, 128, 128], None);
    for layout in short.inputs.iter_mut().chain(&mut short.outputs) {
        *layout = layout.sliced(0, 0, 1, 1);
    }
    let mut inputs = random_inputs(rng, &short.inputs);
    let wanted = on_cpu(&short, &inputs);

    let mut cached = short.clone();
    for (layout, bytes) in cached.inputs.iter_mut().zip(&mut inputs).skip(1) {
        layout.shape[2] = capacity;
        bytes.resize(layout.required_bytes().unwrap(), POISON);
    }
    let mask = Layout::contiguous(F32, &[capacity]);
    let bias = |key: usize| if key < used { 0.0 } else { f64::NEG_INFINITY };
    inputs.push(buffer(&mask, &(0..capacity).map(bias).collect::<Vec<_>>()));
    cached.inputs.push(mask.broadcast(&[1, 4, 1, capacity]).unwrap());

    let candidate = &candidates(&cached, &gpu.target)[0];
    assert_eq!(candidate.generate(&cached, &gpu.target).unwrap().launches.len(), 2);
    let got = gpu.result(&cached, candidate, &inputs);
    assert!(relative_error(&got, &wanted[0].to_f64_vec()) < 1e-5);
}
