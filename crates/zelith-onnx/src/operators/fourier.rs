//! Discrete Fourier transforms of any length.
//!
//! A short one is a product with a matrix. A long one is cut into short ones (Cooley and Tukey),
//! so it too runs on the matrix kernels. A long length with no small factor becomes a convolution,
//! which transforms of a power of two compute (Bluestein).
//!
//! Signals are `[rows, samples, parts]`, where a real one has one part and a complex one two.

use std::f64::consts::TAU;

use zelith_cpu::try_collect;
use zelith_graph::{Array, DType, Graph, PadMode, Value};

use super::operands::dims;
use crate::error::{Result, require};

/// Up to this length, one product is less work than several passes over the signal.
const MAX_WHOLE: usize = 512;

/// The longest of the transforms that a longer one is cut into.
const MAX_RADIX: usize = 128;

#[derive(Clone, Copy, PartialEq)]
pub enum Direction {
    Forward,
    /// It divides by the length.
    Inverse,
}

impl Direction {
    /// The sign of the exponent.
    fn sign(self) -> isize {
        if self == Self::Inverse { 1 } else { -1 }
    }

    fn divisor(self, len: usize) -> f64 {
        if self == Self::Inverse { len as f64 } else { 1.0 }
    }
}

/// Transforms `[.., samples, parts]`, cut or padded to `len`. With `one_sided`, the spectrum has
/// only the frequencies up to the middle one, and an inverse transform gives a real signal.
pub fn transform(
    g: &Graph,
    x: &Value,
    len: usize,
    direction: Direction,
    one_sided: bool,
) -> Result<Value> {
    let axis = x.axis(-2)?;
    let (leading, given, parts) = (&x.shape()[..axis], x.shape()[axis], x.shape()[axis + 1]);
    require!(matches!(parts, 1 | 2), "{:?} is neither real nor complex", x.shape());
    let half = len / 2 + 1;
    let (samples, results) = match (one_sided, direction) {
        (false, _) => (len, [len, 2]),
        (true, Direction::Forward) => (len, [half, 2]),
        (true, Direction::Inverse) => (half, [len, 1]),
    };
    let signal = g.reshape(x, &[leading.iter().product(), given, parts])?;
    let signal = resized(g, &g.cast(&signal, x.dtype().computed_as())?, samples)?;

    let result = if len <= MAX_WHOLE {
        by_matrix(g, &signal, len, results, direction)?
    } else {
        let whole = if samples < len { mirrored(g, &signal, len)? } else { signal };
        let all = fft(g, &whole, direction)?;
        g.slice(&g.slice(&all, 1, 0..results[0])?, 2, 0..results[1])?
    };
    g.cast(&g.reshape(&result, &[leading, &results].concat())?, x.dtype())
}

/// A signal cut to `len` samples, or padded to that with zeros.
fn resized(g: &Graph, x: &Value, len: usize) -> Result<Value> {
    g.pad(x, &[(0, 0), (0, len as isize - x.shape()[1] as isize), (0, 0)], PadMode::Zero)
}

/// The whole spectrum of a real signal from its first half: the rest is the conjugate, backwards.
fn mirrored(g: &Graph, half: &Value, len: usize) -> Result<Value> {
    let [rows, known, parts] = dims(half)?;
    g.map(half.dtype(), &[rows, len, parts], |at| {
        let (frequency, part) = (at.position(1), at.position(2));
        let is_known = frequency.less(known);
        let source = is_known.select(frequency, frequency.like(len) - frequency);
        let value = at.lookup(half, &[at.position(0), source, part]);
        (is_known | part.equal(0)).select(value, -value)
    })
}

/// The first `count` results of a transform of length `len`, with `result_parts` parts each. An
/// inverse with real results takes half of a spectrum.
fn by_matrix(
    g: &Graph,
    x: &Value,
    len: usize,
    [count, result_parts]: [usize; 2],
    direction: Direction,
) -> Result<Value> {
    let [rows, samples, parts] = dims(x)?;
    // Cosines at quarter steps, so that a sine is the same table a quarter turn away.
    let cosine = |step: usize| match step % (2 * len) == len {
        true => 0.0,
        false => (TAU * step as f64 / (4 * len) as f64).cos() / direction.divisor(len),
    };
    let cosines = Array::from_vec(&[4 * len], (0..4 * len).map(cosine).collect())?;
    let cosines = g.constant(cosines.cast(x.dtype())?)?;
    let matrix = g.map(x.dtype(), &[samples, parts, count, result_parts], |at| {
        let (sample, turns) = (at.position(0), at.position(0) * at.position(2) % len * 4);
        let angle = turns * direction.sign() + (at.position(1) - at.position(3)) * len;
        let entry = at.lookup(&cosines, &[(angle + 8 * len) % (4 * len)]);
        // Each frequency but the first and the middle one stands for its mirror image too.
        if result_parts == 1 { (sample * 2 % len).equal(0).select(entry, entry * 2) } else { entry }
    })?;
    let matrix = g.reshape(&matrix, &[samples * parts, count * result_parts])?;
    let product = g.matmul(&g.reshape(x, &[rows, samples * parts])?, &matrix)?;
    g.reshape(&product, &[rows, count, result_parts])
}

/// The whole, complex transform of each row.
fn fft(g: &Graph, x: &Value, direction: Direction) -> Result<Value> {
    let len = x.shape()[1];
    if len <= MAX_RADIX {
        return by_matrix(g, x, len, [len, 2], direction);
    }
    // Factors of about equal size are the least arithmetic.
    match (2..=MAX_RADIX.min(len.isqrt())).rfind(|&radix| len.is_multiple_of(radix)) {
        Some(radix) => cooley_tukey(g, x, radix, direction),
        None => bluestein(g, x, direction),
    }
}

/// Takes each row as a `radix × rest` matrix. It transforms the columns, turns each element by its
/// twiddle factor, transforms the rows, and reads the result column by column.
fn cooley_tukey(g: &Graph, x: &Value, radix: usize, direction: Direction) -> Result<Value> {
    let [rows, len, parts] = dims(x)?;
    let rest = len / radix;
    // From `[rows, a, b, parts]` to signals of `a` samples.
    let columns = |x: &Value, shape: [usize; 4]| {
        let [_, a, b, parts] = shape;
        g.reshape(&g.transpose(&g.reshape(x, &shape)?, 1, 2)?, &[rows * b, a, parts])
    };
    let first = fft(g, &columns(x, [rows, radix, rest, parts])?, direction)?;
    let first = g.reshape(&columns(&first, [rows, rest, radix, 2])?, &[rows, len, 2])?;
    let twiddles = unit_numbers(g, x.dtype(), len, direction, |at| {
        (at / rest * (at % rest)) as f64 / len as f64
    })?;
    let turned = g.reshape(&multiply(g, &first, &twiddles)?, &[rows * radix, rest, 2])?;
    let second = fft(g, &turned, direction)?;
    g.reshape(&columns(&second, [rows, radix, rest, 2])?, &[rows, len, 2])
}

/// Since `2jk = j² + k² − (k − j)²`, a transform is a convolution with a chirp, between two
/// multiplications by its conjugate.
fn bluestein(g: &Graph, x: &Value, direction: Direction) -> Result<Value> {
    let len = x.shape()[1];
    let padded = (2 * len - 1).next_power_of_two();
    // The square is reduced as an integer, or long chirps would lose their phase.
    let turns = |at: usize| ((at as u64).pow(2) % (2 * len as u64)) as f64 / (2 * len) as f64;
    let chirp = unit_numbers(g, x.dtype(), len, direction, turns)?;
    // The convolution is circular, so negative lags lie at the end. No result that is kept depends
    // on what lies between the two ends.
    let filter = unit_numbers(g, x.dtype(), padded, direction, |at| -turns(at.min(padded - at)))?;

    let signal = resized(g, &multiply(g, x, &chirp)?, padded)?;
    let spectra = [fft(g, &signal, Direction::Forward)?, fft(g, &filter, Direction::Forward)?];
    let convolved = fft(g, &multiply(g, &spectra[0], &spectra[1])?, Direction::Inverse)?;
    let result = multiply(g, &g.slice(&convolved, 1, 0..len)?, &chirp)?;
    g.scale(&result, direction.divisor(len).recip())
}

/// One row of `len` points on the unit circle, each so many `turns` round it in this direction.
fn unit_numbers(
    g: &Graph,
    dtype: DType,
    len: usize,
    direction: Direction,
    turns: impl Fn(usize) -> f64,
) -> Result<Value> {
    let part = |at: usize| {
        let angle = TAU * turns(at / 2) * direction.sign() as f64;
        if at.is_multiple_of(2) { angle.cos() } else { angle.sin() }
    };
    g.constant(Array::from_vec(&[1, len, 2], try_collect((0..2 * len).map(part))?)?.cast(dtype)?)
}

/// Multiplies each row of `x` by one complex row, sample by sample.
fn multiply(g: &Graph, x: &Value, factors: &Value) -> Result<Value> {
    let real = g.mul(&g.slice(x, 2, 0..1)?, factors)?;
    if x.shape()[2] == 1 {
        return Ok(real);
    }
    // Times `i`, a factor `(a, b)` is `(−b, a)`.
    let (imaginary, swapped) = (g.slice(x, 2, 1..2)?, g.flip(factors, 2)?);
    g.map(x.dtype(), x.shape(), |at| {
        let cross = at.read(&imaginary) * at.read(&swapped);
        at.read(&real) + at.position(2).equal(0).select(-cross, cross)
    })
}
