//! Floating-point arithmetic, on sources that were widened to `f64`. Denormals are always kept, as
//! Intel's compiler asks. The transcendental functions are more exact than the hardware's.

use super::integer::{exact, limits};
use super::rounding::{Rounding, sum_and_error};
use super::sources::Sources;
use crate::Step;
use crate::isa::{Alu, Math, Opcode, Type};

/// Leaves the result in the first source, and gives the instruction's own flags.
#[inline]
pub fn compute(
    alu: &Alu,
    mut lanes: Sources<f64>,
    predicate: u32,
    rounding: Rounding,
) -> Step<u32> {
    let ty = alu.destination.ty;
    let is_directed = rounding != Rounding::NearestEven;
    match alu.opcode {
        Opcode::Move => {}
        Opcode::Select => lanes.select(predicate),
        Opcode::Minimum => lanes.map2(f64::min),
        Opcode::Maximum => lanes.map2(f64::max),
        Opcode::SelectIf(comparison) => {
            lanes.map3(|a, b, c| if comparison.holds(c, 0.0) { a } else { b })
        }
        Opcode::Compare(comparison) => return Ok(lanes.test(|a, b| comparison.holds(a, b))),
        Opcode::Add if is_directed => lanes.map2(|a, b| rounding.settle(sum_and_error(a, b), ty)),
        Opcode::Add => lanes.map2(|a, b| a + b),
        Opcode::Multiply if is_directed => {
            lanes.map2(|a, b| rounding.settle((a * b, a.mul_add(b, -(a * b))), ty))
        }
        Opcode::Multiply => lanes.map2(|a, b| a * b),
        Opcode::MultiplyAdd if is_directed => lanes.map3(|a, b, c| {
            let (fused, (sum, error)) = (b.mul_add(c, a), sum_and_error(a, b * c));
            rounding.settle((fused, sum - fused + error + b.mul_add(c, -(b * c))), ty)
        }),
        Opcode::MultiplyAdd if ty == Type::F64 => lanes.map3(|a, b, c| b.mul_add(c, a)),
        // The product of narrower floats is exact.
        Opcode::MultiplyAdd => lanes.map3(|a, b, c| a + b * c),
        Opcode::Floor => lanes.map(f64::floor),
        Opcode::Ceiling => lanes.map(f64::ceil),
        Opcode::Truncate => lanes.map(f64::trunc),
        Opcode::RoundToEven => lanes.map(f64::round_ties_even),
        Opcode::Fraction => lanes.map(|a| a - a.floor()),
        Opcode::Math(function) => return Ok(math(function, lanes, ty)),
        other => return Err(format!("{other:?} of floats is not modelled")),
    }
    Ok(0)
}

fn math(function: Math, mut lanes: Sources<f64>, ty: Type) -> u32 {
    // The steps after `invm` and `rsqtm` have extra exponent bits on the hardware. Where they might
    // need them, the flag says "early out", and the result is already the final one.
    let reach = if ty == Type::F64 { 1e100 } else { 1e10 };
    let is_ordinary = |value: f64| (1.0 / reach..reach).contains(&value);
    let single = |function: fn(f32) -> f32| move |a: f64| f64::from(function(a as f32));
    match function {
        Math::Reciprocal => lanes.map(|a| 1.0 / a),
        Math::SquareRoot => lanes.map(f64::sqrt),
        Math::ReciprocalSquareRoot => lanes.map(|a| 1.0 / a.sqrt()),
        Math::Exp2 => lanes.map(single(f32::exp2)),
        Math::Log2 => lanes.map(single(f32::log2)),
        Math::Sine => lanes.map(single(f32::sin)),
        Math::Cosine => lanes.map(single(f32::cos)),
        Math::StartDivision => {
            let is_final = |a: f64, b: f64| !is_ordinary(a.abs()) || !is_ordinary(b.abs());
            let early_out = lanes.test(is_final);
            lanes.map2(|a, b| if is_final(a, b) { a / b } else { 1.0 / b });
            return early_out;
        }
        Math::StartSquareRoot => {
            let early_out = lanes.test(|a, _| !is_ordinary(a));
            lanes.map(|a| if is_ordinary(a) { 1.0 / a.sqrt() } else { a.sqrt() });
            return early_out;
        }
    }
    0
}

/// Saturates. NaN becomes zero.
pub fn to_integers(floats: &[f64], integers: &mut [i64], ty: Type, rounding: Rounding) {
    let (least, greatest) = limits(ty);
    for (integer, &float) in integers.iter_mut().zip(floats) {
        let float = rounding.before_truncation(float);
        *integer = match ty {
            Type::U64 => float as u64 as i64,
            _ => (float as i64).clamp(least as i64, greatest as i64),
        };
    }
}

pub fn from_integers(alu: &Alu, integers: &[i64], floats: &mut [f64], rounding: Rounding) {
    let lanes = floats.iter_mut().zip(integers);
    if alu.sources[0].ty.size() < 8 {
        return lanes.for_each(|(float, &integer)| *float = integer as f64);
    }
    for (float, &integer) in lanes {
        let exact = exact(alu, integer);
        let nearest = exact as f64;
        *float = rounding.settle((nearest, (exact - nearest as i128) as f64), alu.destination.ty);
    }
}
