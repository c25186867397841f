//! The rounding modes of `cr0`. The compiler's integer division is wrong without them.

use half::{bf16, f16};

use super::registers::Registers;
use crate::isa::{Type, file};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Rounding {
    NearestEven,
    Up,
    Down,
    TowardZero,
}

/// The nearest `f64` to `a + b`, and exactly what it leaves out (Knuth's two-sum).
pub fn sum_and_error(a: f64, b: f64) -> (f64, f64) {
    let sum = a + b;
    let b_taken = sum - a;
    (sum, a - (sum - b_taken) + (b - b_taken))
}

impl Rounding {
    #[inline]
    pub fn of(registers: &Registers) -> Self {
        [Self::NearestEven, Self::Up, Self::Down, Self::TowardZero]
            [usize::from(registers.get::<u8>(file::CONTROL) >> 4 & 3)]
    }

    /// The mode of conversions to integers. They truncate, unless a bit of `cr0` says otherwise.
    pub fn for_integers(registers: &Registers) -> Self {
        const CONVERSIONS_ROUND: u32 = 1 << 12;
        if registers.get::<u32>(file::CONTROL) & CONVERSIONS_ROUND == 0 {
            return Self::TowardZero;
        }
        Self::of(registers)
    }

    /// A float that gives `value` rounded in this mode, when it is truncated.
    #[inline]
    pub fn before_truncation(self, value: f64) -> f64 {
        match self {
            Self::NearestEven => value.round_ties_even(),
            Self::Up => value.ceil(),
            Self::Down => value.floor(),
            Self::TowardZero => value,
        }
    }

    /// What to add to the bits of `nearest`, where the exact value lies `error` beyond it. Floats
    /// of one sign are ordered as their bits are.
    fn correction(self, nearest: f64, error: f64) -> i8 {
        let is_negative = nearest.is_sign_negative();
        let shortfall = if is_negative { -error } else { error };
        let rounds_away = match self {
            Self::NearestEven => return 0,
            Self::Up => !is_negative,
            Self::Down => is_negative,
            Self::TowardZero => false,
        };
        if rounds_away { i8::from(shortfall > 0.0) } else { -i8::from(shortfall < 0.0) }
    }

    /// An `f64` that gives the right result when it is narrowed to `ty`, for an exact value that is
    /// `nearest + error`.
    pub fn settle(self, (nearest, error): (f64, f64), ty: Type) -> f64 {
        let stepped = |step: i8| f64::from_bits(nearest.to_bits().wrapping_add_signed(step.into()));
        if ty == Type::F64 {
            return stepped(self.correction(nearest, error));
        }
        // An odd last bit stands for "inexact": no narrower type has a value or a tie there.
        let is_even = nearest.to_bits() & 1 == 0;
        match error {
            _ if !is_even || !nearest.is_finite() => nearest,
            0.0 => nearest,
            _ if error > 0.0 => nearest.next_up(),
            _ => nearest.next_down(),
        }
    }

    /// The value of type `ty` that `value` rounds to.
    pub fn narrow(self, value: f64, ty: Type) -> f64 {
        let correction = |nearest: f64| self.correction(nearest, value - nearest);
        match ty {
            Type::F32 => {
                let nearest = value as f32;
                let step = correction(nearest.into()).into();
                f32::from_bits(nearest.to_bits().wrapping_add_signed(step)).into()
            }
            Type::F16 => {
                let nearest = f16::from_f64(value);
                let step = correction(nearest.into()).into();
                f16::from_bits(nearest.to_bits().wrapping_add_signed(step)).into()
            }
            // It has only the one mode.
            Type::Bf16 => bf16::from_f32(value as f32).into(),
            _ => value,
        }
    }
}
