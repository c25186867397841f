//! Convolutions against the CPU executor.

use std::collections::BTreeSet;

use fastrand::Rng;
use zelith_kernels::{Candidate, candidates};
use zelith_ops::DType::{self, BF16, F16, F32, U8};
use zelith_ops::{Call, Conv, ConvAxis, Layout, Op};

use crate::data::{bias_and_relu, pick, random_inputs};
use crate::gpu::Gpu;
use crate::on_profiles;

pub fn same_size(groups: usize) -> Conv {
    let axes = vec![ConvAxis { padding: 1, ..ConvAxis::PLAIN }; 2];
    Conv { axes, groups, epilogue: zelith_ops::Expr::computed() }
}

pub fn call<const N: usize>(
    dtype: DType,
    conv: Conv,
    images: [usize; N],
    filters: [usize; N],
    pixels: &[usize],
) -> Call {
    let (sum, shape) = (dtype.accumulated_as(), [&[images[0], filters[0]], pixels].concat());
    let mut bias = Layout::contiguous(sum, &shape);
    bias.strides = (0..N).map(|axis| isize::from(axis == 1)).collect();
    let inputs =
        vec![Layout::contiguous(dtype, &images), Layout::contiguous(dtype, &filters), bias];
    let op = Op::Conv(Conv { epilogue: bias_and_relu(2, sum), ..conv });
    Call { op, inputs, outputs: vec![Layout::contiguous(sum, &shape)] }
}

/// `layout` with its axes stored in `order`, and `gap` elements after each run of the last.
fn store_in(layout: &mut Layout, order: impl DoubleEndedIterator<Item = usize>, gap: usize) {
    let mut stride = 1;
    for (place, axis) in order.rev().enumerate() {
        layout.strides[axis] = stride as isize;
        stride *= layout.shape[axis] + if place == 0 { gap } else { 0 };
    }
}

/// The call as a GPU's plan lays it out. Its images are some channels of `gap` more.
pub fn channels_last(mut call: Call, gap: usize) -> Call {
    let spatial = 2..call.outputs[0].rank();
    let images = [0].into_iter().chain(spatial.clone()).chain([1]);
    store_in(&mut call.inputs[0], images.clone(), gap);
    store_in(&mut call.inputs[1], spatial.chain([1, 0]), 0);
    store_in(&mut call.outputs[0], images, 0);
    call
}

fn random_axes(rng: &mut Rng, count: usize, input_dilations: &[usize]) -> Vec<ConvAxis> {
    let axis = |_| ConvAxis {
        stride: pick(rng, &[1, 1, 2, 3]),
        dilation: pick(rng, &[1, 1, 2]),
        input_dilation: pick(rng, input_dilations),
        padding: pick(rng, &[-1, 0, 1, 3]),
    };
    (0..count).map(axis).collect()
}

/// A channels-last call over `N - 2` axes, with so many groups, and channels and filters in each.
fn random_call<const N: usize>(
    rng: &mut Rng,
    dtype: DType,
    [groups, channels, filters]: [usize; 3],
    input_dilations: &[usize],
) -> Call {
    let conv = Conv { axes: random_axes(rng, N - 2, input_dilations), ..same_size(groups) };
    let mut shape = |start: [usize; 2], choices: &[usize]| -> [usize; N] {
        std::array::from_fn(|axis| start.get(axis).copied().unwrap_or_else(|| pick(rng, choices)))
    };
    let (lengths, taps): (&[usize], &[usize]) =
        if N == 4 { (&[1, 5, 8, 11], &[1, 2, 3]) } else { (&[2, 3, 5], &[1, 2]) };
    let (images, pixels) = (shape([2, groups * channels], lengths), shape([0, 0], lengths));
    let call = call(dtype, conv, images, shape([groups * filters, channels], taps), &pixels[2..]);
    let mut call = channels_last(call, pick(rng, &[0, 0, 64]));
    // A bias for each image, or for each line, keeps the pixels from being one run of rows.
    if let axis @ (0 | 2) = rng.usize(..6) {
        call.inputs[2].strides[axis] = (groups * filters) as isize;
    }
    call
}

/// Checks the default candidate and one other.
fn check_two(gpu: &Gpu, rng: &mut Rng, call: &Call) {
    let (all, inputs) = (candidates(call, &gpu.target), random_inputs(rng, &call.inputs));
    for candidate in [&all[0], &all[rng.usize(1..all.len())]] {
        assert!(gpu.agrees(call, candidate, &inputs, 1e-5));
    }
}

on_profiles!(random_geometry: tgllp, acm_g10, bmg, nvidia);
fn random_geometry(gpu: &Gpu) {
    let rng = &mut Rng::with_seed(gpu.target.name.len() as u64);
    for dtype in [F32, F16, F32, BF16, U8, F16].repeat(2) {
        let conv =
            Conv { axes: random_axes(rng, 2, &[1, 1, 2, 3]), ..same_size(pick(rng, &[1, 2])) };
        let mut pair = |choices: &[usize]| [pick(rng, choices), pick(rng, choices)];
        let ([height, width], [channels, filters], pixels) =
            (pair(&[1, 3, 4]), pair(&[1, 5, 8, 19]), pair(&[4, 7, 12]));
        let (images, filters) =
            ([2, channels * conv.groups, 9, 13], [filters * conv.groups, channels, height, width]);
        check_two(gpu, rng, &call(dtype, conv, images, filters, &pixels));
    }
}

on_profiles!(channels_last_geometry: tgllp, acm_g10, bmg, nvidia, acm_g10_xe);
fn channels_last_geometry(gpu: &Gpu) {
    let rng = &mut Rng::with_seed(gpu.target.name.len() as u64);
    let dtypes = [F16, F32, BF16, U8, F16].into_iter().cycle();
    for (dtype, channels) in dtypes.zip([8, 4, 24, 16, 3, 6, 40]) {
        let sizes = [pick(rng, &[1, 1, 2]), channels, pick(rng, &[1, 3, 8, 19])];
        let call = random_call::<4>(rng, dtype, sizes, &[1, 1, 2]);
        check_two(gpu, rng, &call);
    }
}

on_profiles!(lines_of_whole_vectors: acm_g10, bmg, pvc, bmg_xe, acm_g10_xe);
fn lines_of_whole_vectors(gpu: &Gpu) {
    let rng = &mut Rng::with_seed(gpu.target.name.len() as u64);
    let kind = if gpu.target.block_2d { "conv_block2d" } else { "conv_dpasw" };
    let mut calls = vec![random_call::<5>(rng, F16, [1, 32, 32], &[1])];
    for (dtype, sizes) in [(F16, [1, 32, 96]), (BF16, [2, 64, 32]), (U8, [1, 64, 64])].repeat(3) {
        calls.push(random_call::<4>(rng, dtype, sizes, &[1]));
    }
    calls.push(channels_last(
        call(F16, same_size(1), [2, 160, 5, 19], [32, 160, 3, 3], &[5, 19]),
        0,
    ));
    let mut checked = BTreeSet::new();
    for (i, call) in calls.iter().enumerate() {
        let mut all = candidates(call, &gpu.target);
        all.retain(|candidate| candidate.name().starts_with(kind));
        all.sort_by_key(Candidate::name);
        // A line that is shorter than its stride is not offered 2D loads.
        let Some(candidate) = all.iter().cycle().nth(i) else { continue };
        assert!(gpu.agrees(call, candidate, &random_inputs(rng, &call.inputs), 1e-5));
        checked.insert(candidate.name());
    }
    assert!(checked.len() >= 4, "only {checked:?}");
}

on_profiles!(volumes: tgllp, acm_g10, bmg, nvidia);
fn volumes(gpu: &Gpu) {
    let rng = &mut Rng::with_seed(gpu.target.name.len() as u64);
    for (dtype, sizes) in [(F16, [1, 8, 12]), (F32, [2, 3, 5]), (BF16, [6, 1, 1])] {
        let call = random_call::<5>(rng, dtype, sizes, &[1, 1, 1, 2]);
        check_two(gpu, rng, &call);
    }
    let conv = Conv { axes: random_axes(rng, 3, &[1, 2]), ..same_size(1) };
    check_two(gpu, rng, &call(F16, conv, [2, 3, 4, 5, 6], [9, 3, 2, 3, 2], &[3, 4, 5]));
}

on_profiles!(depthwise_channels_last: tgllp, acm_g10, bmg, nvidia, bmg_xe, acm_g10_xe);
fn depthwise_channels_last(gpu: &Gpu) {
    let rng = &mut Rng::with_seed(gpu.target.name.len() as u64);
    let cases = [(F16, 8, 1), (F32, 6, 1), (BF16, 12, 1), (U8, 8, 1), (F16, 5, 1), (F32, 4, 3)];
    let mut calls = Vec::from_iter(cases.map(|(dtype, groups, multiplier)| {
        random_call::<4>(rng, dtype, [groups, 1, multiplier], &[1])
    }));
    // The longest row of taps that is held in registers, and one that is not.
    calls.extend([9, 11].map(|taps| {
        channels_last(call(F16, same_size(4), [1, 4, 3, 21], [4, 1, 2, taps], &[3, 19]), 0)
    }));
    for call in calls {
        assert_eq!(candidates(&call, &gpu.target)[0].name(), "conv_depthwise");
        gpu.check(&call, &random_inputs(rng, &call.inputs), 1e-5);
    }
}

on_profiles!(depthwise_and_scattered_filters: bmg, bmg_compiled);
fn depthwise_and_scattered_filters(gpu: &Gpu) {
    let rng = &mut Rng::with_seed(1);
    let depthwise = call(F32, same_size(6), [2, 6, 10, 11], [12, 1, 3, 3], &[10, 11]);
    let mut flipped = call(F16, same_size(1), [1, 5, 6, 6], [8, 5, 3, 3], &[6, 6]);
    flipped.inputs[1] = flipped.inputs[1].sliced(2, 2, 3, -1).sliced(3, 2, 3, -1);
    for call in [depthwise, flipped] {
        gpu.check(&call, &random_inputs(rng, &call.inputs), 1e-5);
    }
}

on_profiles!(probes_run: acm_g10, bmg, tgllp_compiled);
fn probes_run(gpu: &Gpu) {
    let layer = |groups: usize| {
        call(F16, same_size(groups), [32, 128, 56, 56], [128, 128 / groups, 3, 3], &[56, 56])
    };
    for call in [layer(1), channels_last(layer(1), 0), channels_last(layer(128), 0)] {
        let candidate = &candidates(&call, &gpu.target)[0];
        let (_, probe) = candidate.probe(&call).unwrap();
        assert!(candidates(&probe, &gpu.target).contains(candidate), "{}", candidate.name());
        let inputs = random_inputs(&mut Rng::with_seed(2), &probe.inputs);
        assert!(gpu.agrees(&probe, candidate, &inputs, 1e-5));
    }
}
