//! Packed products against exact integer sums, with each set of instructions that this processor has.

use fastrand::Rng;
use zelith_ops::{DType, Expr, Gemm};

use super::bytes::{self, Bytes};
use super::{Job, Sizes, packed};
use crate::Result;
use crate::formula::{Formula, Operands};
use crate::matrix::{Matrix, multiply_f64};
use crate::microkernel::{for_f32, for_f64};
use crate::ops::compressed::Matrices;
use crate::ops::samples::{Sample, sums, values_of};

fn check(a: &Sample, b: &Sample, multiply: impl FnOnce(&Matrices, &Operands, Job) -> Result) {
    let (m, k, n) = (a.layout.shape[0], a.layout.shape[1], b.layout.shape[1]);
    let got = sums([a, b], &[m, n], |operands, target| {
        let gemm = Gemm::new(Expr::computed());
        let epilogue = &Formula::new(&gemm.epilogue, operands, target.shape, target.dtype);
        let job = Job { sizes: Sizes { batches: 1, m, k, n }, epilogue, target };
        multiply(&Matrices::new(&gemm.right_inputs(), operands), operands, job)
    });
    for (place, got) in got.into_iter().enumerate() {
        let want: i64 = (0..k).map(|p| a.at(&[place / n, p]) * b.at(&[p, place % n])).sum();
        assert_eq!(got, f64::from(want as i32), "{place} of {:?} by {:?}", a.layout, b.layout);
    }
}

/// One of the three is long enough for several blocks or tiles.
fn sizes(rng: &mut Rng) -> [usize; 3] {
    let mut sizes = [rng.usize(1..20), rng.usize(1..40), rng.usize(1..70)];
    let long = rng.usize(..3);
    sizes[long] = rng.usize(1..[300, 1200, 900][long]);
    sizes
}

#[test]
fn floats_of_any_size_type_and_alignment() {
    let rng = &mut Rng::with_seed(1);
    for kernel in for_f32().into_iter().flat_map(|kernel| [kernel; 60]) {
        let [m, k, n] = sizes(rng);
        let n = if rng.bool() { n.next_multiple_of(16) } else { n };
        let dtype = [DType::F32, DType::F32, DType::F16, DType::BF16][rng.usize(..4)];
        let a = Sample::new(rng, dtype, &[m, k], values_of(dtype), true);
        let b = Sample::new(rng, dtype, &[k, n], values_of(dtype), false);
        check(&a, &b, |right, operands, job| packed::multiply_floats(kernel, right, operands, job));
    }
}

#[test]
fn doubles_in_either_orientation_replace_or_add_to_their_sums() {
    let rng = &mut Rng::with_seed(4);
    for kernel in for_f64().into_iter().flat_map(|kernel| [kernel; 40]) {
        let ([m, k, n], accumulate) = (sizes(rng), rng.bool());
        let [a, b] =
            [[m, k], [k, n]].map(|shape| Sample::new(rng, DType::F64, &shape, -99..=99, true));
        check(&a, &b, |_, Operands { layouts, buffers, .. }, job| {
            let [left, right] = &mut [Vec::new(), Vec::new()];
            let factors = [
                Matrix::of(&layouts[0], buffers[0], left)?,
                Matrix::of(&layouts[1], buffers[1], right)?,
            ];
            let mut sums = vec![7.0; m * n];
            multiply_f64(kernel, factors, &mut sums, accumulate);
            sums.iter_mut().for_each(|sum| *sum -= if accumulate { 7.0 } else { 0.0 });
            job.target.bytes.copy_from_slice(bytemuck::cast_slice(&sums));
            Ok(())
        });
    }
}

#[test]
fn bytes_of_any_size_sign_and_range() {
    let rng = &mut Rng::with_seed(2);
    for packing in Bytes::available().into_iter().flat_map(|packing| [packing; 80]) {
        let [m, k, n] = sizes(rng);
        let [left, right] = [0; 2].map(|_| if rng.bool() { DType::I8 } else { DType::U8 });
        let middle = if right == DType::U8 { 128 } else { 0 };
        let range = if rng.bool() { values_of(right) } else { middle - 64..=middle + 64 };
        let a = Sample::new(rng, left, &[m, k], values_of(left), true);
        let b = Sample::new(rng, right, &[k, n], range, true);
        check(&a, &b, |right, operands, job| bytes::multiply(packing, right, operands, job));
    }
}

#[test]
fn the_largest_bytes_do_not_saturate_and_their_sums_wrap() {
    const K: usize = 140_000;
    let rng = &mut Rng::with_seed(3);
    let a = Sample::new(rng, DType::U8, &[1, K], 255..=255, false);
    for weight in [-128, -65, -64, 64, 65, 127] {
        let b = Sample::new(rng, DType::I8, &[K, 1], weight..=weight, false);
        for packing in Bytes::available() {
            check(&a, &b, |right, operands, job| bytes::multiply(packing, right, operands, job));
        }
    }
}
