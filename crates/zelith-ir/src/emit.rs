//! The words of a module, section by section.

use std::collections::{BTreeSet, HashMap};

use spirv::{
    AddressingModel, BuiltIn, Capability, Decoration, ExecutionMode, ExecutionModel, LinkageType,
    MemoryModel, Op, StorageClass,
};

use crate::types::{Element, Type};

pub(crate) type Id = u32;

const SPIRV_1_2: u32 = 0x0001_0200;
const ENTRY_POINT: Id = 1;
pub(crate) const OPENCL_STD: Id = 2;
const ENTRY_BLOCK: Id = 3;

#[derive(Default)]
pub(crate) struct Section(Vec<u32>);

impl Section {
    pub fn push(&mut self, op: Op, operands: &[u32]) {
        self.0.push((operands.len() as u32 + 1) << 16 | op as u32);
        self.0.extend_from_slice(operands);
    }

    /// An instruction that has a type and a result.
    pub fn define(&mut self, op: Op, ty: Id, id: Id, operands: &[u32]) {
        self.0.extend([(operands.len() as u32 + 3) << 16 | op as u32, ty, id]);
        self.0.extend_from_slice(operands);
    }
}

fn string(text: &str) -> Vec<u32> {
    let mut bytes = text.as_bytes().to_vec();
    bytes.resize((bytes.len() / 4 + 1) * 4, 0);
    bytes.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word)).collect()
}

/// A module with one kernel, under construction.
#[derive(Default)]
pub(crate) struct Emitter {
    ids: Id,
    capabilities: BTreeSet<u32>,
    extensions: BTreeSet<&'static str>,
    /// Types and constants by their opcode and operands, since SPIR-V forbids some repeats.
    declared: HashMap<Vec<u32>, Id>,
    built_ins: Vec<(BuiltIn, Id)>,
    parameters: Vec<(Id, Id)>,
    imports: HashMap<String, Id>,
    decorations: Section,
    /// Of the imported functions.
    prototypes: Section,
    pub globals: Section,
    pub variables: Section,
    pub body: Section,
}

impl Emitter {
    pub fn fresh(&mut self) -> Id {
        self.ids += 1;
        ENTRY_BLOCK + self.ids
    }

    pub fn need(&mut self, capability: Capability) {
        self.capabilities.insert(capability as u32);
    }

    pub fn need_extension(&mut self, extension: &'static str, capability: u32) {
        self.extensions.insert(extension);
        self.capabilities.insert(capability);
    }

    pub fn decorate(&mut self, id: Id, decoration: Decoration, operands: &[u32]) {
        self.decorations.push(Op::Decorate, &[&[id, decoration as u32], operands].concat());
    }

    /// A type (with no `ty`) or a constant, declared once.
    pub fn declare(&mut self, op: Op, ty: Option<Id>, operands: &[u32]) -> Id {
        let key = [&[op as u32, ty.unwrap_or(0)], operands].concat();
        if let Some(&id) = self.declared.get(&key) {
            return id;
        }
        let id = self.fresh();
        match ty {
            Some(ty) => self.globals.define(op, ty, id, operands),
            None => self.globals.push(op, &[&[id], operands].concat()),
        }
        self.declared.insert(key, id);
        id
    }

    pub fn ty(&mut self, Type { element, width }: Type) -> Id {
        let bits = 8 * element.size() as u32;
        match (element, bits) {
            (Element::Bool, _) | (_, 32) => {}
            (Element::F16, _) => self.need(Capability::Float16),
            (Element::F64, _) => self.need(Capability::Float64),
            (_, 8) => self.need(Capability::Int8),
            (_, 16) => self.need(Capability::Int16),
            _ => self.need(Capability::Int64),
        }
        let scalar = match element {
            Element::Bool => self.declare(Op::TypeBool, None, &[]),
            _ if element.is_float() => self.declare(Op::TypeFloat, None, &[bits]),
            _ => self.declare(Op::TypeInt, None, &[bits, 0]),
        };
        if width > 4 {
            self.need(Capability::Vector16);
        }
        if width == 1 {
            scalar
        } else {
            self.declare(Op::TypeVector, None, &[scalar, width as u32])
        }
    }

    pub fn pointer_to(&mut self, storage: StorageClass, pointee: Id) -> Id {
        self.declare(Op::TypePointer, None, &[storage as u32, pointee])
    }

    pub fn array_of(&mut self, element: Id, len: usize) -> Id {
        let len = self.word(len as u32);
        self.declare(Op::TypeArray, None, &[element, len])
    }

    pub fn constant(&mut self, element: Element, bits: u64) -> Id {
        let ty = Some(self.ty(Type::scalar(element)));
        match (element, element.size()) {
            (Element::Bool, _) if bits == 0 => self.declare(Op::ConstantFalse, ty, &[]),
            (Element::Bool, _) => self.declare(Op::ConstantTrue, ty, &[]),
            (_, 8) => self.declare(Op::Constant, ty, &[bits as u32, (bits >> 32) as u32]),
            (_, size) => {
                self.declare(Op::Constant, ty, &[bits as u32 & (u32::MAX >> (32 - 8 * size))])
            }
        }
    }

    pub fn word(&mut self, value: u32) -> Id {
        self.constant(Element::U32, value.into())
    }

    pub fn instruction(&mut self, op: Op, ty: Id, operands: &[u32]) -> Id {
        let id = self.fresh();
        self.body.define(op, ty, id, operands);
        id
    }

    pub fn parameter(&mut self, ty: Id) -> Id {
        let id = self.fresh();
        self.parameters.push((ty, id));
        id
    }

    /// A variable of each work-item's own.
    pub fn private(&mut self, ty: Id) -> Id {
        let (pointer, id) = (self.pointer_to(StorageClass::Function, ty), self.fresh());
        self.variables.define(Op::Variable, pointer, id, &[StorageClass::Function as u32]);
        id
    }

    pub fn built_in(&mut self, which: BuiltIn, ty: Type) -> Id {
        if let Some(&(_, id)) = self.built_ins.iter().find(|known| known.0 == which) {
            return id;
        }
        let ty = self.ty(ty);
        let (pointer, id) = (self.pointer_to(StorageClass::Input, ty), self.fresh());
        self.globals.define(Op::Variable, pointer, id, &[StorageClass::Input as u32]);
        self.decorate(id, Decoration::BuiltIn, &[which as u32]);
        self.built_ins.push((which, id));
        id
    }

    /// A function that the driver's compiler supplies. `signature` starts with the result's type.
    pub fn import(&mut self, name: &str, signature: &[Id]) -> Id {
        if let Some(&id) = self.imports.get(name) {
            return id;
        }
        self.need(Capability::Linkage);
        let (ty, id) = (self.declare(Op::TypeFunction, None, signature), self.fresh());
        let linkage = [string(name), vec![LinkageType::Import as u32]].concat();
        self.decorate(id, Decoration::LinkageAttributes, &linkage);
        self.prototypes.define(Op::Function, signature[0], id, &[0, ty]);
        for &ty in &signature[1..] {
            let parameter = self.fresh();
            self.prototypes.define(Op::FunctionParameter, ty, parameter, &[]);
        }
        self.prototypes.push(Op::FunctionEnd, &[]);
        self.imports.insert(name.to_owned(), id);
        id
    }

    pub fn assemble(&mut self, name: &str, work_group: [usize; 3], subgroup: usize) -> Vec<u8> {
        for capability in [Capability::Addresses, Capability::Kernel, Capability::SubgroupDispatch]
        {
            self.need(capability);
        }
        let void = self.declare(Op::TypeVoid, None, &[]);
        let signature: Vec<Id> =
            [void].into_iter().chain(self.parameters.iter().map(|p| p.0)).collect();
        let signature = self.declare(Op::TypeFunction, None, &signature);

        let mut out = Section(vec![spirv::MAGIC_NUMBER, SPIRV_1_2, 0, self.fresh(), 0]);
        for &capability in &self.capabilities {
            out.push(Op::Capability, &[capability]);
        }
        for extension in &self.extensions {
            out.push(Op::Extension, &string(extension));
        }
        out.push(Op::ExtInstImport, &[vec![OPENCL_STD], string("OpenCL.std")].concat());
        out.push(
            Op::MemoryModel,
            &[AddressingModel::Physical64 as u32, MemoryModel::OpenCL as u32],
        );
        let interface = self.built_ins.iter().map(|built_in| built_in.1).collect();
        let entry = vec![ExecutionModel::Kernel as u32, ENTRY_POINT];
        out.push(Op::EntryPoint, &[entry, string(name), interface].concat());
        let [x, y, z] = work_group.map(|len| len as u32);
        out.push(Op::ExecutionMode, &[ENTRY_POINT, ExecutionMode::LocalSize as u32, x, y, z]);
        out.push(
            Op::ExecutionMode,
            &[ENTRY_POINT, ExecutionMode::SubgroupSize as u32, subgroup as u32],
        );
        out.0.extend(&self.decorations.0);
        out.0.extend(&self.globals.0);
        out.0.extend(&self.prototypes.0);

        out.define(Op::Function, void, ENTRY_POINT, &[0, signature]);
        for &(ty, id) in &self.parameters {
            out.define(Op::FunctionParameter, ty, id, &[]);
        }
        out.push(Op::Label, &[ENTRY_BLOCK]);
        out.0.extend(&self.variables.0);
        out.0.extend(&self.body.0);
        out.push(Op::Return, &[]);
        out.push(Op::FunctionEnd, &[]);
        out.0.iter().flat_map(|word| word.to_le_bytes()).collect()
    }
}
