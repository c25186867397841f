//! What the importer knows of a value beyond its type in the graph.

use std::rc::Rc;

use crate::file::NarrowType;
use crate::operators::packed::Packed;
use crate::operators::quantized::Quantized;

/// The operators whose result has the type of their first operand, even a narrow one.
const REARRANGERS: [&str; 6] = ["Flatten", "Pad", "Reshape", "Squeeze", "Transpose", "Unsqueeze"];

#[derive(Clone)]
pub enum Form {
    /// Its bytes each hold an integer of fewer bits. A stored tensor is also there packed.
    Narrow(NarrowType, Option<Packed>),
    /// It is what `DequantizeLinear` makes of these codes.
    Dequantized {
        codes: Quantized,
        /// The tokens of that node's operands, which a cut must keep as long as this value.
        tokens: Vec<Rc<()>>,
    },
}

impl Form {
    /// What holds for the result of `operator`, if this is the form of its first operand.
    pub fn after(&self, operator: &str) -> Option<Self> {
        match self {
            _ if operator == "Identity" => Some(self.clone()),
            Self::Narrow(kind, _) if REARRANGERS.contains(&operator) => {
                Some(Self::Narrow(*kind, None))
            }
            _ => None,
        }
    }
}
