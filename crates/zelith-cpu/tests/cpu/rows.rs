//! Reductions, scans, norms, top-k and scatter.

use zelith_cpu::{Array, evaluate, run_call};
use zelith_ops::{
    Call, Combine, DType, Expr, Layout, Normalization, Normalize, Op, Reduce, Reduction,
};

use crate::{assert_close, random, run};

fn reduce(reduction: Reduction, x: &Array, dtype: DType) -> Array {
    let (value, epilogue) = (Expr::input(0), Expr::computed());
    let op = Op::Reduce(Reduce { reduction, space: x.shape().to_vec(), value, epilogue });
    run(op, &[x], dtype, &x.shape()[..1])
}

#[test]
fn sums_and_scans_cover_short_and_long_rows() {
    for shape @ [_, len] in [[5000, 3], [7, 1001], [2, 300_001]] {
        let x = random(1, DType::F32, &shape);
        let values = x.to_f64_vec();
        let sums = reduce(Reduction::Fold(Combine::Sum), &x, DType::F32);
        assert_close(&sums, values.chunks(len).map(|row| row.iter().sum()));
        let scan =
            run(Op::Scan { combine: Combine::Sum, exclusive: true }, &[&x], DType::F32, &shape);
        let before = |total: &mut f64, x: &f64| Some(std::mem::replace(total, *total + x));
        assert_close(&scan, values.chunks(len).flat_map(|row| row.iter().scan(0.0, before)));
    }
}

#[test]
fn scans_and_scatters_combine_in_every_way() {
    let bytes = |values: [i8; 4]| Array::from_slice(&[4], &values).unwrap();
    let (x, positions) = (bytes([3, -2, 50, 1]), Array::from_slice(&[4], &[0, 0, 2, 3]).unwrap());
    // In a byte, -300 wraps to -44 and 250 to -6.
    for (combine, scanned, scattered) in [
        (Combine::Sum, [3, 1, 51, 52], [6, 5, 55, 6]),
        (Combine::Product, [3, -6, -44, -44], [-30, 5, -6, 5]),
        (Combine::Max, [3, 3, 50, 50], [5, 5, 50, 5]),
        (Combine::Min, [3, -2, -2, -2], [-2, 5, 5, 1]),
    ] {
        let scan = Op::Scan { combine, exclusive: false };
        assert_eq!(run(scan, &[&x], DType::I8, &[4]), bytes(scanned));
        let (scatter, data) = (Op::Scatter(Some(combine)), bytes([5; 4]));
        assert_eq!(run(scatter, &[&data, &positions, &x], DType::I8, &[4]), bytes(scattered));
    }
}

#[test]
fn empty_rows_give_the_identity() {
    for (dtype, least) in [(DType::F32, f64::NEG_INFINITY), (DType::I8, -128.0), (DType::Bool, 0.0)]
    {
        let empty = Array::zeros(dtype, &[2, 0]).unwrap();
        assert_close(&reduce(Reduction::Fold(Combine::Max), &empty, dtype), [least; 2]);
    }
}

#[test]
fn order_treats_nan_as_extreme_and_keeps_ties() {
    let x =
        Array::from_slice(&[2, 4], &[1.0, 3.0, 3.0, 1.0, 5.0, f32::NAN, 0.0, f32::NAN]).unwrap();
    let arg = |largest, last| reduce(Reduction::Arg { largest, last }, &x, DType::I64).to_i64_vec();
    assert_eq!([arg(true, false), arg(true, true), arg(false, false)], [[1, 1], [2, 3], [0, 1]]);
    let outputs = [DType::F32, DType::I64].map(|dtype| Layout::contiguous(dtype, &[2, 3])).to_vec();
    let call = Call { op: Op::TopK { largest: true }, inputs: vec![x.layout()], outputs };
    assert_eq!(evaluate(&call, &[x.bytes()]).unwrap()[1].to_i64_vec(), [1, 2, 0, 1, 3, 0]);
}

#[test]
fn normalisations_match_their_formulas() {
    let x = random(2, DType::F32, &[20, 3, 211]);
    let values = x.to_f64_vec();
    let check = |normalization, formula: fn(f64, [f64; 3]) -> f64| {
        let (value, epilogue) = (Expr::input(0), Expr::computed());
        let op = Op::Normalize(Normalize { normalization, axes: 2, value, epilogue });
        let want = values.chunks(633).flat_map(|row| {
            let sums =
                [|x| x, |x| x * x, f64::exp].map(|f| row.iter().copied().map(f).sum::<f64>());
            row.iter().map(move |&x| formula(x, [sums[0] / 633.0, sums[1] / 633.0, sums[2]]))
        });
        assert_close(&run(op, &[&x], DType::F32, x.shape()), want);
    };
    check(Normalization::Softmax, |x, [.., total]| x.exp() / total);
    check(Normalization::LogSoftmax, |x, [.., total]| x - total.ln());
    check(Normalization::Rms { epsilon: 0.5 }, |x, [_, square, _]| x / (square + 0.5).sqrt());
    check(Normalization::Layer { epsilon: 0.5 }, |x, [mean, square, _]| {
        (x - mean) / (square - mean * mean + 0.5).sqrt()
    });
}

#[test]
fn scatter_combines_skips_strays_and_works_in_place() {
    let [data, positions, updates] = [[1, 2, 3, 4], [1, 1, -1, 4], [10, 20, 30, 40]]
        .map(|values: [i32; 4]| Array::from_slice(&[4], &values).unwrap());
    let op = Op::Scatter(Some(Combine::Sum));
    let copied = run(op.clone(), &[&data, &positions, &updates], DType::I32, &[4]);
    assert_eq!(copied.to_i64_vec(), [1, 32, 3, 4]);
    let call = Call { op, inputs: vec![data.layout(); 2], outputs: vec![data.layout()] };
    let mut buffer = data.bytes().to_vec();
    run_call(&call, &[positions.bytes(), updates.bytes()], &mut [&mut buffer]).unwrap();
    assert_eq!(buffer, copied.bytes());
}
