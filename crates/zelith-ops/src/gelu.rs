//! GELU as a formula, for graphs, ONNX and the epilogue of a product alike.

use std::f64::consts::FRAC_1_SQRT_2;

use crate::BinaryOp::{self, Add, Div, Less, Mul, Sub};
use crate::{DType, Scalar, Term, TermId, UnaryOp};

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

/// Adds the terms of `x · Φ(x)` through `push`, and returns the last. `Φ` is the normal
/// distribution function, and `dtype` is the type of `x`.
///
/// `Φ(x)` is `(1 + erf(x / √2)) / 2`, but below about -5 that sum cancels to nothing in `f32`. So
/// only `f64` takes it, and `f32` computes the distribution's tail directly.
pub fn gelu(x: TermId, dtype: DType, push: impl FnMut(Term) -> TermId) -> TermId {
    let mut terms = Terms { push, dtype };
    let below_x = if dtype == DType::F64 {
        let scaled = terms.with_number(Mul, x, FRAC_1_SQRT_2);
        let erf = terms.unary(UnaryOp::Erf, scaled);
        let doubled = terms.with_number(Add, erf, 1.0);
        terms.with_number(Mul, doubled, 0.5)
    } else {
        let distance = terms.unary(UnaryOp::Abs, x);
        let tail = terms.normal_tail(distance);
        let (is_negative, one) = (terms.with_number(Less, x, 0.0), terms.number(1.0));
        let rest = terms.binary(Sub, one, tail);
        (terms.push)(Term::Select(is_negative, tail, rest))
    };
    terms.binary(Mul, x, below_x)
}

/// Whether `value` is one of the polynomial's numbers, which are the same in every [`gelu`].
pub fn is_gelu_coefficient(value: f32) -> bool {
    TAIL_FIT.iter().any(|&coefficient| coefficient as f32 == value)
}

struct Terms<Push> {
    push: Push,
    dtype: DType,
}

impl<Push: FnMut(Term) -> TermId> Terms<Push> {
    /// The normal distribution's mass beyond `x >= 0`: `t · exp(fit(t) - x² / 2)`.
    fn normal_tail(&mut self, x: TermId) -> TermId {
        let three = self.number(3.0);
        let shifted = self.binary(Add, x, three);
        let t = self.binary(Div, three, shifted);
        let mut fit = self.number(TAIL_FIT[0]);
        for &coefficient in &TAIL_FIT[1..] {
            fit = self.binary(Mul, fit, t);
            fit = self.with_number(Add, fit, coefficient);
        }
        let square = self.binary(Mul, x, x);
        let half_square = self.with_number(Mul, square, 0.5);
        let exponent = self.binary(Sub, fit, half_square);
        let power = self.unary(UnaryOp::Exp, exponent);
        self.binary(Mul, t, power)
    }

    fn number(&mut self, value: f64) -> TermId {
        (self.push)(Term::Constant(Scalar::float(self.dtype, value)))
    }

    fn unary(&mut self, op: UnaryOp, x: TermId) -> TermId {
        (self.push)(Term::Unary(op, x))
    }

    fn binary(&mut self, op: BinaryOp, x: TermId, y: TermId) -> TermId {
        (self.push)(Term::Binary(op, x, y))
    }

    fn with_number(&mut self, op: BinaryOp, x: TermId, number: f64) -> TermId {
        let number = self.number(number);
        self.binary(op, x, number)
    }
}
