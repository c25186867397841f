//! Formulas and scatter against the CPU executor, and its float functions against `f64`.

use fastrand::Rng;
use zelith_kernels::candidates;
use zelith_ops::DType::{
    self, BF16, Bool, F8E4M3, F8E5M2, F16, F32, F64, I8, I16, I32, I64, U8, U16, U32, U64,
};
use zelith_ops::{BinaryOp, Call, Combine, Expr, Layout, Op, Term, UnaryOp};

use crate::data::{buffer, on_cpu, padded, random, random_inputs};
use crate::gpu::{Gpu, STEP};
use crate::on_profiles;

const FLOATS: [f64; 16] = [
    0.0,
    -0.0,
    1.0,
    -1.0,
    0.5,
    -2.5,
    3.5,
    0.3,
    -0.8,
    7.0,
    1e-4,
    -30.0,
    70.0,
    f64::INFINITY,
    f64::NEG_INFINITY,
    f64::NAN,
];

/// One kernel for many functions: row `i` of the output is `terms[i]` of the inputs.
fn table(inputs: &[Layout], output: DType, terms: impl IntoIterator<Item = Term>) -> Call {
    let mut expr = Expr::default();
    (0..inputs.len()).for_each(|input| _ = expr.push(Term::Input(input)));
    let (row, mut rows, mut chosen) = (expr.push(Term::Position(0)), 0, None);
    for term in terms {
        let value = expr.push(term);
        let value = expr.push(Term::Cast(output, value));
        let number = expr.push(Term::Constant(zelith_ops::Scalar::integer(I32, rows)));
        let here = expr.push(Term::Binary(BinaryOp::Equal, row, number));
        chosen = Some(expr.push(Term::Select(here, value, chosen.unwrap_or(value))));
        rows += 1;
    }
    let shape = [&[rows as usize], inputs[0].shape.as_slice()].concat();
    let inputs = inputs.iter().map(|layout| layout.broadcast(&shape).unwrap()).collect();
    Call { op: Op::Map(expr), inputs, outputs: vec![Layout::contiguous(output, &shape)] }
}

/// Compares element by element, so that no large value hides a small one.
fn assert_each_close(call: &Call, got: &[f64], wanted: &[f64], tolerance: f64) {
    let row = call.outputs[0].shape[1];
    for (i, (&got, &want)) in got.iter().zip(wanted).enumerate() {
        let close = want.is_finite() && (got - want).abs() <= tolerance * want.abs() + 1e-37;
        assert!(
            got == want || close || (got.is_nan() && want.is_nan()),
            "function {} of {} value {}: {got} for {want}",
            i / row,
            call.inputs[0].dtype,
            i % row
        );
    }
}

/// Compares the kernel with the CPU executor, and gives the CPU's results.
fn check_each(gpu: &Gpu, call: &Call, inputs: &[Vec<u8>], tolerance: f64) -> Vec<f64> {
    let got = gpu.result(call, &candidates(call, &gpu.target)[0], inputs);
    let wanted = on_cpu(call, inputs)[0].to_f64_vec();
    assert_each_close(call, &got, &wanted, tolerance);
    wanted
}

fn all_pairs(values: &[f64]) -> [Vec<f64>; 2] {
    let n = values.len();
    [(0..n * n).map(|i| values[i / n]).collect(), (0..n * n).map(|i| values[i % n]).collect()]
}

on_profiles!(float_functions: bmg, nvidia, bmg_compiled);
fn float_functions(gpu: &Gpu) {
    use UnaryOp::*;
    type Unary = (UnaryOp, fn(f64) -> f64);
    type Binary = (BinaryOp, fn(f64, f64) -> f64);
    let [x, y] = [0, 1].map(zelith_ops::TermId);
    let rounded = |x: f64| f64::from(x as f32);
    let floats = FLOATS.map(rounded);

    let unary: [Unary; 26] = [
        (Neg, |x| -x),
        (Abs, f64::abs),
        (Sign, |x| if x == 0.0 { x } else { x.signum() }),
        (IsNan, |x| f64::from(x.is_nan())),
        (Floor, f64::floor),
        (Ceil, f64::ceil),
        (Trunc, f64::trunc),
        (Round, f64::round_ties_even),
        (Sqrt, f64::sqrt),
        (Exp, f64::exp),
        (Expm1, f64::exp_m1),
        (Log, f64::ln),
        (Log1p, f64::ln_1p),
        (Sin, f64::sin),
        (Cos, f64::cos),
        (Tan, f64::tan),
        (Asin, f64::asin),
        (Acos, f64::acos),
        (Atan, f64::atan),
        (Sinh, f64::sinh),
        (Cosh, f64::cosh),
        (Tanh, f64::tanh),
        (Asinh, f64::asinh),
        (Acosh, f64::acosh),
        (Atanh, f64::atanh),
        (Sigmoid, |x| 1.0 / (1.0 + (-x).exp())),
    ];
    // The standard library has no `erf`. The CPU executor's own tests compare that with libm's.
    let terms = unary.iter().map(|it| it.0).chain([Erf]).map(|op| Term::Unary(op, x));
    let layout = Layout::contiguous(F32, &[floats.len()]);
    let call = table(std::slice::from_ref(&layout), F32, terms);
    let from_cpu = check_each(gpu, &call, &[buffer(&layout, &floats)], 2e-6);
    let exact = unary.iter().flat_map(|&(_, exact)| floats.map(exact)).map(rounded);
    assert_each_close(&call, &from_cpu, &Vec::from_iter(exact), 2e-6);

    use BinaryOp::*;
    let binary: [Binary; 12] = [
        (Add, |x, y| x + y),
        (Sub, |x, y| x - y),
        (Mul, |x, y| x * y),
        (Div, |x, y| x / y),
        (Rem, |x, y| x % y),
        (Max, |x, y| if x.is_nan() || y.is_nan() { f64::NAN } else { x.max(y) }),
        (Min, |x, y| if x.is_nan() || y.is_nan() { f64::NAN } else { x.min(y) }),
        (Pow, f64::powf),
        (Atan2, f64::atan2),
        (Equal, |x, y| f64::from(x == y)),
        (Less, |x, y| f64::from(x < y)),
        (LessOrEqual, |x, y| f64::from(x <= y)),
    ];
    let (layout, pairs) = (Layout::contiguous(F32, &[floats.len().pow(2)]), all_pairs(&floats));
    let call =
        table(&[layout.clone(), layout.clone()], F32, binary.map(|(op, _)| Term::Binary(op, x, y)));
    let from_cpu = check_each(gpu, &call, &pairs.each_ref().map(|it| buffer(&layout, it)), 4e-6);
    let exact = binary.iter().flat_map(|&(_, exact)| {
        pairs[0].iter().zip(&pairs[1]).map(move |(&x, &y)| rounded(exact(x, y)))
    });
    assert_each_close(&call, &from_cpu, &Vec::from_iter(exact), 4e-6);
}

on_profiles!(integer_functions: acm_g10, nvidia, bmg_compiled);
fn integer_functions(gpu: &Gpu) {
    use BinaryOp::*;
    let [x, y] = [0, 1].map(zelith_ops::TermId);
    for dtype in [I8, U8, I16, U16, I32, U32, I64, U64] {
        let top = 1i64 << (8 * dtype.size() - 1);
        let samples = [0, 1, -1, 2, -2, 3, 7, 8, 31, 64, -100, top, top.wrapping_sub(1)];
        let bytes = |pick: fn(usize) -> usize| -> Vec<u8> {
            (0..169)
                .flat_map(|i| samples[pick(i)].to_le_bytes().into_iter().take(dtype.size()))
                .collect()
        };
        let binary = [
            Add,
            Sub,
            Mul,
            Div,
            Rem,
            Max,
            Min,
            Pow,
            And,
            Or,
            Xor,
            ShiftLeft,
            ShiftRight,
            Equal,
            Less,
            LessOrEqual,
        ];
        let unary =
            [UnaryOp::Neg, UnaryOp::Abs, UnaryOp::Sign, UnaryOp::Not].map(|op| Term::Unary(op, x));
        let terms = binary.map(|op| Term::Binary(op, x, y)).into_iter().chain(unary);
        let call = table(&vec![Layout::contiguous(dtype, &[169]); 2], dtype, terms);
        gpu.check(&call, &[bytes(|i| i / 13), bytes(|i| i % 13)], 0.0);
    }
}

on_profiles!(narrow_floats: acm_g10, nvidia, bmg_compiled);
fn narrow_floats(gpu: &Gpu) {
    let copy = |from: DType, to, len| {
        Call::copy(Layout::contiguous(from, &[1, len]), Layout::contiguous(to, &[1, len]))
    };
    // Every f16 holds the ties and the overflows of the narrower types.
    let halves: Vec<u8> = (0..=u16::MAX).flat_map(u16::to_le_bytes).collect();
    for to in [F32, BF16, F8E4M3, F8E5M2, Bool] {
        check_each(gpu, &copy(F16, to, 1 << 16), std::slice::from_ref(&halves), 0.0);
    }
    check_each(gpu, &copy(BF16, F16, 1 << 16), &[halves], 0.0);
    for from in [F8E4M3, F8E5M2] {
        check_each(gpu, &copy(from, F32, 256), &[(0..=255).collect()], 0.0);
    }
}

on_profiles!(strided_operands: tgllp, nvidia);
fn strided_operands(gpu: &Gpu) {
    let rng = &mut Rng::with_seed(1);
    for (dtype, shape, unit) in [
        (F32, [3, 5, 8], 4),
        (F16, [2, 7, 24], 8),
        (I64, [4, 1, 9], 1),
        (F64, [2, 3, 4], 2),
        (U8, [5, 6, 32], 16),
    ] {
        let mut expr = Expr::default();
        let [a, b, c] = [0, 1, 2].map(|input| expr.push(Term::Input(input)));
        let product = expr.push(Term::Binary(BinaryOp::Mul, a, b));
        expr.push(Term::Binary(BinaryOp::Sub, product, c));
        let reversed = padded(rng, dtype, &shape, true, 1).sliced(2, shape[2] - 1, shape[2], -1);
        let broadcast = Layout::contiguous(dtype, &[shape[1], 1]).broadcast(&shape).unwrap();
        let inputs = vec![padded(rng, dtype, &shape, false, unit), reversed, broadcast];
        let call = Call {
            op: Op::Map(expr),
            inputs,
            outputs: vec![padded(rng, dtype, &shape, false, unit)],
        };
        gpu.check(&call, &random_inputs(rng, &call.inputs), 1e-6);
    }
}

on_profiles!(transpositions: tgllp, small_groups, nvidia, bmg_xe, acm_g10_xe);
fn transpositions(gpu: &Gpu) {
    let rng = &mut Rng::with_seed(1);
    for (dtype, shape, unit) in [
        (F16, [2, 72, 136], 8),
        (BF16, [1, 131, 127], 1),
        (F32, [3, 1900, 3], 1),
        (F32, [2, 12, 700], 4),
        (U8, [1, 4, 4100], 4),
        (I64, [2, 70, 130], 2),
        (Bool, [1, 1100, 16], 8),
    ] {
        // A copy; then two inputs that are both transposed; then one of each kind.
        for transposed in [&[true][..], &[true, true], &[false, true]] {
            let mut expr = Expr::input(0);
            if transposed.len() == 2 {
                let second = expr.push(Term::Input(1));
                expr.push(Term::Binary(BinaryOp::Max, zelith_ops::TermId(0), second));
            }
            let inputs =
                transposed.iter().map(|&is| padded(rng, dtype, &shape, is, unit)).collect();
            let outputs = vec![padded(rng, dtype, &shape, false, unit)];
            let call = Call { op: Op::Map(expr), inputs, outputs };
            let program = candidates(&call, &gpu.target)[0].generate(&call, &gpu.target).unwrap();
            assert_eq!(program.launches[0].module.name(), "transpose");
            gpu.check(&call, &random_inputs(rng, &call.inputs), 0.0);
        }
    }
}

on_profiles!(indices_out_of_range: bmg, nvidia);
fn indices_out_of_range(gpu: &Gpu) {
    let mut expr = Expr::default();
    let index = expr.push(Term::Input(1));
    let indices =
        vec![expr.push(Term::CheckedIndex { index, len: 5 }), expr.push(Term::Position(1))];
    expr.push(Term::Lookup { input: 0, indices });
    let (table, rows) = (Layout::contiguous(F32, &[5, 8]), Layout::contiguous(I64, &[3, 1]));
    let inputs = vec![table.clone(), rows.broadcast(&[3, 8]).unwrap()];
    let call = Call { op: Op::Map(expr), inputs, outputs: vec![Layout::contiguous(F32, &[3, 8])] };
    let table = random(&mut Rng::with_seed(1), &table);
    gpu.check(&call, &[table.clone(), buffer(&rows, &[4.0, -5.0, -1.0])], 0.0);
    for bad in [5.0, -6.0, 4294967297.0, -9e18] {
        let inputs = [table.clone(), buffer(&rows, &[0.0, bad, 2.0])];
        let outcome = gpu.run(&call, &candidates(&call, &gpu.target)[0], &inputs).unwrap();
        assert_eq!(outcome.status, STEP, "{bad}");
        assert_eq!(outcome.outputs[0][32..64], table[..32], "{bad} read outside the table");
    }
}

on_profiles!(scatter: bmg, nvidia, bmg_compiled);
fn scatter(gpu: &Gpu) {
    let rng = &mut Rng::with_seed(1);
    for (dtype, combine) in [
        (I64, None),
        (F32, Some(Combine::Sum)),
        (F16, Some(Combine::Max)),
        (I8, Some(Combine::Product)),
    ] {
        let (data, places) = (Layout::contiguous(dtype, &[5, 7]), Layout::contiguous(I32, &[300]));
        let inputs = vec![data.clone(), places.clone(), Layout::contiguous(dtype, &[300])];
        let call = Call { op: Op::Scatter(combine), inputs, outputs: vec![data] };
        let mut inputs = random_inputs(rng, &call.inputs);
        let place =
            |i: i32| f64::from(if combine.is_some() { rng.i32(-2..40) } else { 2 * i - 100 });
        inputs[1] = buffer(&places, &(0..300).map(place).collect::<Vec<_>>());
        gpu.check(&call, &inputs, 1e-6);
    }
}
