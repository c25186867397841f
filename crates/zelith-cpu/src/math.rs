//! Branch-free `f32` functions, which the compiler can vectorise.

/// The polynomial with these coefficients, highest power first.
#[inline(always)]
fn polynomial<const N: usize>(x: f32, coefficients: [f32; N]) -> f32 {
    let mut sum = coefficients[0];
    for coefficient in &coefficients[1..] {
        sum = sum * x + coefficient;
    }
    sum
}

/// For the exponent of a normal number.
#[inline(always)]
pub(crate) fn power_of_two(exponent: i32) -> f32 {
    f32::from_bits((exponent.wrapping_add(127) as u32) << 23)
}

/// Adding it leaves the nearest whole number in a float's lowest bits.
pub(crate) const ROUNDER: f32 = 1.5 * (1 << 23) as f32;

#[inline(always)]
pub(crate) fn exp(x: f32) -> f32 {
    const LN_2_HIGH: f32 = 0.693_359_4;
    const LN_2_LOW: f32 = -2.121_944_4e-4;
    const TAYLOR: [f32; 8] = [1. / 5040., 1. / 720., 1. / 120., 1. / 24., 1. / 6., 0.5, 1., 1.];
    // Masked scores are common, and computing their underflow is slow on some processors.
    let vanishes = x < -104.0;
    let x = if vanishes {
        0.0
    } else if x > 89.0 {
        89.0
    } else {
        x
    };
    let shifted = x * std::f32::consts::LOG2_E + ROUNDER;
    let rounded = shifted - ROUNDER;
    let reduced = x - rounded * LN_2_HIGH - rounded * LN_2_LOW;
    let exponent = shifted.to_bits().wrapping_sub(ROUNDER.to_bits()) as i32;
    // Two factors reach the subnormal numbers and infinity.
    let half = exponent >> 1;
    let result = polynomial(reduced, TAYLOR)
        * power_of_two(half)
        * power_of_two(exponent.wrapping_sub(half));
    if vanishes { 0.0 } else { result }
}

#[inline(always)]
pub(crate) fn sigmoid(x: f32) -> f32 {
    1.0 / (1.0 + exp(-x))
}

/// An odd rational function that is ±1 from `limit` on.
#[inline(always)]
fn saturating<const P: usize, const Q: usize>(x: f32, limit: f32, p: [f32; P], q: [f32; Q]) -> f32 {
    let ratio = x * (polynomial(x * x, p) / polynomial(x * x, q));
    if x.abs() >= limit || ratio.abs() > 1.0 { 1f32.copysign(x) } else { ratio }
}

// Both sets of minimax coefficients are those published with the Eigen library.

#[inline(always)]
pub(crate) fn erf(x: f32) -> f32 {
    let p = [
        -2.726_142_3e-10,
        2.770_681_4e-8,
        -2.101_024e-6,
        -5.692_506_4e-5,
        -7.349_906_3e-4,
        -2.954_6e-3,
        -1.609_603_3e-2,
    ];
    let q = [-1.456_607_2e-5, -2.133_740_6e-4, -1.682_827e-3, -7.373_329e-3, -1.426_473_9e-2];
    saturating(x, 3.92, p, q)
}

#[inline(always)]
pub(crate) fn tanh(x: f32) -> f32 {
    let p = [
        -2.760_768_4e-16,
        2.000_188e-13,
        -8.604_672e-11,
        5.122_297e-8,
        1.485_722_35e-5,
        6.372_619_5e-4,
        4.893_524_6e-3,
    ];
    let q = [1.198_258_4e-6, 1.185_347_1e-4, 2.268_434_7e-3, 4.893_525e-3];
    saturating(x, 7.91, p, q)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn functions_agree_with_f64_over_the_whole_range() {
        type Pair = (fn(f32) -> f32, fn(f64) -> f64);
        let pairs: [Pair; 3] = [(exp, f64::exp), (erf, libm::erf), (tanh, f64::tanh)];
        let edges = [f32::INFINITY, f32::NEG_INFINITY, 0.0, 88.72, 88.73, -103.9];
        for x in (0..u32::MAX).step_by(9973).map(f32::from_bits).chain(edges) {
            for (ours, exact) in pairs {
                let (got, want) = (ours(x), exact(f64::from(x)) as f32);
                let close = (got - want).abs() <= 6e-7 * want.abs() + 3e-45;
                assert!(got == want || close || got.is_nan() && want.is_nan(), "{x}: {got} {want}");
            }
        }
    }
}
