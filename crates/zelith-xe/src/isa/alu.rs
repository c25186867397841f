//! Instructions that compute lane by lane.

use super::syntax::{Syntax, integer, unreadable};
use super::{Operand, Place, Type, file};
use crate::gpu::Generation;
use crate::{Gpu, Step};

pub struct Alu {
    pub opcode: Opcode,
    pub destination: Operand,
    pub sources: Vec<Operand>,
    pub saturate: bool,
    /// What sets the flag, and the flag's first bit.
    pub condition: Option<(Condition, u32)>,
    /// Some source is a float. Otherwise it computes on 64-bit integers.
    pub is_float: bool,
    /// The destination was written as a float, even if it only gets copied bits.
    pub has_float_result: bool,
    /// Some source is a `uq`, whose top bit is no sign.
    pub is_unsigned_64: bool,
    /// The accumulator's channel that goes with the destination's first lane.
    pub accumulator_channel: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Opcode {
    Move,
    /// The predicate chooses between the sources.
    Select,
    Minimum,
    Maximum,
    /// The third source's relation to zero chooses between the others.
    SelectIf(Comparison),
    Compare(Comparison),
    Add,
    Add3,
    AddWithCarry,
    SubtractWithBorrow,
    Average,
    Multiply,
    /// The first source plus the product of the others.
    MultiplyAdd,
    /// `mach`: the high half of a product that a `mul` into the accumulator began.
    MultiplyHigh,
    /// `macl`: its low half.
    MultiplyLow,
    DotProduct4,
    And,
    Or,
    Xor,
    Not,
    /// Any function of three bits, as a truth table.
    Boolean(u8),
    ShiftLeft,
    ShiftRight,
    ShiftRightSigned,
    RotateLeft,
    RotateRight,
    CountBits,
    LeadingZeros,
    FirstBitFromHigh,
    FirstBitFromLow,
    ReverseBits,
    ExtractField,
    FieldMask,
    InsertField,
    Floor,
    Ceiling,
    Truncate,
    RoundToEven,
    Fraction,
    Math(Math),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Math {
    Reciprocal,
    Exp2,
    Log2,
    SquareRoot,
    ReciprocalSquareRoot,
    Sine,
    Cosine,
    /// `invm` and `rsqtm`: the first steps of a correctly rounded division and square root.
    StartDivision,
    StartSquareRoot,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Comparison {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Condition {
    /// The result's relation to zero.
    Result(Comparison),
    Overflow,
    /// The instruction's own finding: a comparison, or that a division needs no more steps.
    Own,
}

impl Comparison {
    fn parse(text: &str) -> Step<Self> {
        Ok(match text {
            "eq" | "ze" => Self::Equal,
            "ne" | "nz" => Self::NotEqual,
            "lt" => Self::Less,
            "le" => Self::LessOrEqual,
            "gt" => Self::Greater,
            "ge" => Self::GreaterOrEqual,
            _ => return Err(unreadable(text)),
        })
    }

    pub fn holds<T: PartialOrd>(self, left: T, right: T) -> bool {
        match self {
            Self::Equal => left == right,
            Self::NotEqual => left != right,
            Self::Less => left < right,
            Self::LessOrEqual => left <= right,
            Self::Greater => left > right,
            Self::GreaterOrEqual => left >= right,
        }
    }
}

pub fn decode(syntax: &Syntax, gpu: &Gpu) -> Step<Alu> {
    let (opcode, source_count) = opcode(syntax, gpu)?;
    let parse = |text| Operand::parse(text, syntax.lanes.count, gpu, false);
    let parse_source = |index| {
        Operand::parse(syntax.operand(index)?, syntax.lanes.count, gpu, syntax.opcode == "movi")
    };
    let saturate = syntax.operand(0)?.starts_with("(sat)");
    let mut destination = parse(syntax.operand(0)?.trim_start_matches("(sat)"))?;
    let mut sources: Vec<Operand> = (1..=source_count).map(parse_source).collect::<Step<_>>()?;

    let condition = match (opcode, syntax.condition) {
        (Opcode::Minimum | Opcode::Maximum | Opcode::SelectIf(_), _) | (_, None) => None,
        (Opcode::Compare(_), Some((_, flag))) | (_, Some(("eo", flag))) => {
            Some((Condition::Own, flag))
        }
        (_, Some(("ov", flag))) => Some((Condition::Overflow, flag)),
        (_, Some((name, flag))) => Some((Condition::Result(Comparison::parse(name)?), flag)),
    };

    let has_float_result = destination.ty.is_float();
    // The compiler moves any bits as floats, and they must arrive unchanged.
    let is_copy = matches!(opcode, Opcode::Move | Opcode::Select)
        && !saturate
        && condition.is_none()
        && sources.iter().all(|source| source.ty == destination.ty && !source.has_modifier());
    if is_copy {
        sources.iter_mut().for_each(|source| source.ty = source.ty.as_bits());
    }
    if is_copy || matches!(opcode, Opcode::Compare(_)) {
        destination.ty = destination.ty.as_bits();
    }

    let start = match destination.place {
        Place::Strided { start, .. } | Place::Null(start) => start,
        _ => 0,
    };
    let in_accumulator = start.checked_sub(file::ACCUMULATORS);
    Ok(Alu {
        opcode,
        saturate,
        condition,
        has_float_result,
        is_float: sources.iter().any(|source| source.ty.is_float()),
        is_unsigned_64: sources.iter().any(|source| source.ty == Type::U64),
        accumulator_channel: in_accumulator.unwrap_or(start % gpu.register_bytes()) / 4,
        destination,
        sources,
    })
}

/// The operation, and how many sources it reads.
fn opcode(syntax: &Syntax, gpu: &Gpu) -> Step<(Opcode, usize)> {
    use Opcode::*;
    let comparison = || Comparison::parse(syntax.condition.map_or("", |(name, _)| name));
    Ok(match syntax.opcode {
        "mov" | "movi" => (Move, 1),
        "sel" if syntax.condition.is_none() => (Select, 2),
        "sel" if matches!(comparison()?, Comparison::Less | Comparison::LessOrEqual) => {
            (Minimum, 2)
        }
        "sel" => (Maximum, 2),
        "csel" => (SelectIf(comparison()?), 3),
        "cmp" => (Compare(comparison()?), 2),
        "add" => (Add, 2),
        "add3" => (Add3, 3),
        "addc" => (AddWithCarry, 2),
        "subb" => (SubtractWithBorrow, 2),
        "avg" => (Average, 2),
        "mul" => (Multiply, 2),
        "mad" | "madm" => (MultiplyAdd, 3),
        // Before `macl` existed, this was its spelling.
        "mach" if gpu.generation == Generation::XeHpg && !syntax.has_option("AccWrEn") => {
            (MultiplyLow, 2)
        }
        "mach" => (MultiplyHigh, 2),
        "macl" => (MultiplyLow, 2),
        "dp4a" => (DotProduct4, 3),
        "and" => (And, 2),
        "or" => (Or, 2),
        "xor" => (Xor, 2),
        "not" => (Not, 1),
        "bfn" => (Boolean(integer(syntax.suffix)? as u8), 3),
        "shl" => (ShiftLeft, 2),
        "shr" => (ShiftRight, 2),
        "asr" => (ShiftRightSigned, 2),
        "rol" => (RotateLeft, 2),
        "ror" => (RotateRight, 2),
        "cbit" => (CountBits, 1),
        "lzd" => (LeadingZeros, 1),
        "fbh" => (FirstBitFromHigh, 1),
        "fbl" => (FirstBitFromLow, 1),
        "bfrev" => (ReverseBits, 1),
        "bfe" => (ExtractField, 3),
        "bfi1" => (FieldMask, 2),
        "bfi2" => (InsertField, 3),
        "rndd" => (Floor, 1),
        "rndu" => (Ceiling, 1),
        "rndz" => (Truncate, 1),
        "rnde" => (RoundToEven, 1),
        "frc" => (Fraction, 1),
        "math" => {
            let function = math(syntax.suffix)?;
            (Math(function), if function == self::Math::StartDivision { 2 } else { 1 })
        }
        other => return Err(unreadable(other)),
    })
}

fn math(name: &str) -> Step<Math> {
    Ok(match name {
        "inv" => Math::Reciprocal,
        "exp" => Math::Exp2,
        "log" => Math::Log2,
        "sqt" => Math::SquareRoot,
        "rsqt" => Math::ReciprocalSquareRoot,
        "sin" => Math::Sine,
        "cos" => Math::Cosine,
        "invm" => Math::StartDivision,
        "rsqtm" => Math::StartSquareRoot,
        _ => return Err(unreadable(name)),
    })
}
