//! `dpas` and `dpasw`: `result = addend + left · right`.

use super::operand::register_offset;
use super::pipe::Pipe;
use super::syntax::{Syntax, count, split, unreadable};
use super::{Operation, Type, file};
use crate::gpu::Generation;
use crate::{Gpu, Step};

/// Offsets are those of registers. `left` is row-major. In `right`, each lane's word holds
/// consecutive elements of its column, and eight registers hold the whole depth.
pub struct Dpas {
    pub rows: usize,
    pub result: (usize, Type),
    pub addend: Option<(usize, Type)>,
    pub left: (usize, Precision),
    pub right: (usize, Precision),
    /// `dpasw`: each thread of a fused pair brings half of the left operand's rows.
    pub is_shared: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Precision {
    F16,
    Bf16,
    Tf32,
    Integer { bits: u32, is_signed: bool },
}

impl Precision {
    fn parse(text: &str) -> Step<Self> {
        Ok(match text {
            "hf" => Self::F16,
            "bf" => Self::Bf16,
            "tf32" => Self::Tf32,
            "b" | "ub" => Self::Integer { bits: 8, is_signed: text == "b" },
            "s4" | "u4" => Self::Integer { bits: 4, is_signed: text == "s4" },
            _ => return Err(unreadable(text)),
        })
    }

    pub fn bits(self) -> u32 {
        match self {
            Self::F16 | Self::Bf16 => 16,
            Self::Tf32 => 32,
            Self::Integer { bits, .. } => bits,
        }
    }
}

pub fn decode(syntax: &Syntax, gpu: &Gpu) -> Step<Operation> {
    let is_shared = syntax.opcode == "dpasw";
    if !gpu.has_matrix_engines {
        return Err(format!("{} has no matrix engines", gpu.name));
    }
    let sums = |index| -> Step<Option<(usize, Type)>> {
        match split(syntax.operand(index)?, ":")? {
            ("null", _) => Ok(None),
            (register, ty) => Ok(Some((register_offset(register, 4, gpu)?, Type::parse(ty)?))),
        }
    };
    let factor = |index| -> Step<(usize, Precision)> {
        let (register, precision) = split(syntax.operand(index)?, ":")?;
        let precision = Precision::parse(precision)?;
        let (whole, element) = register.split_once('.').unwrap_or((register, "0"));
        let within = count(element)? * precision.bits() as usize / 8;
        Ok((register_offset(whole, 0, gpu)? + within, precision))
    };
    let dpas = Dpas {
        rows: count(syntax.suffix.strip_prefix("8x").ok_or_else(|| unreadable(syntax.suffix))?)?,
        result: sums(0)?.ok_or("its result goes nowhere")?,
        addend: sums(1)?,
        right: factor(2)?,
        left: factor(3)?,
        is_shared,
    };
    if dpas.left.1.bits() != dpas.right.1.bits() {
        return Err("operands of two widths are not modelled".into());
    }
    if dpas.addend.iter().chain([&dpas.result]).any(|(_, ty)| !(2..=4).contains(&ty.size())) {
        return Err("its sums must have 16 or 32 bits".into());
    }
    let starts =
        [dpas.result.0, dpas.addend.map_or(0, |addend| addend.0), dpas.left.0, dpas.right.0];
    if syntax.lanes.count * 4 != gpu.register_bytes()
        || starts.iter().any(|&start| start >= file::GENERAL_BYTES)
    {
        return Err("its operands are not whole general registers".into());
    }

    // On Arc A the compiler starts a chain with a dummy that squares a register (Intel's workaround
    // 18023229625). Its destination is live, but the next `dpas` reads that before the dummy writes.
    let is_dummy = gpu.generation == Generation::XeHpg
        && syntax.has_option("Atomic")
        && dpas.addend.is_none()
        && dpas.left.0 == dpas.right.0;
    Ok(if is_dummy { Operation::Nothing(Pipe::Matrix) } else { Operation::Dpas(dpas) })
}
