//! Kernel entry, and calls: inlined where that is cheap, real where copies would swamp the assembler.

use super::Result;
use super::body::{Body, MAX_DEPTH};
use super::builtins::GRID_PARAMETER;
use super::code::{Code, Value};
use super::memory::Place;
use super::module::{Function, Instruction};
use super::types::{Kind, Scalar, Space};
use rspirv::spirv::{Decoration, FunctionParameterAttribute, Op};

/// A function of up to this many instructions is always inlined.
const SMALL_FUNCTION: usize = 40;
/// A larger one is inlined while its extra copies total at most this many.
const INLINE_BUDGET: usize = 1500;

impl<'a> Body<'a> {
    /// Translates the entry point.
    pub fn kernel(mut self, symbol: &str) -> Result<String> {
        let function = self.module.function(self.state.function)?;
        let mut declarations = Vec::new();
        for (index, parameter) in function.parameters.iter().enumerate() {
            let name = format!("{symbol}_parameter{index}");
            let (declaration, scalars) = self.kernel_parameter(parameter, &name)?;
            declarations.push(declaration);
            self.define(parameter.id, scalars)?;
        }
        declarations.push(format!(".param .align 4 .b8 {GRID_PARAMETER}[16]"));
        self.blocks(function)?;
        emit!(self.code, "ret");
        // The bound tells the assembler how many registers a thread can have.
        let bound = match self.state.group_size {
            Some([x, y, z]) => format!(".reqntid {x}, {y}, {z}"),
            None => ".maxntid 1024".to_owned(),
        };
        Ok(self
            .code
            .finish(&format!(".visible .entry {symbol}({})\n{bound}", declarations.join(", "))))
    }

    fn kernel_parameter(
        &mut self,
        parameter: &Instruction<'_>,
        name: &str,
    ) -> Result<(String, Vec<Value>)> {
        let (code, module) = (self.code, self.module);
        let has = |attribute| {
            module.is_decorated(parameter.id, Decoration::FuncParamAttr, attribute as u32)
        };
        Ok(match module.types.get(parameter.ty)?.kind {
            Kind::Pointer { space: Space::Shared, .. } => {
                let offset = op!(code, Scalar::I32, "ld.param.u32", format!("[{name}]"));
                (format!(".param .u32 {name}"), vec![code.add(self.local_memory(), offset)])
            }
            Kind::Pointer { space: Space::Local, pointee } => {
                let by_value = self.read_parameter(name, pointee)?;
                let pointer = self.initialized_variable(parameter.id, pointee, &by_value)?;
                (self.parameter_declaration(name, pointee)?, vec![pointer])
            }
            Kind::Pointer { .. } => {
                let read_only = has(FunctionParameterAttribute::NoWrite)
                    || module.decoration(parameter.id, Decoration::NonWritable).is_some();
                let pointer = op!(code, Scalar::I64, "ld.param.u64", format!("[{name}]"));
                (format!(".param .u64 {name}"), vec![pointer.with_read_only(read_only)])
            }
            _ => (
                self.parameter_declaration(name, parameter.ty)?,
                self.read_parameter(name, parameter.ty)?,
            ),
        })
    }

    pub fn call(&mut self, call: &Instruction<'_>) -> Result<Vec<Value>> {
        let (id, arguments) = (call.operand(0)?, call.operands_from(1));
        let function = self.module.function(id)?;
        let mut passed = Vec::new();
        for (parameter, &argument) in function.parameters.iter().zip(arguments) {
            let by_value = FunctionParameterAttribute::ByVal as u32;
            passed.push(
                match self.module.is_decorated(parameter.id, Decoration::FuncParamAttr, by_value) {
                    true => vec![self.private_copy(parameter.id, argument)?],
                    false => self.symbolic(argument)?,
                },
            );
        }
        if !self.is_inlined(id, function) {
            return self.real_call(id, &passed);
        }
        for (parameter, scalars) in function.parameters.iter().zip(passed) {
            self.define(parameter.id, scalars)?;
        }
        self.blocks(function)
    }

    fn is_inlined(&mut self, id: u32, function: &Function<'_>) -> bool {
        if let Some(&decided) = self.state.inlined.get(&id) {
            return decided;
        }
        let extra_copies = self.module.call_counts.get(&id).map_or(0, |calls| calls - 1);
        let is_cheap = |size| size <= SMALL_FUNCTION || size * extra_copies <= INLINE_BUDGET;
        let inlined = self.standalone_size(function, 0).is_none_or(is_cheap);
        self.state.inlined.insert(id, inlined);
        inlined
    }

    /// Instructions in `function` and its callees, or `None` if it needs the kernel's own parameters.
    fn standalone_size(&self, function: &Function<'_>, depth: usize) -> Option<usize> {
        let size =
            |instruction: &Instruction<'_>| match (instruction.op, instruction.operands.first()) {
                (Op::FunctionCall, Some(callee)) if depth < MAX_DEPTH => {
                    self.standalone_size(self.module.functions.get(callee)?, depth + 1)
                }
                (Op::FunctionCall, _) => None,
                (_, Some(&operand)) if self.reads_grid_parameter(operand) => None,
                _ => Some(1),
            };
        function.blocks.iter().flat_map(|block| &block.instructions).map(size).sum()
    }

    fn real_call(&mut self, id: u32, arguments: &[Vec<Value>]) -> Result<Vec<Value>> {
        let (code, function) = (self.code, self.module.function(id)?);
        // The sub-group size and the place of local memory make each kernel's copy different.
        let symbol = format!("function{id}_of{}", self.state.function);
        if !self.state.is_declared(&symbol) {
            let text =
                Body::new(self.module, &Code::default(), self.state).standalone(id, &symbol)?;
            self.state.declarations.push((symbol.clone(), text));
        }
        code.line("{");
        let names: Vec<String> = arguments.iter().map(|_| code.name()).collect();
        for ((parameter, name), scalars) in function.parameters.iter().zip(&names).zip(arguments) {
            scalars.iter().for_each(|&scalar| self.needs_address(scalar));
            emit!(code, "{}", self.parameter_declaration(name, parameter.ty)?);
            self.write_parameter(name, parameter.ty, scalars)?;
        }
        let result = code.name();
        emit!(code, "{}", self.parameter_declaration(&result, function.result_type)?);
        emit!(code, "call ({result}), {symbol}, ({})", names.join(", "));
        let scalars = self.read_parameter(&result, function.result_type)?;
        code.line("}");
        Ok(scalars)
    }

    fn standalone(mut self, id: u32, symbol: &str) -> Result<String> {
        let function = self.module.function(id)?;
        let mut declarations = Vec::new();
        for parameter in &function.parameters {
            let name = self.code.name();
            declarations.push(self.parameter_declaration(&name, parameter.ty)?);
            let scalars = self.read_parameter(&name, parameter.ty)?;
            self.define(parameter.id, scalars)?;
        }
        let scalars = self.blocks(function)?;
        scalars.iter().for_each(|&scalar| self.needs_address(scalar));
        self.write_parameter("result", function.result_type, &scalars)?;
        emit!(self.code, "ret");
        let result = self.parameter_declaration("result", function.result_type)?;
        Ok(self.code.finish(&format!(".func ({result}) {symbol}({})", declarations.join(", "))))
    }

    fn parameter_declaration(&self, name: &str, ty: u32) -> Result<String> {
        let ty = self.module.types.get(ty)?;
        Ok(format!(".param .align {} .b8 {name}[{}]", ty.alignment.min(16), ty.size.max(1)))
    }

    fn read_parameter(&mut self, name: &str, ty: u32) -> Result<Vec<Value>> {
        let types = &self.module.types;
        Ok(self.load(&Place::parameter(name, types.get(ty)?.alignment), &types.units(ty)?))
    }

    fn write_parameter(&mut self, name: &str, ty: u32, scalars: &[Value]) -> Result<()> {
        let types = &self.module.types;
        self.store(&Place::parameter(name, types.get(ty)?.alignment), &types.units(ty)?, scalars);
        Ok(())
    }
}
