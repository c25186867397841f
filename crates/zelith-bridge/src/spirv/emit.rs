//! Writes instructions into a module: in place of others, or as shared helper functions.

use std::collections::BTreeMap;

use rspirv::spirv::{
    BuiltIn, Capability, Decoration, FunctionControl, LoopControl, Op, StorageClass,
};

use super::Result;
use super::module::{Function, Id, Inst, Module, string};

/// Straight-line code under construction.
pub struct Code<'m> {
    pub module: &'m mut Module,
    pub instructions: Vec<Inst>,
    /// Variables that the function gains, by type and by use.
    pub temporaries: BTreeMap<(Id, usize), Inst>,
    /// The pointer and value of the `OpStore` that follows the instruction being replaced.
    pub next_store: Option<(Id, Id)>,
    block: Id,
}

impl Module {
    /// Offers each instruction of the chosen functions to `replace`, which either writes what takes
    /// its place and returns true, or returns false to keep it after whatever it wrote.
    pub fn rewrite(
        &mut self,
        chosen: impl Fn(Id) -> bool,
        mut replace: impl FnMut(&mut Code, Id, &mut Inst) -> Result<bool>,
    ) -> Result<()> {
        for index in 0..self.functions.len() {
            let function = self.functions[index].header.id;
            if !chosen(function) {
                continue;
            }
            let mut body = std::mem::take(&mut self.functions[index].body).into_iter().peekable();
            let mut code = Code::new(self);
            while let Some(mut inst) = body.next() {
                code.next_store = body
                    .peek()
                    .filter(|next| next.op == Op::Store)
                    .map(|store| (store.args[0], store.args[1]));
                let op = inst.op;
                if !replace(&mut code, function, &mut inst)
                    .map_err(|why| format!("Op{op:?}: {why}"))?
                {
                    code.instructions.push(inst);
                }
            }
            self.functions[index].body = code.finish();
        }
        Ok(())
    }

    pub fn int(&mut self, bits: u32) -> Id {
        match bits {
            8 => self.require(Capability::Int8),
            16 => self.require(Capability::Int16),
            64 => self.require(Capability::Int64),
            _ => {}
        }
        self.intern(Op::TypeInt, 0, &[bits, 0])
    }

    pub fn float(&mut self, bits: u32) -> Id {
        if bits == 16 {
            self.require(Capability::Float16);
        }
        self.intern(Op::TypeFloat, 0, &[bits])
    }

    pub fn pointer_to(&mut self, storage: StorageClass, pointee: Id) -> Id {
        self.intern(Op::TypePointer, 0, &[storage as u32, pointee])
    }

    /// A constant of a scalar type, from its bits.
    pub fn literal(&mut self, ty: Id, bits: u64) -> Id {
        let words = if matches!(self.scalar(ty), Ok((_, 64))) { 2 } else { 1 };
        self.intern(Op::Constant, ty, &[bits as u32, (bits >> 32) as u32][..words])
    }

    /// A 32-bit integer constant.
    pub fn word(&mut self, value: u32) -> Id {
        let ty = self.int(32);
        self.intern(Op::Constant, ty, &[value])
    }

    /// The import of `OpenCL.std`, added if the module lacks it.
    pub fn standard_library(&mut self) -> Id {
        const NAME: &[u8; 12] = b"OpenCL.std\0\0";
        if let Some(import) = self.imported_library() {
            return import;
        }
        let id = self.fresh(0);
        let name: Vec<u32> = NAME.as_chunks().0.iter().copied().map(u32::from_le_bytes).collect();
        let at = self.preamble.iter().position(|inst| inst.op == Op::MemoryModel).unwrap_or(0);
        self.preamble.insert(at, Inst::new(Op::ExtInstImport, 0, id, &name));
        id
    }

    fn builtin_variable(&mut self, builtin: BuiltIn) -> Id {
        let decoration = [Decoration::BuiltIn as u32, builtin as u32];
        let existing = self
            .declared(Op::Decorate)
            .find(|inst| inst.args[1..] == decoration)
            .map(|inst| inst.args[0]);
        let variable = existing.unwrap_or_else(|| {
            let word = self.int(32);
            let pointer = self.pointer_to(StorageClass::Input, word);
            let variable = self.declare(Op::Variable, pointer, &[StorageClass::Input as u32]);
            self.preamble.push(Inst::new(
                Op::Decorate,
                0,
                0,
                &[variable, decoration[0], decoration[1]],
            ));
            variable
        });
        for entry in self.preamble.iter_mut().filter(|inst| inst.op == Op::EntryPoint) {
            let interface = 3 + string(&entry.args[2..]).len() / 4;
            if !entry.args.iter().skip(interface).any(|&id| id == variable) {
                entry.args.push(variable);
            }
        }
        variable
    }
}

impl<'m> Code<'m> {
    fn new(module: &'m mut Module) -> Self {
        Self {
            module,
            instructions: Vec::new(),
            temporaries: BTreeMap::new(),
            next_store: None,
            block: 0,
        }
    }

    fn finish(mut self) -> Vec<Inst> {
        self.instructions.splice(1..1, self.temporaries.into_values());
        self.instructions
    }

    /// An instruction with a result.
    pub fn op(&mut self, op: Op, ty: Id, args: &[u32]) -> Id {
        let id = self.module.fresh(ty);
        self.instructions.push(Inst::new(op, ty, id, args));
        id
    }

    /// An instruction without a result.
    pub fn statement(&mut self, op: Op, args: &[u32]) {
        self.instructions.push(Inst::new(op, 0, 0, args));
    }

    /// Makes `value` the result of `original`, which is being replaced.
    pub fn stand_in(&mut self, original: &Inst, value: Id) {
        self.instructions.push(Inst::new(Op::CopyObject, original.ty, original.id, &[value]));
    }

    /// An operation whose result has the type of its operands.
    pub fn binary(&mut self, op: Op, left: Id, right: Id) -> Id {
        self.op(op, self.module.type_of(left), &[left, right])
    }

    /// [`Code::binary`] with a constant on the right.
    pub fn with(&mut self, op: Op, left: Id, right: u64) -> Id {
        let right = self.module.literal(self.module.type_of(left), right);
        self.binary(op, left, right)
    }

    pub fn compare(&mut self, op: Op, left: Id, right: Id) -> Id {
        let boolean = self.module.intern(Op::TypeBool, 0, &[]);
        self.op(op, boolean, &[left, right])
    }

    /// [`Code::compare`] with a constant on the right.
    pub fn test(&mut self, op: Op, left: Id, right: u64) -> Id {
        let right = self.module.literal(self.module.type_of(left), right);
        self.compare(op, left, right)
    }

    pub fn select(&mut self, condition: Id, yes: Id, no: Id) -> Id {
        self.op(Op::Select, self.module.type_of(yes), &[condition, yes, no])
    }

    /// Applies a conversion, unless the value has that type already.
    pub fn convert(&mut self, op: Op, ty: Id, value: Id) -> Id {
        if self.module.type_of(value) == ty { value } else { self.op(op, ty, &[value]) }
    }

    /// Cuts an integer, or extends it with zeros.
    pub fn resize(&mut self, bits: u32, value: Id) -> Id {
        let ty = self.module.int(bits);
        self.convert(Op::UConvert, ty, value)
    }

    /// `pointer + index`, in elements.
    pub fn offset(&mut self, pointer: Id, index: Id) -> Id {
        self.binary(Op::PtrAccessChain, pointer, index)
    }

    /// The same address as a pointer to `pointee`.
    pub fn cast(&mut self, pointer: Id, storage: StorageClass, pointee: Id) -> Id {
        let ty = self.module.pointer_to(storage, pointee);
        self.convert(Op::Bitcast, ty, pointer)
    }

    /// `pointer[index]`.
    pub fn read(&mut self, pointer: Id, index: Id) -> Id {
        let pointee =
            self.module.pointer(self.module.type_of(pointer)).map_or(0, |(_, pointee)| pointee);
        let address = self.offset(pointer, index);
        self.op(Op::Load, pointee, &[address])
    }

    /// `pointer[0..count]`.
    pub fn read_all(&mut self, pointer: Id, count: u32) -> Vec<Id> {
        let read = |index| {
            let index = self.module.word(index);
            self.read(pointer, index)
        };
        (0..count).map(read).collect()
    }

    /// `pointer[index] = value`.
    pub fn write(&mut self, pointer: Id, index: Id, value: Id) {
        let address = self.offset(pointer, index);
        self.statement(Op::Store, &[address, value]);
    }

    pub fn builtin(&mut self, builtin: BuiltIn) -> Id {
        let (variable, word) = (self.module.builtin_variable(builtin), self.module.int(32));
        self.op(Op::Load, word, &[variable])
    }

    /// The components of a vector or array, or the scalar itself.
    pub fn split(&mut self, value: Id) -> Result<Vec<Id>> {
        let ty = self.module.type_of(value);
        let (component, count) = self.module.components(ty)?;
        if component == ty {
            return Ok(vec![value]);
        }
        Ok((0..count)
            .map(|index| self.op(Op::CompositeExtract, component, &[value, index]))
            .collect())
    }

    /// The inverse of [`Code::split`].
    pub fn join(&mut self, ty: Id, components: &[Id]) -> Id {
        match components {
            &[only] if self.module.type_of(only) == ty => only,
            _ => self.op(Op::CompositeConstruct, ty, components),
        }
    }

    /// Replaces each component of `value` by what `change` makes of it, giving a value of type `ty`.
    pub fn map(
        &mut self,
        ty: Id,
        value: Id,
        mut change: impl FnMut(&mut Self, Id) -> Id,
    ) -> Result<Id> {
        let changed: Vec<Id> =
            self.split(value)?.into_iter().map(|part| change(self, part)).collect();
        Ok(self.join(ty, &changed))
    }

    fn begin_block(&mut self, label: Id) {
        self.instructions.push(Inst::new(Op::Label, 0, label, &[]));
        self.block = label;
    }

    /// Only in a helper: elsewhere, new blocks would invalidate the function's phis.
    pub fn when(&mut self, condition: Id, then: impl FnOnce(&mut Self)) {
        let (taken, after) = (self.module.fresh(0), self.module.fresh(0));
        self.statement(Op::BranchConditional, &[condition, taken, after]);
        self.begin_block(taken);
        then(self);
        self.statement(Op::Branch, &[after]);
        self.begin_block(after);
    }

    /// A loop over `0..count`, which is not empty. `step` gets the index and may replace the
    /// `carried` values. It is not to be unrolled, for a short build. Only in a helper.
    pub fn repeat(
        &mut self,
        count: u32,
        carried: &mut [Id],
        step: impl FnOnce(&mut Self, Id, &mut [Id]),
    ) {
        let before = self.block;
        let [head, body, latch, after] = [(); 4].map(|()| self.module.fresh(0));
        self.statement(Op::Branch, &[head]);
        self.begin_block(head);
        let (first_phi, mut index) = (self.instructions.len(), self.module.word(0));
        for value in carried.iter_mut().chain([&mut index]) {
            *value = self.op(Op::Phi, self.module.type_of(*value), &[*value, before]);
        }
        self.statement(Op::LoopMerge, &[after, latch, LoopControl::DONT_UNROLL.bits()]);
        self.statement(Op::Branch, &[body]);
        self.begin_block(body);
        step(self, index, carried);
        self.statement(Op::Branch, &[latch]);
        self.begin_block(latch);
        let next = self.with(Op::IAdd, index, 1);
        for (phi, &value) in
            self.instructions[first_phi..].iter_mut().zip(carried.iter().chain([&next]))
        {
            phi.args.extend([value, latch]);
        }
        let more = self.test(Op::ULessThan, next, count.into());
        self.statement(Op::BranchConditional, &[more, head, after]);
        self.begin_block(after);
    }

    /// Calls the helper that `key` and the types of `arguments` identify, which `define` writes on
    /// first use. A kernel may unroll dozens of matrix instructions; one copy of each kind keeps
    /// its build short. `returns` is `None` for a helper without a result.
    pub fn call(
        &mut self,
        key: &[u32],
        returns: Option<Id>,
        arguments: &[Id],
        define: impl FnOnce(&mut Code, &[Id]) -> Result<Option<Id>>,
    ) -> Result<Id> {
        let returns = returns.unwrap_or_else(|| self.module.intern(Op::TypeVoid, 0, &[]));
        let mut signature = vec![returns];
        signature.extend(arguments.iter().map(|&argument| self.module.type_of(argument)));
        let key = [key, &signature].concat();
        let helper = match self.module.helpers.get(&key) {
            Some(&helper) => helper,
            None => {
                let helper = define_helper(self.module, &signature, define)?;
                self.module.helpers.insert(key, helper);
                helper
            }
        };
        Ok(self.op(Op::FunctionCall, returns, &[&[helper], arguments].concat()))
    }
}

fn define_helper(
    module: &mut Module,
    signature: &[Id],
    define: impl FnOnce(&mut Code, &[Id]) -> Result<Option<Id>>,
) -> Result<Id> {
    let function_type = module.intern(Op::TypeFunction, 0, signature);
    let (id, entry) = (module.fresh(signature[0]), module.fresh(0));
    let header = Inst::new(
        Op::Function,
        signature[0],
        id,
        &[FunctionControl::DONT_INLINE.bits(), function_type],
    );
    let parameters: Vec<Inst> = signature[1..]
        .iter()
        .map(|&ty| Inst::new(Op::FunctionParameter, ty, module.fresh(ty), &[]))
        .collect();
    let mut code = Code::new(module);
    code.begin_block(entry);
    match define(&mut code, &parameters.iter().map(|parameter| parameter.id).collect::<Vec<_>>())? {
        Some(result) => code.statement(Op::ReturnValue, &[result]),
        None => code.statement(Op::Return, &[]),
    }
    code.statement(Op::FunctionEnd, &[]);
    let body = code.finish();
    module.functions.push(Function { header, parameters, body });
    Ok(id)
}
