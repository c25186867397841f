//! Integer types that share a byte, and stored tensors of them.

use zelith_cpu::Array;
use zelith_ops::DType;

/// An integer type of up to 8 bits, of which a byte holds a whole number.
#[derive(Clone, Copy)]
pub struct NarrowType {
    pub bits: usize,
    pub signed: bool,
}

impl NarrowType {
    /// The type with this code, if it has fewer than 8 bits.
    pub fn of(code: i64) -> Option<Self> {
        match code {
            21 | 22 => Some(Self { bits: 4, signed: code == 22 }),
            25 | 26 => Some(Self { bits: 2, signed: code == 26 }),
            _ => None,
        }
    }

    /// The type of its values once they are unpacked.
    pub fn held_as(self) -> DType {
        if self.signed { DType::I8 } else { DType::U8 }
    }

    pub fn per_byte(self) -> usize {
        8 / self.bits
    }

    /// Half the number of its values.
    pub fn middle(self) -> i64 {
        1 << (self.bits - 1)
    }

    pub fn least(self) -> i64 {
        if self.signed { -self.middle() } else { 0 }
    }

    pub fn greatest(self) -> i64 {
        self.least() + 2 * self.middle() - 1
    }
}

/// A stored tensor of a [`NarrowType`].
#[derive(Clone)]
pub struct PackedArray {
    pub bytes: Array,
    pub kind: NarrowType,
    pub shape: Vec<usize>,
}
