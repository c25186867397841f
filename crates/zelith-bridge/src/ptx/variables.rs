//! Variables. A private one lives in registers for as long as every access to it has a constant offset.

use super::body::{Body, Variable};
use super::code::{Origin, Value};
use super::module::Instruction;
use super::types::{Scalar, Space, Unit};
use super::{LOCAL_ALIGNMENT, Result};
use crate::spirv::placement::reserve;
use rspirv::spirv::{Decoration, Op};

/// A larger variable would only be spilled again.
const MAX_REGISTERS: usize = 512;

impl Body<'_> {
    /// Registers that the variable or phi `id` writes more than once.
    pub fn cells(&self, id: u32, units: &[Unit]) -> Vec<Value> {
        let read_only = !self.state.assumptions.writable.contains(&id);
        units
            .iter()
            .map(|unit| {
                self.code.register(unit.ty).with_read_only(read_only && unit.ty == Scalar::I64)
            })
            .collect()
    }

    pub fn assign_cell(&mut self, id: u32, cell: Value, source: Value) {
        if cell.read_only && !source.read_only && self.code.known(source, false) != Some(0) {
            self.state.assumptions.writable.insert(id);
        }
        self.code.assign(cell, source);
    }

    /// Makes a private variable and returns a pointer to it.
    pub fn variable(&mut self, id: u32, ty: u32) -> Result<Value> {
        let (code, layout) = (self.code, self.module.types.get(ty)?);
        if layout.scalars > MAX_REGISTERS || self.state.assumptions.in_memory.contains(&id) {
            let (name, alignment) = (code.name(), self.variable_alignment(id, ty)?);
            return Ok(code.in_prologue(|| {
                emit!(code, ".local .align {alignment} .b8 {name}[{}]", layout.size.max(1));
                op!(code, Scalar::I64, "mov.u64", name)
            }));
        }
        let units = self.module.types.units(ty)?;
        Ok(self.in_registers(id, &units, self.cells(id, &units), false))
    }

    /// Makes a private variable that starts as `scalars`.
    pub fn initialized_variable(&mut self, id: u32, ty: u32, scalars: &[Value]) -> Result<Value> {
        let pointer = self.variable(id, ty)?;
        self.store(
            &self.natural_place(pointer, Space::Local, ty)?,
            &self.module.types.units(ty)?,
            scalars,
        );
        Ok(pointer)
    }

    /// Makes the variable `id` as a copy of what `source` points at.
    pub fn private_copy(&mut self, id: u32, source: u32) -> Result<Value> {
        let (place, ty) = self.place(source, &[])?;
        let scalars = self.load(&place, &self.module.types.units(ty)?);
        self.initialized_variable(id, ty, &scalars)
    }

    fn in_registers(
        &mut self,
        id: u32,
        units: &[Unit],
        cells: Vec<Value>,
        constant: bool,
    ) -> Value {
        self.variables.push(Variable {
            id,
            cells: units.iter().map(|unit| unit.offset).zip(cells).collect(),
            constant,
        });
        let origin = Origin::Variable { index: self.variables.len() - 1, offset: 0 };
        self.code.note(self.code.register(Scalar::I64), origin)
    }

    fn variable_alignment(&self, id: u32, ty: u32) -> Result<usize> {
        let declared = self.module.decoration(id, Decoration::Alignment).and_then(<[u32]>::first);
        Ok(self.module.types.get(ty)?.alignment.max(declared.map_or(16, |&bytes| bytes as usize)))
    }

    pub fn read_variable(&self, index: usize, offset: usize, ty: Scalar) -> Value {
        let (code, variable) = (self.code, &self.variables[index]);
        match variable.cell(offset, ty.bytes()) {
            Some((cell, start)) if start.is_multiple_of(ty.bytes()) => code
                .split(if variable.constant { cell } else { code.copy(cell) }, ty)
                [start / ty.bytes()],
            // Padding, or a place outside the variable.
            _ if ty.bytes() == 1 => code.constant(ty, 0),
            _ => {
                let half = Scalar::integer(ty.bytes() / 2);
                code.cast(
                    code.join(
                        &[0, half.bytes()].map(|at| self.read_variable(index, offset + at, half)),
                    ),
                    ty,
                )
            }
        }
    }

    pub fn write_variable(&mut self, index: usize, offset: usize, value: Value) {
        let (code, variable, bytes) = (self.code, &self.variables[index], value.ty.bytes());
        match variable.cell(offset, bytes) {
            Some((cell, start)) if start.is_multiple_of(bytes) => {
                let mut parts = code.split(cell, value.ty);
                parts[start / bytes] = value;
                self.assign_cell(variable.id, cell, code.reinterpret(&parts, cell.ty)[0]);
            }
            _ if bytes == 1 => {}
            _ => {
                for (half, part) in
                    code.split(value, Scalar::integer(bytes / 2)).into_iter().enumerate()
                {
                    self.write_variable(index, offset + half * bytes / 2, part);
                }
            }
        }
    }

    /// The address of the work-group's local memory, which CUDA calls shared.
    pub fn local_memory(&self) -> Value {
        op!(self.code, Scalar::I32, "mov.u32", "local_memory")
    }

    /// The address of a variable that is declared outside any function.
    pub fn global_variable(&mut self, variable: &Instruction<'_>) -> Result<Value> {
        let (code, id) = (self.code, variable.id);
        let (space, ty) = self.module.types.pointer(variable.ty)?;
        let size = self.module.types.get(ty)?.size;
        match (space, self.module.decoration(id, Decoration::BuiltIn)) {
            (_, Some(&[builtin])) => {
                let scalars = self.builtin(builtin, ty)?;
                if self.state.assumptions.in_memory.contains(&id) {
                    return self.initialized_variable(id, ty, &scalars);
                }
                Ok(self.in_registers(id, &self.module.types.units(ty)?, scalars, true))
            }
            (Space::Shared, _) => {
                let state = &mut *self.state;
                let offset = *state
                    .local_offsets
                    .entry(id)
                    .or_insert_with(|| reserve(&mut state.local_bytes, size, LOCAL_ALIGNMENT));
                Ok(code.add_constant(self.local_memory(), offset as i64))
            }
            (Space::Global, _) => {
                let name = format!("global{id}");
                if !self.state.is_declared(&name) {
                    let mut image = vec![0; size.max(1)];
                    if let Ok(initializer) = variable.operand(1) {
                        self.write_constant(initializer, &mut image)?;
                    }
                    let (alignment, size) = (self.variable_alignment(id, ty)?, image.len());
                    let bytes = image.iter().map(u8::to_string).collect::<Vec<_>>().join(",");
                    let text =
                        format!(".global .align {alignment} .b8 {name}[{size}] = {{{bytes}}};\n");
                    self.state.declarations.push((name.clone(), text));
                }
                Ok(op!(code, Scalar::I64, "mov.u64", name))
            }
            _ => Err(format!("the variable %{id} cannot be declared outside a function")),
        }
    }

    fn write_constant(&mut self, id: u32, image: &mut [u8]) -> Result<()> {
        let module = self.module;
        let ty = module.type_of(id)?;
        match module.globals.get(&id) {
            Some(constant)
                if matches!(constant.op, Op::ConstantComposite | Op::SpecConstantComposite) =>
            {
                for (index, &member) in constant.operands.iter().enumerate() {
                    let rest =
                        image.get_mut(module.types.member(ty, index)?.offset..).unwrap_or_default();
                    self.nested(|body| body.write_constant(member, rest))?;
                }
            }
            _ => {
                let bytes =
                    module.constant(id)?.to_le_bytes().into_iter().take(module.types.get(ty)?.size);
                image.iter_mut().zip(bytes).for_each(|(target, byte)| *target = byte);
            }
        }
        Ok(())
    }
}
