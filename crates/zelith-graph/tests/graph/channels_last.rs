//! Convolutional networks in the GPU's layout.

use zelith_graph::{
    DType, Graph, Interpolation, Plan, PlanOptions, Precision, Result, Value, Window,
};
use zelith_ops::Op;

use crate::agree::assert_agree;
use crate::networks::network;
use crate::{graph_of, noise, options, primitives, run};

#[test]
fn random_networks_agree_with_their_row_major_plans() {
    let mut unfused = PlanOptions::for_gpu(usize::MAX);
    unfused.fuse = false;
    let ways = [options(|o| o.fuse = false), PlanOptions::for_gpu(usize::MAX), unfused];
    for seed in 0..400 {
        let (graph, images) = network(seed);
        let plans = ways.each_ref().map(|way| graph.plan(way).unwrap());
        let results = plans.each_ref().map(|plan| run(plan, std::slice::from_ref(&images)));
        for (plan, got) in plans.iter().zip(&results).skip(1) {
            for (got, want) in got.iter().zip(&results[0]) {
                assert_agree(got, want, 1e-4, &format!("seed {seed}\n{plan}"));
            }
        }
    }
}

/// The GPU's plan in `f16`, once its result in `f32` has been checked against the row-major one.
fn plan(shape: &[usize], build: impl FnOnce(&Graph, &Value) -> Result<Value>) -> Plan {
    let inputs = [noise(1, shape)];
    let graph = graph_of(&inputs, |g, [x]| build(g, x)).unwrap();
    let mut for_gpu = PlanOptions::for_gpu(usize::MAX);
    let [got, want] = [&for_gpu, &PlanOptions::default()]
        .map(|way| run(&graph.plan(way).unwrap(), &inputs).remove(0));
    assert_agree(&got, &want, 1e-4, "channels-last");
    for_gpu.precision = Some(Precision::F16);
    graph.plan(&for_gpu).unwrap()
}

fn layer(g: &Graph, x: &Value, [filters, taps, groups]: [usize; 3]) -> Result<Value> {
    let bank = g.constant(noise(2, &[filters, x.shape()[1] / groups, taps, taps]))?;
    let sums = g.conv(x, &bank, &[Window::new(1, taps / 2); 2], groups)?;
    g.add(&sums, &g.constant(noise(3, &[filters, 1, 1]))?)
}

#[test]
fn a_residual_network_transposes_only_its_input() {
    let plan = plan(&[2, 3, 12, 10], |g, x| {
        let stem = g.relu(&layer(g, x, [16, 7, 1])?)?;
        let x = g.max_pool(&stem, &[3, 3], &[Window::new(2, 1); 2])?;
        let mixed = g.relu(&layer(g, &g.relu(&layer(g, &x, [8, 1, 1])?)?, [8, 3, 1])?)?;
        g.mean(&g.relu(&g.add(&layer(g, &mixed, [16, 1, 1])?, &x)?)?, &[2, 3])
    });
    assert_eq!(primitives(&plan), ["map", "conv", "reduce", "gemm", "conv", "gemm", "reduce"]);
    for step in plan.steps.iter().filter(|step| matches!(step.call.op, Op::Conv(_))) {
        let (images, filters) = (&step.call.inputs[0], &step.call.inputs[1]);
        assert_eq!(
            [images.strides[1], filters.strides[0], step.call.outputs[0].strides[1]],
            [1; 3]
        );
        assert_eq!(images.shape[1] % 4, 0, "three channels are padded");
    }
    // Only the mean reads the last product, so that one keeps its type.
    let stored = Vec::from_iter(plan.steps.iter().map(|step| step.call.outputs[0].dtype));
    assert_eq!(stored, [[DType::F16; 5].as_slice(), &[DType::F32; 2]].concat());
}

#[test]
fn a_convnext_block_needs_no_copies() {
    let plan = plan(&[2, 4, 6, 5], |g, x| {
        let x = layer(g, x, [8, 3, 1])?;
        let tokens = g.permute(&layer(g, &x, [8, 7, 8])?, &[0, 2, 3, 1])?;
        let normal = g.layer_norm(&tokens, &[-1], 1e-6)?;
        let wide = g.gelu(&g.matmul(&normal, &g.constant(noise(4, &[8, 32]))?)?)?;
        let back = g.permute(&g.matmul(&wide, &g.constant(noise(5, &[32, 8]))?)?, &[0, 3, 1, 2])?;
        let scaled = g.mul(&back, &g.constant(noise(6, &[8, 1, 1]))?)?;
        g.mean(&g.add(&scaled, &x)?, &[2, 3])
    });
    assert_eq!(primitives(&plan), ["map", "conv", "conv", "normalize", "gemm", "gemm", "reduce"]);
}

#[test]
fn a_decoder_stays_channels_last_through_resizing_joining_and_norms() {
    let plan = plan(&[1, 4, 6, 6], |g, x| {
        let skip = layer(g, x, [8, 3, 1])?;
        let small = g.average_pool(&skip, &[2, 2], &[Window::new(2, 0); 2], true)?;
        let large = g.resize(&small, skip.shape(), Interpolation::Nearest)?;
        let (joined, ones) = (g.concat(&[&large, &skip], 1)?, g.full(DType::F32, &[16], 1.0)?);
        layer(g, &g.silu(&g.group_norm(&joined, 2, &ones, &ones, 1e-5)?)?, [8, 3, 1])
    });
    let maps = plan.steps.iter().filter(|step| matches!(step.call.op, Op::Map(_)));
    let shapes = Vec::from_iter(maps.map(|step| &step.call.outputs[0].shape[..]));
    assert_eq!(shapes, [[1, 6, 6, 4], [1, 6, 6, 8], [1, 6, 6, 16], [1, 36, 2, 8], [1, 8, 6, 6]]);
}

#[test]
fn a_transposed_convolution_multiplies_no_zeros() {
    for (taps, stride, padding) in [(2, 2, 0), (3, 2, 1), (16, 4, 0), (2, 3, 0)] {
        let plan = plan(&[1, 8, 40, 40], |g, x| {
            let bank = g.constant(noise(2, &[8, 4, taps, taps]))?;
            g.conv_transpose(x, &bank, &[Window::new(stride, padding); 2], &[0, 0], 1)
        });
        let work = plan.steps.iter().map(|step| match (&step.call.op, &step.call.inputs[..]) {
            (Op::Conv(_), [_, filters, ..]) => {
                step.call.outputs[0].elements() * filters.shape[1..].iter().product::<usize>()
            }
            (Op::Gemm(_), [left, ..]) => step.call.outputs[0].elements() * left.shape[1],
            _ => 0,
        });
        // Each pixel meets each tap once. Windows that hang over the edges add a little.
        let (work, needed) = (work.sum::<usize>(), 40 * 40 * 8 * 4 * taps * taps);
        assert!(work > 0 && 5 * work <= 6 * needed, "{work} for {needed}\n{plan}");
    }
}

#[test]
fn a_lone_convolution_in_f32_is_not_worth_transposing_for() {
    let inputs = [noise(1, &[2, 8, 6, 6])];
    let graph = graph_of(&inputs, |g, [x]| layer(g, x, [8, 3, 1])).unwrap();
    assert_eq!(primitives(&graph.plan(&PlanOptions::for_gpu(usize::MAX)).unwrap()), ["conv"]);
}
