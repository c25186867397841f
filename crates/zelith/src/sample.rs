//! Made-up inputs for a call.

use zelith_cpu::{Array, HostBuffer};
use zelith_ops::{Call, Content, DType, Layout, Op, Role, TableType};

use crate::Result;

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
