//! Integers of fewer than 8 bits.
//!
//! The graph has no such type. A stored tensor stays packed, and its value is a formula that
//! unpacks it into bytes. Operators that can read the packed form leave that formula unused.

use zelith_graph::{BinaryOp, DType, Graph, Point, Value, Var};
use zelith_ops::{Layout, MAX_ELEMENTS, element_count};

use crate::error::{Result, require};
use crate::narrow::{NarrowType, PackedArray};

/// Codes that share bytes, with the earliest in the lowest bits.
#[derive(Clone)]
pub struct Packed {
    /// A vector of `u8`.
    bytes: Value,
    kind: NarrowType,
    /// Its strides count codes.
    layout: Layout,
}

impl Packed {
    pub fn constant(g: &Graph, array: &PackedArray) -> Result<Self> {
        let PackedArray { bytes, kind, shape } = array.clone();
        let layout = Layout::contiguous(kind.held_as(), &shape);
        Ok(Self { bytes: g.constant(bytes)?, kind, layout })
    }

    /// Codes of `shape` whose rows each start in a new byte.
    pub fn by_rows(g: &Graph, bytes: &Value, kind: NarrowType, shape: &[usize]) -> Result<Self> {
        let mut padded = shape.to_vec();
        if let Some(last) = padded.last_mut() {
            *last = last.next_multiple_of(kind.per_byte());
        }
        let count = element_count(&padded);
        require!(
            count <= MAX_ELEMENTS,
            "{shape:?} is too large: the limit is {MAX_ELEMENTS} codes"
        );
        let wanted = count / kind.per_byte();
        require!(
            bytes.dtype() == DType::U8 && bytes.elements() == wanted,
            "{shape:?} codes of {} bits take {wanted} of u8, not {} {:?}",
            kind.bits,
            bytes.dtype(),
            bytes.shape()
        );
        let bytes = g.reshape(bytes, &[wanted])?;
        let layout =
            Layout { shape: shape.to_vec(), ..Layout::contiguous(kind.held_as(), &padded) };
        Ok(Self { bytes, kind, layout })
    }

    /// A byte for each code.
    pub fn unpacked(&self, g: &Graph) -> Result<Value> {
        g.map(self.layout.dtype, &self.layout.shape, |at| self.code(at, &at.positions()))
    }

    fn code<'p>(&self, at: &'p Point<'p>, index: &[Var<'p>]) -> Var<'p> {
        let mut place = at.integer(DType::I32, 0);
        for (&position, &stride) in index.iter().zip(&self.layout.strides) {
            place = position * stride + place;
        }
        let (bits, per_byte) = (self.kind.bits, self.kind.per_byte());
        let byte = at.lookup(&self.bytes, &[place / per_byte]).cast(DType::I32);
        let field = byte.binary(BinaryOp::ShiftRight, (place & (per_byte - 1)) * bits);
        let (field, sign) = (field & ((1usize << bits) - 1), self.kind.middle());
        if self.kind.signed { (field ^ sign) - sign } else { field }
    }
}

/// Codes or zero points, as they lie in memory.
#[derive(Clone)]
pub enum Stored {
    Plain(Value),
    Packed(Packed),
}

impl Stored {
    pub fn shape(&self) -> &[usize] {
        match self {
            Self::Plain(value) => value.shape(),
            Self::Packed(packed) => &packed.layout.shape,
        }
    }

    /// Its type, if it holds integers of up to 8 bits.
    pub fn kind(&self) -> Option<NarrowType> {
        match self {
            Self::Plain(value) if matches!(value.dtype(), DType::I8 | DType::U8) => {
                Some(NarrowType { bits: 8, signed: value.dtype() == DType::I8 })
            }
            Self::Plain(_) => None,
            Self::Packed(packed) => Some(packed.kind),
        }
    }

    /// The element at `index`, as a `dtype`.
    pub fn get<'p>(&self, at: &'p Point<'p>, index: &[Var<'p>], dtype: DType) -> Var<'p> {
        match self {
            Self::Plain(value) => at.lookup(value, index).cast(dtype),
            Self::Packed(packed) => packed.code(at, index).cast(dtype),
        }
    }

    pub fn reshaped(&self, g: &Graph, shape: &[usize]) -> Result<Self> {
        Ok(match self {
            Self::Plain(value) => Self::Plain(g.reshape(value, shape)?),
            Self::Packed(packed @ Packed { layout, .. })
                if *layout == Layout::contiguous(layout.dtype, &layout.shape)
                    && element_count(shape) == layout.elements() =>
            {
                let layout = Layout::contiguous(layout.dtype, shape);
                Self::Packed(Packed { layout, ..packed.clone() })
            }
            Self::Packed(packed) => Self::Plain(g.reshape(&packed.unpacked(g)?, shape)?),
        })
    }

    /// `order` is a permutation of its axes.
    pub fn permuted(&self, g: &Graph, order: &[usize]) -> Result<Self> {
        Ok(match self {
            Self::Plain(value) => Self::Plain(permuted(g, value, order)?),
            Self::Packed(packed) => {
                Self::Packed(Packed { layout: packed.layout.permuted(order), ..packed.clone() })
            }
        })
    }
}

pub fn permuted(g: &Graph, x: &Value, order: &[usize]) -> Result<Value> {
    g.permute(x, &order.iter().map(|&axis| axis as isize).collect::<Vec<_>>())
}
