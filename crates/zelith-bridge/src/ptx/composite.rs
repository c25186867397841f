//! Building vectors, arrays and structures, and taking them apart. Little of it emits code.

use super::Result;
use super::body::{Body, Translated};
use super::code::{Code, Value};
use super::module::Instruction;
use super::types::Scalar::{Bool, I32};
use super::types::{FRAGMENT_LENGTH, Kind};
use rspirv::spirv::Op;
use std::ops::Range;

impl Code {
    /// The lane that `index` names at run time.
    pub fn pick(&self, lanes: &[Value], index: Value) -> Value {
        let index = self.resize(index, I32, false);
        match self.known(index, false) {
            Some(known) => lanes[known as usize % lanes.len()],
            None => (1..lanes.len()).fold(lanes[0], |picked, i| {
                self.select(op!(self, Bool, "setp.eq.u32", index, i), lanes[i], picked)
            }),
        }
    }
}

impl Body<'_> {
    pub fn composite(&mut self, instruction: &Instruction<'_>) -> Translated {
        let (code, types) = (self.code, &self.module.types);
        Ok(Some(match instruction.op {
            Op::ConstantNull | Op::Undef => {
                let units = types.units(instruction.ty)?;
                let lanes = units
                    .iter()
                    .flat_map(|unit| vec![unit.lane; unit.ty.bytes() / unit.lane.bytes()]);
                lanes.map(|lane| code.constant(lane, 0)).collect()
            }
            Op::CopyObject | Op::ExpectKHR | Op::ArithmeticFenceEXT => {
                self.symbolic(instruction.operand(0)?)?
            }
            Op::CompositeConstruct | Op::ConstantComposite | Op::SpecConstantComposite => {
                let parts = instruction
                    .operands
                    .iter()
                    .map(|&id| self.scalars(id))
                    .collect::<Result<Vec<_>>>()?;
                match types.get(instruction.ty)?.kind {
                    Kind::Matrix { .. } => parts.concat().repeat(FRAGMENT_LENGTH),
                    _ => parts.concat(),
                }
            }
            Op::CompositeExtract => {
                let range =
                    self.scalars_at(instruction.operand(0)?, instruction.operands_from(1))?;
                self.operand(instruction, 0)?.drain(range).collect()
            }
            Op::CompositeInsert => {
                let range =
                    self.scalars_at(instruction.operand(1)?, instruction.operands_from(2))?;
                let mut whole = self.operand(instruction, 1)?;
                whole.splice(range, self.operand(instruction, 0)?);
                whole
            }
            Op::VectorShuffle => {
                let lanes = [self.operand(instruction, 0)?, self.operand(instruction, 1)?].concat();
                let undefined = code.constant(self.result_scalar(instruction)?, 0);
                instruction
                    .operands_from(2)
                    .iter()
                    .map(|&i| lanes.get(i as usize).copied().unwrap_or(undefined))
                    .collect()
            }
            Op::VectorExtractDynamic => {
                vec![
                    code.pick(&self.operand(instruction, 0)?, self.scalar_operand(instruction, 1)?),
                ]
            }
            Op::VectorInsertDynamic => {
                let new = self.scalar_operand(instruction, 1)?;
                let index = code.resize(self.scalar_operand(instruction, 2)?, I32, false);
                let lanes = self.operand(instruction, 0)?.into_iter().enumerate();
                lanes
                    .map(|(i, old)| code.select(op!(code, Bool, "setp.eq.u32", index, i), new, old))
                    .collect()
            }
            Op::Select => return self.select(instruction),
            _ => return Ok(None),
        }))
    }

    /// With one condition for the whole value, packed lanes are chosen a word at a time.
    fn select(&mut self, instruction: &Instruction<'_>) -> Translated {
        let code = self.code;
        let &[condition] = self.operand(instruction, 0)?.as_slice() else {
            return self
                .lanewise(instruction, |[condition, yes, no]| code.select(condition, yes, no));
        };
        let units = self.module.types.units(instruction.ty)?;
        let yes = code.pack(&units, &self.operand(instruction, 1)?);
        let no = code.pack(&units, &self.operand(instruction, 2)?);
        let chosen: Vec<Value> =
            yes.into_iter().zip(no).map(|(yes, no)| code.select(condition, yes, no)).collect();
        Ok(Some(code.unpack(&units, &chosen)))
    }

    /// Which scalars of the value `id` lie at this path.
    fn scalars_at(&self, id: u32, path: &[u32]) -> Result<Range<usize>> {
        let types = &self.module.types;
        let (mut ty, mut start) = (self.module.type_of(id)?, 0);
        for &index in path {
            let member = types.member(ty, index as usize)?;
            if member.first_scalar + types.get(member.ty)?.scalars > types.get(ty)?.scalars {
                return Err(format!("index {index} is out of range"));
            }
            (ty, start) = (member.ty, start + member.first_scalar);
        }
        Ok(start..start + types.get(ty)?.scalars)
    }
}
