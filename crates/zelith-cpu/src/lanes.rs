//! The five types that the processor computes in.
//!
//! Integers narrower than their lane are kept extended. Functions that serve every type take
//! lanes as aligned bytes, together with the [`DType`] that they stand for.

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use num_traits::NumAssign;
use zelith_ops::DType;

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
