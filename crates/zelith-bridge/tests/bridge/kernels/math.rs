//! Floating-point functions against the C library's `f64`, within OpenCL's bounds.

use super::{compile, on_engine_and};
use std::f64::consts::PI;
use zelith_runtime::Grid;

/// An expression of `x` and `y`, the error that OpenCL allows it in ulps, and its true value.
type Case = (&'static str, f64, fn(f64, f64) -> f64);

macro_rules! c_functions {
    ($($name:ident($($argument:ident),*) $ulps:literal),*) => {
        unsafe extern "C" {
            $(safe fn $name($($argument: f64),*) -> f64;)*
        }
        const C_FUNCTIONS: &[Case] = &[$((stringify!($name($($argument),*)), $ulps as f64, |x, y| {
            let [$($argument),*, ..] = [x, y];
            $name($($argument),*)
        })),*];
    };
}

c_functions!(
    exp(x) 3, exp2(x) 3, exp10(x) 3, expm1(x) 3, log(x) 3, log2(x) 3, log10(x) 3, log1p(x) 2, pow(x, y) 16,
    sqrt(x) 3, cbrt(x) 4, hypot(x, y) 4, sin(x) 4, cos(x) 4, tan(x) 5, asin(x) 4, acos(x) 4, atan(x) 5, atan2(x, y) 6,
    sinh(x) 4, cosh(x) 4, tanh(x) 5, asinh(x) 4, acosh(x) 4, atanh(x) 5, erf(x) 16, erfc(x) 16, fmod(x, y) 0,
    remainder(x, y) 0, rint(x) 0, round(x) 0, floor(x) 0, ceil(x) 0, trunc(x) 0, fabs(x) 0, copysign(x, y) 0,
    fmin(x, y) 0, fmax(x, y) 0, fdim(x, y) 1
);

const OTHERS: &[Case] = &[
    ("x / y", 3.0, |x, y| x / y),
    ("rsqrt(x)", 2.0, |x, _| 1.0 / x.sqrt()),
    ("pown(x, -3)", 16.0, |x, _| pow(x, -3.0)),
    ("ldexp(x, -140)", 1.0, |x, _| x * 0.5_f64.powi(140)),
    ("atanpi(x)", 5.0, |x, _| x.atan() / PI),
    ("sinpi(x)", 5.0, |x, _| {
        let turn = remainder(x, 2.0);
        (PI * if turn.abs() > 0.5 { turn.signum() - turn } else { turn }).sin()
    }),
    ("modf(x, &y)", 0.0, |x, _| if x.is_infinite() { 0.0 } else { x.fract() }),
    ("(sincos(x, &y), y)", 4.0, |x, _| x.cos()),
];

/// The pairs of special values, then random ones: near 1, moderate, and of any size.
fn arguments(smallest: f64, largest: f64) -> (Vec<f64>, Vec<f64>) {
    let magnitudes = [
        0.0,
        smallest,
        0.5,
        1.0,
        2.0,
        2.5,
        3.0,
        PI,
        88.7,
        103.0,
        709.7,
        744.0,
        largest,
        f64::INFINITY,
    ];
    let special: Vec<f64> =
        magnitudes.iter().flat_map(|&size| [size, -size]).chain([f64::NAN]).collect();
    let mut random = fastrand::Rng::with_seed(7);
    let mut draw = || {
        let unit = random.f64() * 2.0 - 1.0;
        let any_size = (smallest.log2() + random.f64() * (largest.log2() - smallest.log2())).exp2();
        [unit, 1.0 + unit / 64.0, unit * 5.0, unit * 110.0, unit * 760.0, any_size.copysign(unit)]
            [random.usize(..6)]
    };
    let pairs = special.iter().flat_map(|&x| special.iter().map(move |&y| (x, y)));
    pairs.chain(std::iter::repeat_with(|| (draw(), draw()))).take(1 << 14).unzip()
}

fn check<T: bytemuck::Pod + Into<f64>>(
    name: &str,
    narrow: fn(f64) -> T,
    [epsilon, smallest, largest]: [f64; 3],
) {
    let cases = [C_FUNCTIONS, OTHERS].concat();
    let statements = cases
        .iter()
        .map(|(text, ..)| format!("y = ys[i]; *out = {text}; out += get_global_size(0);\n"));
    let spirv = compile(&format!(
        "kernel void k(global {name} *xs, global {name} *ys, global {name} *out) {{
            size_t i = get_global_id(0); {name} x = xs[i], y; out += i; {} }}",
        statements.collect::<String>()
    ));
    on_engine_and(&["bmg", "mtl"], &spirv, |bench| {
        let (xs, ys) = arguments(smallest, largest);
        let [xs, ys]: [Vec<T>; 2] = [xs, ys].map(|values| values.into_iter().map(narrow).collect());
        let results: Vec<T> = bench.run(
            "k",
            Grid::linear(xs.len() as u32, 64),
            &[&xs, &ys],
            xs.len() * cases.len(),
            &[],
        );
        // An `f64` reference has errors of its own.
        let slack = if size_of::<T>() == 8 { 1.0 } else { 0.0 };
        let mut failures = Vec::new();
        for (&(text, bound, reference), results) in cases.iter().zip(results.chunks(xs.len())) {
            let errors = xs.iter().zip(&ys).zip(results).map(|((&x, &y), &got)| {
                let (x, y, got): (f64, f64, f64) = (x.into(), y.into(), got.into());
                let want = reference(x, y);
                let ulp =
                    (f64::from_bits(want.abs().to_bits() & 0x7FF << 52) * epsilon).max(smallest);
                let same = got == narrow(want).into() || got.is_nan() && want.is_nan();
                (
                    if same { 0.0 } else { ((got - want) / ulp).abs().min(f64::MAX) },
                    [x, y, got, want],
                )
            });
            let (worst, at) = errors.max_by(|a, b| a.0.total_cmp(&b.0)).unwrap();
            print!("{text} {worst:.1}; ");
            if worst > bound + slack * bound.min(1.0) {
                failures.push(format!("{text} is {worst:.3e} ulps out: x, y, got, want = {at:?}"));
            }
        }
        assert!(failures.is_empty(), "{}", failures.join("\n"));
    });
}

#[test]
fn f32_functions_keep_opencls_bounds() {
    check("float", |x| x as f32, [f32::EPSILON, f32::from_bits(1), f32::MAX].map(f64::from));
}

#[test]
fn f64_functions_keep_opencls_bounds() {
    check("double", |x| x, [f64::EPSILON, f64::from_bits(1), f64::MAX]);
}

#[test]
fn native_and_half_precision_functions_are_close() {
    let spirv = compile(
        "kernel void k(global float *xs, global float8 *out) {
            float x = xs[get_global_id(0)]; half h = x;
            out[get_global_id(0)] = (float8)(native_exp(x), native_log(x + 1), native_sin(x), native_rsqrt(x),
                native_divide(3, x), exp(h), fma(h, h, h) / h, fmax(-h, floor(h)));
        }",
    );
    on_engine_and(&["bmg", "mtl"], &spirv, |bench| {
        let xs: Vec<f32> = (1..=64).map(|i| i as f32 / 32.0).collect();
        let results: Vec<[f32; 8]> = bench.run("k", Grid::linear(64, 64), &[&xs], 64, &[]);
        for (x, got) in xs.into_iter().zip(results) {
            let want =
                [x.exp(), x.ln_1p(), x.sin(), 1.0 / x.sqrt(), 3.0 / x, x.exp(), x + 1.0, x.floor()];
            assert!(
                got.iter().zip(want).all(|(got, want)| (got - want).abs() <= 2e-3 * want),
                "{got:?} {want:?}"
            );
        }
    });
}
