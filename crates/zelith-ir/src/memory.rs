//! Global and local memory.

use std::marker::PhantomData;

use spirv::{Decoration, FunctionParameterAttribute, MemoryAccess, Op, Scope, StorageClass};

use crate::emit::Id;
use crate::kernel::Handle;
use crate::types::Type;
use crate::value::{conform, index};
use crate::{Dynamic, Element, Integer, Kernel, Kind, Operand, Static, Value};

/// Enough for any vector, block or matrix access.
const LOCAL_ALIGNMENT: usize = 128;

/// What a kernel does with a buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// It only reads, and nothing writes those elements while it runs.
    Read,
    /// It may write.
    Write,
}

/// The address of a `T` in global or local memory. Nothing checks its bounds.
#[derive(Clone, Copy)]
#[must_use]
pub struct Pointer<'k, T = Dynamic> {
    pub(crate) k: &'k Kernel,
    handle: Handle,
    pub(crate) storage: StorageClass,
    element: Element,
    access: Access,
    kind: PhantomData<T>,
}

impl Kernel {
    /// Declares a buffer parameter that is only read.
    pub fn input<T: Static>(&self) -> Pointer<'_, T> {
        self.buffer(T::ELEMENT, Access::Read).marked()
    }

    /// Declares a buffer parameter that may be read and written.
    pub fn output<T: Static>(&self) -> Pointer<'_, T> {
        self.buffer(T::ELEMENT, Access::Write).marked()
    }

    /// Declares a buffer parameter of any type.
    pub fn buffer(&self, element: Element, access: Access) -> Pointer<'_> {
        let storage = StorageClass::CrossWorkgroup;
        let handle = self.parameter(self.pointer_type(storage, Type::scalar(element)), 8);
        if access == Access::Read {
            let no_write = FunctionParameterAttribute::NoWrite as u32;
            self.emitter().decorate(handle.id, Decoration::FuncParamAttr, &[no_write]);
        }
        Pointer { k: self, handle, storage, element, access, kind: PhantomData }
    }

    /// `len` uninitialised elements that the work-group shares, aligned to 128 bytes.
    pub fn local<T: Static>(&self, len: usize) -> Pointer<'_, T> {
        self.local_of(T::ELEMENT, len).marked()
    }

    /// As [`Kernel::local`], for any type.
    pub fn local_of(&self, element: Element, len: usize) -> Pointer<'_> {
        let bytes = len.saturating_mul(element.size()).div_ceil(LOCAL_ALIGNMENT);
        let total = self.local_bytes.get().saturating_add(bytes.saturating_mul(LOCAL_ALIGNMENT));
        self.local_bytes.set(total);
        let limit = self.target().local_memory;
        self.check(len > 0, "a local array is empty");
        self.require(
            total <= limit,
            format_args!("{total} bytes of local memory (the limit is {limit})"),
        );

        let (storage, scalar) = (StorageClass::Workgroup, Type::scalar(element));
        let (element_type, pointer) = (self.type_id(scalar), self.pointer_type(storage, scalar));
        let array = {
            let mut emitter = self.emitter();
            let array = emitter.array_of(element_type, len);
            let (array, id) = (emitter.pointer_to(storage, array), emitter.fresh());
            emitter.globals.define(Op::Variable, array, id, &[storage as u32]);
            emitter.decorate(id, Decoration::Alignment, &[LOCAL_ALIGNMENT as u32]);
            id
        };
        let handle = self.instruction(Op::InBoundsAccessChain, pointer, &[array, self.word(0)]);
        Pointer { k: self, handle, storage, element, access: Access::Write, kind: PhantomData }
    }

    /// The global memory at an address that was read from a buffer.
    ///
    /// The kernel must then be launched with indirect access.
    pub fn pointer_at<'k, T: Static>(&'k self, address: Value<'k, u64>) -> Pointer<'k, T> {
        let (storage, element) = (StorageClass::CrossWorkgroup, T::ELEMENT);
        let ty = self.pointer_type(storage, Type::scalar(element));
        let handle = self.instruction(Op::ConvertUToPtr, ty, &[address.id_as(self, Element::U64)]);
        Pointer { k: self, handle, storage, element, access: Access::Write, kind: PhantomData }
    }

    pub(crate) fn pointer_type(&self, storage: StorageClass, pointee: Type) -> Id {
        self.check(pointee.element != Element::Bool, "a bool cannot be in memory: use a u8");
        let pointee = self.type_id(pointee);
        self.emitter().pointer_to(storage, pointee)
    }
}

impl<'k, T: Kind> Pointer<'k, T> {
    /// The type that it points to.
    pub fn element(self) -> Element {
        self.element
    }

    /// The address `offset` elements further on.
    pub fn at(self, offset: impl Operand<'k, i32>) -> Self {
        let (k, offset) = (self.k, index(self.k, offset));
        let offset = match (offset.known, self.storage) {
            (Some(0), _) => return self,
            (_, StorageClass::Workgroup) => offset.id(),
            (Some(known), _) => k.constant(i64::from(known)).id(),
            (None, _) => offset.cast::<i64>().id(),
        };
        let ty = k.pointer_type(self.storage, self.scalar());
        Self { handle: k.instruction(Op::InBoundsPtrAccessChain, ty, &[self.id(), offset]), ..self }
    }

    /// This address where `condition` holds, else `other`, which is in the same kind of memory.
    pub fn or_else(self, condition: Value<'k, bool>, other: Self) -> Self {
        let k = self.k;
        let alike = (self.storage, self.element) == (other.storage, other.element);
        k.check(alike, "it chooses between pointers of different types");
        let operands = [condition.id_as(k, Element::Bool), self.id(), k.id(other.k, other.handle)];
        let handle =
            k.instruction(Op::Select, k.pointer_type(self.storage, self.scalar()), &operands);
        let access = if self.access == other.access { self.access } else { Access::Read };
        Self { handle, access, ..self }
    }

    /// The same address, as that of a `U`.
    pub fn cast<U: Static>(self) -> Pointer<'k, U> {
        self.cast_to(U::ELEMENT).marked()
    }

    /// The same address, as that of any type.
    pub fn cast_to(self, element: Element) -> Pointer<'k> {
        Pointer { handle: self.retyped(Type::scalar(element)), element, ..self.marked() }
    }

    /// Reads one element.
    pub fn load(self) -> Value<'k, T> {
        self.load_vector(1)
    }

    /// Reads 1, 2, 4, 8 or 16 elements from an address aligned to their total size.
    pub fn load_vector(self, width: usize) -> Value<'k, T> {
        let moved = self.moved_as(width);
        let operands = [self.retyped(moved).id, MemoryAccess::ALIGNED.bits(), moved.size() as u32];
        self.k.compute::<Dynamic>(Op::Load, moved, &operands).bitcast_to(self.element).marked()
    }

    /// Writes a scalar, or a vector to an address aligned to its total size.
    pub fn store(self, value: impl Operand<'k, T>) {
        let value = value.into_value(self.k, self.element);
        value.expect(value.ty.of(self.element));
        let moved = self.moved_as(value.width());
        let (pointer, value) = (self.writable().retyped(moved), value.bitcast_to(moved.element));
        let operands = [pointer.id, value.id(), MemoryAccess::ALIGNED.bits(), moved.size() as u32];
        self.k.statement(Op::Store, &operands);
    }

    /// Narrow elements travel as whole words, which is how the hardware moves them.
    fn moved_as(self, width: usize) -> Type {
        let valid = matches!(width, 1 | 2 | 4 | 8 | 16);
        self.k.check(valid, format_args!("an access has 1, 2, 4, 8 or 16 elements, not {width}"));
        let ty = Type { element: self.element, width: if valid { width } else { 1 } };
        if self.element.size() < 4 && ty.size() >= 4 {
            Type { element: Element::U32, width: ty.size() / 4 }
        } else {
            ty
        }
    }

    fn scalar(self) -> Type {
        Type::scalar(self.element)
    }

    fn retyped(self, pointee: Type) -> Handle {
        let (k, id) = (self.k, self.id());
        let ty = k.pointer_type(self.storage, pointee);
        if ty == k.pointer_type(self.storage, self.scalar()) {
            self.handle
        } else {
            k.instruction(Op::Bitcast, ty, &[id])
        }
    }

    fn marked<U>(self) -> Pointer<'k, U> {
        let Self { k, handle, storage, element, access, .. } = self;
        Pointer { k, handle, storage, element, access, kind: PhantomData }
    }

    pub(crate) fn writable(self) -> Self {
        self.k.check(self.access == Access::Write, "it writes to a buffer declared as an input");
        self
    }

    pub(crate) fn id(self) -> Id {
        self.k.id(self.k, self.handle)
    }
}

/// Atomic operations on 32-bit integers. Each gives the old value, and orders no other memory.
impl<'k, T: Integer> Pointer<'k, T> {
    /// Adds `value`.
    pub fn atomic_add(self, value: impl Operand<'k, T>) -> Value<'k, T> {
        self.atomic(Op::AtomicIAdd, 1, &[self.operand(value)])
    }

    /// Keeps the smaller of it and `value`.
    pub fn atomic_min(self, value: impl Operand<'k, T>) -> Value<'k, T> {
        let op = if self.element.is_signed() { Op::AtomicSMin } else { Op::AtomicUMin };
        self.atomic(op, 1, &[self.operand(value)])
    }

    /// Keeps the larger of it and `value`.
    pub fn atomic_max(self, value: impl Operand<'k, T>) -> Value<'k, T> {
        let op = if self.element.is_signed() { Op::AtomicSMax } else { Op::AtomicUMax };
        self.atomic(op, 1, &[self.operand(value)])
    }

    /// Stores `new` if it holds `expected`.
    pub fn compare_exchange(
        self,
        expected: impl Operand<'k, T>,
        new: impl Operand<'k, T>,
    ) -> Value<'k, T> {
        self.atomic(Op::AtomicCompareExchange, 2, &[self.operand(new), self.operand(expected)])
    }

    fn operand(self, value: impl Operand<'k, T>) -> Id {
        conform(self.k, value, self.scalar()).id()
    }

    fn atomic(self, op: Op, orderings: usize, values: &[Id]) -> Value<'k, T> {
        let k = self.k;
        k.check(matches!(self.element, Element::I32 | Element::U32), "atomics take i32 or u32");
        let local = self.storage == StorageClass::Workgroup;
        let scope = if local { Scope::Workgroup } else { Scope::Device };
        let mut operands = vec![self.writable().id(), k.word(scope as usize)];
        operands.extend(vec![k.word(0); orderings]);
        operands.extend(values);
        k.compute(op, self.scalar(), &operands)
    }
}
