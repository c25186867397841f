//! Made-up inputs for a call, and how close two results on them must be.

use zelith_cpu::{Array, HostBuffer};
use zelith_ops::{Call, Content, DType, Layout, Op, Role, TableType};

use crate::Result;

/// How a kernel fared: the error says what was wrong with it.
pub(crate) type Verdict<T = ()> = std::result::Result<T, String>;

/// Random values repeat after this many. It is prime, so that no two rows of a matrix are alike.
const PERIOD: usize = 65_521;

/// A buffer for each input of `call`, the same on every run.
///
/// Floats are sixteenths between -1 and 1. Their products sum exactly in any order, so a right
/// kernel is not failed because a rounding in its epilogue went the other way. Integers wider
/// than a byte may be indices, and are in range for any axis. Attention's lengths cover most keys.
pub(crate) fn inputs(call: &Call) -> Result<Vec<Array>> {
    let mut random = fastrand::Rng::with_seed(1);
    let input = |(index, layout): (usize, &Layout)| {
        let (dtype, bytes) = (layout.dtype, layout.required_bytes().unwrap_or(0));
        let len = bytes / dtype.size();
        if let Op::Attention(op) = &call.op
            && op.lengths_input() == Some(index)
        {
            let length = op.key_inputs().tokens(&call.inputs) * 7 / 8;
            return Ok(Array::from_vec(&[len], vec![length as i32; len])?);
        }
        let role = call.op.role(index);
        let value = |_| match role {
            Role::Part { content: Content::Places, .. } => {
                (places(&mut random) << 4 | places(&mut random)).into()
            }
            Role::Part { content: Content::Table(entries), .. } => {
                table_entry(entries, &mut random)
            }
            Role::Counts => call.inputs[0].shape[1] as f32,
            Role::Index { pool } => random.usize(..call.inputs[pool].shape[0]) as f32,
            _ => number(dtype, &mut random),
        };
        let values: Vec<f32> = (0..len.clamp(1, PERIOD)).map(value).collect();
        let period = Array::from_vec(&[values.len()], values)?.cast(dtype)?;
        let mut buffer = HostBuffer::zeroed(bytes)?;
        for part in buffer.chunks_mut(period.bytes().len()) {
            part.copy_from_slice(&period.bytes()[..part.len()]);
        }
        Ok(Array::from_bytes(dtype, &[len], buffer)?)
    };
    call.inputs.iter().enumerate().map(input).collect()
}

fn number(dtype: DType, random: &mut fastrand::Rng) -> f32 {
    match dtype {
        _ if dtype.is_float() => f32::from(random.i8(-16..=16)) / 16.0,
        DType::I8 => random.i8(..).into(),
        DType::U8 => random.u8(..).into(),
        DType::Bool => random.u8(0..2).into(),
        _ if dtype.is_signed_integer() => random.i8(-1..=0).into(),
        _ => 0.0,
    }
}

/// A power of two, so that an expanded weight has few bits. Matrix engines round it to the
/// activations' type, which may hold only eight, and the CPU does not. Floats are small, so that
/// keys and values come out about as large as dense ones.
fn table_entry(entries: TableType, random: &mut fastrand::Rng) -> f32 {
    let sign = if random.bool() { 1.0 } else { -1.0 };
    let magnitude = f32::from(random.u8(1..=2));
    match entries {
        TableType::Float => sign * magnitude / 128.0,
        TableType::I8 => sign * magnitude,
        TableType::U8 => magnitude,
        TableType::Exponent => 120.0 + magnitude,
    }
}

/// Two different places in a four, two bits each.
fn places(random: &mut fastrand::Rng) -> u8 {
    let first = random.u8(0..3);
    random.u8(first + 1..4) << 2 | first
}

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
    use zelith_ops::{Attention, Expr};

    use super::*;

    #[test]
    fn one_wrong_or_unwritten_element_fails_a_comparison() {
        let layout = vec![Layout::contiguous(DType::F32, &[3])];
        let call = Call { op: Op::Map(Expr::input(0)), inputs: layout.clone(), outputs: layout };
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
