//! A SPIR-V module as plain words. Operands stay undecoded, because Intel's compiler takes
//! operand bits and capabilities that the Khronos grammar does not list.

use std::collections::{HashMap, HashSet};

use rspirv::spirv::{Capability, Decoration, MAGIC_NUMBER, Op, StorageClass};

use super::Result;
pub use super::binary::string;
use super::binary::{Binary, Instruction, MAX_ID_BOUND};
use super::placement::Placement;

pub type Id = u32;

/// One instruction. `ty` and `id` are 0 where it has no result type or no result.
#[derive(Clone, Debug)]
pub struct Inst {
    pub op: Op,
    pub ty: Id,
    pub id: Id,
    pub args: Vec<u32>,
}

impl Inst {
    pub fn new(op: Op, ty: Id, id: Id, args: &[u32]) -> Self {
        let args = args.to_vec();
        Self { op, ty, id, args }
    }
}

/// From `OpFunction` to `OpFunctionEnd`.
#[derive(Clone)]
pub struct Function {
    pub header: Inst,
    pub parameters: Vec<Inst>,
    pub body: Vec<Inst>,
}

#[derive(Clone, Default)]
pub struct Module {
    pub version: u32,
    /// Everything before the types: capabilities, entry points, names, decorations.
    pub preamble: Vec<Inst>,
    /// Types, constants and variables. Call [`Module::reindex`] after changing them directly.
    pub globals: Vec<Inst>,
    pub functions: Vec<Function>,
    /// Functions that the passes added, by what they compute.
    pub helpers: HashMap<Vec<u32>, Id>,
    /// The type of each id; its length is the id bound.
    types: Vec<Id>,
    positions: HashMap<Id, usize>,
    interned: HashMap<(Op, Id, Vec<u32>), Id>,
}

fn belongs_to_preamble(op: Op) -> bool {
    use Op::*;
    matches!(
        op,
        Capability
            | Extension
            | ExtInstImport
            | MemoryModel
            | EntryPoint
            | ExecutionMode
            | ExecutionModeId
            | String
            | Source
            | SourceExtension
            | SourceContinued
            | Name
            | MemberName
            | ModuleProcessed
            | Decorate
            | DecorateId
            | DecorateString
            | MemberDecorate
            | DecorationGroup
            | GroupDecorate
    )
}

impl Module {
    pub fn parse(words: &[u32]) -> Result<Self> {
        let Binary { version, bound, instructions } = Binary::split(words)?;
        let mut module = Self { version, types: vec![0; bound as usize], ..Self::default() };
        for Instruction { op, ty, id, operands } in instructions {
            module.place(Inst::new(op, ty, id, operands));
        }
        let is_closed = |function: &Function| {
            function.body.last().is_some_and(|last| last.op == Op::FunctionEnd)
        };
        if module.functions.is_empty() || !module.functions.iter().all(is_closed) {
            return Err("the module has no function, or ends inside one".into());
        }
        module.reindex();
        Ok(module)
    }

    fn place(&mut self, inst: Inst) {
        self.types[inst.id as usize] = inst.ty;
        match (inst.op, self.functions.last_mut()) {
            (Op::Line | Op::NoLine, _) => {}
            (Op::Function, _) => self.functions.push(Function {
                header: inst,
                parameters: Vec::new(),
                body: Vec::new(),
            }),
            (Op::FunctionParameter, Some(function)) => function.parameters.push(inst),
            (_, Some(function)) => function.body.push(inst),
            (op, None) if belongs_to_preamble(op) => self.preamble.push(inst),
            _ => self.globals.push(inst),
        }
    }

    pub fn assemble(&self) -> Vec<u32> {
        let mut words = vec![MAGIC_NUMBER, self.version, 0, self.types.len() as u32, 0];
        let code = self.functions.iter().flat_map(|function| {
            std::iter::once(&function.header).chain(&function.parameters).chain(&function.body)
        });
        for inst in self.preamble.iter().chain(&self.globals).chain(code) {
            let start = words.len();
            words.push(inst.op as u32);
            words.extend([inst.ty, inst.id].iter().filter(|&&id| id != 0));
            words.extend_from_slice(&inst.args);
            words[start] |= ((words.len() - start) as u32) << 16;
        }
        words
    }

    pub fn reindex(&mut self) {
        self.positions = self.globals.iter().enumerate().map(|(at, inst)| (inst.id, at)).collect();
        self.interned = self
            .globals
            .iter()
            .map(|inst| ((inst.op, inst.ty, inst.args.clone()), inst.id))
            .collect();
    }

    /// A new id of type `ty`.
    pub fn fresh(&mut self, ty: Id) -> Id {
        self.types.push(ty);
        self.types.len() as Id - 1
    }

    /// Adds a global.
    pub fn declare(&mut self, op: Op, ty: Id, args: &[u32]) -> Id {
        let id = self.fresh(ty);
        self.positions.insert(id, self.globals.len());
        self.globals.push(Inst::new(op, ty, id, args));
        id
    }

    /// The type or constant, declared if the module lacks it.
    pub fn intern(&mut self, op: Op, ty: Id, args: &[u32]) -> Id {
        let key = (op, ty, args.to_vec());
        if let Some(&id) = self.interned.get(&key) {
            return id;
        }
        let id = self.declare(op, ty, args);
        self.interned.insert(key, id);
        id
    }

    pub fn require(&mut self, capability: Capability) {
        if !self.declared(Op::Capability).any(|inst| inst.args[0] == capability as u32) {
            self.preamble.insert(0, Inst::new(Op::Capability, 0, 0, &[capability as u32]));
        }
    }

    /// The preamble's instructions of one kind.
    pub fn declared(&self, op: Op) -> impl Iterator<Item = &Inst> {
        self.preamble.iter().filter(move |inst| inst.op == op)
    }

    /// The operands of a decoration on `id`.
    pub fn decoration(&self, id: Id, kind: Decoration) -> Option<&[u32]> {
        self.declared(Op::Decorate).find_map(|inst| inst.args.strip_prefix(&[id, kind as u32]))
    }

    /// The import of `OpenCL.std`, if the module has one.
    pub fn imported_library(&self) -> Option<Id> {
        let mut imports = self.declared(Op::ExtInstImport);
        imports.find(|inst| string(&inst.args) == "OpenCL.std").map(|inst| inst.id)
    }

    pub fn global(&self, id: Id) -> Result<&Inst> {
        let position =
            self.positions.get(&id).ok_or_else(|| format!("%{id} must be a type or a constant"))?;
        Ok(&self.globals[*position])
    }

    /// The type of a value; 0, which no lookup finds, for anything else.
    pub fn type_of(&self, value: Id) -> Id {
        self.types.get(value as usize).copied().unwrap_or(0)
    }

    pub fn constant(&self, id: Id) -> Result<u32> {
        match self.global(id)? {
            Inst { op: Op::Constant, args, .. } => Ok(args[0]),
            Inst { op: Op::ConstantNull, .. } => Ok(0),
            other => Err(format!("%{id} must be a plain constant, not Op{:?}", other.op)),
        }
    }

    /// The storage class and pointee of a pointer type.
    pub fn pointer(&self, ty: Id) -> Option<(StorageClass, Id)> {
        let inst = self.global(ty).ok().filter(|inst| inst.op == Op::TypePointer)?;
        Some((StorageClass::from_u32(inst.args[0])?, inst.args[1]))
    }

    /// The component type and length of a vector or array; a scalar is its own one component.
    pub fn components(&self, ty: Id) -> Result<(Id, u32)> {
        let inst = self.global(ty)?;
        Ok(match inst.op {
            Op::TypeVector => (inst.args[0], inst.args[1]),
            Op::TypeArray => (inst.args[0], self.constant(inst.args[1])?),
            _ => (ty, 1),
        })
    }

    /// Whether a scalar type is a float, and its width.
    pub fn scalar(&self, ty: Id) -> Result<(bool, u32)> {
        match self.global(ty)? {
            Inst { op: op @ (Op::TypeFloat | Op::TypeInt), args, .. } => {
                Ok((*op == Op::TypeFloat, args[0]))
            }
            other => Err(format!("expected a number, found Op{:?}", other.op)),
        }
    }

    /// The size of a type in bytes, by OpenCL C's rules.
    pub fn size_of(&self, ty: Id) -> Result<u64> {
        Ok(self.layout(ty, 0)?.0)
    }

    /// The type and offset of each member of a vector, array or structure.
    pub fn members(&self, ty: Id) -> Result<Vec<(Id, u64)>> {
        let inst = self.global(ty)?;
        let (component, count) = self.components(ty)?;
        let types = if inst.op == Op::TypeStruct {
            inst.args.clone()
        } else {
            vec![component; count.min(MAX_ID_BOUND) as usize]
        };
        let (offsets, _) = self.place_members(ty, &types, 0)?;
        Ok(types.into_iter().zip(offsets).collect())
    }

    /// The offsets of the members of `ty`, and its own size and alignment.
    fn place_members(&self, ty: Id, members: &[Id], depth: u32) -> Result<(Vec<u64>, (u64, u64))> {
        let is_packed = self.decoration(ty, Decoration::CPacked).is_some();
        let (mut offsets, mut placement) = (Vec::new(), Placement::new(is_packed));
        for &member in members {
            let (size, alignment) = self.layout(member, depth)?;
            offsets.push(placement.add(size, alignment));
        }
        Ok((offsets, (placement.size(), placement.alignment)))
    }

    /// The size and alignment of a type that is nested `depth` deep.
    pub fn layout(&self, ty: Id, depth: u32) -> Result<(u64, u64)> {
        if depth > 255 {
            return Err("types nest more than 255 deep".into());
        }
        let inst = self.global(ty)?;
        let aligned_to_itself = |size: u64| (size, size.max(1));
        Ok(match inst.op {
            Op::TypeInt | Op::TypeFloat => aligned_to_itself(u64::from(inst.args[0] / 8)),
            Op::TypePointer => (8, 8),
            Op::TypeVector => {
                let lanes = u64::from(inst.args[1]).next_power_of_two();
                aligned_to_itself(self.layout(inst.args[0], depth + 1)?.0.saturating_mul(lanes))
            }
            Op::TypeArray => {
                let (size, alignment) = self.layout(inst.args[0], depth + 1)?;
                (size.saturating_mul(self.constant(inst.args[1])?.into()), alignment)
            }
            Op::TypeStruct => self.place_members(ty, &inst.args, depth + 1)?.1,
            _ => (1, 1),
        })
    }

    /// `root` and every function that it may call.
    pub fn reachable(&self, root: Id) -> Vec<&Function> {
        let (mut seen, mut pending, mut found) = (HashSet::from([root]), vec![root], Vec::new());
        while let Some(id) = pending.pop() {
            let Some(function) = self.functions.iter().find(|function| function.header.id == id)
            else {
                continue;
            };
            let calls = function.body.iter().filter(|inst| inst.op == Op::FunctionCall);
            pending.extend(calls.map(|call| call.args[0]).filter(|&callee| seen.insert(callee)));
            found.push(function);
        }
        found
    }

    /// Whether `root`, or a function that it calls, has an instruction that `wanted` accepts.
    pub fn reaches(&self, root: Id, wanted: impl Fn(Op) -> bool) -> bool {
        self.reachable(root).iter().any(|function| function.body.iter().any(|inst| wanted(inst.op)))
    }

    /// Merges types that a pass made equal: SPIR-V allows one declaration of each.
    pub fn merge_equal_types(&mut self) {
        let (mut first, mut aliases) = (HashMap::new(), HashMap::new());
        let resolve =
            |aliases: &HashMap<Id, Id>, id: &mut Id| *id = aliases.get(id).copied().unwrap_or(*id);
        self.globals.retain_mut(|inst| {
            resolve(&aliases, &mut inst.ty);
            let type_operands = match inst.op {
                Op::TypeVector | Op::TypeArray => &mut inst.args[..1],
                Op::TypePointer => &mut inst.args[1..],
                Op::TypeFunction | Op::TypeStruct => &mut inst.args[..],
                _ => return true,
            };
            type_operands.iter_mut().for_each(|id| resolve(&aliases, id));
            let kept = *first.entry((inst.op, inst.args.clone())).or_insert(inst.id);
            let is_repeat = kept != inst.id && inst.op != Op::TypeStruct;
            if is_repeat {
                aliases.insert(inst.id, kept);
            }
            !is_repeat
        });
        self.preamble.retain(|inst| inst.op != Op::Name || !aliases.contains_key(&inst.args[0]));
        for function in &mut self.functions {
            resolve(&aliases, &mut function.header.args[1]);
            let all = std::iter::once(&mut function.header)
                .chain(&mut function.parameters)
                .chain(&mut function.body);
            all.for_each(|inst| resolve(&aliases, &mut inst.ty));
        }
        self.types.iter_mut().for_each(|ty| resolve(&aliases, ty));
        self.reindex();
    }
}
