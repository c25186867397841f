//! Values in registers: arguments, constants, conversions and vectors.

use std::marker::PhantomData;

use half::f16;
use spirv::{Decoration, Op};

use crate::emit::Id;
use crate::kernel::Handle;
use crate::types::Type;
use crate::{Dynamic, Element, Kernel, Kind, Static};

/// One work-item's scalar or short vector of `T`.
#[derive(Clone, Copy)]
#[must_use]
pub struct Value<'k, T = Dynamic> {
    pub(crate) k: &'k Kernel,
    handle: Handle,
    pub(crate) ty: Type,
    /// Set for an `i32` constant, so that index arithmetic folds.
    pub(crate) known: Option<i32>,
    kind: PhantomData<T>,
}

/// Something that can stand beside a `Value<T>`: another one, or a Rust number.
///
/// A `usize` serves as an `i32`. Beside a [`Dynamic`] value, an `i32` or `f64` takes its type.
pub trait Operand<'k, T>: Copy {
    /// The value, with `element` as its type if it has none of its own.
    fn into_value(self, k: &'k Kernel, element: Element) -> Value<'k, T>;
}

impl<'k, T: Kind> Operand<'k, T> for Value<'k, T> {
    fn into_value(self, k: &'k Kernel, _: Element) -> Self {
        k.id(self.k, self.handle);
        self
    }
}

impl<'k, T: Static> Operand<'k, T> for T {
    fn into_value(self, k: &'k Kernel, _: Element) -> Value<'k, T> {
        k.constant(self)
    }
}

impl<'k> Operand<'k, i32> for usize {
    fn into_value(self, k: &'k Kernel, _: Element) -> Value<'k, i32> {
        k.check(i32::try_from(self).is_ok(), format_args!("{self} does not fit an i32"));
        k.constant(self as i32)
    }
}

impl<'k> Operand<'k, Dynamic> for i32 {
    fn into_value(self, k: &'k Kernel, element: Element) -> Value<'k> {
        k.integer(element, self.into())
    }
}

impl<'k> Operand<'k, Dynamic> for f64 {
    fn into_value(self, k: &'k Kernel, element: Element) -> Value<'k> {
        k.float(element, self)
    }
}

impl Kernel {
    /// Declares a scalar parameter.
    pub fn argument<T: Static>(&self) -> Value<'_, T> {
        self.check(T::ELEMENT != Element::Bool, "a bool cannot be a parameter");
        let ty = Type::scalar(T::ELEMENT);
        Value::new(self, self.parameter(self.type_id(ty), ty.size()), ty)
    }

    /// A constant.
    pub fn constant<T: Static>(&self, value: T) -> Value<'_, T> {
        self.constant_bits(T::ELEMENT, value.bits())
    }

    /// A constant that can be replaced, by this number, when the module is built.
    pub fn specialization_constant<T: Static>(&self, number: u32, default: T) -> Value<'_, T> {
        let (ty, bits) = (Type::scalar(T::ELEMENT), default.bits());
        let (op, words) = match T::ELEMENT {
            Element::Bool if bits == 0 => (Op::SpecConstantFalse, 0),
            Element::Bool => (Op::SpecConstantTrue, 0),
            element => (Op::SpecConstant, element.size().div_ceil(4)),
        };
        let type_id = self.type_id(ty);
        let mut emitter = self.emitter();
        let id = emitter.fresh();
        emitter.globals.define(op, type_id, id, &[bits as u32, (bits >> 32) as u32][..words]);
        emitter.decorate(id, Decoration::SpecId, &[number]);
        Value::new(self, Handle::everywhere(id), ty)
    }

    /// A constant of any type, converted from an integer as `as` would.
    pub fn integer(&self, element: Element, value: i64) -> Value<'_> {
        if element.is_float() {
            self.float(element, value as f64)
        } else {
            self.constant_bits(element, value as u64)
        }
    }

    /// A constant of any type, converted from a float.
    pub fn float(&self, element: Element, value: f64) -> Value<'_> {
        let bits = match element {
            Element::F16 => f16::from_f64(value).bits(),
            Element::F32 => (value as f32).bits(),
            Element::F64 => value.bits(),
            _ => value as i64 as u64,
        };
        self.constant_bits(element, bits)
    }

    /// A vector of 2, 3, 4, 8 or 16 scalars. A single scalar stays as it is.
    pub fn vector<'k, T: Kind>(&'k self, components: &[Value<'k, T>]) -> Value<'k, T> {
        let Some(&first) = components.first() else {
            self.check(false, "a vector has no components");
            return self.constant_bits(Element::U32, 0);
        };
        if components.len() == 1 {
            return first;
        }
        let ty = Type { element: first.element(), width: components.len() };
        let ids: Vec<Id> = components.iter().map(|part| part.id_as(self, ty.element)).collect();
        // Putting a vector back together costs real moves on a GPU, so hand back the original.
        let origins = self.origins.borrow();
        if let Some(&(whole, ..)) = origins.get(&ids[0])
            && ids.iter().enumerate().all(|(at, id)| origins.get(id) == Some(&(whole, ty, at)))
        {
            return Value::new(self, whole, ty);
        }
        self.compute(Op::CompositeConstruct, ty, &ids)
    }

    pub(crate) fn constant_bits<T: Kind>(&self, element: Element, bits: u64) -> Value<'_, T> {
        let ty = Type::scalar(element);
        self.type_id(ty);
        let mut value =
            Value::new(self, Handle::everywhere(self.emitter().constant(element, bits)), ty);
        if element == Element::I32 {
            value.known = Some(bits as i32);
        }
        value
    }

    pub(crate) fn compute<T: Kind>(&self, op: Op, ty: Type, operands: &[u32]) -> Value<'_, T> {
        Value::new(self, self.instruction(op, self.type_id(ty), operands), ty)
    }
}

impl<'k, T: Kind> Value<'k, T> {
    pub(crate) fn new(k: &'k Kernel, handle: Handle, ty: Type) -> Self {
        Self { k, handle, ty, known: None, kind: PhantomData }
    }

    /// The kernel that it belongs to.
    pub fn kernel(self) -> &'k Kernel {
        self.k
    }

    /// The type of its components.
    pub fn element(self) -> Element {
        self.ty.element
    }

    /// How many components it has: 1 for a scalar.
    pub fn width(self) -> usize {
        self.ty.width
    }

    /// The same value, with its type checked from here on as the kernel is recorded.
    pub fn dynamic(self) -> Value<'k> {
        self.marked()
    }

    /// The same value, which must be of type `U`.
    pub fn typed<U: Static>(self) -> Value<'k, U> {
        self.expect(self.ty.of(U::ELEMENT));
        self.marked()
    }

    /// Converts as [`Value::cast_to`] does.
    pub fn cast<U: Static>(self) -> Value<'k, U> {
        self.cast_to(U::ELEMENT).marked()
    }

    /// Converts each component. Integers wrap, floats truncate to integers (with an unspecified
    /// result when out of range), and anything but zero is true.
    pub fn cast_to(self, to: Element) -> Value<'k> {
        let (k, from, x) = (self.k, self.element(), self.dynamic());
        let op = match (from, to) {
            _ if from == to => return x,
            (_, Element::Bool) => return x.not_equal(0).dynamic(),
            (Element::Bool, _) => {
                return x.typed::<bool>().select(k.integer(to, 1).splat(x.width()), 0);
            }
            _ if from.is_float() => to.choose(Op::FConvert, Op::ConvertFToS, Op::ConvertFToU),
            _ if to.is_float() && from.is_signed() => Op::ConvertSToF,
            _ if to.is_float() => Op::ConvertUToF,
            _ if from.size() == to.size() => return x.bitcast_to(to),
            _ if from.is_signed() && from.size() < to.size() => Op::SConvert,
            _ => Op::UConvert,
        };
        k.compute(op, self.ty.of(to), &[self.id()])
    }

    /// Reinterprets as [`Value::bitcast_to`] does.
    pub fn bitcast<U: Static>(self) -> Value<'k, U> {
        self.bitcast_to(U::ELEMENT).marked()
    }

    /// The same bytes as components of another type, as many as fill them.
    pub fn bitcast_to(self, element: Element) -> Value<'k> {
        let (k, from) = (self.k, self.ty);
        let to = Type { element, width: from.size() / element.size() };
        k.check(
            to.size() == from.size() && ![element, from.element].contains(&Element::Bool),
            format_args!("{from} cannot be reinterpreted as {}", Type::scalar(element)),
        );
        let original = k.reinterpreted.borrow().get(&self.id()).copied();
        let (handle, ty) = original.unwrap_or((self.handle, from));
        // SPIR-V for kernels does not tell signed from unsigned.
        if k.type_id(to) == k.type_id(ty) {
            return Value::new(k, handle, to);
        }
        let value: Value = k.compute(Op::Bitcast, to, &[handle.id]);
        k.reinterpreted.borrow_mut().insert(value.handle.id, (handle, ty));
        value
    }

    /// One component of a vector.
    pub fn component(self, index: usize) -> Self {
        let k = self.k;
        k.check(index < self.width(), format_args!("{} has no component {index}", self.ty));
        if self.width() == 1 {
            return self;
        }
        let scalar = Type::scalar(self.element());
        let part: Self = k.compute(Op::CompositeExtract, scalar, &[self.id(), index as u32]);
        k.origins.borrow_mut().insert(part.handle.id, (self.handle, self.ty, index));
        part
    }

    /// All of its components.
    pub fn components(self) -> Vec<Self> {
        (0..self.width()).map(|index| self.component(index)).collect()
    }

    /// A vector with this scalar in each of `width` components.
    pub fn splat(self, width: usize) -> Self {
        self.k.vector(&vec![self; width.min(17)])
    }

    pub(crate) fn marked<U>(self) -> Value<'k, U> {
        let Self { k, handle, ty, known, .. } = self;
        Value { k, handle, ty, known, kind: PhantomData }
    }

    pub(crate) fn id(self) -> Id {
        self.k.id(self.k, self.handle)
    }

    /// Its id in `k`, where a scalar of `element` is expected.
    pub(crate) fn id_as(self, k: &Kernel, element: Element) -> Id {
        self.expect_in(k, Type::scalar(element));
        k.id(self.k, self.handle)
    }

    pub(crate) fn expect(self, ty: Type) {
        self.expect_in(self.k, ty);
    }

    fn expect_in(self, k: &Kernel, ty: Type) {
        k.check(self.ty == ty, format_args!("{} is used where {ty} is expected", self.ty));
    }

    /// `other` with this value's type; a scalar is spread over a vector.
    pub(crate) fn beside(self, other: impl Operand<'k, T>) -> Self {
        conform(self.k, other, self.ty)
    }
}

/// `operand` as a value of type `ty`; a scalar is spread over a vector.
pub(crate) fn conform<'k, T: Kind>(
    k: &'k Kernel,
    operand: impl Operand<'k, T>,
    ty: Type,
) -> Value<'k, T> {
    let value = operand.into_value(k, ty.element);
    let value = if value.width() == 1 { value.splat(ty.width) } else { value };
    value.expect(ty);
    value
}

/// `operand` as a scalar `i32`.
pub(crate) fn index<'k>(k: &'k Kernel, operand: impl Operand<'k, i32>) -> Value<'k, i32> {
    conform(k, operand, Type::scalar(Element::I32))
}
