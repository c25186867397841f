//! Matrix products, at sizes that reach each loop.

use zelith_cpu::{Array, evaluate};
use zelith_ops::{
    BinaryOp, Blocks, Call, DType, Encoding, Expr, Gemm, Layout, Normalization, Op, Operand,
    Others, Term,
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
fn a_fused_product_normalises_its_rows_and_stacks_or_gates_its_weights() {
    let [m, k, n] = [3, 40, 5];
    let shapes: [&[usize]; 4] = [&[m, k], &[k, n], &[k, n], &[k]];
    let inputs = [0, 1, 2, 3].map(|i| random(i as u64, DType::F32, shapes[i]));
    let [x, first, second, scales] = inputs.each_ref().map(Array::to_f64_vec);
    let sum = |weights: &[f64], i: usize, j: usize| {
        let row = &x[i * k..][..k];
        let root = (row.iter().map(|x| x * x).sum::<f64>() / k as f64 + 0.5).sqrt();
        (0..k).map(|p| row[p] / root * scales[p] * weights[p * n + j]).sum::<f64>()
    };
    let fused = |others, epilogue, columns| {
        let mut gemm = Gemm::new(epilogue);
        gemm.fusion.norm = Some(Normalization::Rms { epsilon: 0.5 });
        gemm.fusion.others = others;
        run(Op::Gemm(gemm), &inputs.each_ref(), DType::F32, &[m, columns])
    };

    let stacked = fused(Others::Stacked(vec![Operand::DENSE]), Expr::computed(), 2 * n);
    let want = indices([m, 2, n]).map(|[i, which, j]| sum([&first, &second][which], i, j));
    assert_close(&stacked, want);

    let mut difference = Expr::default();
    let [sums, gate] = [Term::Computed, Term::Gate].map(|term| difference.push(term));
    difference.push(Term::Binary(BinaryOp::Sub, sums, gate));
    let want = indices([m, n]).map(|[i, j]| sum(&first, i, j) - sum(&second, i, j));
    assert_close(&fused(Others::Gate(Operand::DENSE), difference, n), want);
}
