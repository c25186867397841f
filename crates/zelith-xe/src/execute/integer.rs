//! Integer arithmetic, on sources that were extended to 64 bits by their own types.

use super::sources::Sources;
use super::thread::Thread;
use crate::Step;
use crate::isa::{Alu, Opcode, Type, each_lane, file};
use crate::launch::Misreading;

/// Leaves the result in the first source, and gives a comparison's flags.
#[inline]
pub fn compute(
    alu: &Alu,
    mut lanes: Sources<i64>,
    predicate: u32,
    mask: u32,
    thread: &mut Thread,
    misreading: Option<Misreading>,
) -> Step<u32> {
    let first_type = alu.sources[0].ty;
    let is_64_bit = first_type.size() == 8 || alu.destination.ty.size() == 8;
    let distance = |count: i64| (count & if is_64_bit { 63 } else { 31 }) as u32;
    // Flipping the top bit makes a signed comparison order unsigned values.
    let ordered = |value: i64| if alu.is_unsigned_64 { value ^ i64::MIN } else { value };
    let word = |value: i64| value & 0xFFFF_FFFF;
    match alu.opcode {
        Opcode::Move => {}
        Opcode::Select => lanes.select(predicate),
        Opcode::Minimum => lanes.map2(|a, b| if ordered(a) < ordered(b) { a } else { b }),
        Opcode::Maximum => lanes.map2(|a, b| if ordered(a) < ordered(b) { b } else { a }),
        Opcode::SelectIf(comparison) => {
            lanes.map3(|a, b, c| if comparison.holds(c, 0) { a } else { b })
        }
        Opcode::Compare(comparison) => {
            return Ok(lanes.test(|a, b| comparison.holds(ordered(a), ordered(b))));
        }
        Opcode::Add => lanes.map2(i64::wrapping_add),
        Opcode::Add3 => lanes.map3(|a, b, c| a.wrapping_add(b).wrapping_add(c)),
        Opcode::AddWithCarry => {
            lanes.map2(|a, b| word(a) + word(b));
            accumulate(thread, alu, mask, |lane| lanes.first[lane] >> 32);
        }
        Opcode::SubtractWithBorrow => {
            lanes.map2(|a, b| word(a) - word(b));
            accumulate(thread, alu, mask, |lane| (lanes.first[lane] < 0).into());
        }
        Opcode::Average => lanes.map2(|a, b| a.wrapping_add(b).wrapping_add(1) >> 1),
        Opcode::Multiply => lanes.map2(i64::wrapping_mul),
        Opcode::MultiplyAdd => lanes.map3(|a, b, c| a.wrapping_add(b.wrapping_mul(c))),
        Opcode::MultiplyHigh | Opcode::MultiplyLow => {
            // The multiplier is 16 bits wide. A `mul` has left the product with the low half of
            // the second source in the accumulator, and this adds that with its high half.
            lanes.map2(|a, b| a.wrapping_mul(b >> 16) << 16);
            if misreading == Some(Misreading::Mach) {
                thread.wide_accumulator.fill(0);
            }
            let begun = thread.wide_accumulator.iter().skip(alu.accumulator_channel);
            lanes
                .first
                .iter_mut()
                .zip(begun)
                .for_each(|(lane, &low)| *lane = lane.wrapping_add(low));
            if alu.opcode == Opcode::MultiplyHigh {
                accumulate(thread, alu, mask, |lane| lanes.first[lane]);
                lanes.map(|product| product >> 32);
            }
        }
        Opcode::DotProduct4 => {
            let byte = |value: i64, index: usize, ty: Type| {
                wrap(value >> (8 * index), if ty.is_unsigned() { Type::U8 } else { Type::I8 })
            };
            let (left, right) = (alu.sources[1].ty, alu.sources[2].ty);
            lanes.map3(|a, b, c| {
                (0..4).fold(a, |sum, i| sum + byte(b, i, left) * byte(c, i, right))
            });
        }
        Opcode::And => lanes.map2(|a, b| a & b),
        Opcode::Or => lanes.map2(|a, b| a | b),
        Opcode::Xor => lanes.map2(|a, b| a ^ b),
        Opcode::Not => lanes.map(|a| !a),
        Opcode::Boolean(table) => {
            // Bit `a + 2b + 4c` of the table is the result for those bits.
            let row = |index: u32| -i64::from(table >> index & 1);
            let choose = |bits: i64, clear: i64, set: i64| bits & set | !bits & clear;
            let by_a = |a, first| choose(a, row(first), row(first + 1));
            let by_b = |a, b, first| choose(b, by_a(a, first), by_a(a, first + 2));
            lanes.map3(|a, b, c| choose(c, by_b(a, b, 0), by_b(a, b, 4)));
        }
        Opcode::ShiftLeft => lanes.map2(|a, b| a << distance(b)),
        Opcode::ShiftRight if first_type.size() == 8 => {
            lanes.map2(|a, b| (a as u64 >> distance(b)) as i64)
        }
        Opcode::ShiftRight => lanes.map2(|a, b| word(a) >> distance(b)),
        Opcode::ShiftRightSigned => {
            // The top bit is the sign even of an unsigned source. oneDNN's 64-bit emulation needs that.
            let unused = 64 - 8 * first_type.size() as u32;
            let sign_bits = if first_type.is_unsigned() { unused } else { 0 };
            lanes.map2(|a, b| a << sign_bits >> sign_bits >> distance(b));
        }
        Opcode::RotateLeft => lanes.map2(|a, b| rotate_left(a, b, first_type)),
        Opcode::RotateRight => lanes.map2(|a, b| rotate_left(a, b.wrapping_neg(), first_type)),
        Opcode::CountBits => lanes.map(|a| (a as u32).count_ones().into()),
        Opcode::LeadingZeros => lanes.map(|a| (a as u32).leading_zeros().into()),
        Opcode::FirstBitFromHigh => lanes.map(|a| match (if a < 0 { !a } else { a }) as u32 {
            0 => -1,
            bits => bits.leading_zeros().into(),
        }),
        Opcode::FirstBitFromLow => lanes.map(|a| match a as u32 {
            0 => -1,
            bits => bits.trailing_zeros().into(),
        }),
        Opcode::ReverseBits => lanes.map(|a| (a as u32).reverse_bits().into()),
        Opcode::ExtractField => lanes.map3(|width, start, bits| {
            let (field, unused) = (bits >> (start & 31), 64 - (width & 31));
            match alu.destination.ty {
                _ if unused == 64 => 0,
                Type::I32 => field << unused >> unused,
                _ => ((field << unused) as u64 >> unused) as i64,
            }
        }),
        Opcode::FieldMask => lanes.map2(|width, start| ((1 << (width & 31)) - 1) << (start & 31)),
        Opcode::InsertField => lanes.map3(|field, inserted, base| {
            inserted << (field.trailing_zeros() & 31) & field | base & !field
        }),
        other => return Err(format!("{other:?} of integers is not modelled")),
    }
    Ok(0)
}

/// Sets the accumulator's channels that go with the destination's lanes.
pub fn accumulate(thread: &mut Thread, alu: &Alu, mask: u32, value: impl Fn(usize) -> i64) {
    for lane in each_lane(mask) {
        let channel = alu.accumulator_channel + lane;
        if let Some(wide) = thread.wide_accumulator.get_mut(channel) {
            *wide = value(lane);
            thread.registers.set(file::ACCUMULATORS + 4 * channel, value(lane) as u32);
        }
    }
}

fn rotate_left(value: i64, distance: i64, ty: Type) -> i64 {
    match ty.size() {
        2 => (value as u16).rotate_left(distance as u32).into(),
        4 => (value as u32).rotate_left(distance as u32).into(),
        _ => value.rotate_left(distance as u32),
    }
}

/// What reading `value` back gives, once it is stored as `ty`.
pub fn wrap(value: i64, ty: Type) -> i64 {
    let unused = 64 - 8 * ty.size() as u32;
    if ty.is_unsigned() {
        ((value << unused) as u64 >> unused) as i64
    } else {
        value << unused >> unused
    }
}

/// The least and the greatest value of an integer type.
pub fn limits(ty: Type) -> (i128, i128) {
    let bits = 8 * ty.size();
    if ty.is_unsigned() { (0, (1 << bits) - 1) } else { (-1 << (bits - 1), (1 << (bits - 1)) - 1) }
}

/// The number that a lane stands for.
pub fn exact(alu: &Alu, value: i64) -> i128 {
    if alu.is_unsigned_64 { (value as u64).into() } else { value.into() }
}

pub fn saturate(alu: &Alu, lanes: &mut [i64]) {
    let (least, greatest) = limits(alu.destination.ty);
    lanes.iter_mut().for_each(|lane| *lane = exact(alu, *lane).clamp(least, greatest) as i64);
}
