//! Reads the words of a SPIR-V module into tables.

mod layout;

use super::Result;
use super::types::Types;
use crate::spirv::binary::{Binary, string};
pub use crate::spirv::binary::{Instruction, literal};
use rspirv::spirv::{Decoration, ExecutionMode, Op};
use std::collections::HashMap;

pub struct Block<'a> {
    pub label: u32,
    pub instructions: Vec<Instruction<'a>>,
}

#[derive(Default)]
pub struct Function<'a> {
    pub result_type: u32,
    pub parameters: Vec<Instruction<'a>>,
    pub blocks: Vec<Block<'a>>,
}

pub struct EntryPoint {
    pub function: u32,
    pub name: String,
}

#[derive(Default)]
pub struct Module<'a> {
    pub entry_points: Vec<EntryPoint>,
    pub functions: HashMap<u32, Function<'a>>,
    /// Constants and variables declared outside any function.
    pub globals: HashMap<u32, Instruction<'a>>,
    pub instruction_sets: HashMap<u32, String>,
    pub types: Types,
    /// How many calls name each function.
    pub call_counts: HashMap<u32, usize>,
    value_types: HashMap<u32, u32>,
    /// Each decoration's kind, then its operands.
    decorations: HashMap<u32, Vec<&'a [u32]>>,
    modes: HashMap<(u32, u32), &'a [u32]>,
}

impl<'a> Module<'a> {
    pub fn parse(words: &'a [u32]) -> Result<Self> {
        let mut module = Self::default();
        let mut open: Option<(u32, Function<'a>)> = None;
        for instruction in Binary::split(words)?.instructions {
            if instruction.ty != 0 {
                module.value_types.insert(instruction.id, instruction.ty);
            }
            if instruction.op == Op::FunctionCall {
                *module.call_counts.entry(instruction.operand(0)?).or_default() += 1;
            }
            match (instruction.op, &mut open) {
                (Op::Line | Op::NoLine | Op::Nop, _) => {}
                (Op::Function, _) => {
                    open = Some((
                        instruction.id,
                        Function { result_type: instruction.ty, ..Function::default() },
                    ));
                }
                (Op::FunctionEnd, _) => module.functions.extend(open.take()),
                (Op::FunctionParameter, Some((_, function))) => {
                    function.parameters.push(instruction)
                }
                (Op::Label, Some((_, function))) => {
                    function.blocks.push(Block { label: instruction.id, instructions: Vec::new() });
                }
                (_, Some((_, function))) => {
                    function
                        .blocks
                        .last_mut()
                        .ok_or("an instruction is in no block")?
                        .instructions
                        .push(instruction);
                }
                (_, None) => module.declare(instruction)?,
            }
        }
        Ok(module)
    }

    fn declare(&mut self, instruction: Instruction<'a>) -> Result<()> {
        match instruction.op {
            Op::EntryPoint => {
                let name = string(instruction.operands_from(2));
                self.entry_points.push(EntryPoint { function: instruction.operand(1)?, name });
            }
            Op::ExecutionMode => {
                self.modes.insert(
                    (instruction.operand(0)?, instruction.operand(1)?),
                    instruction.operands_from(2),
                );
            }
            Op::ExtInstImport => {
                drop(self.instruction_sets.insert(instruction.id, string(instruction.operands)))
            }
            Op::Decorate => {
                self.decorations
                    .entry(instruction.operand(0)?)
                    .or_default()
                    .push(instruction.operands_from(1));
            }
            Op::GroupDecorate => {
                let group =
                    self.decorations.get(&instruction.operand(0)?).cloned().unwrap_or_default();
                for &target in instruction.operands_from(1) {
                    self.decorations.entry(target).or_default().extend(&group);
                }
            }
            _ if instruction.ty != 0 => drop(self.globals.insert(instruction.id, instruction)),
            _ if instruction.id != 0 => {
                // A type that cannot be represented is an error only for the code that uses it.
                let ty = layout::declare(self, &instruction);
                self.types.insert(instruction.id, ty);
            }
            _ => {}
        }
        Ok(())
    }

    pub fn function(&self, id: u32) -> Result<&Function<'a>> {
        self.functions.get(&id).filter(|function| !function.blocks.is_empty()).ok_or_else(|| {
            let name = self
                .decoration(id, Decoration::LinkageAttributes)
                .map_or_else(|| format!("%{id}"), string);
            format!("the function `{name}` is not defined in the module")
        })
    }

    pub fn type_of(&self, value: u32) -> Result<u32> {
        self.value_types.get(&value).copied().ok_or_else(|| format!("%{value} is not a value"))
    }

    /// The bits of a scalar constant.
    pub fn constant(&self, id: u32) -> Result<u64> {
        match self.globals.get(&id).map(|constant| (constant.op, constant.operands)) {
            Some((Op::Constant | Op::SpecConstant, words)) => Ok(literal(words)),
            Some((Op::ConstantTrue | Op::SpecConstantTrue, _)) => Ok(1),
            Some((Op::ConstantNull | Op::ConstantFalse | Op::SpecConstantFalse | Op::Undef, _)) => {
                Ok(0)
            }
            _ => Err(format!("%{id} must be a constant")),
        }
    }

    /// The operands of a decoration on `id`.
    pub fn decoration(&self, id: u32, kind: Decoration) -> Option<&'a [u32]> {
        self.decorations.get(&id)?.iter().find_map(|words| words.strip_prefix(&[kind as u32]))
    }

    /// Whether `id` has this decoration with this operand, among several of its kind.
    pub fn is_decorated(&self, id: u32, kind: Decoration, operand: u32) -> bool {
        self.decorations
            .get(&id)
            .is_some_and(|all| all.iter().any(|&words| words == [kind as u32, operand]))
    }

    pub fn execution_mode(&self, function: u32, mode: ExecutionMode) -> Option<&'a [u32]> {
        self.modes.get(&(function, mode as u32)).copied()
    }
}
