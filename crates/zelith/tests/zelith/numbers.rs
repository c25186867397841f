//! Fusing and narrowing change a result only by rounding, or say so.

use zelith::DType::{BF16, F32};
use zelith::graph::{self, AttentionOptions, Window};
use zelith::{Array, Device, Graph, Options, Precision, Report, Value};

use crate::support::{Trace, bridge, dot, gpu, on_cpu_and, random, relative_error};

const KEYS: usize = 6;
const SIZE: usize = 8;
/// A GPU has one attention kernel for a few queries, and another for many.
const QUERY_COUNTS: [usize; 2] = [2, 9];

/// Runs the graph that `build` makes from one input for each array, twice.
fn run<const N: usize>(
    device: &Device,
    precision: Option<Precision>,
    arrays: [&Array; N],
    build: impl FnOnce(&Graph, [&Value; N]) -> graph::Result<Value>,
) -> (Vec<f64>, Report) {
    let (g, names) = (Graph::new(), ["a", "b", "c", "d"]);
    let values: [Value; N] =
        std::array::from_fn(|i| g.input(names[i], arrays[i].dtype(), arrays[i].shape()).unwrap());
    g.output("y", &build(&g, values.each_ref()).unwrap()).unwrap();
    let executable = device.compile(g, &Options::default().precision(precision)).unwrap();
    let inputs: Vec<_> = names.into_iter().zip(arrays.map(Array::clone)).collect();
    executable.run(&inputs).unwrap();
    (executable.run(&inputs).unwrap()["y"].to_f64_vec(), executable.report())
}

/// `array` with each element replaced, given its place.
fn changed(array: &Array, change: impl Fn(usize, f64) -> f64) -> Array {
    let values = array.to_f64_vec().into_iter().enumerate().map(|(at, x)| change(at, x));
    Array::from_vec(array.shape(), values.collect()).unwrap().cast(array.dtype()).unwrap()
}

/// Queries, keys and values of one head.
fn operands(queries: usize) -> [Array; 3] {
    [(1, queries), (2, KEYS), (3, KEYS)].map(|(seed, rows)| random(seed, F32, &[1, 1, rows, SIZE]))
}

/// Attention in `f64`. `adjust` is given each key's place and score, and `weigh` each weight.
fn reference(
    operands: [&Array; 3],
    adjust: impl Fn(usize, f64) -> f64,
    weigh: impl Fn(f64) -> f64,
) -> Vec<f64> {
    let [q, k, v] = operands.map(Array::to_f64_vec);
    let mut result = Vec::new();
    for query in q.chunks(SIZE) {
        let scores: Vec<_> =
            k.chunks(SIZE).enumerate().map(|(i, key)| adjust(i, dot(query, key))).collect();
        let largest = scores.iter().copied().fold(f64::NEG_INFINITY, f64::max);
        let total: f64 = scores.iter().map(|score| (score - largest).exp()).sum();
        let weight = |key: usize| weigh((scores[key] - largest).exp() / total);
        let column = |i: usize| (0..KEYS).map(|key| weight(key) * v[key * SIZE + i]).sum::<f64>();
        result.extend((0..SIZE).map(column));
    }
    result
}

fn scores(g: &Graph, q: &Value, k: &Value) -> graph::Result<Value> {
    g.matmul(q, &g.transpose(k, 2, 3)?)
}

#[track_caller]
fn assert_near(got: &[f64], want: &[f64], tolerance: f64) {
    assert!(want.iter().all(|x| x.is_finite()), "{want:?}");
    assert!(relative_error(got, want) <= tolerance, "{got:?} is not {want:?}");
}

/// The hidden keys lie between visible ones, where no kernel can skip them as a block.
fn is_seen(key: usize) -> bool {
    !matches!(key, 2 | 3)
}

/// The mask of [`is_seen`], and `keys` with `junk` in those that it hides.
fn hiding(keys: &Array, junk: f64) -> [Array; 2] {
    let seen = Array::from_vec(&[KEYS], (0..KEYS).map(is_seen).collect()).unwrap();
    [seen, changed(keys, |at, x| if is_seen(at / SIZE) { x } else { junk })]
}

#[test]
fn a_key_that_a_selection_hides_may_hold_anything() {
    let lowest = f64::from(f32::MIN);
    let cases = [(f64::NEG_INFINITY, f64::NAN), (lowest, f64::INFINITY), (-1e30, f64::NAN)];
    on_cpu_and(&["bmg"], |device| {
        for (queries, (fill, junk)) in QUERY_COUNTS.into_iter().flat_map(|n| cases.map(|c| (n, c)))
        {
            let [q, k, v] = operands(queries);
            let [seen, k] = hiding(&k, junk);
            let hide = |key, score| if is_seen(key) { score } else { fill };
            let want = reference([&q, &k, &v], hide, |weight| weight);

            let (got, report) = run(device, None, [&q, &k, &v, &seen], |g, [q, k, v, seen]| {
                let masked = g.select(seen, &scores(g, q, k)?, &g.full(F32, &[], fill)?)?;
                g.matmul(&g.softmax(&masked, -1)?, v)
            });
            assert_near(&got, &want, 1e-5);
            assert_eq!(report.launches, 2, "the mask, and one attention");

            let (got, _) = run(device, None, [&q, &k, &v, &seen], |g, [q, k, v, seen]| {
                let mut options = AttentionOptions::default();
                (options.scale, options.mask) = (Some(1.0), Some(seen.clone()));
                g.attention(q, k, v, &options)
            });
            assert_near(&got, &want, 1e-5);
        }
    });
}

#[test]
fn a_selection_that_is_scaled_afterwards_still_hides_its_keys() {
    let [q, k, v] = operands(9);
    let [seen, k] = hiding(&k, f64::NAN);
    let (got, _) = run(&Device::cpu(), None, [&q, &k, &v, &seen], |g, [q, k, v, seen]| {
        let masked = g.select(seen, &scores(g, q, k)?, &g.full(F32, &[], -1e30)?)?;
        g.matmul(&g.softmax(&g.scale(&masked, 0.125)?, -1)?, v)
    });
    let hide = |key, score| 0.125 * if is_seen(key) { score } else { -1e30 };
    assert_near(&got, &reference([&q, &k, &v], hide, |weight| weight), 1e-5);
}

#[test]
fn the_guard_against_nan_zeroes_every_row_that_has_one() {
    on_cpu_and(&["bmg"], |device| {
        for queries in QUERY_COUNTS {
            let [q, k, v] = operands(queries);
            let q = changed(&q, |at, x| if at == SIZE { f64::NAN } else { x });
            let (got, report) = run(device, None, [&q, &k, &v], |g, [q, k, v]| {
                let weights = g.softmax(&scores(g, q, k)?, -1)?;
                g.matmul(&g.apply(&weights, |w| w.is_nan().select(w.like(0), w))?, v)
            });
            let guard = |weight: f64| if weight.is_nan() { 0.0 } else { weight };
            assert_near(&got, &reference([&q, &k, &v], |_, score| score, guard), 1e-5);
            assert_eq!(report.launches, 1);
        }
    });
}

#[test]
fn queries_and_keys_are_scaled_before_they_are_narrowed() {
    on_cpu_and(&["bmg"], |device| {
        // Unscaled, the first overflows, the second underflows, and the third barely overflows.
        for (size, factor) in [(1e5, 1e-5), (1e-9, 1e9), (1e5, 0.25)] {
            let [q, k, v] = operands(9);
            let q = changed(&q, |_, x| x * size);
            let after = 1.0 / (size * factor);
            let (got, report) = run(device, Some(Precision::F16), [&q, &k, &v], |g, [q, k, v]| {
                let scores = scores(g, &g.scale(q, factor)?, &g.scale(k, 0.5)?)?;
                g.matmul(&g.softmax(&g.scale(&scores, after)?, -1)?, v)
            });
            let want = reference([&q, &k, &v], |_, score| score * 0.5 / size, |weight| weight);
            assert_near(&got, &want, 3e-3);
            assert_eq!(report.launches, 4, "three conversions, and one attention");
        }
    });
}

#[test]
fn an_explicit_cast_in_attention_rounds() {
    let (cpu, [q, k, v]) = (Device::cpu(), operands(9));
    let round = |x: f64| zelith::bf16::from_f64(x).to_f64();
    let through_bf16 = |g: &Graph, x: &Value| g.cast(&g.cast(x, BF16)?, F32);
    for stage in ["scores", "weights", "result"] {
        let (got, _) = run(&cpu, None, [&q, &k, &v], |g, [q, k, v]| {
            let at = |here, x: Value| if here == stage { through_bf16(g, &x) } else { Ok(x) };
            let weights = g.softmax(&at("scores", scores(g, q, k)?)?, -1)?;
            at("result", g.matmul(&at("weights", weights)?, v)?)
        });
        let at = |here, x| if here == stage { round(x) } else { x };
        let want = reference([&q, &k, &v], |_, score| at("scores", score), |w| at("weights", w));
        assert_near(&got, &want.into_iter().map(|x| at("result", x)).collect::<Vec<_>>(), 1e-5);
    }
}

/// The result and the warnings of a product that comes down to `x · weight`.
fn product(device: &Device, precision: Precision, x: f32, weight: f32) -> (f64, Vec<String>) {
    let x = Array::from_slice(&[1, 2], &[x, 0.0]).unwrap();
    let (got, report) = run(device, Some(precision), [&x], |g, [x]| {
        g.label("dense");
        g.matmul(x, &g.constant(Array::from_slice(&[2, 1], &[weight, 0.0])?)?)
    });
    (got[0], report.precision_warnings)
}

#[test]
fn what_a_lower_precision_spoils_is_reported_with_the_remedy() {
    use Precision::{BF16, F16};
    on_cpu_and(&["bmg"], |device| {
        for (precision, x, weight, said) in [
            (F16, 2.0, 65504.0, &[][..]),
            (BF16, 1e5, 1e5, &[]),
            (F16, 1e5, 1.0, &["1 of the 1 values of output \"y\" are NaN or infinite"]),
            (F16, 1.0, 65520.0, &["\"dense\" reach 6.55e4, which overflows", "output \"y\""]),
            (F16, 1.0, 1e-9, &["\"dense\" are all 1.00e-9 or less, which underflows"]),
            (BF16, 0.5, f32::MIN, &["overflows to infinity in bf16", "output \"y\""]),
        ] {
            let (_, warnings) = product(device, precision, x, weight);
            assert_eq!(warnings.len(), said.len(), "{warnings:?}");
            let remedy = if precision == F16 { "precision bf16 or f32" } else { "precision f32" };
            for (warning, words) in warnings.iter().zip(said) {
                assert!(warning.contains(words) && warning.contains(remedy), "{warning}");
            }
        }
        let (got, warnings) = product(device, Precision::F32, f32::INFINITY, 1.0);
        assert_eq!((got, warnings), (f64::INFINITY, vec![]));
    });
}

#[test]
fn an_overflow_is_a_warning_once_however_many_runs_meet_it() {
    bridge("bmg").run(|| {
        let warnings = Trace::of_warnings();
        let (_, reported) = product(&gpu(), Precision::F16, 1.0, 1e5);
        assert_eq!((reported.len(), warnings.take()), (2, reported));
    });
}

#[test]
fn sums_of_no_terms_are_zero_in_every_precision() {
    let empty = |shape: &[usize]| Array::zeros(F32, shape).unwrap();
    on_cpu_and(&["bmg"], |device| {
        for precision in [None, Some(Precision::F16), Some(Precision::BF16)] {
            let (left, right) = (empty(&[2, 0]), empty(&[0, 3]));
            let of_inputs = run(device, precision, [&left, &right], |g, [a, b]| g.matmul(a, b));
            let of_weights =
                run(device, precision, [&left], |g, [a]| g.matmul(a, &g.constant(right.clone())?));
            let (images, filters) = (empty(&[1, 0, 3]), empty(&[2, 0, 1]));
            let of_no_channels = run(device, precision, [&images, &filters], |g, [x, filters]| {
                g.conv(x, filters, &[Window::default()], 1)
            });
            let (queries, keys) = (random(1, F32, &[1, 1, 2, 3]), empty(&[1, 1, 0, 3]));
            let of_no_keys = run(device, precision, [&queries, &keys], |g, [q, k]| {
                g.attention(q, k, k, &AttentionOptions::default())
            });
            for (got, _) in [of_inputs, of_weights, of_no_channels, of_no_keys] {
                assert_eq!(got, [0.0; 6]);
            }
        }
    });
}
