//! Runs an instruction that computes lane by lane. Sources are widened to `i64` or `f64`, and the
//! result replaces the first of them before it is narrowed to the destination's type.

use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};

use super::registers::Registers;
use super::rounding::Rounding;
use super::sources::Sources;
use super::thread::Thread;
use super::{float, integer};
use crate::Step;
use crate::isa::{Alu, Condition, Lanes, Opcode, Operand, Type, file, mask_of};
use crate::launch::Misreading;

#[derive(Default)]
pub struct LaneBuffers {
    integers: [[i64; 32]; 3],
    floats: [[f64; 32]; 3],
}

impl LaneBuffers {
    pub fn execute(
        &mut self,
        alu: &Alu,
        lanes: &Lanes,
        thread: &mut Thread,
        misreading: Option<Misreading>,
    ) -> Step {
        let (unmasked, predicate) =
            (thread.registers.unmasked(lanes), thread.registers.predicated(lanes));
        let mask = if alu.opcode == Opcode::Select { unmasked } else { unmasked & predicate };
        if mask == 0 {
            return Ok(());
        }
        let (count, destination) = (lanes.count, &alu.destination);
        let rounding = Rounding::of(&thread.registers);

        let mut flags = if alu.is_float {
            for (source, buffer) in alu.sources.iter().zip(&mut self.floats) {
                read_floats(&thread.registers, source, &mut buffer[..count])?;
            }
            float::compute(alu, Sources::new(&mut self.floats, count), predicate, rounding)?
        } else {
            for (source, buffer) in alu.sources.iter().zip(&mut self.integers) {
                read_integers(&thread.registers, source, &mut buffer[..count]);
            }
            let sources = Sources::new(&mut self.integers, count);
            integer::compute(alu, sources, predicate, mask, thread, misreading)?
        };

        let (integers, floats) = (&mut self.integers[0][..count], &mut self.floats[0][..count]);
        match (alu.opcode, alu.is_float, destination.ty.is_float()) {
            (Opcode::Compare(_), ..) => {
                let lanes = integers.iter_mut().enumerate();
                lanes.for_each(|(lane, value)| *value = -i64::from(flags >> lane & 1));
            }
            (_, true, false) => {
                let rounding = Rounding::for_integers(&thread.registers);
                float::to_integers(floats, integers, destination.ty, rounding);
            }
            (_, false, true) => float::from_integers(alu, integers, floats, rounding),
            (_, false, false) if alu.saturate => integer::saturate(alu, integers),
            _ => {}
        }

        if destination.ty.is_float() {
            if alu.saturate {
                floats.iter_mut().for_each(|x| *x = if *x > 0.0 { x.min(1.0) } else { 0.0 });
            }
            if let Some((Condition::Result(comparison), _)) = alu.condition {
                let stored = |value| rounding.narrow(value, destination.ty);
                flags = mask_of(floats.iter().map(|&value| comparison.holds(stored(value), 0.0)));
            }
            write_floats(&mut thread.registers, destination, floats, mask, rounding);
        } else {
            let stored = |value| integer::wrap(value, destination.ty);
            match alu.condition {
                Some((Condition::Result(comparison), _)) => {
                    flags =
                        mask_of(integers.iter().map(|&value| comparison.holds(stored(value), 0)));
                }
                Some((Condition::Overflow, _)) => {
                    flags = mask_of(integers.iter().map(|&value| stored(value) != value));
                }
                _ => {}
            }
            write_integers(&mut thread.registers, destination, integers, mask);
            if let Some(start @ file::ACCUMULATORS..) = destination.start() {
                special_register_written(alu, start, integers, mask, thread);
            }
        }
        if let Some((_, flag)) = alu.condition {
            thread.registers.set_flags(flag + lanes.first, flags, mask);
        }
        Ok(())
    }
}

fn special_register_written(
    alu: &Alu,
    start: usize,
    values: &[i64],
    mask: u32,
    thread: &mut Thread,
) {
    if start == file::DISPATCH_MASK {
        // oneDNN widens a thread of 8 lanes to 16 this way, before its first branch.
        thread.registers.set_running(values[0] as u32);
    } else if start == file::PAUSE {
        // It waits for another work-group. A long pause keeps its spinning out of the counts.
        std::thread::sleep(std::time::Duration::from_millis(5));
    } else if start < file::FLAGS && alu.destination.ty.size() == 4 {
        integer::accumulate(thread, alu, mask, |lane| values[lane]);
    }
}

fn read_integers(registers: &Registers, source: &Operand, lanes: &mut [i64]) {
    let place = &source.place;
    match source.ty {
        Type::I8 => registers.read(place, lanes, |value: i8| value.into()),
        Type::U8 => registers.read(place, lanes, |value: u8| value.into()),
        Type::I16 => registers.read(place, lanes, |value: i16| value.into()),
        Type::U16 | Type::F16 | Type::Bf16 => {
            registers.read(place, lanes, |value: u16| value.into())
        }
        Type::I32 => registers.read(place, lanes, |value: i32| value.into()),
        Type::U32 | Type::F32 => registers.read(place, lanes, |value: u32| value.into()),
        Type::I64 | Type::U64 | Type::F64 => registers.read(place, lanes, |value: i64| value),
    }
    if source.absolute && !source.ty.is_unsigned() {
        lanes.iter_mut().for_each(|lane| *lane = lane.wrapping_abs());
    }
    if source.negate {
        lanes.iter_mut().for_each(|lane| *lane = lane.wrapping_neg());
    }
    if source.invert {
        lanes.iter_mut().for_each(|lane| *lane = !*lane);
    }
}

fn read_floats(registers: &Registers, source: &Operand, lanes: &mut [f64]) -> Step {
    let place = &source.place;
    match source.ty {
        Type::F16 => {
            let (mut halves, mut singles) = ([f16::ZERO; 32], [0.0; 32]);
            let count = lanes.len().next_multiple_of(8);
            registers.read(place, &mut halves[..lanes.len()], |value: f16| value);
            halves[..count].convert_to_f32_slice(&mut singles[..count]);
            lanes.iter_mut().zip(singles).for_each(|(lane, single)| *lane = single.into());
        }
        Type::Bf16 => registers.read(place, lanes, |value: bf16| value.to_f32().into()),
        Type::F32 => registers.read(place, lanes, |value: f32| value.into()),
        Type::F64 => registers.read(place, lanes, |value: f64| value),
        _ => return Err("it mixes integer and float sources".into()),
    }
    if source.absolute {
        lanes.iter_mut().for_each(|lane| *lane = lane.abs());
    }
    if source.negate {
        lanes.iter_mut().for_each(|lane| *lane = -*lane);
    }
    Ok(())
}

fn write_integers(registers: &mut Registers, destination: &Operand, lanes: &[i64], mask: u32) {
    let place = &destination.place;
    match destination.ty.size() {
        1 => registers.write(place, lanes, mask, |value| value as u8),
        2 => registers.write(place, lanes, mask, |value| value as u16),
        4 => registers.write(place, lanes, mask, |value| value as u32),
        _ => registers.write(place, lanes, mask, |value| value),
    }
}

fn write_floats(
    registers: &mut Registers,
    destination: &Operand,
    lanes: &mut [f64],
    mask: u32,
    rounding: Rounding,
) {
    if rounding != Rounding::NearestEven {
        lanes.iter_mut().for_each(|lane| *lane = rounding.narrow(*lane, destination.ty));
    }
    let place = &destination.place;
    match destination.ty {
        Type::F16 => {
            let (mut singles, mut halves) = ([0.0; 32], [f16::ZERO; 32]);
            let count = lanes.len().next_multiple_of(8);
            singles.iter_mut().zip(&*lanes).for_each(|(single, &lane)| *single = lane as f32);
            halves[..count].convert_from_f32_slice(&singles[..count]);
            registers.write(place, &halves[..lanes.len()], mask, |value| value);
        }
        Type::Bf16 => registers.write(place, lanes, mask, |value| bf16::from_f32(value as f32)),
        Type::F32 => registers.write(place, lanes, mask, |value| value as f32),
        _ => registers.write(place, lanes, mask, |value| value),
    }
}
