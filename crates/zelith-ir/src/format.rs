//! The number formats that matrix engines multiply.

use crate::Element;

/// The number format of a matrix operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum MatrixFormat {
    /// Half precision.
    F16,
    /// bfloat16, held in a `u16`.
    BF16,
    /// An `f32` of which the upper 19 bits count.
    TF32,
    /// Signed bytes.
    I8,
    /// Unsigned bytes.
    U8,
    /// 8-bit floats with 4 exponent bits, held in a `u8`.
    E4M3,
    /// 8-bit floats with 5 exponent bits, held in a `u8`.
    E5M2,
}

impl MatrixFormat {
    /// The type that holds one element in memory.
    pub const fn element(self) -> Element {
        match self {
            Self::F16 => Element::F16,
            Self::BF16 => Element::U16,
            Self::TF32 => Element::F32,
            Self::I8 => Element::I8,
            Self::U8 | Self::E4M3 | Self::E5M2 => Element::U8,
        }
    }

    /// The type of the sums.
    pub const fn sum(self) -> Element {
        if matches!(self, Self::I8 | Self::U8) { Element::I32 } else { Element::F32 }
    }

    /// How far along the shared axis one instruction goes.
    pub const fn depth(self) -> usize {
        32 / self.element().size()
    }

    /// Its multiply-accumulate operand bits as matrix A. Those for B are one place higher.
    pub(crate) const fn operand_bits(self) -> u32 {
        match self {
            Self::I8 => 0x11,
            Self::U8 => 0x10,
            Self::TF32 => 0x100,
            Self::F16 => 0x400,
            Self::BF16 => 0x1000,
            Self::E4M3 => 0x4000,
            Self::E5M2 => 0x10000,
        }
    }

    pub(crate) fn pairs_with(self, other: Self) -> bool {
        self == other || (self.sum() == Element::I32 && other.sum() == Element::I32)
    }
}
