//! Branch-free `f32` functions. The polynomials are Taylor series or Chebyshev interpolants.

use super::Real;
use super::double::{decompose, with_log_limits};
use crate::ptx::types::Scalar::F32;
use std::f64::consts::{LN_2, LOG2_E};

pub fn exp(x: Real<'_>) -> Real<'_> {
    // Adding 1.5 · 2²³ rounds to an integer, which lands in the low bits with the exponent's bias.
    const ROUNDER: f64 = 12_582_912.0 + 127.0;
    const LOG2_E_REST: f64 = LOG2_E - LOG2_E as f32 as f64;
    let rounded = x.max(-87.0).min(87.0).fma(LOG2_E, ROUNDER);
    let fraction = x.fma(LOG2_E_REST, x.fma(LOG2_E, ROUNDER - rounded));
    fraction.unary("ex2.approx.ftz") * x.with(op!(x.code, F32, "shl.b32", rounded.value, 23))
}

/// The exponent of `x`, and the logarithm of its mantissa.
fn log_parts(x: Real<'_>) -> (Real<'_>, Real<'_>) {
    let (mantissa, exponent) = decompose(x);
    let f = mantissa - 1.0;
    // log(1 + f) = 2 atanh(s), and 2s = f - sf keeps the error of the reciprocal out of the leading term.
    let s = f * (f + 2.0).unary("rcp.approx.ftz");
    let square = s * s;
    let series = square.polynomial([3.0, 5.0, 7.0, 9.0].map(|odd| 2.0 / odd));
    (exponent, s.fma(series.fma(square, -f), f))
}

pub fn log(x: Real<'_>) -> Real<'_> {
    let (exponent, rest) = log_parts(x);
    with_log_limits(x, exponent.fma(LN_2, rest))
}

pub fn log2(x: Real<'_>) -> Real<'_> {
    let (exponent, rest) = log_parts(x);
    with_log_limits(x, rest.fma(LOG2_E, exponent))
}

pub fn tanh(x: Real<'_>) -> Real<'_> {
    // (tanh(x) / x - 1) / x² in x², up to x = 0.6.
    const NEAR_ZERO: [f64; 5] = [-0.3333333, 0.13332915, -0.053873949, 0.021110959, -0.0062691197];
    let (size, square) = (x.abs(), x * x);
    let small = (square.polynomial(NEAR_ZERO) * square).fma(size, size);
    let large = ((size * (2.0 * LOG2_E)).unary("ex2.approx.ftz") + 1.0)
        .unary("rcp.approx.ftz")
        .fma(-2.0, 1.0);
    small.when(size.gt(0.6), large).with_sign_of(x)
}

pub fn erf(x: Real<'_>) -> Real<'_> {
    // erf(x) / x - 1 in x², up to x = 1.
    const NEAR_ZERO: [f64; 7] = [
        0.12837917,
        -0.37612627,
        0.11283595,
        -0.026854212,
        0.0051890874,
        -0.00080168643,
        7.8758751e-5,
    ];
    // log2(erfc(x)) in x - 1, up to x = 4, where erf rounds to 1.
    const TAIL: [f64; 9] = [
        -2.6684167,
        -3.8072256,
        -1.216343,
        -0.059981114,
        0.014539204,
        -0.0029637298,
        0.00046200803,
        -4.7552428e-5,
        2.3619102e-6,
    ];
    let size = x.abs();
    let small = (x * x).polynomial(NEAR_ZERO).fma(size, size);
    let large = 1.0 - (size.min(4.0) - 1.0).polynomial(TAIL).unary("ex2.approx.ftz");
    small.when(size.gt(1.0), large).with_sign_of(x)
}
