//! The number formats of matrices, and the code that converts them.

use rspirv::spirv::Op;

use super::Result;
use super::emit::Code;
use super::module::Id;

/// The number format of the A and B operands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    F16,
    Bf16,
    Tf32,
    Int8,
    Int4,
    E4M3,
    E5M2,
    E2M1,
}

impl Format {
    pub fn bits(self) -> u32 {
        match self {
            Self::Tf32 => 32,
            Self::F16 | Self::Bf16 => 16,
            Self::Int8 | Self::E4M3 | Self::E5M2 => 8,
            Self::Int4 | Self::E2M1 => 4,
        }
    }

    /// K of the hardware instruction, in which a column of B is eight 32-bit words.
    pub fn depth(self) -> u32 {
        256 / self.bits()
    }

    fn is_integer(self) -> bool {
        matches!(self, Self::Int8 | Self::Int4)
    }
}

const HALF_256: u64 = 0x5C00;
const HALF_16384: u64 = 0x7400;

/// An operand's format, and whether its integers are signed.
#[derive(Clone, Copy)]
pub struct Operand(pub Format, pub bool);

/// Reads the numbers packed in scalars, lowest bits first, as f32 or as 32-bit integers.
pub fn unpack(code: &mut Code, scalars: &[Id], Operand(format, signed): Operand) -> Vec<Id> {
    let mut numbers = Vec::new();
    for &scalar in scalars {
        let width = code.module.scalar(code.module.type_of(scalar)).map_or(32, |(_, width)| width);
        let integer = code.module.int(width);
        let raw = code.convert(Op::Bitcast, integer, scalar);
        let word = code.resize(32, raw);
        for low_bit in (0..width).step_by(format.bits() as usize) {
            let top = code.with(Op::ShiftLeftLogical, word, (32 - format.bits() - low_bit).into());
            numbers.push(widen(code, top, format, signed));
        }
    }
    numbers
}

/// Widens the number in the top bits of a word; the bits below it are arbitrary.
fn widen(code: &mut Code, top: Id, format: Format, signed: bool) -> Id {
    let single = code.module.float(32);
    let masked = |code: &mut Code, mask| code.with(Op::BitwiseAnd, top, mask);
    let as_half = |code: &mut Code, top: Id| {
        let shifted = code.with(Op::ShiftRightLogical, top, 16);
        let (bits, half) = (code.resize(16, shifted), code.module.float(16));
        code.op(Op::Bitcast, half, &[bits])
    };
    // Moves the exponent and mantissa down into an f16's fields; the scale makes up for the bias.
    let small_float = |code: &mut Code, magnitude_mask, shift, scale| {
        let (sign, magnitude) = (masked(code, 0x8000_0000), masked(code, magnitude_mask));
        let magnitude = code.with(Op::ShiftRightLogical, magnitude, shift);
        let bits = code.binary(Op::BitwiseOr, sign, magnitude);
        let half = as_half(code, bits);
        code.with(Op::FMul, half, scale)
    };
    let half = match format {
        Format::Int8 | Format::Int4 => {
            let shift = if signed { Op::ShiftRightArithmetic } else { Op::ShiftRightLogical };
            return code.with(shift, top, (32 - format.bits()).into());
        }
        Format::Bf16 | Format::Tf32 => {
            let bits = masked(code, if format == Format::Bf16 { 0xFFFF_0000 } else { 0xFFFF_E000 });
            return code.op(Op::Bitcast, single, &[bits]);
        }
        Format::F16 => as_half(code, top),
        Format::E5M2 => {
            let bits = masked(code, 0xFF00_0000);
            as_half(code, bits)
        }
        Format::E2M1 => small_float(code, 0x7000_0000, 3, HALF_16384),
        Format::E4M3 => {
            let half = small_float(code, 0x7F00_0000, 1, HALF_256);
            let number = code.op(Op::FConvert, single, &[half]);
            let magnitude = masked(code, 0x7F00_0000);
            let is_nan = code.test(Op::IEqual, magnitude, 0x7F00_0000);
            let nan = code.module.literal(single, f32::NAN.to_bits().into());
            return code.select(is_nan, nan, number);
        }
    };
    code.op(Op::FConvert, single, &[half])
}

/// Rounds the bits of an f32 to nearest even, leaving the low `dropped` bits arbitrary.
pub fn round_off(code: &mut Code, number: Id, dropped: u64) -> Id {
    let word = code.module.int(32);
    let bits = code.op(Op::Bitcast, word, &[number]);
    let kept = code.with(Op::ShiftRightLogical, bits, dropped);
    let odd = code.with(Op::BitwiseAnd, kept, 1);
    let biased = code.with(Op::IAdd, bits, (1 << (dropped - 1)) - 1);
    let rounded = code.binary(Op::IAdd, biased, odd);
    let (is_nan, nan) =
        (code.compare(Op::FUnordNotEqual, number, number), code.module.word(f32::NAN.to_bits()));
    code.select(is_nan, nan, rounded)
}

/// The number format of the C operand or the result.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Accumulator {
    /// f32, or a 32-bit integer.
    Wide,
    Narrow(Format),
}

impl Accumulator {
    /// Decides the format from the component type, and refuses what cannot go with `operands`.
    pub fn of(
        code: &Code,
        ty: Id,
        marked_bf16: bool,
        operands: Format,
        lanes: u32,
    ) -> Result<Self> {
        let scalar = code.module.scalar(code.module.components(ty)?.0)?;
        match (scalar, marked_bf16, operands) {
            ((is_float, 32), false, _) if is_float != operands.is_integer() => Ok(Self::Wide),
            ((true, 16), false, Format::F16) if lanes > 8 => Ok(Self::Narrow(Format::F16)),
            ((false, 16), true, Format::Bf16 | Format::E4M3 | Format::E5M2) if lanes > 8 => {
                Ok(Self::Narrow(Format::Bf16))
            }
            _ => Err(format!("this accumulator type does not go with {operands:?} operands")),
        }
    }

    /// Reads `count` sums.
    pub fn read(self, code: &mut Code, pointer: Id, count: u32) -> Vec<Id> {
        let stored = code.read_all(pointer, count);
        match self {
            Self::Wide => stored,
            Self::Narrow(format) => unpack(code, &stored, Operand(format, false)),
        }
    }

    pub fn write(self, code: &mut Code, pointer: Id, sums: &[Id]) {
        for (index, &sum) in (0..).zip(sums) {
            let stored = match self {
                Self::Wide => sum,
                Self::Narrow(Format::F16) => {
                    let half = code.module.float(16);
                    code.op(Op::FConvert, half, &[sum])
                }
                Self::Narrow(_) => {
                    let rounded = round_off(code, sum, 16);
                    let top = code.with(Op::ShiftRightLogical, rounded, 16);
                    code.resize(16, top)
                }
            };
            let index = code.module.word(index);
            code.write(pointer, index, stored);
        }
    }
}
