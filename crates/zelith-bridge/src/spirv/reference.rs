//! Calls to helpers whose operands and result are passed by address.
//!
//! The CPU runtime widens every value to a whole sub-group, and takes seconds to compile a kernel
//! that passes dozens of such matrices by value. Kernels mostly load their operands from variables
//! and store the result straight back, so the helper can be given those addresses instead.

use rspirv::spirv::{Op, StorageClass};

use super::Result;
use super::emit::Code;
use super::module::{Id, Inst};

fn derives_pointer(op: Op) -> bool {
    use Op::*;
    matches!(
        op,
        AccessChain
            | InBoundsAccessChain
            | PtrAccessChain
            | InBoundsPtrAccessChain
            | Bitcast
            | CopyObject
    )
}

impl Code<'_> {
    fn is_private(&self, pointer: Id) -> bool {
        matches!(
            self.module.pointer(self.module.type_of(pointer)),
            Some((StorageClass::Function, _))
        )
    }

    /// The variable that `pointer` points into, where that is plain to see.
    fn variable_of(&self, mut pointer: Id) -> Option<Id> {
        for inst in self.instructions.iter().rev() {
            match inst.op {
                _ if inst.id != pointer => {}
                Op::Variable => return Some(pointer),
                op if derives_pointer(op) => pointer = inst.args[0],
                _ => return None,
            }
        }
        self.temporaries.values().any(|temporary| temporary.id == pointer).then_some(pointer)
    }

    fn may_write(&self, inst: &Inst, variable: Id) -> bool {
        let written = match inst.op {
            op if op == Op::Load || op == Op::CompositeExtract || derives_pointer(op) => {
                return false;
            }
            Op::FunctionCall
                if self.module.helpers.values().any(|&helper| helper == inst.args[0]) =>
            {
                &inst.args[inst.args.len() - 1..]
            }
            // Another function may have kept the address.
            Op::FunctionCall => return true,
            _ => &inst.args[..],
        };
        let may_alias = |&pointer: &Id| {
            self.is_private(pointer)
                && self.variable_of(pointer).is_none_or(|found| found == variable)
        };
        written.iter().any(may_alias)
    }

    /// The private address that `value` was loaded from, if it is still there.
    fn home_of(&self, value: Id) -> Option<Id> {
        let at =
            self.instructions.iter().rposition(|inst| inst.id == value || inst.op == Op::Label)?;
        let (definition, since) = self.instructions[at..].split_first()?;
        let pointer = *definition
            .args
            .first()
            .filter(|&&pointer| definition.op == Op::Load && self.is_private(pointer))?;
        let variable = self.variable_of(pointer)?;
        (!since.iter().any(|inst| self.may_write(inst, variable))).then_some(pointer)
    }

    fn temporary(&mut self, ty: Id, slot: usize) -> Id {
        let (pointer, module) =
            (self.module.pointer_to(StorageClass::Function, ty), &mut *self.module);
        let declare = || {
            Inst::new(
                Op::Variable,
                pointer,
                module.fresh(pointer),
                &[StorageClass::Function as u32],
            )
        };
        self.temporaries.entry((ty, slot)).or_insert_with(declare).id
    }

    /// A pointer to the first component of what `pointer` points to.
    fn first_component(&mut self, pointer: Id, ty: Id) -> Result<Id> {
        let (component, _) = self.module.components(ty)?;
        Ok(self.cast(pointer, StorageClass::Function, component))
    }

    /// Like [`Code::call`]. After `plain`, the helper gets a pointer to the first component of each of
    /// `operands`, and then of the result of `original` if it has one. It may write only there, and
    /// only after all its reading.
    pub fn call_by_reference(
        &mut self,
        original: &Inst,
        key: &[u32],
        plain: &[Id],
        operands: &[Id],
        define: impl FnOnce(&mut Code, &[Id]) -> Result<()>,
    ) -> Result<()> {
        let (mut key, mut arguments) =
            ([&[original.op as u32, original.ty], key].concat(), plain.to_vec());
        for (slot, &operand) in operands.iter().enumerate() {
            let ty = self.module.type_of(operand);
            let address = self.home_of(operand).unwrap_or_else(|| {
                let temporary = self.temporary(ty, slot);
                self.statement(Op::Store, &[temporary, operand]);
                temporary
            });
            key.push(ty);
            arguments.push(self.first_component(address, ty)?);
        }
        let destination = (original.id != 0).then(|| match self.next_store {
            Some((pointer, value)) if value == original.id && self.is_private(pointer) => pointer,
            _ => self.temporary(original.ty, operands.len()),
        });
        if let Some(destination) = destination {
            arguments.push(self.first_component(destination, original.ty)?);
        }
        self.call(&key, None, &arguments, |code, parameters| {
            define(code, parameters).map(|()| None)
        })?;
        self.instructions.extend(
            destination
                .map(|destination| Inst::new(Op::Load, original.ty, original.id, &[destination])),
        );
        Ok(())
    }
}
