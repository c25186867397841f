//! Softmax and the norms.

use multiversion::multiversion;
use rayon::prelude::*;
use zelith_ops::{Normalization, Normalize};

use super::{Target, rows_per_task};
use crate::Result;
use crate::allocation::try_resize;
use crate::formula::{Formula, Operands, Space};
use crate::lanes::with_types;
use crate::real::{Real, largest, sum};

pub(super) fn normalize(normalize: &Normalize, operands: &Operands, mut target: Target) -> Result {
    let (dtype, shape) = (target.dtype, target.shape);
    let len: usize = shape[shape.len() - normalize.axes..].iter().product();
    let value = Formula::value(&normalize.value, operands, &Space::row_major(shape));
    let epilogue = Formula::new(&normalize.epilogue, operands, shape, value.dtype());
    with_types!(value.dtype(), T => target.tasks(rows_per_task(len) * len).try_for_each_init(
        || (value.evaluator(), epilogue.evaluator(), Vec::new()),
        |(value, epilogue, rows), (start, out)| {
            try_resize::<T>(rows, out.len() / dtype.size())?;
            value.read(start, rows);
            rows.chunks_mut(len).for_each(|row| normalize_row(normalize.normalization, row));
            epilogue.write(start, rows, dtype, out);
            Ok(())
        },
    ); F32: f32; f64)
}

#[inline(always)]
fn update<T: Real>(row: &mut [T], f: impl Fn(T) -> T) {
    for value in row {
        *value = f(*value);
    }
}

/// Replaces each value by `exp(value - shift)`, and returns their sum.
#[multiversion(targets("x86_64+avx512f+avx512bw+avx512dq+avx512vl", "x86_64+avx2"))]
pub(super) fn exponentiate<T: Real>(row: &mut [T], shift: T) -> T {
    for value in row.iter_mut() {
        *value = (*value - shift).exponential();
    }
    T::of(sum(row, |x| x))
}

#[multiversion(targets("x86_64+avx512f+avx512bw+avx512dq+avx512vl", "x86_64+avx2"))]
pub(super) fn normalize_row<T: Real>(normalization: Normalization, row: &mut [T]) {
    let len = row.len() as f64;
    match normalization {
        Normalization::Softmax => {
            let scale = exponentiate(row, largest(row)).recip();
            update(row, |x| x * scale);
        }
        Normalization::LogSoftmax => {
            let shift = largest(row);
            let log_sum = T::of(sum(row, |x| (x - shift).exponential()).ln());
            update(row, |x| x - shift - log_sum);
        }
        Normalization::Layer { epsilon } | Normalization::Rms { epsilon } => {
            let centred = matches!(normalization, Normalization::Layer { .. });
            let mean = T::of(if centred { sum(row, |x| x) / len } else { 0.0 });
            let variance = sum(row, |x| (x - mean) * (x - mean)) / len;
            let scale = T::of((variance + f64::from(epsilon)).sqrt().recip());
            update(row, |x| (x - mean) * scale);
        }
    }
}
