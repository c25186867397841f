//! Element types, and single values of them.

use std::fmt;

/// The type of a tensor's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub enum DType {
    /// One byte, 0 or 1.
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
    /// OCP 8-bit float with 4 exponent bits and no infinities. Conversion to it saturates.
    F8E4M3,
    /// OCP 8-bit float with 5 exponent bits. Conversion to it saturates.
    F8E5M2,
    /// IEEE half precision.
    F16,
    /// The upper half of an `f32`.
    BF16,
    /// `f32`.
    F32,
    /// `f64`.
    F64,
}

impl DType {
    /// Bytes per element.
    pub const fn size(self) -> usize {
        match self {
            Self::Bool | Self::I8 | Self::U8 | Self::F8E4M3 | Self::F8E5M2 => 1,
            Self::I16 | Self::U16 | Self::F16 | Self::BF16 => 2,
            Self::I32 | Self::U32 | Self::F32 => 4,
            Self::I64 | Self::U64 | Self::F64 => 8,
        }
    }

    /// Whether this is a floating-point type of any width.
    pub const fn is_float(self) -> bool {
        matches!(self.computed_as(), Self::F32 | Self::F64)
    }

    /// Whether this is `f32` or a narrower float.
    #[doc(hidden)]
    pub const fn is_float_up_to_f32(self) -> bool {
        matches!(self.computed_as(), Self::F32)
    }

    /// Whether this is a signed integer type.
    pub const fn is_signed_integer(self) -> bool {
        matches!(self, Self::I8 | Self::I16 | Self::I32 | Self::I64)
    }

    /// The type in which arithmetic happens: floats narrower than `f32` exist only in memory.
    pub const fn computed_as(self) -> Self {
        match self {
            Self::F8E4M3 | Self::F8E5M2 | Self::F16 | Self::BF16 => Self::F32,
            other => other,
        }
    }

    /// The type in which matrix products of this type are summed.
    pub const fn accumulated_as(self) -> Self {
        match self {
            Self::I8 | Self::U8 => Self::I32,
            other => other.computed_as(),
        }
    }

    /// The short lower-case name, such as `bf16`.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Bool => "bool",
            Self::I8 => "i8",
            Self::I16 => "i16",
            Self::I32 => "i32",
            Self::I64 => "i64",
            Self::U8 => "u8",
            Self::U16 => "u16",
            Self::U32 => "u32",
            Self::U64 => "u64",
            Self::F8E4M3 => "f8e4m3",
            Self::F8E5M2 => "f8e5m2",
            Self::F16 => "f16",
            Self::BF16 => "bf16",
            Self::F32 => "f32",
            Self::F64 => "f64",
        }
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// One typed value. Two are equal when their types and bits are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Scalar {
    dtype: DType,
    /// An `f64`'s bits for floats, else the integer's, sign-extended.
    bits: u64,
}

impl Scalar {
    /// `value` as `dtype.computed_as()`. Integer types take it truncated.
    pub fn float(dtype: DType, value: f64) -> Self {
        match dtype.computed_as() {
            DType::F32 => Self { dtype: DType::F32, bits: f64::from(value as f32).to_bits() },
            DType::F64 => Self { dtype, bits: value.to_bits() },
            _ => Self::integer(dtype, value as i64),
        }
    }

    /// `value` as `dtype.computed_as()`, wrapped to that type's range.
    pub fn integer(dtype: DType, value: i64) -> Self {
        let unused = 64 - 8 * dtype.size() as u32;
        let bits = match dtype {
            _ if dtype.is_float() => return Self::float(dtype, value as f64),
            DType::Bool => u64::from(value != 0),
            _ if dtype.is_signed_integer() => ((value << unused) >> unused) as u64,
            _ => ((value as u64) << unused) >> unused,
        };
        Self { dtype, bits }
    }

    /// Its type, which is never a float narrower than `f32`.
    pub fn dtype(self) -> DType {
        self.dtype
    }

    /// The nearest `f64`.
    pub fn to_f64(self) -> f64 {
        match self.dtype {
            DType::F32 | DType::F64 => f64::from_bits(self.bits),
            DType::U64 => self.bits as f64,
            _ => self.bits as i64 as f64,
        }
    }

    /// The value as an `i64`: floats are truncated, and a `u64` keeps its bits.
    pub fn to_i64(self) -> i64 {
        if self.dtype.is_float() { self.to_f64() as i64 } else { self.bits as i64 }
    }
}
