use zelith_cpu::{Array, evaluate};
use zelith_ops::{
    Attention, Blocks, Call, Conv, ConvAxis, DType, Encoding, Expr, Gemm, Layout, Op,
};

use crate::{assert_close, indices, random, run};

#[test]
fn gemm_takes_any_size_type_and_transposition() {
    let sizes = [[1, 1, 1], [3, 0, 5], [1, 130, 700], [67, 19, 1], [261, 7, 401], [2, 1, 3]];
    for dtype in [DType::F32, DType::F64, DType::F16, DType::BF16, DType::F8E4M3, DType::I8] {
        for ([m, k, n], transposed) in
            sizes.into_iter().flat_map(|size| [(size, false), (size, true)])
        {
            let a = random(1, dtype, &[2, m, k]);
            let b = random(2, dtype, &if transposed { [n, k] } else { [k, n] });
            let right = b.layout().permuted(&if transposed { [1, 0] } else { [0, 1] });
            let (x, y) = (a.to_f64_vec(), b.gather(&right).unwrap().to_f64_vec());
            let call = Call {
                op: Op::Gemm(Gemm::new(Expr::computed())),
                inputs: vec![a.layout(), right.broadcast(&[2, k, n]).unwrap()],
                outputs: vec![Layout::contiguous(dtype.accumulated_as(), &[2, m, n])],
            };
            let want =
                indices([2 * m, n]).map(|[i, j]| (0..k).map(|p| x[i * k + p] * y[p * n + j]).sum());
            assert_close(&evaluate(&call, &[a.bytes(), b.bytes()]).unwrap()[0], want);
        }
    }
}

#[test]
fn gemm_takes_long_sums_in_pieces_and_many_tiles_in_waves() {
    for [batch, m, k, n] in [[1, 9, 9000, 2], [5000, 2, 2, 1]] {
        let (a, b) = (random(1, DType::I8, &[batch, m, k]), random(2, DType::I8, &[batch, k, n]));
        let (x, y) = (a.to_f64_vec(), b.to_f64_vec());
        let want = indices([batch, m, n])
            .map(|[h, i, j]| (0..k).map(|p| x[(h * m + i) * k + p] * y[(h * k + p) * n + j]).sum());
        let product = Op::Gemm(Gemm::new(Expr::computed()));
        assert_close(&run(product, &[&a, &b], DType::I32, &[batch, m, n]), want);
    }
}

/// Few rows and many take different loops, and so does a last half register of codes.
const DECODING_SIZES: [[usize; 3]; 5] =
    [[1, 32, 1], [1, 96, 700], [3, 192, 5], [4, 576, 150], [9, 288, 50]];

fn product(encoding: Encoding, a: &Array, stored_by_column: &[&Array]) -> Array {
    let mut gemm = Gemm::new(Expr::computed());
    gemm.right.encoding = encoding;
    let right = stored_by_column.iter().map(|array| array.layout().permuted(&[1, 0]));
    let shape = [a.shape()[0], stored_by_column[0].shape()[0]];
    let call = Call {
        op: Op::Gemm(gemm),
        inputs: [a.layout()].into_iter().chain(right).collect(),
        outputs: vec![Layout::contiguous(DType::F32, &shape)],
    };
    let buffers: Vec<_> = [a].iter().chain(stored_by_column).map(|array| array.bytes()).collect();
    evaluate(&call, &buffers).unwrap().remove(0)
}

#[test]
fn few_rows_take_floats_that_are_stored_by_column() {
    for dtype in [DType::F32, DType::F16, DType::BF16] {
        for [m, k, n] in DECODING_SIZES.into_iter().chain([[2, 33, 7], [1, 61, 3]]) {
            let (a, b) = (random(1, dtype, &[m, k]), random(2, dtype, &[n, k]));
            let (x, w) = (a.to_f64_vec(), b.to_f64_vec());
            let want =
                indices([m, n]).map(|[i, j]| (0..k).map(|p| x[i * k + p] * w[j * k + p]).sum());
            assert_close(&product(Encoding::Dense, &a, &[&b]), want);
        }
    }
}

#[test]
fn few_rows_take_part_of_unaligned_floats_that_are_stored_by_row() {
    for dtype in [DType::F32, DType::F16, DType::BF16] {
        for [m, k, n] in [[1, 1, 64], [1, 96, 700], [2, 33, 71], [3, 7, 5000]] {
            let (a, b) = (random(1, dtype, &[m, k]), random(2, dtype, &[k, n + 5]));
            let (x, w) = (a.to_f64_vec(), b.to_f64_vec());
            let call = Call {
                op: Op::Gemm(Gemm::new(Expr::computed())),
                inputs: vec![a.layout(), b.layout().sliced(1, 5, n, 1)],
                outputs: vec![Layout::contiguous(DType::F32, &[m, n])],
            };
            let shifted = [&[0], b.bytes()].concat();
            let want = indices([m, n])
                .map(|[i, j]| (0..k).map(|p| x[i * k + p] * w[p * (n + 5) + 5 + j]).sum());
            assert_close(&evaluate(&call, &[a.bytes(), &shifted[1..]]).unwrap()[0], want);
        }
    }
}

#[test]
fn codes_that_are_stored_by_column_expand_by_their_definition() {
    for (bits, group) in [(4, 32), (8, 32), (4, 96), (8, 96)] {
        for [m, k, n] in DECODING_SIZES.into_iter().filter(|size| size[1] % group == 0) {
            let mut rng = fastrand::Rng::with_seed(2);
            let bytes: Vec<u8> = (0..n * k * bits / 8).map(|_| rng.u8(..)).collect();
            let codes = Array::from_slice(&[n, k * bits / 8], &bytes).unwrap();
            let steps = random(3, DType::F64, &[n, k / group]).to_f64_vec().into_iter();
            let steps = steps.map(|step| step / f64::from(1 << bits)).collect();
            let scales = Array::from_vec(&[n, k / group], steps).unwrap().cast(DType::F16).unwrap();
            let a = random(1, DType::F32, &[m, k]);
            let (x, steps) = (a.to_f64_vec(), scales.to_f64_vec());
            let weight = |at: usize| {
                let code = i32::from(bytes[at * bits / 8]) >> (at * bits % 8) & ((1 << bits) - 1);
                f64::from(code - (1 << (bits - 1))) * steps[at / group]
            };
            let want = indices([m, n])
                .map(|[i, j]| (0..k).map(|p| x[i * k + p] * weight(j * k + p)).sum());
            assert_close(
                &product(
                    Encoding::Blocks(Blocks::symmetric(bits, group).unwrap()),
                    &a,
                    &[&codes, &scales],
                ),
                want,
            );
        }
    }
}

#[test]
fn one_query_reads_only_the_keys_that_its_mask_leaves() {
    const KEYS: usize = 600;
    let seen = [40..45, 41..330, 50..60, 300..301];
    let poisoned = |seed| {
        let mut values = random(seed, DType::F32, &[1, 2, KEYS, 3]).to_f64_vec();
        for [head, key, d] in indices([2, KEYS, 3]).filter(|[_, key, _]| !(40..330).contains(key)) {
            values[(head * KEYS + key) * 3 + d] = f64::NAN;
        }
        Array::from_vec(&[1, 2, KEYS, 3], values).unwrap().cast(DType::F32).unwrap()
    };
    let bias =
        |[head, key]: [usize; 2]| if seen[head].contains(&key) { 0.0 } else { f32::NEG_INFINITY };
    let mask = Array::from_vec(&[1, 4, 1, KEYS], indices([4, KEYS]).map(bias).collect()).unwrap();
    let inputs = [random(0, DType::F32, &[1, 4, 1, 3]), poisoned(1), poisoned(2), mask];
    let [q, k, v, _] = inputs.each_ref().map(|input| input.to_f64_vec());
    let want = indices([4, 3]).map(|[h, e]| {
        let keys = seen[h].clone().map(|j| h / 2 * KEYS + j);
        let weight = |key: usize| (0..3).map(|d| q[h * 3 + d] * k[key * 3 + d]).sum::<f64>().exp();
        keys.clone().map(|key| weight(key) * v[key * 3 + e]).sum::<f64>()
            / keys.map(weight).sum::<f64>()
    });
    let op = Op::Attention(Attention::new(1.0, None));
    assert_close(&run(op, &inputs.each_ref(), DType::F32, &[1, 4, 1, 3]), want);
}

#[test]
fn convolution_follows_its_definition() {
    let (images, filters) =
        (random(1, DType::F32, &[2, 4, 9, 20]), random(2, DType::F32, &[6, 2, 3, 2]));
    let (x, w) = (images.to_f64_vec(), filters.to_f64_vec());
    let axes = vec![
        ConvAxis { stride: 2, dilation: 1, input_dilation: 3, padding: 2 },
        ConvAxis { stride: 1, dilation: 3, input_dilation: 2, padding: -1 },
    ];
    let conv = Conv { axes, groups: 2, epilogue: Expr::computed() };
    let want = indices([2, 6, 15, 37]).map(|[n, o, row, column]| {
        let taps = indices([2, 3, 2]).filter_map(|[c, r, s]| {
            let (i, j) = ((2 * row + r).checked_sub(2)?, column + 3 * s + 1);
            (i % 3 == 0 && j % 2 == 0 && i / 3 < 9 && j / 2 < 20).then(|| {
                x[((n * 4 + o / 3 * 2 + c) * 9 + i / 3) * 20 + j / 2]
                    * w[((o * 2 + c) * 3 + r) * 2 + s]
            })
        });
        taps.sum()
    });
    assert_close(&run(Op::Conv(conv), &[&images, &filters], DType::F32, &[2, 6, 15, 37]), want);
}

#[test]
fn convolution_of_volumes_follows_its_definition() {
    let (images, filters) =
        (random(1, DType::F32, &[2, 3, 5, 6, 7]), random(2, DType::F32, &[4, 3, 3, 2, 3]));
    let (x, w) = (images.to_f64_vec(), filters.to_f64_vec());
    let axes = vec![
        ConvAxis { stride: 2, padding: 1, ..ConvAxis::PLAIN },
        ConvAxis { dilation: 2, ..ConvAxis::PLAIN },
        ConvAxis { input_dilation: 2, padding: 2, ..ConvAxis::PLAIN },
    ];
    let conv = Conv { axes, groups: 1, epilogue: Expr::computed() };
    let shape = [2, 4, 3, 4, 15];
    let want = indices(shape).map(|[n, o, layer, row, column]| {
        let taps = indices([3, 3, 2, 3]).filter_map(|[c, q, r, s]| {
            let (h, j) = ((2 * layer + q).checked_sub(1)?, (column + s).checked_sub(2)?);
            (h < 5 && j % 2 == 0 && j / 2 < 7).then(|| {
                x[(((n * 3 + c) * 5 + h) * 6 + row + 2 * r) * 7 + j / 2]
                    * w[(((o * 3 + c) * 3 + q) * 2 + r) * 3 + s]
            })
        });
        taps.sum()
    });
    assert_close(&run(Op::Conv(conv), &[&images, &filters], DType::F32, &shape), want);
}

#[test]
fn attention_keeps_to_each_sequence_s_length_and_window() {
    let (t, lengths) = (300, [290i32, 5, -4, i32::MAX]);
    for (s, causal, window) in
        [(1, Some(0), Some(9)), (140, Some(0), Some(20)), (7, Some(-1), None), (7, None, None)]
    {
        let shapes = [[4, 2, s, 3], [4, 1, t, 3], [4, 1, t, 2]];
        let inputs = [0, 1, 2].map(|i| random(i as u64, DType::F32, &shapes[i]));
        let [q, k, v] = inputs.each_ref().map(|input| input.to_f64_vec());
        let want = indices([4, 2, s, 2]).map(|[b, h, i, e]| {
            let length = (lengths[b] as isize).clamp(0, (t + s) as isize);
            let place = length - (s - i) as isize + causal.unwrap_or(0);
            let ages = 0..window.map_or(isize::MAX, |window| window as isize);
            let is_seen =
                |j: isize| j < length && (causal.is_none() || ages.contains(&(place - j)));
            let (mut weighted, mut total) = (0.0, 0.0);
            for j in (0..t).filter(|&j| is_seen(j as isize)) {
                let (query, key) = ((2 * b + h) * s + i, b * t + j);
                let score: f64 = (0..3).map(|d| q[query * 3 + d] * k[key * 3 + d]).sum();
                let weight = (0.5 * score).exp();
                (weighted, total) = (weighted + weight * v[key * 2 + e], total + weight);
            }
            weighted / total
        });
        let op = Attention { window, has_lengths: true, ..Attention::new(0.5, causal) };
        let ([q, k, v], lengths) = (inputs.each_ref(), Array::from_slice(&[4], &lengths).unwrap());
        assert_close(
            &run(Op::Attention(op), &[q, k, v, &lengths], DType::F32, &[4, 2, s, 2]),
            want,
        );
    }
}

#[test]
fn attention_spans_blocks_groups_heads_and_masks() {
    let (s, t) = (131, 270);
    let shapes = [[1, 4, s, 3], [1, 2, t, 3], [1, 2, t, 2], [1, 4, s, t]];
    let inputs = [0, 1, 2, 3].map(|i| random(i as u64, DType::F16, &shapes[i]));
    let [q, k, v, mask] = inputs.each_ref().map(|input| input.to_f64_vec());
    for (causal, zero_if_all_masked) in
        [(None, false), (Some(139), false), (Some(-2), false), (Some(-2), true)]
    {
        let op = Op::Attention(Attention { zero_if_all_masked, ..Attention::new(0.5, causal) });
        let want = indices([4, s, 2]).map(|[h, i, e]| {
            let (mut weighted, mut total) = (0.0, 0.0);
            for j in (0..t).filter(|&j| causal.is_none_or(|shift| j as isize <= i as isize + shift))
            {
                let (query, key) = (h * s + i, h / 2 * t + j);
                let score: f64 = (0..3).map(|d| q[query * 3 + d] * k[key * 3 + d]).sum();
                let weight = (0.5 * score + mask[query * t + j]).exp();
                (weighted, total) = (weighted + weight * v[key * 2 + e], total + weight);
            }
            if total == 0.0 && zero_if_all_masked { 0.0 } else { weighted / total }
        });
        assert_close(&run(op, &inputs.each_ref(), DType::F32, &[1, 4, s, 2]), want);
    }
}

#[test]
fn a_sink_joins_the_softmax_and_has_no_value() {
    for s in [1, 3] {
        let shapes: [&[usize]; 4] = [&[2, 4, s, 3], &[2, 2, 5, 3], &[2, 2, 5, 2], &[2, 4]];
        let inputs = [0, 1, 2, 3].map(|i| random(i as u64, DType::F32, shapes[i]));
        let [q, k, v, sinks] = inputs.each_ref().map(|input| input.to_f64_vec());
        let want = indices([8, s, 2]).map(|[h, i, e]| {
            let (mut weighted, mut total) = (0.0, sinks[h].exp());
            for key in h / 2 * 5..h / 2 * 5 + 5 {
                let score: f64 = (0..3).map(|d| q[(h * s + i) * 3 + d] * k[key * 3 + d]).sum();
                let weight = (0.5 * score).exp();
                (weighted, total) = (weighted + weight * v[key * 2 + e], total + weight);
            }
            weighted / total
        });
        let op = Op::Attention(Attention { has_sinks: true, ..Attention::new(0.5, None) });
        assert_close(&run(op, &inputs.each_ref(), DType::F32, &[2, 4, s, 2]), want);
    }
}
