//! Element types, as Rust checks them and as the builder tracks them.

use half::f16;

/// The type of a scalar, or of a vector's components.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Element {
    /// Exists only in registers.
    Bool,
    /// `i8`.
    I8,
    /// `i16`.
    I16,
    /// `i32`.
    I32,
    /// `i64`.
    I64,
    /// `u8`.
    U8,
    /// `u16`.
    U16,
    /// `u32`.
    U32,
    /// `u64`.
    U64,
    /// IEEE half precision.
    F16,
    /// `f32`.
    F32,
    /// `f64`.
    F64,
}

impl Element {
    /// Its size in bytes.
    pub const fn size(self) -> usize {
        match self {
            Self::Bool | Self::I8 | Self::U8 => 1,
            Self::I16 | Self::U16 | Self::F16 => 2,
            Self::I32 | Self::U32 | Self::F32 => 4,
            Self::I64 | Self::U64 | Self::F64 => 8,
        }
    }

    /// Whether it is a floating-point type.
    pub const fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::F32 | Self::F64)
    }

    /// Whether it is a signed integer type.
    pub const fn is_signed(self) -> bool {
        matches!(self, Self::I8 | Self::I16 | Self::I32 | Self::I64)
    }

    /// Whether it is an integer type.
    pub const fn is_integer(self) -> bool {
        !self.is_float() && !matches!(self, Self::Bool)
    }

    /// The unsigned integer type of the same size.
    pub const fn unsigned(self) -> Self {
        match self.size() {
            1 => Self::U8,
            2 => Self::U16,
            4 => Self::U32,
            _ => Self::U64,
        }
    }

    /// The first, second or third choice for a float, a signed or an unsigned type.
    pub(crate) fn choose<T>(self, float: T, signed: T, unsigned: T) -> T {
        match self {
            _ if self.is_float() => float,
            _ if self.is_signed() => signed,
            _ => unsigned,
        }
    }
}

/// A scalar or vector type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Type {
    pub element: Element,
    pub width: usize,
}

impl Type {
    pub fn scalar(element: Element) -> Self {
        Self { element, width: 1 }
    }

    pub fn of(self, element: Element) -> Self {
        Self { element, ..self }
    }

    pub fn size(self) -> usize {
        self.element.size() * self.width
    }
}

impl std::fmt::Display for Type {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let name = format!("{:?}", self.element).to_lowercase();
        if self.width == 1 { f.write_str(&name) } else { write!(f, "{name}x{}", self.width) }
    }
}

/// Marks a value whose element type is known only while the kernel is recorded.
#[derive(Clone, Copy, Debug)]
pub enum Dynamic {}

mod sealed {
    pub trait Sealed {}
}

/// What a value can be marked with: a [`Static`] type or [`Dynamic`].
pub trait Kind: sealed::Sealed + Copy + 'static {}

/// A Rust type that stands for an [`Element`].
pub trait Static: Kind {
    /// The element that it stands for.
    const ELEMENT: Element;

    /// Its bits, zero-extended.
    fn bits(self) -> u64;
}

/// Kinds with arithmetic and an order.
pub trait Number: Kind {}
/// Kinds with `&`, `|`, `^` and `!`.
pub trait Bits: Kind {}
/// Kinds with shifts.
pub trait Integer: Number + Bits {}
/// Kinds with the mathematical functions.
pub trait Float: Number {}

macro_rules! kinds {
    ($($rust:ty $(= $element:ident via $bits:expr)?, [$($class:ident),*];)*) => {$(
        impl sealed::Sealed for $rust {}
        impl Kind for $rust {}
        $(impl $class for $rust {})*
        $(impl Static for $rust {
            const ELEMENT: Element = Element::$element;

            fn bits(self) -> u64 {
                u64::from($bits(self))
            }
        })?
    )*};
}

kinds! {
    Dynamic, [Number, Bits, Integer, Float];
    bool = Bool via u8::from, [Bits];
    i8 = I8 via i8::cast_unsigned, [Number, Bits, Integer];
    i16 = I16 via i16::cast_unsigned, [Number, Bits, Integer];
    i32 = I32 via i32::cast_unsigned, [Number, Bits, Integer];
    i64 = I64 via i64::cast_unsigned, [Number, Bits, Integer];
    u8 = U8 via u8::from, [Number, Bits, Integer];
    u16 = U16 via u16::from, [Number, Bits, Integer];
    u32 = U32 via u32::from, [Number, Bits, Integer];
    u64 = U64 via u64::from, [Number, Bits, Integer];
    f16 = F16 via f16::to_bits, [Number, Float];
    f32 = F32 via f32::to_bits, [Number, Float];
    f64 = F64 via f64::to_bits, [Number, Float];
}
