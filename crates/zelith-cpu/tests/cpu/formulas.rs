//! Small formulas, at the corners of their contract.

use zelith_cpu::{Array, Element, Error, evaluate, run_call};
use zelith_ops::{BinaryOp, Call, DType, Expr, Layout, Op, Term, TermId, UnaryOp};

use crate::{assert_close, indices, random, run};

fn binary_map(op: BinaryOp) -> Op {
    let terms = vec![Term::Input(0), Term::Input(1), Term::Binary(op, TermId(0), TermId(1))];
    Op::Map(Expr { terms })
}

fn binary<T: Element>(op: BinaryOp, x: &[T], y: &[T]) -> Vec<T> {
    let [x, y] = [x, y].map(|values| Array::from_slice(&[values.len()], values).unwrap());
    run(binary_map(op), &[&x, &y], T::DTYPE, x.shape()).to_vec().unwrap()
}

#[test]
fn integer_edge_cases_follow_the_contract() {
    assert_eq!(binary(BinaryOp::Add, &[127i8], &[1]), [-128]);
    assert_eq!(binary(BinaryOp::Div, &[i32::MIN, 7, -7], &[-1, 0, 2]), [i32::MIN, 0, -3]);
    assert_eq!(binary(BinaryOp::Rem, &[i64::MIN, 7, -7], &[-1, 0, 2]), [0, 0, -1]);
    assert_eq!(binary(BinaryOp::Pow, &[3i32, -1, 2, 0], &[4, -3, -1, 0]), [81, -1, 0, 1]);
    assert_eq!(binary(BinaryOp::ShiftLeft, &[3u8, 1], &[7, 8]), [128, 0]);
    assert_eq!(binary(BinaryOp::ShiftRight, &[-8i16, -8, 8], &[2, 99, -1]), [-2, -1, 0]);
    assert_eq!(binary(BinaryOp::Max, &[u64::MAX], &[1]), [u64::MAX]);
    assert_eq!(binary(BinaryOp::Sub, &[0u32], &[1]), [u32::MAX]);
}

#[test]
fn the_other_integer_functions_are_rust_s_wrapping_ones() {
    use BinaryOp::*;
    type Binary = (BinaryOp, fn(i8, i8) -> i8);
    type Unary = (UnaryOp, fn(i8) -> i8);
    let samples = [i8::MIN, -100, -1, 0, 1, 7, i8::MAX];
    let (x, y): (Vec<_>, Vec<_>) = indices([7, 7]).map(|[i, j]| (samples[i], samples[j])).unzip();
    let inputs = [&x, &y].map(|values| Array::from_slice(&[49], values).unwrap());
    let binary: [Binary; 8] = [
        (Mul, i8::wrapping_mul),
        (Min, i8::min),
        (And, |x, y| x & y),
        (Or, |x, y| x | y),
        (Xor, |x, y| x ^ y),
        (Equal, |x, y| i8::from(x == y)),
        (Less, |x, y| i8::from(x < y)),
        (LessOrEqual, |x, y| i8::from(x <= y)),
    ];
    for (op, function) in binary {
        let got = run(binary_map(op), &inputs.each_ref(), DType::I8, &[49]);
        assert_close(&got, x.iter().zip(&y).map(|(&x, &y)| f64::from(function(x, y))));
    }
    let unary: [Unary; 4] = [
        (UnaryOp::Neg, i8::wrapping_neg),
        (UnaryOp::Abs, i8::wrapping_abs),
        (UnaryOp::Sign, i8::signum),
        (UnaryOp::Not, |x| !x),
    ];
    for (op, function) in unary {
        let terms = vec![Term::Input(0), Term::Unary(op, TermId(0))];
        let got = run(Op::Map(Expr { terms }), &[&inputs[0]], DType::I8, &[49]);
        assert_close(&got, x.iter().map(|&x| f64::from(function(x))));
    }
}

#[test]
fn extremes_propagate_nan_from_either_side() {
    for op in [BinaryOp::Max, BinaryOp::Min] {
        assert!(binary(op, &[f32::NAN, 1.0], &[1.0, f32::NAN]).iter().all(|x| x.is_nan()));
    }
}

#[test]
fn casts_truncate_wrap_and_test_for_zero() {
    let floats = Array::from_slice(&[3], &[-2.7f32, 0.25, 0.0]).unwrap();
    assert_eq!(floats.cast(DType::I16).unwrap().to_vec::<i16>().unwrap(), [-2, 0, 0]);
    assert_eq!(floats.cast(DType::Bool).unwrap().to_vec::<bool>().unwrap(), [true, true, false]);
    let integers = Array::from_slice(&[2], &[256i32, -1]).unwrap();
    assert_eq!(integers.cast(DType::U8).unwrap().bytes(), [0, 255]);
    assert_eq!(integers.cast(DType::Bool).unwrap().bytes(), [1, 1]);
}

#[test]
fn strided_unaligned_operands_leave_other_bytes_alone() {
    let x = random(1, DType::F32, &[70, 300]);
    let shifted = [&[0], x.bytes()].concat();
    let input = x.layout().permuted(&[1, 0]).sliced(1, 69, 70, -1);
    let output = Layout::contiguous(DType::F32, &[300, 140]).sliced(1, 1, 70, 2);
    let call = Call::copy(input, output);
    let mut buffer = vec![0; 300 * 140 * 4];
    run_call(&call, &[&shifted[1..]], &mut [&mut buffer]).unwrap();
    let (got, x) = (Array::from_bytes(DType::F32, &[300, 140], buffer).unwrap(), x.to_f64_vec());
    let want = indices([300, 70, 2]).map(|[i, j, odd]| x[(69 - j) * 300 + i] * odd as f64);
    assert_eq!(got.to_f64_vec(), want.collect::<Vec<_>>());
}

#[test]
fn checked_indices_count_from_the_end_and_report_strays() {
    let table = Array::from_slice(&[3, 2], &[0u8, 1, 10, 11, 20, 21]).unwrap();
    let terms = vec![
        Term::Input(1),
        Term::CheckedIndex { index: TermId(0), len: 3 },
        Term::Position(1),
        Term::Lookup { input: 0, indices: vec![TermId(1), TermId(2)] },
    ];
    let rows = Layout::contiguous(DType::I64, &[2, 1]).broadcast(&[2, 2]).unwrap();
    let outputs = vec![Layout::contiguous(DType::U8, &[2, 2])];
    let call = Call { op: Op::Map(Expr { terms }), inputs: vec![table.layout(), rows], outputs };
    let gather = |rows: [i64; 2]| evaluate(&call, &[table.bytes(), bytemuck::bytes_of(&rows)]);
    assert_eq!(gather([-1, 1]).unwrap()[0].bytes(), [20, 21, 10, 11]);
    assert_eq!(gather([0, 1 << 32]), Err(Error::IndexOutOfRange { index: 1 << 32, len: 3 }));
}

#[test]
fn ill_formed_calls_are_refused() {
    let refusal = |op, dtype, shape: &[usize]| {
        let inputs = vec![Layout::contiguous(DType::F32, &[4]), Layout::contiguous(dtype, shape)];
        let call = Call { op: binary_map(op), outputs: inputs[..1].to_vec(), inputs };
        evaluate(&call, &[&[0; 16], &[0; 12]]).unwrap_err().to_string()
    };
    assert!(refusal(BinaryOp::Add, DType::I32, &[4]).contains("not f32 and i32"));
    assert!(refusal(BinaryOp::Xor, DType::F32, &[4]).contains("not defined for f32"));
    assert!(refusal(BinaryOp::Add, DType::F32, &[3]).contains("the shape [3], not [4]"));
    assert!(refusal(BinaryOp::Add, DType::F32, &[4]).contains("needs 16 bytes"));
    assert!(refusal(BinaryOp::Add, DType::F32, &[1 << 40, 1 << 40]).contains("too large"));
}
