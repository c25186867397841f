//! Seeded operands, and the comparison of results.

use fastrand::Rng;
use zelith_cpu::Array;
use zelith_ops::{BinaryOp, Call, DType, Expr, Layout, Scalar, Term};

/// Fills whatever a kernel must not touch. In every float type it makes NaN.
pub const POISON: u8 = 0xff;

/// The place of each element in its buffer, in row-major order.
pub fn positions(layout: &Layout) -> Vec<usize> {
    let axes = layout.shape.iter().zip(&layout.strides);
    axes.fold(vec![layout.offset], |starts, (&len, &stride)| {
        let line =
            |start: usize| (0..len).map(move |i| start.wrapping_add_signed(i as isize * stride));
        starts.into_iter().flat_map(line).collect()
    })
}

/// A buffer that holds `values` in `layout`, and poison between them.
pub fn buffer(layout: &Layout, values: &[f64]) -> Vec<u8> {
    let array = Array::from_slice(&[values.len()], values).unwrap().cast(layout.dtype).unwrap();
    let (mut bytes, size) = (vec![POISON; layout.required_bytes().unwrap()], layout.dtype.size());
    for (at, element) in positions(layout).into_iter().zip(array.bytes().chunks(size)) {
        bytes[at * size..][..size].copy_from_slice(element);
    }
    bytes
}

pub fn values(layout: &Layout, bytes: &[u8]) -> Array {
    let size = layout.dtype.size();
    let elements = positions(layout).into_iter().flat_map(|at| &bytes[at * size..][..size]);
    Array::from_bytes(layout.dtype, &layout.shape, elements.copied().collect::<Vec<u8>>()).unwrap()
}

/// What the CPU executor makes of a call.
pub fn on_cpu(call: &Call, inputs: &[Vec<u8>]) -> Vec<Array> {
    zelith_cpu::evaluate(call, &Vec::from_iter(inputs.iter().map(Vec::as_slice))).unwrap()
}

/// Floats within ±1, or integers over a byte's range.
pub fn random(rng: &mut Rng, layout: &Layout) -> Vec<u8> {
    let draw = |_| match layout.dtype {
        DType::Bool => f64::from(rng.u8(..2)),
        dtype if dtype.is_float() => 2.0 * rng.f64() - 1.0,
        dtype if dtype.is_signed_integer() => f64::from(rng.i8(..)),
        _ => f64::from(rng.u8(..)),
    };
    buffer(layout, &(0..layout.elements()).map(draw).collect::<Vec<_>>())
}

pub fn random_inputs(rng: &mut Rng, layouts: &[Layout]) -> Vec<Vec<u8>> {
    layouts.iter().map(|layout| random(rng, layout)).collect()
}

pub fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

/// A layout whose last two axes are swapped in memory if `transposed`, and whose lines and start
/// are padded to random multiples of `unit` elements.
pub fn padded(
    rng: &mut Rng,
    dtype: DType,
    shape: &[usize],
    transposed: bool,
    unit: usize,
) -> Layout {
    let mut order: Vec<usize> = (0..shape.len()).collect();
    if transposed {
        order.swap(shape.len() - 2, shape.len() - 1);
    }
    let mut stored: Vec<usize> = order.iter().map(|&axis| shape[axis]).collect();
    let line = stored.last_mut().unwrap();
    *line = line.next_multiple_of(unit) + unit * rng.usize(..2);
    let strides = Layout::contiguous(dtype, &stored).permuted(&order).strides;
    Layout { dtype, shape: shape.to_vec(), strides, offset: unit * rng.usize(..2) }
}

/// `max(computed + bias, 0)`, with the bias in input number `bias`.
pub fn bias_and_relu(bias: usize, dtype: DType) -> Expr {
    let mut expr = Expr::default();
    let (computed, bias) = (expr.push(Term::Computed), expr.push(Term::Input(bias)));
    let sum = expr.push(Term::Binary(BinaryOp::Add, computed, bias));
    let zero = expr.push(Term::Constant(Scalar::integer(dtype, 0)));
    expr.push(Term::Binary(BinaryOp::Max, sum, zero));
    expr
}

/// ‖got − want‖ / ‖want‖ over the finite values; infinite unless all others are the same.
pub fn relative_error(got: &[f64], want: &[f64]) -> f64 {
    assert_eq!(got.len(), want.len());
    let is_same_special =
        |got: f64, want: f64| (got.is_infinite() && got == want) || (got.is_nan() && want.is_nan());
    let rest = got.iter().zip(want).filter(|&(&got, &want)| !is_same_special(got, want));
    let (got, want): (Vec<f64>, Vec<f64>) = rest.unzip();
    let error = zelith_rigs::relative_error(&got, &want);
    if error.is_nan() { f64::INFINITY } else { error }
}

/// Adds a batch of products to `sums`. `weight` takes the matrix, the depth and the column.
pub fn add_products(
    sums: &mut [f64],
    left: &[f64],
    [batch, m, n, k]: [usize; 4],
    weight: impl Fn(usize, usize, usize) -> f64,
) {
    for (batch, depth) in (0..batch * k).map(|i| (i / k, i % k)) {
        let weights: Vec<f64> = (0..n).map(|column| weight(batch, depth, column)).collect();
        for row in batch * m..(batch + 1) * m {
            let (a, sums) = (left[row * k + depth], &mut sums[row * n..][..n]);
            (0..n).for_each(|column| sums[column] += a * weights[column]);
        }
    }
}
