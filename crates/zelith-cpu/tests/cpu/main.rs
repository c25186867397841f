//! The primitives against their definitions, written out naively in `f64`.

mod attention;
mod convolutions;
mod formulas;
mod large_formulas;
mod pages;
mod products;
mod rows;

use zelith_cpu::{Array, evaluate};
use zelith_ops::{Call, DType, Layout, Op};
use zelith_rigs::{for_each_index, uniform};

/// Seeded values in -1..1, rounded to `dtype`.
fn random(seed: u64, dtype: DType, shape: &[usize]) -> Array {
    let scale = if dtype.is_float() { 1.0 } else { 127.0 };
    let values = uniform(seed, shape.iter().product()).into_iter().map(|x| x * scale);
    Array::from_vec(shape, values.collect()).unwrap().cast(dtype).unwrap()
}

fn run(op: Op, inputs: &[&Array], dtype: DType, shape: &[usize]) -> Array {
    let layouts = inputs.iter().map(|input| input.layout()).collect();
    let call = Call { op, inputs: layouts, outputs: vec![Layout::contiguous(dtype, shape)] };
    evaluate(&call, &inputs.iter().map(|input| input.bytes()).collect::<Vec<_>>())
        .unwrap()
        .remove(0)
}

/// Every index into `shape`, in row-major order.
fn indices<const N: usize>(shape: [usize; N]) -> impl Iterator<Item = [usize; N]> {
    let mut all = Vec::new();
    for_each_index(&shape, |index| all.push(index.try_into().unwrap()));
    all.into_iter()
}

#[track_caller]
fn assert_close(got: &Array, want: impl IntoIterator<Item = f64>) {
    let want: Vec<f64> = want.into_iter().collect();
    assert_eq!(got.len(), want.len());
    for (place, (got, want)) in got.to_f64_vec().into_iter().zip(want).enumerate() {
        let close = (got - want).abs() <= 2e-5 * (1.0 + want.abs());
        assert!(close || got == want || got.is_nan() && want.is_nan(), "{place}: {got} ≠ {want}");
    }
}
