//! GELU as a formula, for graphs, ONNX and the epilogue of a product alike.

use std::f64::consts::FRAC_1_SQRT_2;

use crate::BinaryOp::{Add, Div, Less, Mul, Sub};
use crate::{DType, Scalar, Term, TermId, Terms, UnaryOp};

/// A least-squares fit of `ln(tail / t) + x² / 2` as a polynomial in `t = 3 / (x + 3)`, highest
/// power first. It is within 3e-8 for `x` up to 22.
const TAIL_FIT: [f64; 10] = [
    0.181_252_907,
    -0.959_131_18,
    1.990_664_21,
    -1.947_694_98,
    0.898_516_959,
    -0.408_408_75,
    0.190_369_648,
    0.378_033_046,
    1.000_828_62,
    -2.017_577_64,
];

/// Adds the terms of `x · Φ(x)` to `terms`, and returns the last. `Φ` is the normal
/// distribution function, and `dtype` is the type of `x`.
///
/// `Φ(x)` is `(1 + erf(x / √2)) / 2`, but below about -5 that sum cancels to nothing in `f32`. So
/// only `f64` takes it, and `f32` computes the distribution's tail directly.
pub fn gelu(terms: &mut impl Terms, x: TermId, dtype: DType) -> TermId {
    let number = |value| Scalar::float(dtype, value);
    let below_x = if dtype == DType::F64 {
        let scaled = terms.with(Mul, x, number(FRAC_1_SQRT_2));
        let erf = terms.unary(UnaryOp::Erf, scaled);
        let doubled = terms.with(Add, erf, number(1.0));
        terms.with(Mul, doubled, number(0.5))
    } else {
        let distance = terms.unary(UnaryOp::Abs, x);
        let tail = normal_tail(terms, distance, dtype);
        let (is_negative, one) = (terms.with(Less, x, number(0.0)), terms.number(dtype, 1.0));
        let rest = terms.binary(Sub, one, tail);
        terms.push(Term::Select(is_negative, tail, rest))
    };
    terms.binary(Mul, x, below_x)
}

/// Whether `value` is one of the polynomial's numbers, which are the same in every [`gelu`].
pub fn is_gelu_coefficient(value: f32) -> bool {
    TAIL_FIT.iter().any(|&coefficient| coefficient as f32 == value)
}

/// The normal distribution's mass beyond `x >= 0`: `t · exp(fit(t) - x² / 2)`.
fn normal_tail(terms: &mut impl Terms, x: TermId, dtype: DType) -> TermId {
    let three = terms.number(dtype, 3.0);
    let shifted = terms.binary(Add, x, three);
    let t = terms.binary(Div, three, shifted);
    let mut fit = terms.number(dtype, TAIL_FIT[0]);
    for &coefficient in &TAIL_FIT[1..] {
        fit = terms.binary(Mul, fit, t);
        fit = terms.with(Add, fit, Scalar::float(dtype, coefficient));
    }
    let square = terms.binary(Mul, x, x);
    let half_square = terms.with(Mul, square, Scalar::float(dtype, 0.5));
    let exponent = terms.binary(Sub, fit, half_square);
    let power = terms.unary(UnaryOp::Exp, exponent);
    terms.binary(Mul, t, power)
}
