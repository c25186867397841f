//! The state of translating one function, and the dispatch on its instructions.

use super::Result;
use super::code::{Code, Origin, Value};
use super::module::{EntryPoint, Instruction, Module, literal};
use super::types::Scalar;
use rspirv::spirv::{ExecutionMode, Op};
use std::collections::{HashMap, HashSet};

pub const WARP_SIZE: u32 = 32;
/// Bounds the nesting of calls and of constants, and so refuses recursion.
pub const MAX_DEPTH: usize = 64;

/// The exceptions to two hopes: that every variable fits in registers, and that every pointer which passes
/// through a variable or a phi is read-only.
#[derive(Clone, Default, PartialEq)]
pub struct Assumptions {
    pub in_memory: HashSet<u32>,
    pub writable: HashSet<u32>,
}

/// What a kernel and the functions that it calls share.
pub struct KernelState {
    pub function: u32,
    pub group_size: Option<[u32; 3]>,
    pub subgroup_size: u32,
    pub may_contract: bool,
    pub assumptions: Assumptions,
    /// Module-level names and their text, each after those that it uses.
    pub declarations: Vec<(String, String)>,
    pub local_offsets: HashMap<u32, usize>,
    pub local_bytes: usize,
    /// Whether each function met so far is inlined.
    pub inlined: HashMap<u32, bool>,
    pub depth: usize,
}

impl KernelState {
    pub fn new(module: &Module<'_>, entry: &EntryPoint, assumptions: Assumptions) -> Result<Self> {
        let mode = |mode| module.execution_mode(entry.function, mode);
        let subgroup_size = match mode(ExecutionMode::SubgroupSize) {
            None => WARP_SIZE,
            Some(&[size @ (8 | 16 | 32)]) => size,
            Some(size) => {
                return Err(format!("the sub-group size must be 8, 16 or 32, not {size:?}"));
            }
        };
        Ok(Self {
            function: entry.function,
            group_size: mode(ExecutionMode::LocalSize).and_then(|size| size.try_into().ok()),
            subgroup_size,
            may_contract: mode(ExecutionMode::ContractionOff).is_none(),
            assumptions,
            declarations: Vec::new(),
            local_offsets: HashMap::new(),
            local_bytes: 0,
            inlined: HashMap::new(),
            depth: 0,
        })
    }

    pub fn is_declared(&self, name: &str) -> bool {
        self.declarations.iter().any(|(declared, _)| declared == name)
    }
}

/// A variable in registers.
pub struct Variable {
    pub id: u32,
    /// Byte offsets, ascending, and the registers that hold the bytes from there on.
    pub cells: Vec<(usize, Value)>,
    /// Nothing writes it, so a read needs no copy.
    pub constant: bool,
}

impl Variable {
    /// The cell that holds all of these bytes, and where in it they start.
    pub fn cell(&self, offset: usize, bytes: usize) -> Option<(Value, usize)> {
        let after = self.cells.partition_point(|&(start, _)| start <= offset);
        let &(start, cell) = self.cells[..after].last()?;
        (offset - start + bytes <= cell.ty.bytes()).then_some((cell, offset - start))
    }
}

/// Translates one PTX function, with all that is inlined into it.
pub struct Body<'a> {
    pub module: &'a Module<'a>,
    pub code: &'a Code,
    pub state: &'a mut KernelState,
    pub variables: Vec<Variable>,
    values: HashMap<u32, Vec<Value>>,
}

/// An instruction's scalars, or `None` if it belongs to another family of instructions.
pub type Translated = Result<Option<Vec<Value>>>;

impl<'a> Body<'a> {
    pub fn new(module: &'a Module<'a>, code: &'a Code, state: &'a mut KernelState) -> Self {
        Self { module, code, state, variables: Vec::new(), values: HashMap::new() }
    }

    /// Names a value. All that follows relies on its having as many scalars as its type, and at least one.
    pub fn define(&mut self, id: u32, scalars: Vec<Value>) -> Result<()> {
        if id == 0 || scalars.is_empty() {
            return Ok(());
        }
        if self.module.types.get(self.module.type_of(id)?)?.scalars != scalars.len() {
            return Err(format!("the operands of %{id} do not fit its type"));
        }
        self.values.insert(id, scalars);
        Ok(())
    }

    /// The scalars of `id`, which may be a pointer to a variable in registers.
    pub fn symbolic(&mut self, id: u32) -> Result<Vec<Value>> {
        if let Some(scalars) = self.values.get(&id) {
            return Ok(scalars.clone());
        }
        let global = self
            .module
            .globals
            .get(&id)
            .ok_or_else(|| format!("%{id} is used before it is defined"))?;
        let code = self.code;
        let scalars = self.nested(|body| code.in_prologue(|| body.global(global)))?;
        self.define(id, scalars)?;
        self.values.get(&id).cloned().ok_or_else(|| format!("%{id} is empty"))
    }

    /// The scalars of `id`, each really in its register.
    pub fn scalars(&mut self, id: u32) -> Result<Vec<Value>> {
        let scalars = self.symbolic(id)?;
        scalars.iter().for_each(|&scalar| self.needs_address(scalar));
        Ok(scalars)
    }

    /// Has the next attempt keep in memory the variable that `pointer` leads into.
    pub fn needs_address(&mut self, pointer: Value) {
        if let Origin::Variable { index, .. } = self.code.origin(pointer) {
            self.state.assumptions.in_memory.insert(self.variables[index].id);
        }
    }

    pub fn operand(&mut self, instruction: &Instruction<'_>, index: usize) -> Result<Vec<Value>> {
        self.scalars(instruction.operand(index)?)
    }

    pub fn scalar_operand(&mut self, instruction: &Instruction<'_>, index: usize) -> Result<Value> {
        only(&self.operand(instruction, index)?)
    }

    pub fn constant_operand(&self, instruction: &Instruction<'_>, index: usize) -> Result<u32> {
        Ok(self.module.constant(instruction.operand(index)?)? as u32)
    }

    pub fn result_scalar(&self, instruction: &Instruction<'_>) -> Result<Scalar> {
        self.module.types.scalar(instruction.ty)
    }

    /// Applies `operation` to each lane of the first `N` operands. A scalar among vectors serves every lane.
    pub fn lanewise<const N: usize>(
        &mut self,
        instruction: &Instruction<'_>,
        mut operation: impl FnMut([Value; N]) -> Value,
    ) -> Translated {
        let operands =
            (0..N).map(|index| self.operand(instruction, index)).collect::<Result<Vec<_>>>()?;
        let lanes = operands.iter().map(Vec::len).max().unwrap_or(0);
        if operands.iter().any(|operand| operand.len() != 1 && operand.len() != lanes) {
            return Err("its operands differ in length".into());
        }
        let lane = |lane: usize| {
            operation(std::array::from_fn(|index| operands[index][lane % operands[index].len()]))
        };
        Ok(Some((0..lanes).map(lane).collect()))
    }

    pub fn nested<T>(&mut self, translate: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.state.depth == MAX_DEPTH {
            return Err(format!("calls or constants nest more than {MAX_DEPTH} deep"));
        }
        self.state.depth += 1;
        let result = translate(self);
        self.state.depth -= 1;
        result
    }

    /// Translates any instruction but those of control flow.
    pub fn evaluate(&mut self, instruction: &Instruction<'_>) -> Result<Vec<Value>> {
        if instruction.op == Op::FunctionCall {
            return self.nested(|body| body.call(instruction));
        }
        let families = [
            Self::memory,
            Self::pointer_operation,
            Self::composite,
            Self::arithmetic,
            Self::conversion,
            Self::extended,
            Self::subgroup,
            Self::synchronization,
            Self::matrix,
        ];
        for family in families {
            if let Some(scalars) = family(self, instruction)
                .map_err(|error| format!("Op{:?}: {error}", instruction.op))?
            {
                return Ok(scalars);
            }
        }
        Err(format!("Op{:?} is not supported by the cuda engine", instruction.op))
    }

    fn global(&mut self, global: &Instruction<'_>) -> Result<Vec<Value>> {
        match global.op {
            Op::Constant | Op::SpecConstant => {
                Ok(vec![self.code.constant(self.result_scalar(global)?, literal(global.operands))])
            }
            Op::ConstantTrue | Op::ConstantFalse | Op::SpecConstantTrue | Op::SpecConstantFalse => {
                Ok(vec![self.code.constant(Scalar::Bool, self.module.constant(global.id)?)])
            }
            Op::SpecConstantOp => {
                let op = Op::from_u32(global.operand(0)?)
                    .ok_or("OpSpecConstantOp holds an unknown opcode")?;
                self.evaluate(&Instruction { op, operands: global.operands_from(1), ..*global })
            }
            Op::Variable => Ok(vec![self.global_variable(global)?]),
            _ => self.evaluate(global),
        }
    }
}

pub fn only(scalars: &[Value]) -> Result<Value> {
    match *scalars {
        [scalar] => Ok(scalar),
        _ => Err("an operand must be a scalar".into()),
    }
}

/// For an instruction that has no result.
pub fn done() -> Translated {
    Ok(Some(Vec::new()))
}
