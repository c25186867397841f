//! The five types that the processor computes in, and conversions among them.
//!
//! Integers narrower than their lane are kept extended. Functions that serve every type take
//! lanes as aligned bytes, together with the [`DType`] that they stand for.

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use multiversion::multiversion;
use num_traits::{AsPrimitive, Float, NumAssign};
use zelith_ops::DType;

use crate::storage::{Stored, with_stored};

/// How many values are computed at a time: a few such blocks stay in the first-level cache.
pub(crate) const BLOCK: usize = 512;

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

/// A routine of the `gemm` crates. It takes the sizes `m`, `n` and `k`; the result, with its steps
/// between columns and between rows; whether to read it; both operands, with their steps; the
/// factors of the old result and of the product; and whether to conjugate each of the three.
#[rustfmt::skip]
pub(crate) type Product<T> = unsafe fn(
    usize, usize, usize,
    *mut T, isize, isize, bool,
    *const T, isize, isize,
    *const T, isize, isize,
    T, T,
    bool, bool, bool,
    gemm_common::Parallelism,
);

/// A floating-point lane.
pub(crate) trait Real: Lane + Float + AsPrimitive<f64> {
    fn of(value: f64) -> Self;
    fn exponential(self) -> Self;
    fn product() -> Product<Self>;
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

    fn product() -> Product<Self> {
        gemm_f32::gemm::f32::get_gemm_fn()
    }
}

impl Real for f64 {
    fn of(value: f64) -> Self {
        value
    }

    fn exponential(self) -> Self {
        self.exp()
    }

    fn product() -> Product<Self> {
        gemm_f64::gemm::f64::get_gemm_fn()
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

/// Converts lanes of `from` into lanes of `to`.
#[multiversion(targets("x86_64+avx2"))]
pub(crate) fn cast(from: DType, to: DType, x: &[u8], out: &mut [u8]) {
    if to == DType::Bool {
        return with_lane!(from, T => map(x, out, |x: T| i32::from(x != T::default())));
    }
    with_lane!(from, T => with_lane!(to, U => map(x, out, <T as AsPrimitive<U>>::as_)));
    wrap(to, out);
}

/// Reduces lanes to the values that `dtype` can hold.
pub(crate) fn wrap(dtype: DType, lanes: &mut [u8]) {
    if lane_of(dtype) != dtype {
        with_stored!(dtype, S => for lane in cast_slice_mut(lanes) {
            *lane = S::narrow(*lane).widen();
        });
    }
}

/// Folds with several independent partial results, so that the loop vectorises.
#[inline(always)]
pub(crate) fn fold<T: Copy>(
    values: &[T],
    identity: T,
    term: impl Fn(T) -> T,
    combine: impl Fn(T, T) -> T,
) -> T {
    const WAYS: usize = 16;
    let (chunks, rest) = values.as_chunks::<WAYS>();
    let mut total = identity;
    if !chunks.is_empty() {
        let mut partial = [identity; WAYS];
        for chunk in chunks {
            for way in 0..WAYS {
                partial[way] = combine(partial[way], term(chunk[way]));
            }
        }
        total = partial.into_iter().fold(identity, &combine);
    }
    rest.iter().fold(total, |total, &value| combine(total, term(value)))
}

/// The sum of `term` over `values`. Blocks are added in `f64`, so that long rows stay accurate.
#[inline(always)]
pub(crate) fn sum<T: Real>(values: &[T], term: impl Fn(T) -> T) -> f64 {
    let mut total = 0.0;
    for block in values.chunks(BLOCK) {
        total += fold(block, T::zero(), &term, |a, b| a + b).as_();
    }
    total
}

/// The largest value that is not NaN, or -∞.
#[inline(always)]
pub(crate) fn largest<T: Real>(values: &[T]) -> T {
    fold(values, T::neg_infinity(), |x| x, |a, b| if b > a { b } else { a })
}
