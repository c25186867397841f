//! The functions of formulas, over blocks of lanes. Types have been validated.

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use multiversion::multiversion;
use num_traits::{AsPrimitive, PrimInt, WrappingAdd, WrappingMul, WrappingNeg, WrappingSub};
use zelith_ops::{BinaryOp, DType, UnaryOp};

use crate::lanes::{Lane, lane_of, map, with_lane, with_types};
use crate::math;
use crate::real::Real;
use crate::storage::wrap;

trait Integer:
    Lane + PrimInt + WrappingAdd + WrappingSub + WrappingMul + WrappingNeg + AsPrimitive<u64>
{
}

impl Integer for i32 {}
impl Integer for i64 {}
impl Integer for u64 {}

#[inline(always)]
pub(crate) fn zip<T: Pod, U: Pod>(x: &[u8], y: &[u8], out: &mut [u8], f: impl Fn(T, T) -> U) {
    let operands = cast_slice::<u8, T>(x).iter().zip(cast_slice::<u8, T>(y));
    for (out, (&x, &y)) in cast_slice_mut::<u8, U>(out).iter_mut().zip(operands) {
        *out = f(x, y);
    }
}

#[inline(always)]
pub(crate) fn is_nan<T: Lane>(x: T) -> bool {
    x.partial_cmp(&x).is_none()
}

#[inline(always)]
pub(crate) fn maximum<T: Lane>(x: T, y: T) -> T {
    if x > y || is_nan(x) { x } else { y }
}

#[inline(always)]
pub(crate) fn minimum<T: Lane>(x: T, y: T) -> T {
    if x < y || is_nan(x) { x } else { y }
}

#[multiversion(targets("x86_64+avx512f+avx512bw+avx512dq+avx512vl", "x86_64+avx2"))]
pub(crate) fn unary(op: UnaryOp, dtype: DType, x: &[u8], out: &mut [u8]) {
    match (dtype, op) {
        (DType::F32, UnaryOp::Exp) => map(x, out, math::exp),
        (DType::F32, UnaryOp::Erf) => map(x, out, math::erf),
        (DType::F32, UnaryOp::Tanh) => map(x, out, math::tanh),
        (DType::F32, UnaryOp::Sigmoid) => map(x, out, math::sigmoid),
        (DType::F32, UnaryOp::Round) => map(x, out, f32::round_ties_even),
        (DType::F32, _) => real_unary::<f32>(op, x, out),
        (DType::F64, _) => real_unary::<f64>(op, x, out),
        (DType::Bool, _) => map(x, out, |x: i32| x ^ 1),
        _ => {
            with_types!(lane_of(dtype), T => integer_unary::<T>(op, x, out); I32: i32, I64: i64; u64);
            wrap(dtype, out);
        }
    }
}

#[inline(always)]
fn real_unary<T: Real>(op: UnaryOp, x: &[u8], out: &mut [u8]) {
    let function: fn(f64) -> f64 = match op {
        UnaryOp::Neg => return map(x, out, T::neg),
        UnaryOp::Abs => return map(x, out, T::abs),
        UnaryOp::Sign => return map(x, out, |x: T| if x.is_zero() { x } else { x.signum() }),
        UnaryOp::IsNan => return map(x, out, |x: T| i32::from(x.is_nan())),
        UnaryOp::Floor => return map(x, out, T::floor),
        UnaryOp::Ceil => return map(x, out, T::ceil),
        UnaryOp::Trunc => return map(x, out, T::trunc),
        UnaryOp::Sqrt => return map(x, out, T::sqrt),
        UnaryOp::Round => f64::round_ties_even,
        UnaryOp::Exp => f64::exp,
        UnaryOp::Expm1 => f64::exp_m1,
        UnaryOp::Log => f64::ln,
        UnaryOp::Log1p => f64::ln_1p,
        UnaryOp::Sin => f64::sin,
        UnaryOp::Cos => f64::cos,
        UnaryOp::Tan => f64::tan,
        UnaryOp::Asin => f64::asin,
        UnaryOp::Acos => f64::acos,
        UnaryOp::Atan => f64::atan,
        UnaryOp::Sinh => f64::sinh,
        UnaryOp::Cosh => f64::cosh,
        UnaryOp::Tanh => f64::tanh,
        UnaryOp::Asinh => libm::asinh,
        UnaryOp::Acosh => libm::acosh,
        UnaryOp::Atanh => libm::atanh,
        UnaryOp::Erf => libm::erf,
        UnaryOp::Sigmoid => |x| 1.0 / (1.0 + (-x).exp()),
        _ => unreachable!("{op:?} takes integers"),
    };
    map(x, out, |x: T| T::of(function(x.as_())));
}

fn integer_unary<T: Integer>(op: UnaryOp, x: &[u8], out: &mut [u8]) {
    let (zero, one) = (T::zero(), T::one());
    match op {
        UnaryOp::Neg => map(x, out, |x: T| x.wrapping_neg()),
        UnaryOp::Abs => map(x, out, |x: T| if x < zero { x.wrapping_neg() } else { x }),
        UnaryOp::Sign => map(x, out, |x: T| if x < zero { !zero } else { x.min(one) }),
        UnaryOp::Not => map(x, out, |x: T| !x),
        _ => unreachable!("{op:?} takes floats"),
    }
}

#[multiversion(targets("x86_64+avx2"))]
pub(crate) fn binary(op: BinaryOp, dtype: DType, x: &[u8], y: &[u8], out: &mut [u8]) {
    use BinaryOp::*;
    match (dtype, op) {
        (_, Max) => with_lane!(dtype, T => zip(x, y, out, maximum::<T>)),
        (_, Min) => with_lane!(dtype, T => zip(x, y, out, minimum::<T>)),
        (_, Equal) => with_lane!(dtype, T => zip(x, y, out, |x: T, y| i32::from(x == y))),
        (_, Less) => with_lane!(dtype, T => zip(x, y, out, |x: T, y| i32::from(x < y))),
        (_, LessOrEqual) => with_lane!(dtype, T => zip(x, y, out, |x: T, y| i32::from(x <= y))),
        (DType::F32, _) => real_binary::<f32>(op, x, y, out),
        (DType::F64, _) => real_binary::<f64>(op, x, y, out),
        _ => {
            let width = 8 * dtype.size() as u64;
            with_types!(
                lane_of(dtype), T => integer_binary::<T>(op, width, x, y, out);
                I32: i32, I64: i64; u64
            );
            wrap(dtype, out);
        }
    }
}

#[inline(always)]
fn real_binary<T: Real>(op: BinaryOp, x: &[u8], y: &[u8], out: &mut [u8]) {
    match op {
        BinaryOp::Add => zip(x, y, out, T::add),
        BinaryOp::Sub => zip(x, y, out, T::sub),
        BinaryOp::Mul => zip(x, y, out, T::mul),
        BinaryOp::Div => zip(x, y, out, T::div),
        BinaryOp::Rem => zip(x, y, out, T::rem),
        BinaryOp::Pow => zip(x, y, out, T::powf),
        BinaryOp::Atan2 => zip(x, y, out, T::atan2),
        _ => unreachable!("{op:?} takes integers"),
    }
}

#[inline(always)]
fn integer_binary<T: Integer>(op: BinaryOp, width: u64, x: &[u8], y: &[u8], out: &mut [u8]) {
    let zero = T::zero();
    // The one quotient that overflows, the least value over -1, wraps to the dividend.
    let divide = |x: T, y: T| x.checked_div(&y).unwrap_or(if y == zero { zero } else { x });
    match op {
        BinaryOp::Add => zip(x, y, out, |x: T, y| x.wrapping_add(&y)),
        BinaryOp::Sub => zip(x, y, out, |x: T, y| x.wrapping_sub(&y)),
        BinaryOp::Mul => zip(x, y, out, |x: T, y| x.wrapping_mul(&y)),
        BinaryOp::Div => zip(x, y, out, divide),
        BinaryOp::Rem => zip(x, y, out, |x: T, y| x.checked_div(&y).map_or(zero, |q| x - q * y)),
        BinaryOp::Pow => zip(x, y, out, integer_power::<T>),
        BinaryOp::And => zip(x, y, out, T::bitand),
        BinaryOp::Or => zip(x, y, out, T::bitor),
        BinaryOp::Xor => zip(x, y, out, T::bitxor),
        BinaryOp::ShiftLeft => zip(x, y, out, |x: T, count: T| match count.as_() {
            count if count < width => x << count as usize,
            _ => zero,
        }),
        BinaryOp::ShiftRight => zip(x, y, out, |x: T, count: T| match count.as_() {
            count if count < width => x >> count as usize,
            _ if x < zero => !zero,
            _ => zero,
        }),
        _ => unreachable!("{op:?} takes floats"),
    }
}

fn integer_power<T: Integer>(mut base: T, exponent: T) -> T {
    let (zero, one) = (T::zero(), T::one());
    if exponent < zero && base != one && base != !zero {
        return zero;
    }
    // For the bases 1 and -1, only the lowest bit of a negative exponent matters.
    let (mut bits, mut power): (u64, T) = (exponent.as_(), one);
    while bits != 0 {
        if bits & 1 == 1 {
            power = power.wrapping_mul(&base);
        }
        base = base.wrapping_mul(&base);
        bits >>= 1;
    }
    power
}

#[multiversion(targets("x86_64+avx2"))]
pub(crate) fn select(dtype: DType, condition: &[i32], x: &[u8], y: &[u8], out: &mut [u8]) {
    with_types!(lane_of(dtype), T => {
        let choices = cast_slice::<u8, T>(x).iter().zip(cast_slice::<u8, T>(y));
        let out = cast_slice_mut::<u8, T>(out).iter_mut();
        for ((out, &condition), (&x, &y)) in out.zip(condition).zip(choices) {
            // Written as a choice, it would choose between addresses and not vectorise.
            *out = y ^ (x ^ y) & T::from(condition != 0).wrapping_neg();
        }
    }; I32: u32, F32: u32; u64)
}

/// Adds each index, clamped to an axis of `len`, times that axis's stride.
#[multiversion(targets("x86_64+avx2"))]
pub(crate) fn add_offsets(offsets: &mut [i32], indices: &[i32], len: usize, stride: isize) {
    let last = (len as i32 - 1).max(0);
    for (offset, &index) in offsets.iter_mut().zip(indices) {
        *offset = offset.wrapping_add(index.clamp(0, last).wrapping_mul(stride as i32));
    }
}

/// Resolves indices into `0..len`, and returns the first that is out of range.
pub(crate) fn check_indices(dtype: DType, x: &[u8], len: usize, out: &mut [i32]) -> Option<i128> {
    let (len, mut stray) = (len as i128, None);
    with_types!(lane_of(dtype), T => for (out, &index) in out.iter_mut().zip(cast_slice::<u8, T>(x)) {
        let index = i128::from(index);
        *out = if (-len..len).contains(&index) {
            (if index < 0 { index + len } else { index }) as i32
        } else {
            stray = stray.or(Some(index));
            0
        };
    }; I32: i32, I64: i64; u64);
    stray
}
