//! Exponentials, logarithms and their relatives in `f64`.

use super::Real;
use crate::ptx::types::Scalar::{F32, F64, I32, I64};
use std::f64::consts;

/// A constant as the nearest `f64` and what that leaves out.
pub type Precise = (f64, f64);

pub const LN_2: Precise = (consts::LN_2, 2.3190468138462996e-17);
pub const LN_10: Precise = (consts::LN_10, -2.1707562233822494e-16);
pub const LOG2_E: Precise = (consts::LOG2_E, 2.0355273740931033e-17);
pub const LOG10_E: Precise = (consts::LOG10_E, 1.098319650216765e-17);
const TWO_THIRDS: Precise = (2.0 / 3.0, 3.700743415417188e-17);
const INFINITY: f64 = f64::INFINITY;

pub fn factorial(n: i32) -> f64 {
    (1..=n).map(f64::from).product()
}

/// `a * b` rounded, and the rounding error.
fn exact_product<'a>(a: Real<'a>, b: Real<'a>) -> (Real<'a>, Real<'a>) {
    let product = a * b;
    (product, a.fma(b, -product))
}

/// `large + small` rounded, and the rounding error.
fn exact_sum<'a>(large: Real<'a>, small: Real<'a>) -> (Real<'a>, Real<'a>) {
    let sum = large + small;
    (sum, (large - sum) + small)
}

/// 2ⁿ for an integral `n` within the normal exponents.
fn power_of_two(n: Real<'_>) -> Real<'_> {
    let biased = n.code.resize(op!(n.code, I32, "cvt.rni.s32.f64", (n + 1023.0).value), I64, false);
    n.with(op!(n.code, F64, "shl.b64", biased, 52))
}

pub fn ldexp<'a>(x: Real<'a>, n: Real<'a>) -> Real<'a> {
    // The largest step comes last, so that a subnormal result is rounded once.
    let last = n.clamp(-1000.0, 1000.0);
    let middle = (n - last).clamp(-1000.0, 1000.0);
    x * power_of_two((n - last - middle).clamp(-1000.0, 1000.0))
        * power_of_two(middle)
        * power_of_two(last)
}

/// A positive `f32` or `f64` as a mantissa in [√½, √2) and an exponent.
pub fn decompose(x: Real<'_>) -> (Real<'_>, Real<'_>) {
    let (code, ty) = (x.code, x.value.ty);
    let (mantissa_bits, smallest) =
        if ty == F32 { (23, f32::MIN_POSITIVE.into()) } else { (52, f64::MIN_POSITIVE) };
    let subnormal = x.lt(smallest);
    let bits = code.as_integer(x.when(subnormal, x * 2_f64.powi(mantissa_bits)).value);
    let shift = code.constant(I32, mantissa_bits as u64);
    let lowest = code.as_integer(x.constant(consts::FRAC_1_SQRT_2).value);
    let exponent = code.shift_right(code.wrapping("sub", [bits, lowest]), shift, true);
    let mantissa = code.wrapping("sub", [bits, code.shift_left(exponent, shift)]);
    let float = ty.arithmetic(true);
    let exponent = x.with(op!(code, ty, "cvt.rn.{float}.s32", code.resize(exponent, I32, true)));
    (x.with(mantissa.retyped(ty)), exponent.when(subnormal, exponent - f64::from(mantissa_bits)))
}

/// `n` and `p` for which e^(x + tail) = 2ⁿ (1 + p).
fn exp_parts<'a>(x: Real<'a>, tail: Real<'a>) -> (Real<'a>, Real<'a>) {
    let n = (x * consts::LOG2_E).integral("rn");
    let r = n.fma(-LN_2.0, x) + n.fma(-LN_2.1, tail);
    (n, r.polynomial((2..=14).map(|power| 1.0 / factorial(power))).fma(r * r, r))
}

fn exp_of_sum<'a>(x: Real<'a>, tail: Real<'a>) -> Real<'a> {
    let (n, p) = exp_parts(x.clamp(-750.0, 750.0), tail.when(!x.abs().lt(750.0), 0.0));
    let half = (n * 0.5).integral("rz");
    (p + 1.0) * power_of_two(half) * power_of_two(n - half)
}

pub fn exp(x: Real<'_>) -> Real<'_> {
    exp_of_sum(x, x.constant(0.0))
}

pub fn exp_of_product(x: Real<'_>, factor: Precise) -> Real<'_> {
    let (product, error) = exact_product(x, x.constant(factor.0));
    exp_of_sum(product, x.fma(factor.1, error))
}

pub fn expm1(x: Real<'_>) -> Real<'_> {
    let (n, p) = exp_parts(x.clamp(-50.0, 720.0), x.constant(0.0));
    // Halved, because 2¹⁰²⁴ overflows before the result does.
    let half_scale = power_of_two(n - 1.0);
    let result = (p.fma(half_scale, half_scale - 0.5) * 2.0).when(n.equals(0.0), p);
    result.when(x.gt(710.0), INFINITY).when(x.equals(0.0), x)
}

/// The logarithm of a positive finite `x` to about 64 bits, as a sum.
fn precise_log(x: Real<'_>) -> (Real<'_>, Real<'_>) {
    // log m = 2s + 2s³/3 + 2s⁵/5 + …, where s = (m - 1) / (m + 1).
    let (m, exponent) = decompose(x);
    let (numerator, denominator) = (m - 1.0, m + 1.0);
    let s = numerator / denominator;
    let s_error = (-s).fma(m - (denominator - 1.0), (-s).fma(denominator, numerator)) / denominator;
    let (square, square_error) = exact_product(s, s);
    let (cube, cube_error) = exact_product(square, s);
    let cube_error = (square * 3.0).fma(s_error, square_error.fma(s, cube_error));
    let (third_term, third_error) = exact_product(cube, x.constant(TWO_THIRDS.0));
    let later_terms =
        square.polynomial((2..=13).map(|k| 2.0 / f64::from(2 * k + 1))).fma(square, TWO_THIRDS.1);
    let small = s_error.fma(2.0, cube.fma(later_terms, cube_error.fma(TWO_THIRDS.0, third_error)));
    let (series, series_error) = exact_sum(s * 2.0, third_term);
    let (whole, whole_error) = exact_product(exponent, x.constant(LN_2.0));
    let (sum, sum_error) = exact_sum(whole, series);
    exact_sum(sum, exponent.fma(LN_2.1, whole_error) + sum_error + series_error + small)
}

/// `result` where `x` is positive and finite, and what any logarithm gives elsewhere.
pub fn with_log_limits<'a>(x: Real<'a>, result: Real<'a>) -> Real<'a> {
    result.when(!x.lt(INFINITY), x).when(x.lt(0.0), f64::NAN).when(x.equals(0.0), -INFINITY)
}

pub fn log(x: Real<'_>) -> Real<'_> {
    with_log_limits(x, precise_log(x).0)
}

pub fn scaled_log(x: Real<'_>, factor: Precise) -> Real<'_> {
    let (high, low) = precise_log(x);
    with_log_limits(x, high.fma(factor.0, high.fma(factor.1, low * factor.0)))
}

pub fn log1p(x: Real<'_>) -> Real<'_> {
    let sum = x + 1.0;
    with_log_limits(sum, precise_log(sum).0 + (x - (sum - 1.0)) / sum).when(x.equals(0.0), x)
}

/// e^(y log x), which is NaN wherever that product is.
pub fn powr<'a>(x: Real<'a>, y: Real<'a>) -> Real<'a> {
    let (high, low) = precise_log(x);
    let (product, error) = exact_product(with_log_limits(x, high), y);
    exp_of_sum(product, low.fma(y, error))
}

pub fn pow<'a>(x: Real<'a>, y: Real<'a>) -> Real<'a> {
    let magnitude = powr(x.abs(), y).when(x.abs().equals(1.0) & !y.is_nan(), 1.0);
    let is_integer = |n: Real<'a>| n.integral("rz").equals(n);
    let signed = magnitude.when(x.is_negative() & is_integer(y) & !is_integer(y * 0.5), -magnitude);
    signed
        .when(x.lt(0.0) & x.is_finite() & !is_integer(y), f64::NAN)
        .when(y.equals(0.0) | x.equals(1.0), 1.0)
}

pub fn cbrt(x: Real<'_>) -> Real<'_> {
    let guess = exp(log(x.abs()) / 3.0).with_sign_of(x);
    let newton_step = (x / (guess * guess) - guess).fma(1.0 / 3.0, guess);
    newton_step.when(x.equals(0.0) | !x.is_finite(), x)
}

pub fn hypot<'a>(x: Real<'a>, y: Real<'a>) -> Real<'a> {
    let larger = x.abs().max(y.abs());
    let scale = x
        .constant(1.0)
        .when(larger.gt(1e150), 0.5_f64.powi(600))
        .when(larger.lt(1e-150), 2_f64.powi(600));
    let (x, y) = (x * scale, y * scale);
    (x.fma(x, y * y).sqrt() / scale).when(larger.equals(INFINITY), INFINITY)
}

/// Exact: each step takes away a multiple of the divisor whose quotient fits a mantissa.
pub fn fmod<'a>(x: Real<'a>, y: Real<'a>) -> Real<'a> {
    const STEP: f64 = (1_u64 << 48) as f64;
    let (code, divisor) = (x.code, y.abs());
    let defined = x.is_finite() & divisor.gt(0.0);
    let [rest, multiple] =
        [x.abs().when(!defined, f64::NAN), divisor].map(|start| x.with(code.copy(start.value)));
    let (again, end) = (code.name(), code.name());
    code.place(&again);
    emit!(code, "@!{} bra {end}", rest.ge(divisor).value);
    let too_small = rest.gt(multiple * STEP);
    let reduced = (-rest.binary("div.rz", multiple).integral("rz")).fma(multiple, rest);
    code.assign(rest.value, reduced.when(too_small, rest).value);
    code.assign(multiple.value, divisor.when(too_small, multiple * STEP).value);
    emit!(code, "bra {again}");
    code.place(&end);
    rest.with_sign_of(x)
}

pub fn remainder<'a>(x: Real<'a>, y: Real<'a>) -> Real<'a> {
    let divisor = y.abs();
    let rest = fmod(x.abs(), divisor * 2.0);
    let once = rest - divisor;
    let nearest = rest.when(rest.gt(-once), once.when(once.ge(divisor - once), once - divisor));
    nearest.when(x.is_negative(), -nearest)
}

pub fn sinh(x: Real<'_>) -> Real<'_> {
    let grown = expm1(x.abs());
    ((grown + grown / (grown + 1.0)) * 0.5)
        .when(x.abs().gt(700.0), half_of_huge_exp(x))
        .with_sign_of(x)
}

pub fn cosh(x: Real<'_>) -> Real<'_> {
    let grown = exp(x.abs());
    grown.fma(0.5, 0.5 / grown).when(x.abs().gt(700.0), half_of_huge_exp(x))
}

fn half_of_huge_exp(x: Real<'_>) -> Real<'_> {
    exp(x.abs() - 1.0) * (consts::E / 2.0)
}

pub fn tanh(x: Real<'_>) -> Real<'_> {
    let grown = expm1(x.abs().clamp(0.0, 20.0) * 2.0);
    (grown / (grown + 2.0)).with_sign_of(x)
}

/// log(1 + `excess`), which for a huge `x` is log 2x.
fn inverse_hyperbolic<'a>(x: Real<'a>, excess: Real<'a>) -> Real<'a> {
    let huge = x.gt(1e20);
    let result = log1p(excess.when(huge, x));
    result.when(huge, result + consts::LN_2)
}

pub fn asinh(x: Real<'_>) -> Real<'_> {
    let size = x.abs();
    inverse_hyperbolic(size, size + size * size / (size.fma(size, 1.0).sqrt() + 1.0))
        .with_sign_of(x)
}

pub fn acosh(x: Real<'_>) -> Real<'_> {
    let t = x - 1.0;
    inverse_hyperbolic(x, t + t.fma(t, t * 2.0).sqrt()).when(x.lt(1.0), f64::NAN)
}

pub fn erfc(x: Real<'_>) -> Real<'_> {
    // The Chebyshev interpolant of (1 + 2x) e^(x²) erfc(x) in (x - 4) / (x + 4), for x from 0 to 28.
    #[rustfmt::skip]
    const SCALED: [f64; 24] = [
        1.2329951186255526, -0.13962111684056253, 0.015379652102619558, 0.06809705425469323, -0.10103906603629459,
        0.09373283499833023, -0.0663303658124095, 0.03716751553777026, -0.01619773405599449, 0.005031969975753176,
        -0.0007577732973669146, -0.00019925668432389153, 0.00015062169704678355, -2.439924428312988e-5,
        -1.1222046316669005e-5, 5.709784760966506e-6, 2.9377854943443786e-7, -8.254699744871162e-7,
        7.471952780500971e-8, 1.1005996198640057e-7, -1.799947545903142e-8, -1.4091982822555755e-8,
        1.868487385473519e-9, 1.263782858042137e-9,
    ];
    let size = x.abs().clamp(0.0, 28.0);
    let (minus_square, error) = exact_product(-size, size);
    let tail = ((size - 4.0) / (size + 4.0)).polynomial(SCALED) / size.fma(2.0, 1.0)
        * exp_of_sum(minus_square, error);
    tail.when(x.lt(0.0), 2.0 - tail)
}

pub fn erf(x: Real<'_>) -> Real<'_> {
    let taylor =
        |n: i32| consts::FRAC_2_SQRT_PI * (-1_f64).powi(n) / (factorial(n) * f64::from(2 * n + 1));
    let near_zero = (x * x).polynomial((0..19).map(taylor)) * x;
    near_zero.when(x.abs().gt(1.0), (1.0 - erfc(x.abs())).with_sign_of(x))
}
