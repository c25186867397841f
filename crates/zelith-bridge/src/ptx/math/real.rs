//! Floating-point registers with operators, so that a formula reads as a formula. Nothing here is contracted.

use crate::ptx::code::{Code, Value};
use crate::ptx::types::Scalar::{self, Bool, F16, F32};
use std::ops::{Add, BitAnd, BitOr, Div, Mul, Neg, Not, Sub};

/// An `f32` or `f64`.
#[derive(Clone, Copy)]
pub struct Real<'a> {
    pub code: &'a Code,
    pub value: Value,
}

/// The outcome of a comparison.
#[derive(Clone, Copy)]
pub struct Test<'a> {
    pub code: &'a Code,
    pub value: Value,
}

/// A register, or a number that takes the type of the register beside it.
pub trait Operand: Copy {
    fn beside(self, other: Real<'_>) -> Value;
}

impl Operand for Real<'_> {
    fn beside(self, _: Real<'_>) -> Value {
        self.value
    }
}

impl Operand for f64 {
    fn beside(self, other: Real<'_>) -> Value {
        let bits =
            if other.value.ty == F32 { (self as f32).to_bits().into() } else { self.to_bits() };
        other.code.constant(other.value.ty, bits)
    }
}

macro_rules! comparisons {
    ($($name:ident => $relation:literal),*) => {$(
        pub fn $name(self, other: impl Operand) -> Test<'a> {
            Test { code: self.code, value: self.code.compare($relation, true, [self.value, other.beside(self)]) }
        }
    )*};
}

impl<'a> Real<'a> {
    /// An `f16` is widened to `f32`.
    pub fn new(code: &'a Code, value: Value) -> Self {
        Self {
            code,
            value: if value.ty == F16 { code.convert_float(value, F32, "rn") } else { value },
        }
    }

    /// Rounded to `ty`.
    pub fn to(self, ty: Scalar) -> Value {
        self.code.convert_float(self.value, ty, "rn")
    }

    pub fn with(self, value: Value) -> Self {
        Self { value, ..self }
    }

    pub fn constant(self, number: f64) -> Self {
        self.with(number.beside(self))
    }

    pub fn unary(self, opcode: &str) -> Self {
        let ty = self.value.ty.arithmetic(true);
        self.with(op!(self.code, self.value.ty, "{opcode}.{ty}", self.value))
    }

    pub fn binary(self, opcode: &str, other: impl Operand) -> Self {
        self.with(self.code.wrapping(opcode, [self.value, other.beside(self)]))
    }

    /// `self * factor + addend`, rounded once.
    pub fn fma(self, factor: impl Operand, addend: impl Operand) -> Self {
        self.with(self.code.fma([self.value, factor.beside(self), addend.beside(self)]))
    }

    /// The polynomial with these coefficients, lowest power first.
    pub fn polynomial(
        self,
        coefficients: impl IntoIterator<Item = f64, IntoIter: DoubleEndedIterator>,
    ) -> Self {
        let highest_first =
            coefficients.into_iter().rev().map(|coefficient| self.constant(coefficient));
        highest_first.reduce(|sum, coefficient| sum.fma(self, coefficient)).unwrap_or(self)
    }

    /// Rounded to an integer in one of PTX's modes: `rn`, `rz`, `rm` or `rp`.
    pub fn integral(self, mode: &str) -> Self {
        self.unary(&format!("cvt.{mode}i.{}", self.value.ty.arithmetic(true)))
    }

    pub fn abs(self) -> Self {
        self.unary("abs")
    }

    pub fn sqrt(self) -> Self {
        self.unary("sqrt.rn")
    }

    /// Like `fmin`, it prefers a number to a NaN.
    pub fn min(self, other: impl Operand) -> Self {
        self.binary("min", other)
    }

    pub fn max(self, other: impl Operand) -> Self {
        self.binary("max", other)
    }

    /// Keeps a NaN.
    pub fn clamp(self, low: f64, high: f64) -> Self {
        self.when(self.lt(low), low).when(self.gt(high), high)
    }

    pub fn with_sign_of(self, sign: Self) -> Self {
        sign.binary("copysign", self)
    }

    /// `replacement` where `test` holds, and `self` elsewhere.
    pub fn when(self, test: Test<'_>, replacement: impl Operand) -> Self {
        self.with(self.code.select(test.value, replacement.beside(self), self.value))
    }

    pub fn is_nan(self) -> Test<'a> {
        self.differs(self)
    }

    pub fn is_finite(self) -> Test<'a> {
        self.abs().lt(f64::INFINITY)
    }

    /// True for -0 too.
    pub fn is_negative(self) -> Test<'a> {
        Test { code: self.code, value: self.code.sign_bit(self.value) }
    }

    comparisons!(lt => "lt", gt => "gt", ge => "ge", equals => "eq", differs => "neu");
}

macro_rules! operators {
    ($($operator:ident $method:ident $opcode:literal),*) => {$(
        impl<T: Operand> $operator<T> for Real<'_> {
            type Output = Self;

            fn $method(self, other: T) -> Self {
                self.binary($opcode, other)
            }
        }

        impl<'a> $operator<Real<'a>> for f64 {
            type Output = Real<'a>;

            fn $method(self, other: Real<'a>) -> Real<'a> {
                other.constant(self).binary($opcode, other)
            }
        }
    )*};
}

operators!(Add add "add.rn", Sub sub "sub.rn", Mul mul "mul.rn", Div div "div.rn");

impl Neg for Real<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        self.unary("neg")
    }
}

impl BitAnd for Test<'_> {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        Self { value: op!(self.code, Bool, "and.pred", self.value, other.value), ..self }
    }
}

impl BitOr for Test<'_> {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self { value: op!(self.code, Bool, "or.pred", self.value, other.value), ..self }
    }
}

impl Not for Test<'_> {
    type Output = Self;

    fn not(self) -> Self {
        Self { value: self.code.not(self.value), ..self }
    }
}
