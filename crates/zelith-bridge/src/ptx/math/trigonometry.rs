//! Circular functions and their inverses in `f64`.

use super::Real;
use super::double::factorial;
use super::real::Test;
use crate::ptx::code::Value;
use crate::ptx::types::Scalar::{Bool, F64, I32, I64};
use std::f64::consts::{FRAC_PI_2, FRAC_PI_4, PI, SQRT_2};

/// The symbol of [`TWO_OVER_PI`] on the device.
pub const TABLE: &str = "two_over_pi";

/// The binary digits of 2/π, after one word for the places before the point.
#[rustfmt::skip]
const TWO_OVER_PI: [u64; 20] = [
    0x0000000000000000, 0xA2F9836E4E441529, 0xFC2757D1F534DDC0, 0xDB6295993C439041, 0xFE5163ABDEBBC561,
    0xB7246E3A424DD2E0, 0x06492EEA09D1921C, 0xFE1DEB1CB129A73E, 0xE88235F52EBB4484, 0xE99C7026B45F7E41,
    0x3991D639835339F4, 0x9C845F8BBDF9283B, 0x1FF897FFDE05980F, 0xEF2F118B5A0A6D1F, 0x6D367ECF27CB09B7,
    0x4F463F669E5FEA2D, 0x7527BAC7EBE5F17B, 0x3D0739F78A5292EA, 0x6BFB5FB11F8D5D08, 0x56033046FC7B6BAB,
];

pub fn table_declaration() -> String {
    format!(
        ".global .align 8 .b64 {TABLE}[] = {{{}}};\n",
        TWO_OVER_PI.map(|word| format!("{word:#x}")).join(", ")
    )
}

/// A number of quarter turns, and a rest within ±π/4.
pub struct Angle<'a> {
    quarters: Value,
    rest: Real<'a>,
}

impl<'a> Angle<'a> {
    /// Payne and Hanek's reduction: only 192 digits of 2/π, chosen by the exponent, affect x·2/π modulo 4.
    pub fn radians(x: Real<'a>) -> Self {
        let code = x.code;
        let exponent = op!(code, I32, "cvt.u32.u64", op!(code, I64, "bfe.u64", x.value, 52, 11));
        let mantissa = op!(
            code,
            I64,
            "or.b64",
            op!(code, I64, "and.b64", x.value, (1_u64 << 52) - 1),
            1_u64 << 52
        );
        let first_digit = op!(code, I32, "max.s32", code.add_constant(exponent, -1013), 0);
        let start = code.index(
            op!(code, I64, "mov.u64", TABLE),
            op!(code, I32, "shr.u32", first_digit, 6),
            8,
        );
        let words = [0, 8, 16, 24]
            .map(|offset| op!(code, I64, "ld.global.nc.u64", code.address(start, offset)));
        let left = op!(code, I32, "and.b32", first_digit, 63);
        let right = op!(code, I32, "sub.u32", 64, left);
        let [high, middle, low] = [0, 1, 2].map(|i| {
            code.wrapping(
                "or",
                [code.shift_left(words[i], left), code.shift_right(words[i + 1], right, false)],
            )
        });

        // The product's top two bits count quarter turns. The rest, read as signed, is measured from the nearest.
        let lowest = op!(code, I64, "mul.hi.u64", mantissa, low);
        let lower = op!(code, I64, "mad.lo.u64", mantissa, middle, lowest);
        let carry = op!(code, I64, "selp.u64", 1, 0, op!(code, Bool, "setp.lt.u64", lower, lowest));
        let upper = op!(
            code,
            I64,
            "mad.lo.u64",
            mantissa,
            high,
            op!(code, I64, "mad.hi.u64", mantissa, middle, carry)
        );
        let quarters = code.resize(
            op!(code, I64, "shr.u64", code.add_constant(upper, 1 << 61), 62),
            I32,
            false,
        );
        let fraction = op!(code, I64, "shr.s64", op!(code, I64, "shl.b64", upper, 2), 2);
        let coarse = x.with(op!(code, F64, "cvt.rn.f64.s64", fraction));
        let dropped =
            code.wrapping("sub", [fraction, op!(code, I64, "cvt.rzi.s64.f64", coarse.value)]);
        let fine = x
            .with(op!(code, F64, "cvt.rn.f64.u64", lower))
            .fma(0.5_f64.powi(64), x.with(op!(code, F64, "cvt.rn.f64.s64", dropped)));
        let rest = coarse.fma(FRAC_PI_2, fine * FRAC_PI_2) * 0.5_f64.powi(62);

        let (negative, small, zero) = (x.lt(0.0), x.abs().lt(FRAC_PI_4), code.constant(I32, 0));
        let quarters =
            code.select(negative.value, code.wrapping("sub", [zero, quarters]), quarters);
        let rest = rest.when(negative, -rest).when(small, x).when(!x.is_finite(), f64::NAN);
        Self { quarters: code.select(small.value, zero, quarters), rest }
    }

    /// The angle πx.
    pub fn half_turns(x: Real<'a>) -> Self {
        let within_turn = (x * 0.5).integral("rz").fma(-2.0, x);
        let quarters = (within_turn * 2.0).integral("rn");
        Self {
            quarters: op!(x.code, I32, "cvt.rni.s32.f64", quarters.value),
            rest: quarters.fma(-0.5, within_turn) * PI,
        }
    }

    pub fn sin(&self) -> Real<'a> {
        let (code, rest, square) = (self.rest.code, self.rest, self.rest * self.rest);
        let taylor = |first: i32| {
            square.polynomial((1..=9).map(|n| (-1_f64).powi(n) / factorial(2 * n + first)))
        };
        let has = |bit| Test {
            code,
            value: op!(code, Bool, "setp.ne.u32", op!(code, I32, "and.b32", self.quarters, bit), 0),
        };
        let sine = (taylor(1) * square).fma(rest, rest).with_sign_of(rest);
        let unsigned = sine.when(has(1), taylor(0).fma(square, 1.0));
        unsigned.when(has(2), -unsigned)
    }

    pub fn cos(&self) -> Real<'a> {
        Self { quarters: self.rest.code.add_constant(self.quarters, 1), rest: self.rest }.sin()
    }

    pub fn tan(&self) -> Real<'a> {
        self.sin() / self.cos()
    }
}

pub fn atan2<'a>(y: Real<'a>, x: Real<'a>) -> Real<'a> {
    let (smaller, larger) = (x.abs().min(y.abs()), x.abs().max(y.abs()));
    let ratio = (smaller / larger).when(smaller.equals(larger), 1.0).when(larger.equals(0.0), 0.0);
    // Past tan(π/8) the series is slow, so measure from π/4.
    let from_diagonal = ratio.gt(SQRT_2 - 1.0);
    let t = ratio.when(from_diagonal, (ratio - 1.0) / (ratio + 1.0));
    let square = t * t;
    let angle = (square.polynomial((1..=21).map(|n| (-1_f64).powi(n) / f64::from(2 * n + 1)))
        * square)
        .fma(t, t);
    let angle = angle.when(from_diagonal, angle + FRAC_PI_4);
    let angle = angle.when(y.abs().gt(x.abs()), FRAC_PI_2 - angle);
    angle.when(x.is_negative(), PI - angle).with_sign_of(y).when(x.is_nan() | y.is_nan(), f64::NAN)
}

fn other_leg(x: Real<'_>) -> Real<'_> {
    (-x).fma(x, 1.0).sqrt()
}

pub fn asin(x: Real<'_>) -> Real<'_> {
    atan2(x, other_leg(x))
}

pub fn acos(x: Real<'_>) -> Real<'_> {
    atan2(other_leg(x), x)
}
