use zelith_cpu::evaluate;
use zelith_ops::{Attention, Call, Conv, DType, Expr, Gemm, Layout, Op};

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
fn convolution_follows_its_definition() {
    let (images, filters) =
        (random(1, DType::F32, &[2, 4, 9, 20]), random(2, DType::F32, &[6, 2, 3, 2]));
    let (x, w) = (images.to_f64_vec(), filters.to_f64_vec());
    let (stride, dilation, input_dilation, padding) = ([2, 1], [1, 3], [3, 2], [2, -1]);
    let conv =
        Conv { stride, dilation, input_dilation, padding, groups: 2, epilogue: Expr::computed() };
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
fn attention_spans_blocks_groups_heads_and_masks() {
    let (s, t) = (131, 270);
    let shapes = [[1, 4, s, 3], [1, 2, t, 3], [1, 2, t, 2], [1, 4, s, t]];
    let inputs = [0, 1, 2, 3].map(|i| random(i as u64, DType::F16, &shapes[i]));
    let [q, k, v, mask] = inputs.each_ref().map(|input| input.to_f64_vec());
    for (causal, zero_if_all_masked) in
        [(None, false), (Some(139), false), (Some(-2), false), (Some(-2), true)]
    {
        let op = Op::Attention(Attention { scale: 0.5, causal, zero_if_all_masked });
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
