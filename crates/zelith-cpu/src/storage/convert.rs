//! Converts lanes from one element type to another.

use bytemuck::cast_slice_mut;
use multiversion::multiversion;
use num_traits::AsPrimitive;
use zelith_ops::DType;

use super::{Stored, with_stored};
use crate::lanes::{lane_of, map, with_lane};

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
