//! The functions of the OpenCL standard library.

use spirv::{Capability, Op, OpenclStd100Op as Std};

use crate::emit::OPENCL_STD;
use crate::{Element, Float, Integer, Kind, Number, Operand, Value};

impl<'k, T: Kind> Value<'k, T> {
    fn library(self, function: Std, others: &[Self]) -> Self {
        self.expect_number();
        let mut operands = vec![OPENCL_STD, function as u32, self.id()];
        operands.extend(others.iter().map(|other| other.id()));
        self.k.compute(Op::ExtInst, self.ty, &operands)
    }

    fn expect_float(self) -> Self {
        self.k.check(self.element().is_float(), format_args!("{} is used as a float", self.ty));
        self
    }
}

impl<'k, T: Number> Value<'k, T> {
    /// The smaller. Of a number and NaN, the number.
    pub fn min(self, other: impl Operand<'k, T>) -> Self {
        let function = self.element().choose(Std::fmin, Std::s_min, Std::u_min);
        self.library(function, &[self.beside(other)])
    }

    /// The larger. Of a number and NaN, the number.
    pub fn max(self, other: impl Operand<'k, T>) -> Self {
        let function = self.element().choose(Std::fmax, Std::s_max, Std::u_max);
        self.library(function, &[self.beside(other)])
    }

    /// The magnitude; the most negative integer wraps.
    pub fn abs(self) -> Self {
        match self.element().choose(Some(Std::fabs), Some(Std::s_abs), None) {
            Some(function) => self.library(function, &[]),
            None => self,
        }
    }

    /// `self * factor + addend`, rounded once.
    pub fn mul_add(self, factor: impl Operand<'k, T>, addend: impl Operand<'k, T>) -> Self {
        if self.element().is_float() {
            self.library(Std::fma, &[self.beside(factor), self.beside(addend)])
        } else {
            self * factor + addend
        }
    }
}

impl<'k, T: Integer> Value<'k, T> {
    /// The upper half of the full product.
    pub fn mul_high(self, other: impl Operand<'k, T>) -> Self {
        self.k.check(self.element().is_integer(), format_args!("{} is not an integer", self.ty));
        let function = if self.element().is_signed() { Std::s_mul_hi } else { Std::u_mul_hi };
        self.library(function, &[self.beside(other)])
    }
}

macro_rules! functions {
    ($($name:ident($($other:ident)?) = $function:ident, $doc:literal;)*) => {
        impl<'k, T: Float> Value<'k, T> {$(
            #[doc = $doc]
            pub fn $name(self $(, $other: impl Operand<'k, T>)?) -> Self {
                self.expect_float().library(Std::$function, &[$(self.beside($other))?])
            }
        )*}
    };
}

functions! {
    floor() = floor, "Rounds down.";
    ceil() = ceil, "Rounds up.";
    trunc() = trunc, "Rounds towards zero.";
    round_ties_even() = rint, "Rounds to the nearest integer, and halves to the even one.";
    sqrt() = sqrt, "The square root.";
    rsqrt() = rsqrt, "The reciprocal of the square root.";
    exp() = exp, "`e` to this power.";
    exp2() = exp2, "2 to this power.";
    exp_m1() = expm1, "`exp(self) - 1`, accurate near zero.";
    ln() = log, "The natural logarithm.";
    ln_1p() = log1p, "`ln(1 + self)`, accurate near zero.";
    sin() = sin, "The sine.";
    cos() = cos, "The cosine.";
    tan() = tan, "The tangent.";
    asin() = asin, "The inverse sine.";
    acos() = acos, "The inverse cosine.";
    atan() = atan, "The inverse tangent.";
    sinh() = sinh, "The hyperbolic sine.";
    cosh() = cosh, "The hyperbolic cosine.";
    tanh() = tanh, "The hyperbolic tangent.";
    asinh() = asinh, "The inverse hyperbolic sine.";
    acosh() = acosh, "The inverse hyperbolic cosine.";
    atanh() = atanh, "The inverse hyperbolic tangent.";
    erf() = erf, "The error function.";
    powf(exponent) = pow, "Raises it to a power.";
    atan2(x) = atan2, "The angle of the point `(x, self)`.";
    fmod(divisor) = fmod, "The exact remainder, with this value's sign.";
}

impl<'k> Value<'k, f32> {
    /// The bits of the nearest bfloat16, or of the even one at a tie.
    #[doc(hidden)]
    pub fn round_to_bf16(self) -> Value<'k, u16> {
        let (k, capability) = (self.k, Capability::BFloat16ConversionINTEL as u32);
        k.require(k.target().bf16_rounding, "an instruction that rounds to bfloat16");
        k.emitter().need_extension("SPV_INTEL_bfloat16_conversion", capability);
        k.compute(Op::ConvertFToBF16INTEL, self.ty.of(Element::U16), &[self.id()])
    }
}

impl<'k, T: Float> Value<'k, T> {
    /// Whether it is NaN.
    pub fn is_nan(self) -> Value<'k, bool> {
        // IGC 1.0.12504 dies when the result of `OpIsNan` meets a logical operator.
        self.expect_float().not_equal(self)
    }

    /// 2 to this power by the hardware's own instruction, which may flush tiny results to zero.
    /// Types other than `f32` get [`Value::exp2`].
    pub fn fast_exp2(self) -> Self {
        if self.element() == Element::F32 {
            self.library(Std::native_exp2, &[])
        } else {
            self.exp2()
        }
    }
}
