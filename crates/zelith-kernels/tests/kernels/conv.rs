//! Convolutions against the CPU executor.

use fastrand::Rng;
use zelith_kernels::candidates;
use zelith_ops::DType::{self, BF16, F16, F32, U8};
use zelith_ops::{Call, Conv, Layout, Op};

use crate::data::{bias_and_relu, pick, random_inputs};
use crate::gpu::Gpu;
use crate::on_profiles;

pub fn same_size(groups: usize) -> Conv {
    let epilogue = zelith_ops::Expr::computed();
    Conv {
        stride: [1; 2],
        dilation: [1; 2],
        input_dilation: [1; 2],
        padding: [1; 2],
        groups,
        epilogue,
    }
}

pub fn call(
    dtype: DType,
    conv: Conv,
    images: [usize; 4],
    filters: [usize; 4],
    pixels: [usize; 2],
) -> Call {
    let (sum, shape) = (dtype.accumulated_as(), [images[0], filters[0], pixels[0], pixels[1]]);
    let bias = Layout::contiguous(sum, &[filters[0], 1, 1]).broadcast(&shape).unwrap();
    let inputs =
        vec![Layout::contiguous(dtype, &images), Layout::contiguous(dtype, &filters), bias];
    let op = Op::Conv(Conv { epilogue: bias_and_relu(2, sum), ..conv });
    Call { op, inputs, outputs: vec![Layout::contiguous(sum, &shape)] }
}

on_profiles!(random_geometry: tgllp, acm_g10, bmg, nvidia);
fn random_geometry(gpu: &Gpu) {
    let rng = &mut Rng::with_seed(gpu.target.name.len() as u64);
    for dtype in [F32, F16, F32, BF16, U8, F16].repeat(2) {
        let mut pair = |choices: &[usize]| [pick(rng, choices), pick(rng, choices)];
        let conv = Conv {
            stride: pair(&[1, 1, 2, 3]),
            dilation: pair(&[1, 1, 2]),
            input_dilation: pair(&[1, 1, 2, 3]),
            padding: pair(&[0, 1, 2, 4]).map(|pad| pad as isize - 1),
            ..same_size(pair(&[1, 2])[0])
        };
        let ([height, width], [channels, filters], pixels) =
            (pair(&[1, 3, 4]), pair(&[1, 5, 8, 19]), pair(&[4, 7, 12]));
        let (images, filters) =
            ([2, channels * conv.groups, 9, 13], [filters * conv.groups, channels, height, width]);
        let call = call(dtype, conv, images, filters, pixels);
        let (all, inputs) = (candidates(&call, &gpu.target), random_inputs(rng, &call.inputs));
        for candidate in [&all[0], &all[rng.usize(1..all.len())]] {
            assert!(gpu.agrees(&call, candidate, &inputs, 1e-5));
        }
    }
}

on_profiles!(depthwise_and_scattered_filters: bmg, bmg_compiled);
fn depthwise_and_scattered_filters(gpu: &Gpu) {
    let rng = &mut Rng::with_seed(1);
    let depthwise = call(F32, same_size(6), [2, 6, 10, 11], [12, 1, 3, 3], [10, 11]);
    let mut flipped = call(F16, same_size(1), [1, 5, 6, 6], [8, 5, 3, 3], [6, 6]);
    flipped.inputs[1] = flipped.inputs[1].sliced(2, 2, 3, -1).sliced(3, 2, 3, -1);
    for call in [depthwise, flipped] {
        gpu.check(&call, &random_inputs(rng, &call.inputs), 1e-5);
    }
}

on_profiles!(probes_run: acm_g10, bmg, tgllp_compiled);
fn probes_run(gpu: &Gpu) {
    let call = call(F16, same_size(1), [32, 128, 56, 56], [128, 128, 3, 3], [56, 56]);
    let candidate = &candidates(&call, &gpu.target)[0];
    let (_, probe) = candidate.probe(&call).unwrap();
    assert!(gpu.agrees(
        &probe,
        candidate,
        &random_inputs(&mut Rng::with_seed(2), &probe.inputs),
        1e-5
    ));
}
