//! The five types that the processor computes in, and conversions among them.
//!
//! Integers narrower than their lane are kept extended. Functions that serve every type take
//! lanes as aligned bytes, together with the [`DType`] that they stand for.

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use multiversion::multiversion;
use num_traits::{AsPrimitive, Float, NumAssign};
use zelith_ops::DType;

use crate::matrix::{Matrix, multiply_f32, multiply_f64};
use crate::microkernel::Word;
use crate::storage::{Stored, with_stored};

/// How many values are computed at a time: a few such blocks stay in the first-level cache.
pub(crate) const BLOCK: usize = 1024;

/// A type that values are held in while they are computed.
pub(crate) trait Lane: Pod + NumAssign + PartialOrd + Send + Sync {
    const DTYPE: DType;
}

macro_rules! lanes {
    ($($type:ty => $dtype:ident),*) => {$(
        impl Lane for $type {
            const DTYPE: DType = DType::$dtype;
        }
    )*};
}

lanes!(i32 => I32, i64 => I64, u64 => U64, f32 => F32, f64 => F64);

/// A floating-point lane.
pub(crate) trait Real: Lane + Float + AsPrimitive<f64> {
    fn of(value: f64) -> Self;
    fn exponential(self) -> Self;
    /// Does the work of [`Matrix::multiply`].
    fn multiply(factors: [Matrix<Self>; 2], out: &mut [Self], accumulate: bool);
}

impl Real for f32 {
    #[inline(always)]
    fn of(value: f64) -> Self {
        value as f32
    }

    #[inline(always)]
    fn exponential(self) -> Self {
        crate::math::exp(self)
    }

    fn multiply(factors: [Matrix<Self>; 2], out: &mut [Self], accumulate: bool) {
        multiply_f32(factors, out, accumulate);
    }
}

impl Real for f64 {
    fn of(value: f64) -> Self {
        value
    }

    fn exponential(self) -> Self {
        self.exp()
    }

    fn multiply(factors: [Matrix<Self>; 2], out: &mut [Self], accumulate: bool) {
        multiply_f64(f64::microkernel(), factors, out, accumulate);
    }
}

/// The lane that holds values of `dtype`.
pub(crate) fn lane_of(dtype: DType) -> DType {
    match dtype.computed_as() {
        DType::U32 => DType::I64,
        DType::Bool | DType::I8 | DType::I16 | DType::U8 | DType::U16 => DType::I32,
        other => other,
    }
}

/// Evaluates `$body` with `$T` naming the lane of `$dtype`.
macro_rules! with_lane {
    ($dtype:expr, $T:ident => $body:expr) => {
        $crate::lanes::with_types!(
            $crate::lanes::lane_of($dtype), $T => $body;
            I32: i32, I64: i64, U64: u64, F32: f32; f64
        )
    };
}

/// Evaluates `$body` with `$T` naming the type that is listed for `$dtype`, or else the last.
macro_rules! with_types {
    ($dtype:expr, $T:ident => $body:expr; $($name:ident: $type:ty),*; $otherwise:ty) => {
        match $dtype {
            $(zelith_ops::DType::$name => {
                type $T = $type;
                $body
            })*
            _ => {
                type $T = $otherwise;
                $body
            }
        }
    };
}

pub(crate) use {with_lane, with_types};

#[inline(always)]
pub(crate) fn map<T: Pod, U: Pod>(x: &[u8], out: &mut [u8], f: impl Fn(T) -> U) {
    for (out, &x) in cast_slice_mut::<u8, U>(out).iter_mut().zip(cast_slice::<u8, T>(x)) {
        *out = f(x);
    }
}

/// `x as i32`, in a form that vectorises.
#[inline(always)]
fn truncate(x: f32) -> i32 {
    const LIMIT: f32 = -(i32::MIN as f32);
    let inside = if x.abs() < LIMIT { x } else { 0.0 };
    // SAFETY: the value is finite, and in range.
    let whole = unsafe { inside.to_int_unchecked() };
    let whole = if x >= LIMIT { i32::MAX } else { whole };
    if x <= -LIMIT { i32::MIN } else { whole }
}

/// Converts lanes of `from` into lanes of `to`.
#[multiversion(targets("x86_64+avx512f+avx512bw+avx512dq+avx512vl", "x86_64+avx2"))]
pub(crate) fn cast(from: DType, to: DType, x: &[u8], out: &mut [u8]) {
    if to == DType::Bool {
        return with_lane!(from, T => map(x, out, |x: T| i32::from(x != T::default())));
    }
    if (lane_of(from), lane_of(to)) == (DType::F32, DType::I32) {
        map(x, out, truncate);
    } else {
        with_lane!(from, T => with_lane!(to, U => map(x, out, <T as AsPrimitive<U>>::as_)));
    }
    wrap(to, out);
}

/// Reduces lanes to the values that `dtype` can hold.
#[multiversion(targets("x86_64+avx2"))]
pub(crate) fn wrap(dtype: DType, lanes: &mut [u8]) {
    if lane_of(dtype) != dtype {
        with_stored!(dtype, S => for lane in cast_slice_mut(lanes) {
            *lane = S::narrow(*lane).widen();
        });
    }
}

/// Folds with `WAYS` independent partial results, so that the loop vectorises.
#[cfg_attr(not(debug_assertions), inline(always))]
pub(crate) fn fold<T: Copy, const WAYS: usize>(
    values: &[T],
    identity: T,
    term: impl Fn(T) -> T,
    combine: impl Fn(T, T) -> T,
) -> T {
    let (chunks, rest) = values.as_chunks::<WAYS>();
    let mut total = identity;
    if !chunks.is_empty() {
        let mut partial = [identity; WAYS];
        for chunk in chunks {
            for way in 0..WAYS {
                partial[way] = combine(partial[way], term(chunk[way]));
            }
        }
        for &value in &partial {
            total = combine(total, value);
        }
    }
    for &value in rest {
        total = combine(total, term(value));
    }
    total
}

/// The sum of `term` over `values`. Blocks are added in `f64`, so that long rows stay accurate.
#[inline(always)]
pub(crate) fn sum<T: Real>(values: &[T], term: impl Fn(T) -> T) -> f64 {
    let mut total = 0.0;
    for block in values.chunks(BLOCK) {
        total += fold::<_, 16>(block, T::zero(), &term, |a, b| a + b).as_();
    }
    total
}

/// The largest value that is not NaN, or -∞.
#[inline(always)]
pub(crate) fn largest<T: Real>(values: &[T]) -> T {
    fold::<_, 16>(values, T::neg_infinity(), |x| x, |a, b| if b > a { b } else { a })
}
