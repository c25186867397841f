//! Splits a module's words into instructions. `rspirv` cannot, because it refuses operand bits that
//! Intel's extensions add.

use std::collections::HashMap;
use std::sync::LazyLock;

use rspirv::grammar::{INSTRUCTION_TABLE, OperandKind, OperandQuantifier};
use rspirv::spirv::{MAGIC_NUMBER, Op};

use super::Result;

/// The universal limit of the SPIR-V specification.
pub const MAX_ID_BOUND: u32 = 4_194_303;

pub struct Binary<'a> {
    pub version: u32,
    /// Every id is below it.
    pub bound: u32,
    pub instructions: Vec<Instruction<'a>>,
}

impl<'a> Binary<'a> {
    pub fn split(words: &'a [u32]) -> Result<Self> {
        let &[MAGIC_NUMBER, version, _, bound @ 1..=MAX_ID_BOUND, _, ref rest @ ..] = words else {
            return Err("the input does not start with a SPIR-V header".into());
        };
        let (mut rest, mut instructions) = (rest, Vec::new());
        while let Some(&first) = rest.first() {
            let length = (first >> 16) as usize;
            let operands = rest.get(1..length).ok_or("the module ends inside an instruction")?;
            instructions.push(parse_instruction(first & 0xFFFF, operands, bound)?);
            rest = &rest[length..];
        }
        Ok(Self { version, bound, instructions })
    }
}

/// One instruction. Its type and id are 0 where it has none.
#[derive(Clone, Copy, Debug)]
pub struct Instruction<'a> {
    pub op: Op,
    pub ty: u32,
    pub id: u32,
    pub operands: &'a [u32],
}

impl<'a> Instruction<'a> {
    pub fn operand(&self, index: usize) -> Result<u32> {
        self.operands
            .get(index)
            .copied()
            .ok_or_else(|| format!("Op{:?} has too few operands", self.op))
    }

    pub fn operands_from(&self, index: usize) -> &'a [u32] {
        self.operands.get(index..).unwrap_or_default()
    }
}

struct Syntax {
    op: Op,
    has_type: bool,
    has_result: bool,
    least_words: usize,
}

static SYNTAX: LazyLock<HashMap<u32, Syntax>> = LazyLock::new(|| {
    let describe = |entry: &rspirv::grammar::Instruction| {
        let has = |kind| entry.operands.iter().any(|operand| operand.kind == kind);
        let required =
            entry.operands.iter().filter(|operand| operand.quantifier == OperandQuantifier::One);
        let syntax = Syntax {
            op: entry.opcode,
            has_type: has(OperandKind::IdResultType),
            has_result: has(OperandKind::IdResult),
            least_words: required.count(),
        };
        (entry.opcode as u32, syntax)
    };
    INSTRUCTION_TABLE.iter().map(describe).collect()
});

/// The string that starts at `words[0]`.
pub fn string(words: &[u32]) -> String {
    let bytes: Vec<u8> =
        words.iter().flat_map(|word| word.to_le_bytes()).take_while(|&byte| byte != 0).collect();
    String::from_utf8_lossy(&bytes).into_owned()
}

/// A number of one or two words, low word first.
pub fn literal(words: &[u32]) -> u64 {
    words.iter().rev().fold(0, |high, &word| high << 32 | u64::from(word))
}

fn parse_instruction(opcode: u32, operands: &[u32], bound: u32) -> Result<Instruction<'_>> {
    let syntax = SYNTAX
        .get(&opcode)
        .ok_or_else(|| format!("opcode {opcode} is not a SPIR-V instruction"))?;
    if operands.len() < syntax.least_words {
        return Err(format!("Op{:?} has too few operands", syntax.op));
    }
    let mut rest = operands;
    let mut take_id = |present: bool| match rest.split_first().filter(|_| present) {
        None => Ok(0),
        Some((&id, tail)) if (1..bound).contains(&id) => {
            rest = tail;
            Ok(id)
        }
        Some((id, _)) => Err(format!("id {id} is outside the module's bound")),
    };
    let (ty, id) = (take_id(syntax.has_type)?, take_id(syntax.has_result)?);
    Ok(Instruction { op: syntax.op, ty, id, operands: rest })
}
