//! What SPIR-V's and OpenCL's operations do to one scalar.
//!
//! Floats are computed as f64 and rounded once more to their own type. That is exact for the basic
//! operations, and within a hair of it for a fused multiply-add.

use std::cmp::Ordering;
use std::f64::consts::PI;

use half::{bf16, f16};
use rspirv::spirv::{FPRoundingMode, Op, OpenclStd100Op};

use crate::registers::{Register, Registers};

/// `result = operation(operands)` in each active lane. Unused operands may be any register.
#[derive(Clone, Copy)]
pub struct Compute {
    /// What to compute.
    pub operation: Operation,
    /// The widths of the operands and the result.
    pub widths: Widths,
    /// Where the result goes.
    pub result: Register,
    /// Where the operands are.
    pub operands: [Register; 3],
}

impl Compute {
    #[inline(always)]
    fn apply(&self, registers: &mut Registers, scalar: impl Fn(u64, u64, u64) -> u64) {
        registers.map(self.result, self.widths.result, self.operands, scalar);
    }
}

/// Widths in bits; a boolean has one.
#[derive(Clone, Copy)]
pub struct Widths {
    /// Of the operand whose type decides how the operands are read.
    pub operand: u32,
    /// Of the result.
    pub result: u32,
}

/// A function of up to three scalars.
#[derive(Clone, Copy)]
pub struct Operation {
    pub(crate) scalar: fn(Widths, u64, u64, u64) -> u64,
    pub(crate) lanes: fn(&mut Registers, &Compute),
}

impl Widths {
    #[inline(always)]
    fn signed(self, bits: u64) -> i64 {
        (bits << (64 - self.operand)) as i64 >> (64 - self.operand)
    }

    #[inline(always)]
    fn float(self, bits: u64) -> f64 {
        match self.operand {
            16 => f16::from_bits(bits as u16).to_f32_const().into(),
            32 => single(bits).into(),
            _ => f64::from_bits(bits),
        }
    }

    #[inline(always)]
    fn round(self, value: f64) -> u64 {
        match self.result {
            16 => f16::from_f64_const(value).to_bits().into(),
            32 => (value as f32).to_bits().into(),
            _ => value.to_bits(),
        }
    }

    fn saturate(self, value: i128, signed: bool) -> u64 {
        let least = if signed { -1 << (self.result - 1) } else { 0 };
        value.clamp(least, least + (1 << self.result) - 1) as u64
    }

    /// Integers of 64 bits would be rounded twice on their way through an f64.
    fn round_integer(self, value: i128) -> u64 {
        if self.result == 32 { (value as f32).to_bits().into() } else { self.round(value as f64) }
    }
}

#[inline(always)]
fn single(bits: u64) -> f32 {
    f32::from_bits(bits as u32)
}

/// An operation that is worth a vectorised loop of its own.
macro_rules! fast {
    ($scalar:expr) => {{
        const SCALAR: fn(Widths, u64, u64, u64) -> u64 = $scalar;
        Operation {
            scalar: SCALAR,
            lanes: |registers, compute| {
                compute.apply(registers, |a, b, c| SCALAR(compute.widths, a, b, c))
            },
        }
    }};
}

fn plain(scalar: fn(Widths, u64, u64, u64) -> u64) -> Operation {
    Operation {
        scalar,
        lanes: |registers, compute| {
            compute.apply(registers, |a, b, c| (compute.operation.scalar)(compute.widths, a, b, c))
        },
    }
}

/// An operation from floats to a float.
macro_rules! real {
    (|$x:ident $(, $y:ident $(, $z:ident)?)?| $value:expr) => {
        plain(|w, a, _b, _c| {
            let $x = w.float(a);
            $(let $y = w.float(_b); $(let $z = w.float(_c);)?)?
            w.round($value)
        })
    };
}

/// An operation from floats to a boolean.
macro_rules! test {
    (|$x:ident $(, $y:ident)?| $holds:expr) => {
        plain(|w, a, _b, _| {
            let $x = w.float(a);
            $(let $y = w.float(_b);)?
            $holds.into()
        })
    };
}

unsafe extern "C" {
    safe fn acosh(x: f64) -> f64;
    safe fn asinh(x: f64) -> f64;
    safe fn atanh(x: f64) -> f64;
    safe fn fdim(x: f64, y: f64) -> f64;
    safe fn ldexp(x: f64, exponent: i32) -> f64;
    safe fn remainder(x: f64, y: f64) -> f64;
    safe fn erf(x: f64) -> f64;
    safe fn erfc(x: f64) -> f64;
}

impl Operation {
    /// The operation of a SPIR-V instruction whose operands are `width` bits wide.
    ///
    /// `PtrAccessChain` takes a pointer, an index of that width and a stride. `AtomicExchange` and
    /// `AtomicCompareExchange` take the old value, the new one and the comparator.
    pub fn of(op: Op, width: u32) -> Option<Self> {
        use Op::*;
        Some(match op {
            CopyObject | UConvert | ConvertPtrToU | ConvertUToPtr => fast!(|_, a, _, _| a),
            Select => fast!(|_, a, b, c| if a as u32 != 0 { b } else { c }),
            PtrAccessChain => {
                fast!(|w, a, b, c| a.wrapping_add((w.signed(b) as u64).wrapping_mul(c)))
            }
            IAdd => fast!(|_, a, b, _| a.wrapping_add(b)),
            ISub => fast!(|_, a, b, _| a.wrapping_sub(b)),
            IMul => fast!(|_, a, b, _| a.wrapping_mul(b)),
            SNegate => plain(|_, a, _, _| a.wrapping_neg()),
            UDiv => fast!(|_, a, b, _| if b.is_power_of_two() {
                a >> b.trailing_zeros()
            } else {
                a.checked_div(b).unwrap_or(0)
            }),
            UMod => fast!(|_, a, b, _| if b.is_power_of_two() {
                a & (b - 1)
            } else {
                a.checked_rem(b).unwrap_or(0)
            }),
            SDiv => plain(|w, a, b, _| w.signed(a).checked_div(w.signed(b)).unwrap_or(0) as u64),
            SRem => plain(|w, a, b, _| w.signed(a).checked_rem(w.signed(b)).unwrap_or(0) as u64),
            SMod => plain(|w, a, b, _| match w.signed(a).checked_rem(w.signed(b)).unwrap_or(0) {
                rest if rest != 0 && (rest < 0) != (w.signed(b) < 0) => b.wrapping_add_signed(rest),
                rest => rest as u64,
            }),
            ShiftLeftLogical => fast!(|w, a, b, _| a.wrapping_shl(b as u32 & (w.operand - 1))),
            ShiftRightLogical => fast!(|w, a, b, _| a.wrapping_shr(b as u32 & (w.operand - 1))),
            ShiftRightArithmetic => {
                fast!(|w, a, b, _| w.signed(a).wrapping_shr(b as u32 & (w.operand - 1)) as u64)
            }
            BitwiseAnd | LogicalAnd => fast!(|_, a, b, _| a & b),
            BitwiseOr | LogicalOr => fast!(|_, a, b, _| a | b),
            BitwiseXor | LogicalNotEqual => fast!(|_, a, b, _| a ^ b),
            Not | LogicalNot => plain(|_, a, _, _| !a),
            BitCount => plain(|_, a, _, _| a.count_ones().into()),
            IEqual | LogicalEqual | PtrEqual => fast!(|_, a, b, _| (a == b).into()),
            INotEqual | PtrNotEqual => plain(|_, a, b, _| (a != b).into()),
            ULessThan => fast!(|_, a, b, _| (a < b).into()),
            ULessThanEqual => plain(|_, a, b, _| (a <= b).into()),
            UGreaterThan => plain(|_, a, b, _| (a > b).into()),
            UGreaterThanEqual => plain(|_, a, b, _| (a >= b).into()),
            SLessThan => fast!(|w, a, b, _| (w.signed(a) < w.signed(b)).into()),
            SLessThanEqual => plain(|w, a, b, _| (w.signed(a) <= w.signed(b)).into()),
            SGreaterThan => plain(|w, a, b, _| (w.signed(a) > w.signed(b)).into()),
            SGreaterThanEqual => plain(|w, a, b, _| (w.signed(a) >= w.signed(b)).into()),
            SConvert => fast!(|w, a, _, _| w.signed(a) as u64),
            SatConvertSToU => plain(|w, a, _, _| w.saturate(w.signed(a).into(), false)),
            SatConvertUToS => plain(|w, a, _, _| w.saturate(a.into(), true)),
            ConvertFToS => plain(|w, a, _, _| w.saturate(w.float(a) as i128, true)),
            ConvertFToU => plain(|w, a, _, _| w.saturate(w.float(a) as i128, false)),
            ConvertSToF => plain(|w, a, _, _| w.round_integer(w.signed(a).into())),
            ConvertUToF => plain(|w, a, _, _| w.round_integer(a.into())),
            ConvertFToBF16INTEL => plain(|_, a, _, _| bf16::from_f32(single(a)).to_bits().into()),
            ConvertBF16ToFINTEL => plain(|_, a, _, _| a << 16),
            FConvert => fast!(|w, a, _, _| w.round(w.float(a))),
            FAdd if width == 32 => fast!(|_, a, b, _| (single(a) + single(b)).to_bits().into()),
            FMul | VectorTimesScalar if width == 32 => {
                fast!(|_, a, b, _| (single(a) * single(b)).to_bits().into())
            }
            FAdd => real!(|x, y| x + y),
            FSub => real!(|x, y| x - y),
            FMul | VectorTimesScalar => real!(|x, y| x * y),
            FDiv => real!(|x, y| x / y),
            FRem => real!(|x, y| x % y),
            FMod => real!(|x, y| if x % y != 0.0 && (x < 0.0) != (y < 0.0) {
                x % y + y
            } else {
                (x % y).copysign(y)
            }),
            FNegate => real!(|x| -x),
            FOrdEqual => test!(|x, y| (x == y)),
            FUnordNotEqual => test!(|x, y| (x != y)),
            FOrdLessThan => test!(|x, y| (x < y)),
            FOrdLessThanEqual => test!(|x, y| (x <= y)),
            FOrdGreaterThan => test!(|x, y| (x > y)),
            FOrdGreaterThanEqual => test!(|x, y| (x >= y)),
            FOrdNotEqual | LessOrGreater => {
                test!(|x, y| x.partial_cmp(&y).is_some_and(|order| order.is_ne()))
            }
            FUnordEqual => test!(|x, y| x.partial_cmp(&y).is_none_or(|order| order.is_eq())),
            FUnordLessThan => test!(|x, y| x.partial_cmp(&y).is_none_or(|order| order.is_lt())),
            FUnordLessThanEqual => {
                test!(|x, y| x.partial_cmp(&y).is_none_or(|order| order.is_le()))
            }
            FUnordGreaterThan => test!(|x, y| x.partial_cmp(&y).is_none_or(|order| order.is_gt())),
            FUnordGreaterThanEqual => {
                test!(|x, y| x.partial_cmp(&y).is_none_or(|order| order.is_ge()))
            }
            Ordered => test!(|x, y| x.partial_cmp(&y).is_some()),
            Unordered => test!(|x, y| x.partial_cmp(&y).is_none()),
            IsNan => test!(|x| x.is_nan()),
            IsInf => test!(|x| x.is_infinite()),
            IsFinite => test!(|x| x.is_finite()),
            IsNormal => plain(|w, a, _, _| match w.operand {
                16 => f16::from_bits(a as u16).is_normal().into(),
                32 => single(a).is_normal().into(),
                _ => f64::from_bits(a).is_normal().into(),
            }),
            SignBitSet => test!(|x| x.is_sign_negative()),
            AtomicExchange => plain(|_, _, new, _| new),
            AtomicCompareExchange => {
                plain(|_, old, new, expected| if old == expected { new } else { old })
            }
            _ => return None,
        })
    }

    /// The operation of `SConvert` or `UConvert` under the decoration `SaturatedConversion`.
    pub fn saturating(signed: bool) -> Self {
        match signed {
            true => plain(|w, a, _, _| w.saturate(w.signed(a).into(), true)),
            false => plain(|w, a, _, _| w.saturate(a.into(), false)),
        }
    }

    /// Takes a float that was rounded to nearest, the f64 that it was rounded from, and an
    /// `FPRoundingMode`; gives the float that this mode would have made.
    pub fn redirecting() -> Self {
        plain(|w, nearest, exact, mode| {
            let (got, exact) = (w.float(nearest), f64::from_bits(exact));
            let is_outward = match FPRoundingMode::from_u32(mode as u32) {
                Some(FPRoundingMode::RTP) => exact > 0.0,
                Some(FPRoundingMode::RTN) => exact < 0.0,
                _ => false,
            };
            match got.abs().partial_cmp(&exact.abs()) {
                Some(Ordering::Less) if is_outward => nearest + 1,
                Some(Ordering::Greater) if !is_outward => nearest - 1,
                _ => nearest,
            }
        })
    }

    /// The operation of an `OpenCL.std` function whose operands are `width` bits wide.
    pub fn of_library(function: OpenclStd100Op, width: u32) -> Option<Self> {
        use OpenclStd100Op as F;
        Some(match function {
            F::fma | F::mad if width == 32 => fast!(|_, a, b, c| {
                let [x, y, z] = [f64::from(single(a)), single(b).into(), single(c).into()];
                ((x * y + z) as f32).to_bits().into()
            }),
            F::fma | F::mad => real!(|x, y, z| x.mul_add(y, z)),
            F::acos => real!(|x| x.acos()),
            F::acosh => real!(|x| acosh(x)),
            F::asin => real!(|x| x.asin()),
            F::asinh => real!(|x| asinh(x)),
            F::atan => real!(|x| x.atan()),
            F::atan2 => real!(|y, x| y.atan2(x)),
            F::atanh => real!(|x| atanh(x)),
            F::atanpi => real!(|x| x.atan() / PI),
            F::fdim => real!(|x, y| fdim(x, y)),
            F::ldexp => plain(|w, a, b, _| w.round(ldexp(w.float(a), b as i32))),
            F::modf => real!(|x| (if x.is_infinite() { 0.0 } else { x.fract() }).copysign(x)),
            F::pown => plain(|w, a, b, _| w.round(w.float(a).powf((b as i32).into()))),
            F::remainder => real!(|x, y| remainder(x, y)),
            F::sinpi => real!(|x| (PI * remainder(x, 1.0)).sin()
                * if remainder(x, 2.0).abs() > 0.5 { -1.0 } else { 1.0 }),
            F::cbrt => real!(|x| x.cbrt()),
            F::ceil => real!(|x| x.ceil()),
            F::copysign => real!(|x, y| x.copysign(y)),
            F::cos | F::native_cos | F::half_cos => real!(|x| x.cos()),
            F::cosh => real!(|x| x.cosh()),
            F::erf => real!(|x| erf(x)),
            F::erfc => real!(|x| erfc(x)),
            F::exp | F::native_exp | F::half_exp => real!(|x| x.exp()),
            F::exp2 | F::native_exp2 | F::half_exp2 => real!(|x| x.exp2()),
            F::exp10 | F::native_exp10 | F::half_exp10 => real!(|x| 10f64.powf(x)),
            F::expm1 => real!(|x| x.exp_m1()),
            F::fabs => real!(|x| x.abs()),
            F::fclamp => real!(|x, low, high| x.max(low).min(high)),
            F::floor => real!(|x| x.floor()),
            F::fmax | F::fmax_common => real!(|x, y| x.max(y)),
            F::fmin | F::fmin_common => real!(|x, y| x.min(y)),
            F::fmod => real!(|x, y| x % y),
            F::hypot => real!(|x, y| x.hypot(y)),
            F::log | F::native_log | F::half_log => real!(|x| x.ln()),
            F::log2 | F::native_log2 | F::half_log2 => real!(|x| x.log2()),
            F::log10 | F::native_log10 | F::half_log10 => real!(|x| x.log10()),
            F::log1p => real!(|x| x.ln_1p()),
            F::native_divide | F::half_divide => real!(|x, y| x / y),
            F::native_recip | F::half_recip => real!(|x| x.recip()),
            F::pow | F::powr | F::native_powr | F::half_powr => real!(|x, y| x.powf(y)),
            F::rint => real!(|x| x.round_ties_even()),
            F::round => real!(|x| x.round()),
            F::rsqrt | F::native_rsqrt | F::half_rsqrt => real!(|x| x.sqrt().recip()),
            F::sign => real!(|x| if x.is_nan() {
                0.0
            } else if x == 0.0 {
                x
            } else {
                x.signum()
            }),
            F::sin | F::sincos | F::native_sin | F::half_sin => real!(|x| x.sin()),
            F::sinh => real!(|x| x.sinh()),
            F::sqrt | F::native_sqrt | F::half_sqrt => real!(|x| x.sqrt()),
            F::tan | F::native_tan | F::half_tan => real!(|x| x.tan()),
            F::tanh => real!(|x| x.tanh()),
            F::trunc => real!(|x| x.trunc()),
            F::bitselect => plain(|_, a, b, c| a & !c | b & c),
            F::clz => plain(|w, a, _, _| (a.leading_zeros() + w.operand - 64).into()),
            F::ctz => plain(|w, a, _, _| a.trailing_zeros().min(w.operand).into()),
            F::popcount => return Self::of(Op::BitCount, width),
            F::rotate => plain(|w, a, b, _| {
                let shifted = u128::from(a) << (b % u64::from(w.operand));
                (shifted | shifted >> w.operand) as u64
            }),
            F::s_abs => plain(|w, a, _, _| w.signed(a).unsigned_abs()),
            F::s_abs_diff => plain(|w, a, b, _| w.signed(a).abs_diff(w.signed(b))),
            F::u_abs_diff => plain(|_, a, b, _| a.abs_diff(b)),
            F::s_hadd => {
                plain(|w, a, b, _| ((w.signed(a) & w.signed(b)) + (w.signed(a ^ b) >> 1)) as u64)
            }
            F::s_rhadd => {
                plain(|w, a, b, _| ((w.signed(a) | w.signed(b)) - (w.signed(a ^ b) >> 1)) as u64)
            }
            F::u_hadd => plain(|_, a, b, _| a.midpoint(b)),
            F::u_rhadd => plain(|_, a, b, _| (a | b) - ((a ^ b) >> 1)),
            F::u_abs => return Self::of(Op::CopyObject, width),
            F::s_max => fast!(|w, a, b, _| w.signed(a).max(w.signed(b)) as u64),
            F::s_min => fast!(|w, a, b, _| w.signed(a).min(w.signed(b)) as u64),
            F::u_max => plain(|_, a, b, _| a.max(b)),
            F::u_min => plain(|_, a, b, _| a.min(b)),
            F::s_clamp => plain(|w, a, b, c| w.signed(a).max(w.signed(b)).min(w.signed(c)) as u64),
            F::u_clamp => plain(|_, a, b, c| a.max(b).min(c)),
            F::s_add_sat => plain(|w, a, b, _| {
                w.saturate(i128::from(w.signed(a)) + i128::from(w.signed(b)), true)
            }),
            F::s_sub_sat => plain(|w, a, b, _| {
                w.saturate(i128::from(w.signed(a)) - i128::from(w.signed(b)), true)
            }),
            F::u_add_sat => plain(|w, a, b, _| w.saturate(i128::from(a) + i128::from(b), false)),
            F::u_sub_sat => plain(|_, a, b, _| a.saturating_sub(b)),
            F::s_mul_hi => plain(|w, a, b, _| {
                ((i128::from(w.signed(a)) * i128::from(w.signed(b))) >> w.operand) as u64
            }),
            F::u_mul_hi => {
                plain(|w, a, b, _| ((u128::from(a) * u128::from(b)) >> w.operand) as u64)
            }
            _ => return None,
        })
    }
}
