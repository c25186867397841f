//! The state of a translation from SPIR-V to [`zelith_lanes`] code. Every value is a list of
//! registers, one for each scalar in it.

use std::collections::HashMap;

use rspirv::spirv::Op;
use zelith_lanes::{Code, Compute, Initial, Instruction, Operation, Register, Widths};

use super::Kernel;
use crate::spirv::binary::literal;
use crate::spirv::module::{Id, Inst, Module};
use crate::spirv::{Result, Signature};

/// The most scalars in one value.
const MAX_PARTS: usize = 1 << 16;

/// One scalar of a type.
#[derive(Clone, Copy)]
pub struct Part {
    pub offset: u32,
    pub bits: u32,
}

impl Part {
    pub fn bytes(self) -> u32 {
        self.bits.div_ceil(8)
    }
}

pub struct Translator<'m> {
    pub module: &'m Module,
    pub code: Code,
    pub local_bytes: usize,
    pub values: HashMap<Id, Vec<Register>>,
    /// Variables whose address is never needed, and so live in registers.
    pub promoted: HashMap<Id, Vec<Register>>,
    /// What the current block last read from or wrote to each of those.
    pub known: HashMap<Id, Vec<Register>>,
    /// Where a phi's or a function's result, or a parameter, is handed over.
    mailboxes: HashMap<Id, Vec<Register>>,
    /// Where each block and function starts. Until the end, jumps and calls hold ids.
    pub starts: HashMap<Id, usize>,
    pub constants: HashMap<u64, Register>,
}

impl<'m> Translator<'m> {
    pub fn translate(module: &'m Module, kernel: &Signature) -> Result<Kernel> {
        let mut this = Self {
            module,
            code: Code { lanes: kernel.lanes() as usize, registers: 1, ..Code::default() },
            local_bytes: 0,
            values: HashMap::new(),
            promoted: HashMap::new(),
            known: HashMap::new(),
            mailboxes: HashMap::new(),
            starts: HashMap::new(),
            constants: HashMap::new(),
        };
        let functions = module.reachable(kernel.function);
        let mut parameters = Vec::new();
        for parameter in &functions[0].parameters {
            parameters.push(this.kernel_parameter(parameter)?);
        }
        functions.iter().try_for_each(|function| this.function(function))?;
        for instruction in &mut this.code.instructions {
            if let Instruction::Jump(target)
            | Instruction::JumpIf(_, target)
            | Instruction::Call(target) = instruction
            {
                *target = *this
                    .starts
                    .get(&(*target as Id))
                    .ok_or_else(|| format!("%{target} has no code"))?;
            }
        }
        Ok(Kernel { code: this.code, parameters, local_bytes: this.local_bytes })
    }

    pub fn parts(&self, ty: Id) -> Result<Vec<Part>> {
        let (inst, mut parts) = (self.module.global(ty)?, Vec::new());
        let members = match inst.op {
            Op::TypeVoid => return Ok(parts),
            Op::TypeBool => return Ok(vec![Part { offset: 0, bits: 1 }]),
            Op::TypePointer => return Ok(vec![Part { offset: 0, bits: 64 }]),
            Op::TypeVector | Op::TypeArray | Op::TypeStruct => self.module.members(ty)?,
            _ => return Ok(vec![Part { offset: 0, bits: self.module.scalar(ty)?.1 }]),
        };
        for (member, start) in members {
            parts.extend(
                self.parts(member)?
                    .into_iter()
                    .map(|part| Part { offset: part.offset + start as u32, ..part }),
            );
            if parts.len() > MAX_PARTS {
                return Err(format!("a value has more than {MAX_PARTS} scalars"));
            }
        }
        Ok(parts)
    }

    /// The width of a type's first scalar.
    pub fn bits(&self, ty: Id) -> Result<u32> {
        let inst = self.module.global(ty)?;
        match inst.op {
            Op::TypeVector => self.bits(inst.args[0]),
            _ => Ok(self.parts(ty)?.first().map_or(64, |part| part.bits)),
        }
    }

    pub fn bits_of(&self, value: Id) -> Result<u32> {
        self.bits(self.module.type_of(value))
    }

    pub fn register(&mut self) -> Register {
        self.code.registers += 1;
        self.code.registers - 1
    }

    pub fn registers(&mut self, ty: Id) -> Result<Vec<Register>> {
        Ok(self.parts(ty)?.iter().map(|_| self.register()).collect())
    }

    pub fn initial(&mut self, initial: Initial) -> Register {
        let register = self.register();
        self.code.initial.push((register, initial));
        register
    }

    pub fn constant(&mut self, bits: u64) -> Register {
        if let Some(&register) = self.constants.get(&bits) {
            return register;
        }
        let register = self.initial(Initial::Constant(bits));
        self.constants.insert(bits, register);
        register
    }

    pub fn mailbox(&mut self, id: Id) -> Result<Vec<Register>> {
        if !self.mailboxes.contains_key(&id) {
            let registers = self.registers(self.module.type_of(id))?;
            self.mailboxes.insert(id, registers);
        }
        Ok(self.mailboxes[&id].clone())
    }

    pub fn value(&mut self, id: Id) -> Result<Vec<Register>> {
        if let Some(registers) = self.values.get(&id) {
            return Ok(registers.clone());
        }
        let inst = self.module.global(id)?;
        let registers = match inst.op {
            Op::Constant => {
                vec![self.constant(literal(&inst.args) & u64::MAX >> (64 - self.bits(inst.ty)?))]
            }
            Op::ConstantTrue => vec![self.constant(1)],
            Op::ConstantFalse | Op::ConstantNull | Op::Undef => {
                vec![self.constant(0); self.parts(inst.ty)?.len()]
            }
            Op::ConstantComposite => self.concatenate(&inst.args)?,
            Op::Variable => vec![self.global_variable(inst)?],
            op => return Err(format!("Op{op:?} is not supported")),
        };
        self.values.insert(id, registers.clone());
        Ok(registers)
    }

    pub fn scalar(&mut self, id: Id) -> Result<Register> {
        self.value(id)?.first().copied().ok_or_else(|| format!("%{id} has no value"))
    }

    pub fn concatenate(&mut self, ids: &[Id]) -> Result<Vec<Register>> {
        Ok(ids.iter().map(|&id| self.value(id)).collect::<Result<Vec<_>>>()?.concat())
    }

    pub fn computation(
        &mut self,
        operation: Operation,
        widths: Widths,
        operands: &[Register],
    ) -> Compute {
        let operands = [0, 1, 2].map(|index| operands.get(index).copied().unwrap_or(0));
        Compute { operation, widths, result: self.register(), operands }
    }

    pub fn compute(
        &mut self,
        operation: Operation,
        widths: Widths,
        operands: &[Register],
    ) -> Register {
        let compute = self.computation(operation, widths, operands);
        self.code.instructions.push(Instruction::Compute(compute));
        compute.result
    }

    /// An instruction whose operands and result are all `bits` wide.
    pub fn op(&mut self, op: Op, bits: u32, operands: &[Register]) -> Result<Register> {
        Ok(self.compute(operation(op, bits)?, Widths { operand: bits, result: bits }, operands))
    }

    pub fn copy(&mut self, to: &[Register], from: &[Register]) -> Result<()> {
        let (operation, widths) =
            (operation(Op::CopyObject, 64)?, Widths { operand: 64, result: 64 });
        let copies = to.iter().zip(from).map(|(&result, &source)| Compute {
            operation,
            widths,
            result,
            operands: [source, 0, 0],
        });
        self.code.instructions.extend(copies.map(Instruction::Compute));
        Ok(())
    }

    /// A copy of registers that will be overwritten.
    pub fn snapshot(&mut self, from: &[Register]) -> Result<Vec<Register>> {
        let to: Vec<Register> = from.iter().map(|_| self.register()).collect();
        self.copy(&to, from).map(|()| to)
    }

    /// Translates an instruction that is not control flow, and gives its result.
    pub fn instruction(&mut self, inst: &Inst) -> Result<Vec<Register>> {
        if let Some(result) = self.memory_instruction(inst)? {
            return Ok(result);
        }
        self.group_instruction(inst)?.map_or_else(|| self.arithmetic(inst), Ok)
    }
}

pub fn operation(op: Op, bits: u32) -> Result<Operation> {
    Operation::of(op, bits).ok_or_else(|| "it is not supported".into())
}
