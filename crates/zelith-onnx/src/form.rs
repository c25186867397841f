//! What the importer knows of a value beyond its type in the graph.

use std::rc::Rc;

use crate::held::{Fnuz, HeldType};
use crate::narrow::NarrowType;
use crate::packed::Packed;
use crate::quantized::Quantized;

/// The operators whose result has the type of their first operand, even a narrow one.
const REARRANGERS: [&str; 6] = ["Flatten", "Pad", "Reshape", "Squeeze", "Transpose", "Unsqueeze"];

pub enum Form {
    /// Its bytes each hold an integer of fewer bits. A stored tensor is also there packed.
    Narrow(NarrowType, Option<Packed>),
    /// Its `f32` values are those of an 8-bit float.
    Fnuz(Fnuz),
    /// It is what `DequantizeLinear` makes of these codes.
    Dequantized {
        codes: Box<Quantized>,
        /// The tokens of that node's operands, which a cut must keep as long as this value.
        tokens: Vec<Rc<()>>,
    },
}

impl Form {
    pub fn of(kind: HeldType) -> Self {
        match kind {
            HeldType::Integer(kind) => Self::Narrow(kind, None),
            HeldType::Float(format) => Self::Fnuz(format),
        }
    }

    pub fn held_type(&self) -> Option<HeldType> {
        match *self {
            Self::Narrow(kind, _) => Some(HeldType::Integer(kind)),
            Self::Fnuz(format) => Some(HeldType::Float(format)),
            Self::Dequantized { .. } => None,
        }
    }

    /// What holds for the result of `operator`, if this is the form of its first operand.
    pub fn after(&self, operator: &str) -> Option<Self> {
        self.held_type().filter(|_| REARRANGERS.contains(&operator)).map(Self::of)
    }
}
