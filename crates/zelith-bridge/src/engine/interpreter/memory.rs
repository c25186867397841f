//! Variables, addresses, loads, stores and atomics. A pointer of any storage class is a host address.

use std::collections::HashMap;

use rspirv::spirv::{BuiltIn, Decoration, Op, OpenclStd100Op, StorageClass};
use zelith_lanes::{ALIGNMENT, Access, Initial, Instruction, Operation, Register, Widths};

use super::translator::{Part, Translator, operation};
use crate::spirv::Result;
use crate::spirv::module::{Id, Inst};
use crate::spirv::placement::reserve;

impl Translator<'_> {
    fn pointee(&self, pointer: Id) -> Result<Id> {
        self.module
            .pointer(self.module.type_of(pointer))
            .map(|(_, pointee)| pointee)
            .ok_or_else(|| "expected a pointer".into())
    }

    fn allocate_private(&mut self, ty: Id) -> Result<Register> {
        let (size, alignment) = self.module.layout(ty, 0)?;
        let offset = reserve(&mut self.code.private_bytes, size as usize, alignment as usize);
        Ok(self.initial(Initial::Private(offset)))
    }

    /// Gives the scalars that the launch is to supply for a parameter of the kernel.
    pub fn kernel_parameter(&mut self, parameter: &Inst) -> Result<Vec<(Part, Register)>> {
        let (mut ty, mut registers) = (parameter.ty, self.mailbox(parameter.id)?);
        // A structure by value arrives as a pointer to a private copy.
        if let Some((StorageClass::Function, pointee)) = self.module.pointer(ty) {
            let copy = self.allocate_private(pointee)?;
            self.copy(&registers, &[copy])?;
            (ty, registers) = (pointee, self.registers(pointee)?);
            self.store(copy, &self.parts(ty)?, &registers);
        }
        Ok(self.parts(ty)?.into_iter().zip(registers).collect())
    }

    pub fn global_variable(&mut self, variable: &Inst) -> Result<Register> {
        match self.module.pointer(variable.ty) {
            Some((StorageClass::Workgroup, pointee)) => {
                let offset = reserve(
                    &mut self.local_bytes,
                    self.module.size_of(pointee)? as usize,
                    ALIGNMENT,
                );
                Ok(self.initial(Initial::Local(offset)))
            }
            Some((StorageClass::UniformConstant, pointee)) if variable.args.len() > 1 => {
                let registers = self.value(variable.args[1])?;
                let bits: HashMap<Register, u64> =
                    self.constants.iter().map(|(&bits, &register)| (register, bits)).collect();
                let start = self.code.tables.len();
                self.code.tables.resize(start + self.module.size_of(pointee)? as usize, 0);
                for (part, register) in self.parts(pointee)?.into_iter().zip(registers) {
                    let (bytes, size) = (
                        bits.get(&register).ok_or("a table holds an address")?.to_le_bytes(),
                        part.bytes() as usize,
                    );
                    self.code.tables[start + part.offset as usize..][..size]
                        .copy_from_slice(&bytes[..size]);
                }
                Ok(self.initial(Initial::Table(start)))
            }
            other => Err(format!(
                "the address of a variable in {:?} storage is not supported",
                other.map(|(storage, _)| storage)
            )),
        }
    }

    pub fn private_variable(&mut self, variable: &Inst, escapes: bool) -> Result<()> {
        let ty = self.pointee(variable.id)?;
        if escapes {
            let address = self.allocate_private(ty)?;
            self.values.insert(variable.id, vec![address]);
        } else {
            let registers = self.registers(ty)?;
            self.promoted.insert(variable.id, registers);
        }
        variable.args.get(1).map_or(Ok(()), |&initializer| self.write(variable.id, initializer))
    }

    pub fn built_in(&mut self, variable: BuiltIn, axis: usize) -> Register {
        let is_it = |(_, initial): &&(Register, Initial)| matches!(*initial, Initial::BuiltIn(found, at) if (found, at) == (variable, axis));
        let known = self.code.initial.iter().find(is_it).map(|&(register, _)| register);
        known.unwrap_or_else(|| self.initial(Initial::BuiltIn(variable, axis)))
    }

    pub fn load(&mut self, pointer: Register, parts: &[Part]) -> Vec<Register> {
        let load = |part: &Part| {
            let value = self.register();
            self.code.instructions.push(Instruction::Load(Access {
                pointer,
                offset: part.offset,
                bytes: part.bytes(),
                value,
            }));
            value
        };
        parts.iter().map(load).collect()
    }

    pub fn store(&mut self, pointer: Register, parts: &[Part], values: &[Register]) {
        let accesses = parts.iter().zip(values).map(|(part, &value)| Access {
            pointer,
            offset: part.offset,
            bytes: part.bytes(),
            value,
        });
        self.code.instructions.extend(accesses.map(Instruction::Store));
    }

    /// `pointer + index * stride`, where `index` is signed and `bits` wide.
    pub fn advance(
        &mut self,
        pointer: Register,
        index: Register,
        bits: u32,
        stride: u64,
    ) -> Result<Register> {
        let stride = self.constant(stride);
        Ok(self.compute(
            operation(Op::PtrAccessChain, bits)?,
            Widths { operand: bits, result: 64 },
            &[pointer, index, stride],
        ))
    }

    fn read(&mut self, pointer: Id, ty: Id) -> Result<Vec<Register>> {
        if let Some(value) = self.known.get(&pointer) {
            return Ok(value.clone());
        }
        if let Some(registers) = self.promoted.get(&pointer).cloned() {
            let value = self.snapshot(&registers)?;
            self.known.insert(pointer, value.clone());
            return Ok(value);
        }
        let parts = self.parts(ty)?;
        if let Some(variable) = self
            .module
            .decoration(pointer, Decoration::BuiltIn)
            .and_then(|which| BuiltIn::from_u32(*which.first()?))
        {
            return Ok((0..parts.len().min(3)).map(|axis| self.built_in(variable, axis)).collect());
        }
        let address = self.scalar(pointer)?;
        Ok(self.load(address, &parts))
    }

    fn write(&mut self, pointer: Id, object: Id) -> Result<()> {
        let value = self.value(object)?;
        if let Some(registers) = self.promoted.get(&pointer).cloned() {
            self.copy(&registers, &value)?;
            self.known.insert(pointer, value);
        } else {
            let address = self.scalar(pointer)?;
            self.store(address, &self.parts(self.module.type_of(object))?, &value);
        }
        Ok(())
    }

    fn access_chain(&mut self, inst: &Inst) -> Result<Register> {
        let (mut address, mut ty) = (self.scalar(inst.args[0])?, self.pointee(inst.args[0])?);
        let mut is_element = matches!(inst.op, Op::PtrAccessChain | Op::InBoundsPtrAccessChain);
        for &index in &inst.args[1..] {
            if !std::mem::take(&mut is_element) {
                if self.module.global(ty)?.op == Op::TypeStruct {
                    let offset;
                    (ty, offset) = *self
                        .module
                        .members(ty)?
                        .get(self.module.constant(index)? as usize)
                        .ok_or("there is no such member")?;
                    let offset = self.constant(offset);
                    address = self.op(Op::IAdd, 64, &[address, offset])?;
                    continue;
                }
                ty = self.module.components(ty)?.0;
            }
            let register = self.scalar(index)?;
            if register != self.constant(0) {
                address = self.advance(
                    address,
                    register,
                    self.bits_of(index)?,
                    self.module.size_of(ty)?,
                )?;
            }
        }
        Ok(address)
    }

    /// `vloadn`, `vstoren` and their relatives for halves, which take an offset in vectors.
    pub fn vector_access(&mut self, inst: &Inst, is_store: bool) -> Result<Vec<Register>> {
        let (data, &[offset, pointer, ..]) =
            (inst.args[2], &inst.args[2 + usize::from(is_store)..])
        else {
            return Err("an operand is missing".into());
        };
        let ty = if is_store { self.module.type_of(data) } else { inst.ty };
        let (count, held, stored) =
            (self.module.components(ty)?.1, self.bits(ty)?, self.bits(self.pointee(pointer)?)?);
        let parts: Vec<Part> =
            (0..count).map(|index| Part { offset: index * stored / 8, bits: stored }).collect();
        let (base, index) = (self.scalar(pointer)?, self.scalar(offset)?);
        let address = self.advance(base, index, 64, (count * stored / 8).into())?;
        let (operand, result) = if is_store { (held, stored) } else { (stored, held) };
        let mut values = if is_store { self.value(data)? } else { self.load(address, &parts) };
        if held != stored {
            let convert = operation(Op::FConvert, operand)?;
            values.iter_mut().for_each(|value| {
                *value = self.compute(convert, Widths { operand, result }, &[*value])
            });
        }
        if is_store {
            self.store(address, &parts, &values);
        }
        Ok(values)
    }

    fn atomic(&mut self, inst: &Inst) -> Result<Option<Register>> {
        let library = |function| Operation::of_library(function, 0);
        let core = |op| Operation::of(op, 0);
        let (operation, first_operand) = match inst.op {
            Op::AtomicLoad => (core(Op::CopyObject), 3),
            Op::AtomicStore | Op::AtomicExchange => (core(Op::AtomicExchange), 3),
            Op::AtomicCompareExchange | Op::AtomicCompareExchangeWeak => {
                (core(Op::AtomicCompareExchange), 4)
            }
            Op::AtomicIAdd | Op::AtomicIIncrement => (core(Op::IAdd), 3),
            Op::AtomicISub | Op::AtomicIDecrement => (core(Op::ISub), 3),
            Op::AtomicAnd => (core(Op::BitwiseAnd), 3),
            Op::AtomicOr => (core(Op::BitwiseOr), 3),
            Op::AtomicXor => (core(Op::BitwiseXor), 3),
            Op::AtomicFAddEXT => (core(Op::FAdd), 3),
            Op::AtomicSMin => (library(OpenclStd100Op::s_min), 3),
            Op::AtomicSMax => (library(OpenclStd100Op::s_max), 3),
            Op::AtomicUMin => (library(OpenclStd100Op::u_min), 3),
            Op::AtomicUMax => (library(OpenclStd100Op::u_max), 3),
            Op::AtomicFMinEXT => (library(OpenclStd100Op::fmin), 3),
            Op::AtomicFMaxEXT => (library(OpenclStd100Op::fmax), 3),
            _ => (None, 0),
        };
        let Some(operation) = operation else { return Ok(None) };
        let bits = self.bits(self.pointee(inst.args[0])?)?;
        // The 1 serves increment and decrement, which have no operand.
        let operands = [
            self.value(inst.args[0])?,
            self.concatenate(&inst.args[first_operand..])?,
            vec![self.constant(1)],
        ]
        .concat();
        let compute =
            self.computation(operation, Widths { operand: bits, result: bits }, &operands);
        self.code.instructions.push(Instruction::Atomic(compute));
        Ok(Some(compute.result))
    }

    /// `None` if the instruction is of another kind.
    pub fn memory_instruction(&mut self, inst: &Inst) -> Result<Option<Vec<Register>>> {
        Ok(Some(match inst.op {
            Op::Load => self.read(inst.args[0], inst.ty)?,
            Op::Store => self.write(inst.args[0], inst.args[1]).map(|()| Vec::new())?,
            Op::AccessChain
            | Op::InBoundsAccessChain
            | Op::PtrAccessChain
            | Op::InBoundsPtrAccessChain => vec![self.access_chain(inst)?],
            Op::CopyMemorySized => {
                let parts: Vec<Part> = (0..self.module.constant(inst.args[2])?)
                    .map(|offset| Part { offset, bits: 8 })
                    .collect();
                let (to, from) = (self.scalar(inst.args[0])?, self.scalar(inst.args[1])?);
                let bytes = self.load(from, &parts);
                self.store(to, &parts, &bytes);
                Vec::new()
            }
            _ => return Ok(self.atomic(inst)?.map(|old| vec![old])),
        }))
    }
}
