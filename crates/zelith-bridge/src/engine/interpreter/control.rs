//! Functions, blocks and branches.

use std::collections::{HashMap, HashSet};

use rspirv::spirv::{Op, Scope};
use zelith_lanes::Instruction;

use super::translator::Translator;
use crate::spirv::Result;
use crate::spirv::binary::literal;
use crate::spirv::module::{Function, Id, Inst};

/// For each block, the phis that it feeds, and with what.
fn phi_inputs(function: &Function) -> HashMap<Id, Vec<(Id, Id)>> {
    let mut inputs: HashMap<Id, Vec<_>> = HashMap::new();
    for phi in function.body.iter().filter(|inst| inst.op == Op::Phi) {
        phi.args
            .as_chunks()
            .0
            .iter()
            .for_each(|&[value, block]| inputs.entry(block).or_default().push((phi.id, value)));
    }
    inputs
}

/// Every word that may be an id used other than as the address of a load or store.
fn escaping(function: &Function) -> HashSet<Id> {
    let uses = function.body.iter().flat_map(|inst| match inst.op {
        Op::Load | Op::Variable | Op::CompositeExtract => &[],
        Op::Store => &inst.args[1..2],
        _ => &inst.args[..],
    });
    uses.copied().collect()
}

impl Translator<'_> {
    pub fn function(&mut self, function: &Function) -> Result<()> {
        self.starts.insert(function.header.id, self.code.instructions.len());
        for parameter in &function.parameters {
            let registers = self.mailbox(parameter.id)?;
            self.values.insert(parameter.id, registers);
        }
        let (phi_inputs, escaping, mut block) = (phi_inputs(function), escaping(function), 0);
        for inst in &function.body {
            if matches!(inst.op, Op::Branch | Op::BranchConditional | Op::Switch) {
                for &(phi, value) in phi_inputs.get(&block).into_iter().flatten() {
                    self.send(phi, value)?;
                }
            }
            let outcome = match inst.op {
                Op::Label => {
                    block = inst.id;
                    self.known.clear();
                    self.starts.insert(block, self.code.instructions.len());
                    continue;
                }
                Op::Variable => self.private_variable(inst, escaping.contains(&inst.id)),
                _ => self.statement(function, inst),
            };
            outcome.map_err(|why| format!("Op{:?}: {why}", inst.op))?;
        }
        Ok(())
    }

    fn send(&mut self, mailbox: Id, value: Id) -> Result<()> {
        let (to, from) = (self.mailbox(mailbox)?, self.value(value)?);
        self.copy(&to, &from)
    }

    fn receive(&mut self, mailbox: Id, result: Id) -> Result<()> {
        let registers = self.mailbox(mailbox)?;
        let registers = self.snapshot(&registers)?;
        self.values.insert(result, registers);
        Ok(())
    }

    fn statement(&mut self, function: &Function, inst: &Inst) -> Result<()> {
        let args = &inst.args;
        let last = match inst.op {
            Op::Branch => Instruction::Jump(args[0] as usize),
            Op::BranchConditional => {
                let condition = self.scalar(args[0])?;
                self.code.instructions.push(Instruction::JumpIf(condition, args[1] as usize));
                Instruction::Jump(args[2] as usize)
            }
            Op::Switch => {
                let (selector, bits) = (self.scalar(args[0])?, self.bits_of(args[0])?);
                for (target, words) in
                    args[2..].chunks(bits.div_ceil(32) as usize + 1).filter_map(<[u32]>::split_last)
                {
                    let case = self.constant(literal(words));
                    let is_taken = self.op(Op::IEqual, bits, &[selector, case])?;
                    self.code.instructions.push(Instruction::JumpIf(is_taken, *target as usize));
                }
                Instruction::Jump(args[1] as usize)
            }
            Op::ReturnValue => {
                self.send(function.header.id, args[0]).map(|()| Instruction::Return)?
            }
            Op::Return | Op::Unreachable => Instruction::Return,
            Op::Phi => return self.receive(inst.id, inst.id),
            Op::FunctionCall => {
                let callee =
                    self.module.functions.iter().find(|function| function.header.id == args[0]);
                let callee = callee
                    .filter(|callee| callee.body.len() > 1)
                    .ok_or("the function is not in the module")?;
                callee
                    .parameters
                    .iter()
                    .zip(&args[1..])
                    .try_for_each(|(parameter, &value)| self.send(parameter.id, value))?;
                self.code.instructions.push(Instruction::Call(args[0] as usize));
                return self.receive(args[0], inst.id);
            }
            // The lanes of a sub-group run in lockstep.
            Op::ControlBarrier if self.module.constant(args[0])? == Scope::Subgroup as u32 => {
                return Ok(());
            }
            Op::ControlBarrier => Instruction::Barrier,
            Op::MemoryBarrier
            | Op::LoopMerge
            | Op::SelectionMerge
            | Op::LifetimeStart
            | Op::LifetimeStop
            | Op::AssumeTrueKHR
            | Op::Nop
            | Op::FunctionEnd => return Ok(()),
            _ => {
                let result = self.instruction(inst)?;
                self.values.insert(inst.id, result);
                return Ok(());
            }
        };
        self.code.instructions.push(last);
        Ok(())
    }
}
