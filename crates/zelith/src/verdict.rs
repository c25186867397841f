//! How close a kernel's results must be to the CPU's.

use zelith_cpu::Array;
use zelith_ops::{Call, DType, Op};

/// How a kernel fared: the error says what was wrong with it.
pub(crate) type Verdict<T = ()> = std::result::Result<T, String>;

/// `call` without the CPU's leave to round its activations, for the CPU is the reference.
pub(crate) fn exact(call: &Call) -> Call {
    let mut exact = call.clone();
    if let Op::Gemm(gemm) = &mut exact.op {
        gemm.quantized_activations = false;
    }
    exact
}

/// Whether every element of `got` is within rounding of the one in `want`.
pub(crate) fn compare(call: &Call, got: &[Array], want: &[Array]) -> Verdict {
    for (got, want) in got.iter().zip(want).filter(|(got, want)| got != want) {
        let (mut tolerance, mut row_len) = (tolerance(want.dtype()), usize::MAX);
        if matches!(call.op, Op::Attention(_)) {
            // The probabilities are rounded to the type of the values that they weigh.
            tolerance = tolerance.max(self::tolerance(call.inputs[0].dtype));
            // A query that sees few keys has larger results than the others, and larger errors.
            row_len = call.outputs[0].shape.last().map_or(1, |&len| len.max(1));
        }
        let (got, want) = (got.to_f64_vec(), want.to_f64_vec());
        let overall = mean_magnitude(&want);
        let typical: Vec<_> =
            want.chunks(row_len).map(|row| mean_magnitude(row).max(overall)).collect();
        let is_wrong = |&index: &usize| {
            let (got, want, typical) = (got[index], want[index], typical[index / row_len]);
            let close =
                want.is_finite() && (got - want).abs() <= tolerance * (want.abs() + typical);
            !(close || got == want || (got.is_nan() && want.is_nan()))
        };
        let mut wrong = (0..want.len()).filter(is_wrong);
        if let Some(first) = wrong.next() {
            let (count, got, want) = (1 + wrong.count(), got[first], want[first]);
            return Err(format!(
                "{count} values differ from the CPU's, such as {} for {}",
                got as f32, want as f32
            ));
        }
    }
    Ok(())
}

fn mean_magnitude(values: &[f64]) -> f64 {
    let finite = values.iter().filter(|value| value.is_finite());
    finite.clone().map(|value| value.abs()).sum::<f64>() / finite.count() as f64
}

/// A few units in the last place of the narrow types, and what functions may lose in the wide ones.
fn tolerance(dtype: DType) -> f64 {
    match dtype {
        DType::F64 => 1e-10,
        DType::F32 => 2e-4,
        DType::F16 => 4e-3,
        DType::BF16 => 3e-2,
        _ if dtype.is_float() => 0.25,
        _ => 0.0,
    }
}

#[cfg(test)]
mod tests {
    use zelith_ops::{Attention, Layout};

    use super::*;

    #[test]
    fn one_wrong_or_unwritten_element_fails_a_comparison() {
        let layout = Layout::contiguous(DType::F32, &[3]);
        let call = Call::copy(layout.clone(), layout);
        let judge = |got: [f32; 3], want: [f32; 3]| {
            let [got, want] = [got, want].map(|values| [Array::from_slice(&[3], &values).unwrap()]);
            compare(&call, &got, &want).is_ok()
        };
        assert!(judge([1.00001, f32::NAN, f32::INFINITY], [1.0, f32::NAN, f32::INFINITY]));
        assert!(!judge([1.0, 2.01, 3.0], [1.0, 2.0, 3.0]));
        assert!(!judge([1.0, f32::NAN, 3.0], [1.0, 2.0, 3.0]));
        assert!(!judge([1.0, 2.0, 3.0], [1.0, 2.0, f32::NAN]));
        assert!(!judge([1.0, 2.0, 3.0], [1.0, 2.0, f32::INFINITY]));
    }

    #[test]
    fn attention_may_be_off_by_the_rounding_of_each_querys_own_weights() {
        const SHAPE: [usize; 4] = [1, 1, 1024, 4];
        let call = Call {
            op: Op::Attention(Attention::new(1.0, Some(0))),
            inputs: vec![Layout::contiguous(DType::F16, &SHAPE); 3],
            outputs: vec![Layout::contiguous(DType::F16, &SHAPE)],
        };
        // The first query averages few values, and the others many.
        let mut want = vec![0.01_f32; SHAPE.iter().product()];
        want[1..4].fill(0.5);
        let judge_error_at = |index: usize| {
            let mut got = want.clone();
            // Half a unit in the last place of an f16 weight near 1.
            got[index] += 2_f32.powi(-12);
            let [got, want] = [&got, &want].map(|it| [Array::from_slice(&SHAPE, it).unwrap()]);
            compare(&call, &got, &want).is_ok()
        };
        assert!(judge_error_at(0));
        assert!(!judge_error_at(4));
    }
}
