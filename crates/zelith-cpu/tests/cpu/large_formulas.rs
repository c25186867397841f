//! Formulas that are large enough for tables of terms, lookups of whole rows and chains of vectors.

use zelith_cpu::{Array, evaluate};
use zelith_ops::BinaryOp::{Add, And, Div, Less, Mul};
use zelith_ops::{
    BinaryOp, Call, Combine, DType, Expr, Layout, Op, Reduce, Reduction, Scalar, Term, TermId,
    Terms,
};

use crate::{assert_close, indices, random, run};

fn signed(value: isize) -> Scalar {
    Scalar::integer(DType::I32, value as i64)
}

fn positions<const N: usize>(terms: &mut Expr) -> [TermId; N] {
    std::array::from_fn(|axis| terms.push(Term::Position(axis)))
}

#[test]
fn lookups_scale_shift_and_clamp_each_index() {
    let mut rng = fastrand::Rng::with_seed(1);
    for dtype in [DType::F32, DType::F32, DType::F16, DType::I8, DType::F64].repeat(30) {
        let shape = [rng.usize(8..12), rng.usize(8..20), rng.usize(33..70)];
        // The index is `position · factor / divisor + shift`.
        let steps = [0; 3].map(|_| match rng.bool() {
            true => [1, 1, 0],
            false => [rng.isize(-2..4), rng.isize(1..3), rng.isize(-4..9)],
        });
        let stored = shape.map(|len| if rng.bool() { len } else { rng.usize(1..2 * len) });
        let x = random(rng.u64(..), dtype, &stored);
        let mut terms = Expr::default();
        let at = positions::<3>(&mut terms).into_iter().zip(steps).map(
            |(at, [factor, divisor, shift])| {
                let scaled = terms.with(Mul, at, signed(factor));
                let divided = terms.with(Div, scaled, signed(divisor));
                terms.with(Add, divided, signed(shift))
            },
        );
        let at = at.collect();
        terms.push(Term::Lookup { input: 0, indices: at });
        let values = x.to_f64_vec();
        let want = indices(shape).map(|at| {
            let [c, y, x] = [0, 1, 2].map(|axis| {
                let [factor, divisor, shift] = steps[axis];
                (at[axis] as isize * factor / divisor + shift).clamp(0, stored[axis] as isize - 1)
                    as usize
            });
            values[(c * stored[1] + y) * stored[2] + x]
        });
        assert_close(&run(Op::Map(terms), &[&x], dtype, &shape), want);
    }
}

#[test]
fn a_concatenation_takes_each_part_where_it_lies() {
    for [height, width] in [[9, 31], [50, 64], [70, 37]] {
        let parts =
            [(1, 5), (2, 4)].map(|(seed, len)| random(seed, DType::F32, &[len, height, width]));
        let mut terms = Expr::default();
        let [c, y, x] = positions(&mut terms);
        let (is_first, later) = (terms.with(Less, c, signed(5)), terms.with(Add, c, signed(-5)));
        let first = terms.push(Term::Lookup { input: 0, indices: vec![c, y, x] });
        let second = terms.push(Term::Lookup { input: 1, indices: vec![later, y, x] });
        terms.push(Term::Select(is_first, first, second));
        let got = run(Op::Map(terms), &parts.each_ref(), DType::F32, &[9, height, width]);
        assert_close(&got, parts.iter().flat_map(Array::to_f64_vec));
    }
}

#[test]
fn pools_fold_their_windows_and_leave_out_the_padding() {
    const SIDE: usize = 37;
    let x = random(1, DType::F32, &[9, SIDE, SIDE]);
    let values = x.to_f64_vec();
    type Fold = (Combine, f64, fn(f64, f64) -> f64);
    let folds: [Fold; 4] = [
        (Combine::Max, f64::NEG_INFINITY, f64::max),
        (Combine::Min, f64::INFINITY, f64::min),
        (Combine::Sum, 0.0, |a, b| a + b),
        (Combine::Product, 1.0, |a, b| a * b),
    ];
    for (combine, identity, fold) in folds {
        for [taps, stride, padding] in [[3, 2, 1], [2, 2, 0], [3, 1, 1], [4, 3, 2]] {
            let side = (SIDE + 2 * padding - taps) / stride + 1;
            let mut terms = Expr::default();
            let [c, row, column, down, across] = positions(&mut terms);
            let [(y, has_row), (x_at, has_column)] =
                [(row, down), (column, across)].map(|(at, tap)| {
                    let start = terms.with_integer(Mul, at, stride);
                    let padded = terms.binary(Add, start, tap);
                    let (index, before) = (
                        terms.with(Add, padded, signed(-(padding as isize))),
                        terms.constant(signed(-1)),
                    );
                    let ends =
                        (terms.binary(Less, before, index), terms.with_integer(Less, index, SIDE));
                    (index, terms.binary(And, ends.0, ends.1))
                });
            let inside = terms.binary(And, has_row, has_column);
            let element = terms.push(Term::Lookup { input: 0, indices: vec![c, y, x_at] });
            let outside = terms.push(Term::Constant(Scalar::float(DType::F32, identity)));
            terms.push(Term::Select(inside, element, outside));
            let op = Op::Reduce(Reduce {
                reduction: Reduction::Fold(combine),
                space: vec![9, side, side, taps, taps],
                value: terms,
                epilogue: Expr::computed(),
            });
            let want = indices([9, side, side]).map(|[c, row, column]| {
                let pixel = |at: usize, tap: usize| {
                    (at * stride + tap).checked_sub(padding).filter(|&at| at < SIDE)
                };
                let window = indices([taps, taps]).filter_map(|[down, across]| {
                    Some(values[(c * SIDE + pixel(row, down)?) * SIDE + pixel(column, across)?])
                });
                window.fold(identity, fold)
            });
            assert_close(&run(op, &[&x], DType::F32, &[9, side, side]), want);
        }
    }
}

/// Terms that are used twice, on either side, and operands that repeat along any axes.
#[test]
fn runs_of_arithmetic_keep_the_order_of_their_operands() {
    type Function = fn(f64, f64) -> f64;
    let operations: [(BinaryOp, Function); 6] = [
        (Add, |x, y| x + y),
        (BinaryOp::Sub, |x, y| x - y),
        (Mul, |x, y| x * y),
        (Div, |x, y| x / y),
        (BinaryOp::Max, |x, y| if x > y || x.is_nan() { x } else { y }),
        (BinaryOp::Min, |x, y| if x < y || x.is_nan() { x } else { y }),
    ];
    let mut rng = fastrand::Rng::with_seed(2);
    for _ in 0..60 {
        let shape = [rng.usize(1..5), rng.usize(1..12), [3, 70, 1100][rng.usize(..3)]];
        let inputs = [0, 1, 2].map(|seed| {
            random(seed, DType::F32, &shape.map(|len| if rng.bool() { len } else { 1 }))
        });
        let layouts = inputs.each_ref().map(|input| input.layout().broadcast(&shape).unwrap());
        let mut terms = vec![Term::Constant(Scalar::float(DType::F32, 0.75))];
        let mut values = vec![vec![0.75; shape.iter().product()]];
        for (input, layout) in layouts.iter().enumerate() {
            terms.push(Term::Input(input));
            values.push(inputs[input].gather(layout).unwrap().to_f64_vec());
        }
        for _ in 0..rng.usize(1..16) {
            let (op, function) = operations[rng.usize(..6)];
            let mut sides = [terms.len() - 1, rng.usize(..terms.len())];
            rng.shuffle(&mut sides);
            terms.push(Term::Binary(op, TermId(sides[0] as u32), TermId(sides[1] as u32)));
            let pairs = values[sides[0]].iter().zip(&values[sides[1]]);
            values.push(pairs.map(|(&x, &y)| f64::from(function(x, y) as f32)).collect());
        }
        let outputs = vec![Layout::contiguous(DType::F32, &shape)];
        let call = Call { op: Op::Map(Expr { terms }), inputs: layouts.into(), outputs };
        let got = evaluate(&call, &inputs.each_ref().map(Array::bytes)).unwrap();
        assert_close(&got[0], values.pop().unwrap());
    }
}

#[test]
fn long_columns_are_summed_across_their_outputs() {
    for (rows, columns) in [(700, 1500), (9000, 40), (5000, 8)] {
        let x = random(1, DType::F32, &[rows, columns]);
        let values = x.to_f64_vec();
        let sum = |column: usize| values[column..].iter().step_by(columns).sum();
        let op = Op::Reduce(Reduce {
            reduction: Reduction::Fold(Combine::Sum),
            space: vec![columns, rows],
            value: Expr::input(0),
            epilogue: Expr::computed(),
        });
        let inputs = vec![Layout::contiguous(DType::F32, x.shape()).permuted(&[1, 0])];
        let call = Call { op, inputs, outputs: vec![Layout::contiguous(DType::F32, &[columns])] };
        let got = evaluate(&call, &[x.bytes()]).unwrap()[0].to_f64_vec();
        let want: Vec<f64> = (0..columns).map(sum).collect();
        assert!(got.iter().zip(&want).all(|(got, want)| (got - want).abs() < 1e-4), "{rows} rows");
    }
}
