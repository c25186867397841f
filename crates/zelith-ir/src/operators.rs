//! Arithmetic, logic and comparison.

use std::ops;

use spirv::Op;

use crate::{Bits, Element, Integer, Kind, Number, Operand, Value};

impl<'k, T: Kind> Value<'k, T> {
    pub(crate) fn expect_number(self) {
        self.k.check(self.element() != Element::Bool, "a bool is used as a number");
    }

    fn binary(self, op: Op, other: impl Operand<'k, T>) -> Self {
        let other = self.beside(other);
        let folded = match (op, self.known, other.known) {
            (Op::IAdd, Some(a), Some(b)) => a.wrapping_add(b),
            (Op::ISub, Some(a), Some(b)) => a.wrapping_sub(b),
            (Op::IMul, Some(a), Some(b)) => a.wrapping_mul(b),
            (Op::IMul, Some(0), _) | (Op::IMul | Op::BitwiseAnd, _, Some(0)) => 0,
            (Op::IAdd, Some(0), _) | (Op::IMul, Some(1), _) => return other,
            (Op::IAdd | Op::ISub | Op::ShiftRightArithmetic, _, Some(0))
            | (Op::IMul, _, Some(1)) => return self,
            _ => return self.k.compute(op, self.ty, &[self.id(), other.id()]),
        };
        self.k.constant(folded).marked()
    }

    fn arithmetic(self, [float, signed, unsigned]: [Op; 3], other: impl Operand<'k, T>) -> Self {
        self.expect_number();
        self.binary(self.element().choose(float, signed, unsigned), other)
    }

    fn logic(self, [logical, bitwise]: [Op; 2], other: impl Operand<'k, T>) -> Self {
        self.k.check(!self.element().is_float(), "a float is used in a bitwise operation");
        match self.element() {
            Element::Bool => self.logical(logical, other),
            _ => self.binary(bitwise, other),
        }
    }

    /// One component at a time, since IGC 1.0.12504 dies on taking such a vector apart.
    fn logical(self, op: Op, other: impl Operand<'k, T>) -> Self {
        let pairs = self.components().into_iter().zip(self.beside(other).components());
        self.k.vector(&pairs.map(|(a, b)| a.binary(op, b)).collect::<Vec<_>>())
    }

    fn shift(self, [signed, unsigned]: [Op; 2], other: impl Operand<'k, T>) -> Self {
        self.k.check(self.element().is_integer(), "only integers can be shifted");
        self.binary(if self.element().is_signed() { signed } else { unsigned }, other)
    }

    fn compare(self, op: Op, other: impl Operand<'k, T>) -> Value<'k, bool> {
        self.k.compute(op, self.ty.of(Element::Bool), &[self.id(), self.beside(other).id()])
    }

    /// Whether they are equal. NaN equals nothing.
    pub fn equal(self, other: impl Operand<'k, T>) -> Value<'k, bool> {
        match self.element() {
            Element::Bool => self.logical(Op::LogicalEqual, other).marked(),
            element => self.compare(element.choose(Op::FOrdEqual, Op::IEqual, Op::IEqual), other),
        }
    }

    /// Whether they differ. NaN differs from everything.
    pub fn not_equal(self, other: impl Operand<'k, T>) -> Value<'k, bool> {
        match self.element() {
            Element::Bool => self.logical(Op::LogicalNotEqual, other).marked(),
            element => self
                .compare(element.choose(Op::FUnordNotEqual, Op::INotEqual, Op::INotEqual), other),
        }
    }
}

macro_rules! orderings {
    ($($name:ident $symbol:literal [$($op:ident),*];)*) => {
        impl<'k, T: Number> Value<'k, T> {$(
            #[doc = concat!("`self ", $symbol, " other`, which is false if either is NaN.")]
            pub fn $name(self, other: impl Operand<'k, T>) -> Value<'k, bool> {
                self.expect_number();
                self.compare(self.element().choose($(Op::$op),*), other)
            }
        )*}
    };
}

orderings! {
    less "<" [FOrdLessThan, SLessThan, ULessThan];
    less_or_equal "<=" [FOrdLessThanEqual, SLessThanEqual, ULessThanEqual];
    greater ">" [FOrdGreaterThan, SGreaterThan, UGreaterThan];
    greater_or_equal ">=" [FOrdGreaterThanEqual, SGreaterThanEqual, UGreaterThanEqual];
}

impl<'k> Value<'k, bool> {
    /// `yes` where this is true, else `no`.
    pub fn select<T: Kind>(self, yes: Value<'k, T>, no: impl Operand<'k, T>) -> Value<'k, T> {
        let yes = yes.into_value(self.k, yes.element());
        let condition = crate::value::conform(self.k, self, yes.ty.of(Element::Bool));
        self.k.compute(Op::Select, yes.ty, &[condition.id(), yes.id(), yes.beside(no).id()])
    }
}

macro_rules! operators {
    ($($operator:ident $method:ident: $class:ident $how:ident [$($op:ident),*];)*) => {$(
        impl<'k, T: $class, R: Operand<'k, T>> ops::$operator<R> for Value<'k, T> {
            type Output = Self;

            fn $method(self, other: R) -> Self {
                self.$how([$(Op::$op),*], other)
            }
        }
    )*};
}

operators! {
    Add add: Number arithmetic [FAdd, IAdd, IAdd];
    Sub sub: Number arithmetic [FSub, ISub, ISub];
    Mul mul: Number arithmetic [FMul, IMul, IMul];
    Div div: Number arithmetic [FDiv, SDiv, UDiv];
    Rem rem: Number arithmetic [FRem, SRem, UMod];
    BitAnd bitand: Bits logic [LogicalAnd, BitwiseAnd];
    BitOr bitor: Bits logic [LogicalOr, BitwiseOr];
    BitXor bitxor: Bits logic [LogicalNotEqual, BitwiseXor];
    Shl shl: Integer shift [ShiftLeftLogical, ShiftLeftLogical];
    Shr shr: Integer shift [ShiftRightArithmetic, ShiftRightLogical];
}

impl<T: Number> ops::Neg for Value<'_, T> {
    type Output = Self;

    fn neg(self) -> Self {
        self.expect_number();
        let op = if self.element().is_float() { Op::FNegate } else { Op::SNegate };
        self.k.compute(op, self.ty, &[self.id()])
    }
}

impl<T: Bits> ops::Not for Value<'_, T> {
    type Output = Self;

    fn not(self) -> Self {
        self.k.check(!self.element().is_float(), "a float is used in a bitwise operation");
        if self.element() == Element::Bool {
            // IGC 1.0.12504, which Debian 12 has, ends the process on `OpLogicalNot`.
            return self ^ self.k.constant_bits::<T>(Element::Bool, 1);
        }
        self.k.compute(Op::Not, self.ty, &[self.id()])
    }
}
