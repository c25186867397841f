//! Each operation on values small enough to work out from its definition.

use zelith_graph::{
    Array, AttentionOptions, Combine, DType, Graph, Interpolation, PadMode, PlanOptions, Result,
    Value, Window,
};
use zelith_rigs::assert_refused;

use crate::agree::assert_agree;
use crate::spelt_out::{spelt_out_layer_norm, spelt_out_softmax};
use crate::{counting, floats, graph_of, indices, noise, options, primitives, run};

/// Checks each kind of plan, since other tests compare those only with each other.
#[track_caller]
fn check<const N: usize>(
    inputs: [Array; N],
    build: impl FnOnce(&Graph, [&Value; N]) -> Result<Value>,
    shape: &[usize],
    want: &[f32],
) {
    let graph = graph_of(&inputs, build).unwrap();
    for way in [options(|o| o.fuse = false), PlanOptions::default(), PlanOptions::for_gpu(1 << 20)]
    {
        let plan = graph.plan(&way).unwrap();
        let got = run(&plan, &inputs)[0].cast(DType::F32).unwrap();
        assert_agree(&got, &floats(shape, want), 1e-5, &plan.to_string());
    }
}

#[test]
fn activations() {
    let x = || [floats(&[2], &[-1., 2.])];
    check(x(), |g, [x]| g.gelu(x), &[2], &[-0.158_655_3, 1.9545]);
    check(x(), |g, [x]| g.gelu_tanh(x), &[2], &[-0.158_808, 1.954_598]);
    check(x(), |g, [x]| g.silu(x), &[2], &[-0.268_941_4, 1.761_594]);
    check(x(), |g, [x]| g.clamp(x, 0.0, 1.5), &[2], &[0., 1.5]);
}

#[test]
fn reductions() {
    let x = || [counting(&[2, 2, 2])];
    check(x(), |g, [x]| g.mean(x, &[0, -1]), &[1, 2, 1], &[2.5, 4.5]);
    check(x(), |g, [x]| g.product(x, &[1]), &[2, 1, 2], &[0., 3., 24., 35.]);
    check(x(), |g, [x]| g.arg_max(x, 0), &[1, 2, 2], &[1.; 4]);
    check(
        x(),
        |g, [x]| g.scan(Combine::Sum, x, 0, false),
        &[2, 2, 2],
        &[0., 1., 2., 3., 4., 6., 8., 10.],
    );
    check(x(), |g, [x]| Ok(g.top_k(x, 1, 1, true)?.0), &[2, 1, 2], &[2., 3., 6., 7.]);
    check(
        [Array::from_vec(&[2], vec![200u8, 101]).unwrap()],
        |g, [x]| g.mean(x, &[0]),
        &[1],
        &[150.],
    );
}

#[test]
fn norms_along_rows_are_the_same_spelt_out() {
    let logits = || [floats(&[2, 2], &[0., 3f32.ln(), 5., 5.])];
    let shares = [0.25, 0.75, 0.5, 0.5];
    check(logits(), |g, [x]| g.softmax(x, -1), &[2, 2], &shares);
    check(logits(), |g, [x]| spelt_out_softmax(g, x, -1), &[2, 2], &shares);
    // The mean is 4, the variance 9 and the mean square 25.
    let x = || [floats(&[1, 2], &[1., 7.])];
    check(x(), |g, [x]| g.layer_norm(x, &[-1], 16.0), &[1, 2], &[-0.6, 0.6]);
    check(x(), |g, [x]| spelt_out_layer_norm(g, x, -1, 16.0), &[1, 2], &[-0.6, 0.6]);
    check(x(), |g, [x]| g.rms_norm(x, &[-1], 75.0), &[1, 2], &[0.1, 0.7]);
}

#[test]
fn norms_by_channel() {
    let inputs = || {
        [floats(&[1, 2, 2], &[0., 2., 10., 30.]), floats(&[2], &[1., 4.]), floats(&[2], &[0., 10.])]
    };
    check(
        inputs(),
        |g, [x, scale, bias]| g.group_norm(x, 2, scale, bias, 0.0),
        &[1, 2, 2],
        &[-1., 1., 6., 14.],
    );
    check(
        inputs(),
        |g, [x, a, b]| g.batch_norm(x, [a, b, b, a], 0.0),
        &[1, 2, 2],
        &[0., 2., 10., 50.],
    );
}

#[test]
fn products_follow_numpy() {
    check([counting(&[3]), counting(&[3])], |g, [a, b]| g.matmul(a, b), &[], &[5.]);
    check(
        [counting(&[2, 1, 1, 2]), counting(&[2, 2, 1])],
        |g, [a, b]| g.matmul(a, b),
        &[2, 2, 1, 1],
        &[1., 3., 3., 13.],
    );
    for (left, right) in [(DType::U8, DType::I8), (DType::I64, DType::I64)] {
        let inputs = [
            floats(&[1, 2], &[200., 3.]).cast(left).unwrap(),
            floats(&[2, 1], &[-100., 1.]).cast(right).unwrap(),
        ];
        check(inputs, |g, [a, b]| g.matmul(a, b), &[1, 1], &[-19997.]);
    }
}

#[test]
fn attention_averages_what_each_query_may_see() {
    let inputs =
        [floats(&[1, 1, 3, 1], &[0.; 3]), counting(&[1, 1, 3, 1]), floats(&[3], &[1., 0., 1.])];
    let attend = |g: &Graph, [q, v, visible]: [&Value; 3]| {
        let mut options = AttentionOptions::default();
        (options.mask, options.causal) = (Some(g.cast(visible, DType::Bool)?), Some(0));
        g.attention(q, v, v, &options)
    };
    check(inputs, attend, &[1, 1, 3, 1], &[0., 0., 1.]);
}

#[test]
fn attention_takes_the_last_tokens_of_a_length_through_a_window() {
    let inputs = [floats(&[1, 1, 2, 1], &[0.; 2]), counting(&[1, 1, 6, 1]), floats(&[1], &[5.])];
    let attend = |g: &Graph, [q, v, length]: [&Value; 3]| {
        let mut options = AttentionOptions::default();
        (options.window, options.lengths) = (Some(3), Some(g.cast(length, DType::I32)?));
        assert_refused(
            g.attention(q, v, v, &options),
            &["only causal attention can have a window"],
        );
        options.causal = Some(0);
        let mut wrong = options.clone();
        wrong.lengths = Some(length.clone());
        assert_refused(g.attention(q, v, v, &wrong), &["lengths are i32"]);
        g.attention(q, v, v, &options)
    };
    check(inputs, attend, &[1, 1, 2, 1], &[2., 3.]);
}

#[test]
fn rope_turns_pairs() {
    let inputs =
        || [floats(&[4], &[1., 2., 3., 4.]), floats(&[2], &[0., 1.]), floats(&[2], &[1., 0.])];
    check(inputs(), |g, [x, cos, sin]| g.rope(x, cos, sin, true), &[4], &[-2., 1., 3., 4.]);
    check(inputs(), |g, [x, cos, sin]| g.rope(x, cos, sin, false), &[4], &[-3., 2., 1., 4.]);
}

#[test]
fn indexing() {
    let inputs = || [counting(&[2, 3]), indices(&[2, 1], &[-1., 0.])];
    check(inputs(), |g, [x, at]| g.gather(x, at, 1), &[2, 2, 1], &[2., 0., 5., 3.]);
    check(inputs(), |g, [x, at]| g.gather_elements(x, at, 1), &[2, 1], &[2., 3.]);
    let add_ten = |g: &Graph, [x, at]: [&Value; 2]| {
        g.scatter_elements(x, at, &g.full(DType::F32, &[], 10.0)?, 1, Some(Combine::Sum))
    };
    check(inputs(), add_ten, &[2, 3], &[0., 1., 12., 13., 4., 5.]);
    let reverse = |g: &Graph, [x]: [&Value; 1]| {
        g.concat(&g.split(x, 0, &[1; 70])?.iter().rev().collect::<Vec<_>>(), 0)
    };
    check([counting(&[70])], reverse, &[70], &(0..70u8).rev().map(f32::from).collect::<Vec<_>>());
}

#[test]
fn padding() {
    let pad = |amounts, mode, want: &[f32]| {
        check(
            [floats(&[3], &[1., 2., 3.])],
            |g, [x]| g.pad(x, &[amounts], mode),
            &[want.len()],
            want,
        );
    };
    pad((1, -1), PadMode::Zero, &[0., 1., 2.]);
    pad((2, 1), PadMode::Edge, &[1., 1., 1., 2., 3., 3.]);
    pad((3, 2), PadMode::Reflect, &[2., 3., 2., 1., 2., 3., 2., 1.]);
    pad((4, 1), PadMode::Wrap, &[3., 1., 2., 3., 1., 2., 3., 1.]);
}

#[test]
fn convolutions() {
    let inputs = || [floats(&[1, 1, 3], &[1., 2., 3.]), floats(&[1, 1, 2], &[1., 10.])];
    check(inputs(), |g, [x, w]| g.conv(x, w, &[Window::new(2, 1)], 1), &[1, 1, 2], &[10., 32.]);
    let transposed =
        |g: &Graph, [x, w]: [&Value; 2]| g.conv_transpose(x, w, &[Window::new(2, 1)], &[1], 1);
    check(inputs(), transposed, &[1, 1, 5], &[10., 2., 20., 3., 30.]);
    let windows = [Window::new(2, 1), Window::default(), Window::default()];
    let volumes = inputs().map(|x| x.clone().reshape(&[x.shape(), &[1, 1]].concat()).unwrap());
    check(volumes, |g, [x, w]| g.conv(x, w, &windows, 1), &[1, 1, 2, 1, 1], &[10., 32.]);
}

#[test]
fn pooling_and_resizing() {
    let (x, window) = (|| [floats(&[1, 3], &[-4., -2., -6.])], [Window::new(2, 1)]);
    check(x(), |g, [x]| g.max_pool(x, &[2], &window), &[1, 2], &[-4., -2.]);
    check(x(), |g, [x]| g.average_pool(x, &[2], &window, false), &[1, 2], &[-4., -4.]);
    check(x(), |g, [x]| g.average_pool(x, &[2], &window, true), &[1, 2], &[-2., -4.]);
    check(
        x(),
        |g, [x]| g.resize(x, &[1, 4], Interpolation::Nearest),
        &[1, 4],
        &[-4., -4., -2., -6.],
    );
    check(
        x(),
        |g, [x]| g.resize(x, &[1, 6], Interpolation::Linear),
        &[1, 6],
        &[-4., -3.5, -2.5, -3., -5., -6.],
    );
}

#[test]
fn quantizing_rounds_to_even_and_saturates() {
    let zero = Array::from_vec(&[], vec![1u8]).unwrap();
    let inputs = || [floats(&[4], &[-9., 1., 3., 900.]), floats(&[], &[2.]), zero.clone()];
    check(inputs(), |g, [x, scale, zero]| g.quantize(x, scale, zero), &[4], &[0., 1., 3., 255.]);
    let round_trip = |g: &Graph, [x, scale, zero]: [&Value; 3]| {
        g.dequantize(&g.quantize(x, scale, zero)?, scale, zero)
    };
    check(inputs(), round_trip, &[4], &[-2., 0., 4., 508.]);
}

#[test]
fn quantized_weights_are_within_a_step_and_never_stored_whole() {
    let (k, n) = (192, 70);
    let identity = (0..k * k).map(|i| f32::from(i / k == i % k)).collect();
    let (inputs, weights) = ([Array::from_vec(&[k, k], identity).unwrap()], noise(1, &[n, k]));
    for bits in [4, 8] {
        let g = graph_of(&inputs, |g, [x]| {
            let weights = g.transpose(&g.constant(weights.clone())?, 0, 1)?;
            g.quantized_matmul(x, &g.quantize_weights(&weights, bits, 96)?)
        });
        let plan = g.unwrap().plan(&PlanOptions::default()).unwrap();
        let stored: usize = plan.constants.iter().map(|constant| constant.bytes()).sum();
        assert_eq!((primitives(&plan), stored), (vec!["gemm"], k * n * bits / 8 + 2 * n * 2));
        let want = weights.gather(&weights.layout().permuted(&[1, 0])).unwrap();
        assert_agree(&run(&plan, &inputs)[0], &want, 1.1 / f64::from(1 << bits), "weights");
    }
}

#[test]
fn sparse_weights_go_to_their_places() {
    let places = Array::from_vec(&[2, 1], vec![0b1110_0100u8, 0b1100]).unwrap();
    let inputs = [counting(&[12]), floats(&[6, 1], &[1., 1., 10., 10., 100., 100.]), places];
    let want = (0. + 1.) + 10. * (6. + 7.) + 100. * (8. + 11.);
    check(inputs, |g, [x, values, places]| g.sparse_matmul(x, values, places), &[1], &[want]);
}
