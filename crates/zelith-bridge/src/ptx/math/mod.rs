//! OpenCL.std's floating-point functions, within OpenCL's error bounds.
//!
//! Those that models spend time in are inlined in `f32`. Every other one exists once in a module, as an `f64`
//! function that narrower types call and round.

mod double;
mod real;
mod single;
mod trigonometry;

pub use real::Real;

use super::body::{Body, Translated};
use super::code::{Code, Value};
use super::module::Instruction;
use super::types::Scalar::{F32, F64, I32};
use rspirv::spirv::OpenclStd100Op as Std;
use std::f64::consts::{LN_2, LOG2_10, LOG2_E, LOG10_2, PI};

/// A function of up to three arguments; it ignores those that it does not have.
type Formula = for<'a> fn(Real<'a>, Real<'a>, Real<'a>) -> Real<'a>;

impl Body<'_> {
    pub fn math(&mut self, function: Std, call: &Instruction<'_>) -> Translated {
        let (code, ty) = (self.code, self.result_scalar(call)?);
        match function {
            Std::fma | Std::mad => return self.lanewise(call, |operands| code.fma(operands)),
            Std::sincos => return self.with_second_result(call, Std::sin, Std::cos),
            Std::modf => return self.with_second_result(call, Std::modf, Std::trunc),
            Std::fract => return self.with_second_result(call, Std::fract, Std::floor),
            _ => {}
        }
        let inline = if ty == F64 {
            exact(function)
        } else {
            in_single(function).or_else(|| exact(function))
        };
        let Some(formula) = inline else { return self.call_double(function, call) };
        let apply = |operands: [Value; 3]| {
            let [x, y, z] = operands.map(|operand| Real::new(code, operand));
            formula(x, y, z).to(ty)
        };
        match call.operands.len() {
            1 => self.lanewise(call, |[x]| apply([x; 3])),
            2 => self.lanewise(call, |[x, y]| apply([x, y, y])),
            _ => self.lanewise(call, apply),
        }
    }

    /// Returns `returned` of the first operand, and stores `stored` of it through the second.
    fn with_second_result(
        &mut self,
        call: &Instruction<'_>,
        returned: Std,
        stored: Std,
    ) -> Translated {
        let (code, ty) = (self.code, self.result_scalar(call)?);
        let unary = Instruction { operands: &[call.operand(0)?], ..*call };
        let second = self.math(stored, &unary)?.unwrap_or_default();
        let (place, _) = self.place(call.operand(1)?, &[])?;
        self.store_vector(&place, &second);
        let below_one = code.add_constant(
            code.as_integer(Real::new(code, code.constant(F32, 0)).constant(1.0).to(ty)),
            -1,
        );
        match returned {
            Std::modf => self.lanewise(&unary, |[x]| {
                let x = Real::new(code, x);
                (x - x.integral("rz"))
                    .when(x.abs().equals(f64::INFINITY), 0.0)
                    .with_sign_of(x)
                    .to(ty)
            }),
            Std::fract => self.lanewise(&unary, |[x]| {
                let x = Real::new(code, x);
                let fraction =
                    (x - x.integral("rm")).min(Real::new(code, code.cast(below_one, ty)));
                fraction
                    .when(!x.is_finite(), x.constant(0.0).with_sign_of(x))
                    .when(x.is_nan() | x.equals(0.0), x)
                    .to(ty)
            }),
            _ => self.math(returned, &unary),
        }
    }

    fn call_double(&mut self, function: Std, call: &Instruction<'_>) -> Translated {
        let Some(formula) = in_double(function) else { return Ok(None) };
        let (code, ty, symbol) =
            (self.code, self.result_scalar(call)?, format!("opencl_{function:?}"));
        if !self.state.is_declared(&symbol) {
            let own = Code::default();
            let [x, y] = ["x", "y"].map(|name| Real::new(&own, op!(own, F64, "mov.b64", name)));
            emit!(own, "mov.b64 result, {}", formula(x, y, y).value);
            emit!(own, "ret");
            let text =
                own.finish(&format!(".func (.reg .b64 result) {symbol}(.reg .b64 x, .reg .b64 y)"));
            if text.contains(trigonometry::TABLE) {
                self.state
                    .declarations
                    .push((trigonometry::TABLE.to_owned(), trigonometry::table_declaration()));
            }
            self.state.declarations.push((symbol.clone(), text));
        }
        let apply = |operands: [Value; 2]| {
            let [x, y] = operands.map(|operand| match operand.ty {
                I32 => op!(code, F64, "cvt.rn.f64.s32", operand),
                _ => code.convert_float(operand, F64, "rn"),
            });
            let result = code.register(F64);
            emit!(code, "call ({result}), {symbol}, ({x}, {y})");
            code.convert_float(result, ty, "rn")
        };
        if call.operands.len() == 1 {
            self.lanewise(call, |[x]| apply([x; 2]))
        } else {
            self.lanewise(call, apply)
        }
    }
}

/// Functions that take a few instructions in any type.
fn exact(function: Std) -> Option<Formula> {
    Some(match function {
        Std::fabs => |x, _, _| x.abs(),
        Std::floor => |x, _, _| x.integral("rm"),
        Std::ceil => |x, _, _| x.integral("rp"),
        Std::trunc => |x, _, _| x.integral("rz"),
        Std::rint => |x, _, _| x.integral("rn"),
        Std::round => |x, _, _| x.binary("add.rz", x.constant(0.5).with_sign_of(x)).integral("rz"),
        Std::sqrt | Std::native_sqrt | Std::half_sqrt => |x, _, _| x.sqrt(),
        Std::rsqrt | Std::native_rsqrt | Std::half_rsqrt => |x, _, _| 1.0 / x.sqrt(),
        Std::native_recip | Std::half_recip => |x, _, _| 1.0 / x,
        Std::native_divide | Std::half_divide => |x, y, _| x / y,
        Std::fmin | Std::fmin_common => |x, y, _| x.min(y),
        Std::fmax | Std::fmax_common => |x, y, _| x.max(y),
        Std::fclamp => |x, low, high| x.max(low).min(high),
        Std::maxmag => |x, y, _| x.max(y).when(x.abs().gt(y.abs()), x).when(y.abs().gt(x.abs()), y),
        Std::minmag => |x, y, _| x.min(y).when(x.abs().lt(y.abs()), x).when(y.abs().lt(x.abs()), y),
        Std::copysign => |x, y, _| x.with_sign_of(y),
        Std::fdim => |x, y, _| (x - y).when(y.ge(x), 0.0),
        Std::sign => |x, _, _| x.when(x.is_nan(), 0.0).when(x.gt(0.0), 1.0).when(x.lt(0.0), -1.0),
        Std::step => |edge, x, _| x.constant(1.0).when(x.lt(edge), 0.0),
        Std::mix => |x, y, share| (y - x).fma(share, x),
        Std::smoothstep => |low, high, x| {
            let t = ((x - low) / (high - low)).clamp(0.0, 1.0);
            t * t * t.fma(-2.0, 3.0)
        },
        Std::degrees => |x, _, _| x * (180.0 / PI),
        Std::radians => |x, _, _| x * (PI / 180.0),
        _ => return None,
    })
}

/// Functions with an `f32` form of their own.
fn in_single(function: Std) -> Option<Formula> {
    Some(match function {
        Std::exp | Std::half_exp => |x, _, _| single::exp(x),
        Std::exp2 | Std::half_exp2 => |x, _, _| x.unary("ex2.approx"),
        Std::log | Std::half_log => |x, _, _| single::log(x),
        Std::log2 | Std::half_log2 => |x, _, _| single::log2(x),
        Std::tanh => |x, _, _| single::tanh(x),
        Std::erf => |x, _, _| single::erf(x),
        Std::rsqrt => |x, _, _| x.unary("rsqrt.approx"),
        Std::native_exp => |x, _, _| (x * LOG2_E).unary("ex2.approx.ftz"),
        Std::native_exp2 => |x, _, _| x.unary("ex2.approx.ftz"),
        Std::native_exp10 => |x, _, _| (x * LOG2_10).unary("ex2.approx.ftz"),
        Std::native_log => |x, _, _| x.unary("lg2.approx.ftz") * LN_2,
        Std::native_log2 => |x, _, _| x.unary("lg2.approx.ftz"),
        Std::native_log10 => |x, _, _| x.unary("lg2.approx.ftz") * LOG10_2,
        Std::native_powr => |x, y, _| (x.unary("lg2.approx.ftz") * y).unary("ex2.approx.ftz"),
        Std::native_sin => |x, _, _| x.unary("sin.approx.ftz"),
        Std::native_cos => |x, _, _| x.unary("cos.approx.ftz"),
        Std::native_tan => {
            |x, _, _| x.unary("sin.approx.ftz") * x.unary("cos.approx.ftz").unary("rcp.approx.ftz")
        }
        Std::native_sqrt => |x, _, _| x.unary("sqrt.approx.ftz"),
        Std::native_rsqrt => |x, _, _| x.unary("rsqrt.approx.ftz"),
        Std::native_recip => |x, _, _| x.unary("rcp.approx.ftz"),
        Std::native_divide => |x, y, _| x.binary("div.approx.ftz", y),
        _ => return None,
    })
}

fn in_double(function: Std) -> Option<Formula> {
    use trigonometry::{Angle, atan2};
    Some(match function {
        Std::exp | Std::native_exp => |x, _, _| double::exp(x),
        Std::exp2 | Std::native_exp2 => |x, _, _| double::exp_of_product(x, double::LN_2),
        Std::exp10 | Std::native_exp10 | Std::half_exp10 => {
            |x, _, _| double::exp_of_product(x, double::LN_10)
        }
        Std::expm1 => |x, _, _| double::expm1(x),
        Std::log | Std::native_log => |x, _, _| double::log(x),
        Std::log2 | Std::native_log2 => |x, _, _| double::scaled_log(x, double::LOG2_E),
        Std::log10 | Std::native_log10 | Std::half_log10 => {
            |x, _, _| double::scaled_log(x, double::LOG10_E)
        }
        Std::log1p => |x, _, _| double::log1p(x),
        Std::pow | Std::pown => |x, y, _| double::pow(x, y),
        Std::powr | Std::native_powr | Std::half_powr => |x, y, _| double::powr(x, y),
        Std::cbrt => |x, _, _| double::cbrt(x),
        Std::hypot => |x, y, _| double::hypot(x, y),
        Std::ldexp => |x, n, _| double::ldexp(x, n),
        Std::fmod => |x, y, _| double::fmod(x, y),
        Std::remainder => |x, y, _| double::remainder(x, y),
        Std::erf => |x, _, _| double::erf(x),
        Std::erfc => |x, _, _| double::erfc(x),
        Std::sinh => |x, _, _| double::sinh(x),
        Std::cosh => |x, _, _| double::cosh(x),
        Std::tanh => |x, _, _| double::tanh(x),
        Std::asinh => |x, _, _| double::asinh(x),
        Std::acosh => |x, _, _| double::acosh(x),
        Std::atanh => {
            |x, _, _| (double::log1p(2.0 * x.abs() / (1.0 - x.abs())) * 0.5).with_sign_of(x)
        }
        Std::sin | Std::native_sin | Std::half_sin => |x, _, _| Angle::radians(x).sin(),
        Std::cos | Std::native_cos | Std::half_cos => |x, _, _| Angle::radians(x).cos(),
        Std::tan | Std::native_tan | Std::half_tan => |x, _, _| Angle::radians(x).tan(),
        Std::sinpi => |x, _, _| Angle::half_turns(x).sin(),
        Std::cospi => |x, _, _| Angle::half_turns(x).cos(),
        Std::tanpi => |x, _, _| Angle::half_turns(x).tan(),
        Std::asin => |x, _, _| trigonometry::asin(x),
        Std::acos => |x, _, _| trigonometry::acos(x),
        Std::atan => |x, _, _| atan2(x, x.constant(1.0)),
        Std::atan2 => |y, x, _| atan2(y, x),
        Std::asinpi => |x, _, _| trigonometry::asin(x) / PI,
        Std::acospi => |x, _, _| trigonometry::acos(x) / PI,
        Std::atanpi => |x, _, _| atan2(x, x.constant(1.0)) / PI,
        Std::atan2pi => |y, x, _| atan2(y, x) / PI,
        _ => return None,
    })
}
