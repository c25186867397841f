//! Blocks, branches and phis.

use super::Result;
use super::body::Body;
use super::code::Value;
use super::module::{Block, Function, Instruction, literal};
use super::types::Scalar;
use rspirv::spirv::{LoopControl, Op};
use std::collections::HashMap;

/// One copy of a function's blocks.
struct Frame<'a> {
    blocks: HashMap<u32, (&'a Block<'a>, String)>,
    /// The registers in which each phi, and the function's result, are handed over.
    meeting_points: HashMap<u32, Vec<Value>>,
    exit: String,
}

/// No instruction has this id.
const RESULT: u32 = 0;

impl<'a> Body<'a> {
    /// Emits the blocks of `function`, whose parameters are defined, and returns its result.
    pub fn blocks(&mut self, function: &'a Function<'a>) -> Result<Vec<Value>> {
        let code = self.code;
        let blocks =
            function.blocks.iter().map(|block| (block.label, (block, code.name()))).collect();
        let mut frame = Frame { blocks, meeting_points: HashMap::new(), exit: code.name() };
        for block in &function.blocks {
            code.place(&frame.blocks[&block.label].1);
            if block.instructions.iter().any(forbids_unrolling) {
                emit!(code, ".pragma \"nounroll\"");
            }
            for instruction in &block.instructions {
                match instruction.op {
                    Op::Phi => {
                        let scalars = self.receive(&mut frame, instruction.id, instruction.ty)?;
                        self.define(instruction.id, scalars)?;
                    }
                    Op::Branch => {
                        self.jump(&mut frame, block.label, instruction.operand(0)?, None)?
                    }
                    Op::BranchConditional => {
                        let condition = self.scalar_operand(instruction, 0)?;
                        self.jump(
                            &mut frame,
                            block.label,
                            instruction.operand(1)?,
                            Some(condition),
                        )?;
                        self.jump(&mut frame, block.label, instruction.operand(2)?, None)?;
                    }
                    Op::Switch => self.switch(&mut frame, block.label, instruction)?,
                    // Handing it over directly keeps what is known about it.
                    Op::ReturnValue if function.blocks.len() == 1 => {
                        return self.symbolic(instruction.operand(0)?);
                    }
                    Op::ReturnValue => {
                        self.send(
                            &mut frame,
                            &[(RESULT, function.result_type, instruction.operand(0)?)],
                        )?;
                        emit!(code, "bra {}", frame.exit);
                    }
                    Op::Return | Op::Unreachable => emit!(code, "bra {}", frame.exit),
                    Op::LoopMerge
                    | Op::SelectionMerge
                    | Op::LifetimeStart
                    | Op::LifetimeStop
                    | Op::AssumeTrueKHR => {}
                    _ => {
                        let scalars = self.evaluate(instruction)?;
                        self.define(instruction.id, scalars)?;
                    }
                }
            }
        }
        code.place(&frame.exit);
        self.receive(&mut frame, RESULT, function.result_type)
    }

    fn switch(
        &mut self,
        frame: &mut Frame<'a>,
        from: u32,
        instruction: &Instruction<'_>,
    ) -> Result<()> {
        let selector = self.scalar_operand(instruction, 0)?;
        let (wide, words) = (self.code.widen(selector, false), selector.ty.bytes().div_ceil(4));
        let ty = wide.ty.register();
        for case in instruction.operands_from(2).chunks_exact(words + 1) {
            let wanted = self.code.constant(wide.ty, literal(&case[..words]) & selector.ty.mask());
            let matches = op!(self.code, Scalar::Bool, "setp.eq.{ty}", wide, wanted);
            self.jump(frame, from, case[words], Some(matches))?;
        }
        self.jump(frame, from, instruction.operand(1)?, None)
    }

    fn jump(
        &mut self,
        frame: &mut Frame<'a>,
        from: u32,
        to: u32,
        condition: Option<Value>,
    ) -> Result<()> {
        let code = self.code;
        let (target, label) =
            frame.blocks.get(&to).cloned().ok_or_else(|| format!("%{to} is not a block"))?;
        let incoming = |phi: &Instruction<'_>| {
            let pair = phi.operands.chunks_exact(2).find(|pair| pair[1] == from);
            Ok((phi.id, phi.ty, pair.ok_or("OpPhi has no value for one of its predecessors")?[0]))
        };
        let phis = target.instructions.iter().take_while(|instruction| instruction.op == Op::Phi);
        let moves = phis.map(incoming).collect::<Result<Vec<_>>>()?;
        match condition {
            Some(condition) if moves.is_empty() => emit!(code, "@{condition} bra {label}"),
            _ => {
                let not_taken = code.name();
                if let Some(condition) = condition {
                    emit!(code, "@!{condition} bra {not_taken}");
                }
                self.send(frame, &moves)?;
                emit!(code, "bra {label}");
                code.place(&not_taken);
            }
        }
        Ok(())
    }

    fn meeting_point(&self, frame: &mut Frame<'a>, id: u32, ty: u32) -> Result<Vec<Value>> {
        let units = self.module.types.units(ty)?;
        Ok(frame.meeting_points.entry(id).or_insert_with(|| self.cells(id, &units)).clone())
    }

    /// Performs `(meeting point, type, value)` moves. A phi copies its meeting point on arrival, so no move can
    /// overwrite the source of another.
    fn send(&mut self, frame: &mut Frame<'a>, moves: &[(u32, u32, u32)]) -> Result<()> {
        for &(id, ty, value) in moves {
            let stored = self.code.pack(&self.module.types.units(ty)?, &self.scalars(value)?);
            for (cell, source) in self.meeting_point(frame, id, ty)?.into_iter().zip(stored) {
                self.assign_cell(id, cell, source);
            }
        }
        Ok(())
    }

    fn receive(&mut self, frame: &mut Frame<'a>, id: u32, ty: u32) -> Result<Vec<Value>> {
        let stored: Vec<Value> =
            self.meeting_point(frame, id, ty)?.iter().map(|&cell| self.code.copy(cell)).collect();
        Ok(self.code.unpack(&self.module.types.units(ty)?, &stored))
    }
}

fn forbids_unrolling(instruction: &Instruction<'_>) -> bool {
    instruction.op == Op::LoopMerge
        && instruction
            .operand(2)
            .is_ok_and(|control| control & LoopControl::DONT_UNROLL.bits() != 0)
}
