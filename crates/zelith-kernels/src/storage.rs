//! Conversions between how a type lies in memory and how it is computed with.

use zelith_ir::{Element, Value, f16};
use zelith_ops::DType;

pub(crate) fn stored_as(dtype: DType) -> Element {
    match dtype {
        DType::I8 => Element::I8,
        DType::I16 => Element::I16,
        DType::I32 => Element::I32,
        DType::I64 => Element::I64,
        DType::F16 => Element::F16,
        DType::F32 => Element::F32,
        DType::F64 => Element::F64,
        _ => match dtype.size() {
            1 => Element::U8,
            2 => Element::U16,
            4 => Element::U32,
            _ => Element::U64,
        },
    }
}

pub(crate) fn computed_as(dtype: DType) -> Element {
    if dtype == DType::Bool { Element::Bool } else { stored_as(dtype.computed_as()) }
}

/// A stored element as the type that it is computed with.
pub(crate) fn widen(dtype: DType, stored: Value<'_>) -> Value<'_> {
    match dtype {
        DType::BF16 => (stored.cast::<u32>() << 16).bitcast_to(Element::F32),
        DType::F8E4M3 | DType::F8E5M2 => float8_to_f16(dtype, stored).cast_to(Element::F32),
        _ => stored.cast_to(computed_as(dtype)),
    }
}

/// A value of any type as a stored element of `dtype`.
pub(crate) fn narrow(dtype: DType, value: Value<'_>) -> Value<'_> {
    match dtype {
        DType::BF16 if value.kernel().target().bf16_rounding => {
            value.cast::<f32>().round_to_bf16().dynamic()
        }
        DType::BF16 => {
            let value = value.cast::<f32>();
            let rounded = drop_bits(value.bitcast(), 16);
            (!value.is_nan()).select(rounded, 0x7fc0).cast_to(Element::U16)
        }
        DType::F8E4M3 => to_float8(value.cast(), 3, 448.0),
        DType::F8E5M2 => to_float8(value.cast(), 2, 57344.0),
        _ => value.cast_to(computed_as(dtype)).cast_to(stored_as(dtype)),
    }
}

/// A stored element of one type as a stored element of another.
pub(crate) fn convert(from: DType, to: DType, stored: Value<'_>) -> Value<'_> {
    match (from, to) {
        _ if from == to => stored,
        (DType::F8E4M3 | DType::F8E5M2, DType::F16) => float8_to_f16(from, stored).dynamic(),
        _ => narrow(to, widen(from, stored)),
    }
}

/// Exact, since half precision holds every 8-bit float.
fn float8_to_f16(dtype: DType, stored: Value<'_>) -> Value<'_, f16> {
    let bits = stored.cast::<u16>();
    if dtype == DType::F8E5M2 {
        return (bits << 8).bitcast();
    }
    let magnitude = bits & 0x7f;
    let shifted = magnitude.not_equal(0x7f).select(magnitude << 7 | (bits & 0x80) << 8, 0x7e00);
    // The exponent biases are 7 and 15.
    shifted.bitcast::<f16>() * f16::from_f32(256.0)
}

/// Drops the low bits, rounding to nearest even.
fn drop_bits(bits: Value<'_, u32>, count: u32) -> Value<'_, u32> {
    (bits + ((1 << (count - 1)) - 1) + (bits >> count & 1)) >> count
}

fn to_float8(value: Value<'_, f32>, mantissa_bits: u32, largest: f32) -> Value<'_> {
    let bias = (1u32 << (6 - mantissa_bits)) - 1;
    let smallest_normal = 2f32.powi(1 - bias as i32);
    let magnitude = value.abs().min(largest);
    let subnormal = (magnitude * ((1 << mantissa_bits) as f32 / smallest_normal)).round_ties_even();
    let normal =
        drop_bits(magnitude.bitcast(), 23 - mantissa_bits) - ((127 - bias) << mantissa_bits);
    let code = magnitude.less(smallest_normal).select(subnormal.cast::<u32>(), normal);
    let sign = value.bitcast::<u32>() >> 24 & 0x80;
    ((!value.is_nan()).select(code, 0x7f) | sign).cast_to(Element::U8)
}
