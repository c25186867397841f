//! How a product's right operand, or attention's keys or values, lie in memory.
//!
//! An [`Operand`] is data: the executors read its description, and know no format by name.
//! [`Encoding::parts`] is the one place that says which inputs it takes.

use std::ops::Range;

use crate::{Blocks, DType, Layout, TableType};

/// A batch of matrices that may be compressed, and may be reached through an index.
///
/// Its inputs are the [parts](Encoding::parts) of its encoding, then its index and its counts, if any.
/// An encoding packs one axis: `k` for a product, and a token's vector for attention.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Operand {
    /// How the elements are stored.
    pub encoding: Encoding,
    /// How the stored matrices make up the batch.
    pub indexing: Indexing,
}

/// How an operand's elements are stored. Compressed ones are never expanded in memory as a whole.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Encoding {
    /// As they are.
    Dense,
    /// Two of every four along the packed axis; the rest are zero. For products only.
    ///
    /// The parts are the kept values, and their places as `u8`: bits `2j..2j + 2` of byte `r` say
    /// where in its four kept value `4r + j` belongs. The two places of a four differ.
    Sparse,
    /// Codes of a few bits, with a scale and perhaps an offset for each group. The other operand
    /// is a float, and matrix engines round each element to its type.
    Blocks(Blocks),
}

/// How the stored matrices make up an operand's batch.
///
/// An index is an `i32`, and is clamped to the pool that it selects from, as that of a
/// [`Term::Lookup`](crate::Term::Lookup) is. Where a bad one is to fail the run, it comes from a
/// [`Term::CheckedIndex`](crate::Term::CheckedIndex).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Indexing {
    /// The parts have the batch's axes.
    None,
    /// For products: the parts are a pool `[experts, k, n]`, and the index `[batch]` chooses one
    /// expert for each matrix of the batch.
    Expert,
    /// As [`Indexing::Expert`], with a second input of `i32`, `[batch]`: how many rows of each left
    /// matrix are in use, clamped to those that it has. The results of the others are unspecified,
    /// and may be left unwritten.
    CountedExpert,
    /// For attention: the parts are a pool `[pages, heads, tokens of a page, size]`, and the index
    /// `[batch, slots]` lists each sequence's pages in order.
    Pages,
}

/// One of the inputs in which an encoding stores its elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Part {
    /// What it holds.
    pub content: Content,
    /// How many elements along the packed axis one of its own stands for.
    pub span: usize,
}

/// What a [`Part`] holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Content {
    /// Elements, of the type that the operation multiplies in.
    Values,
    /// The places of sparse values.
    Places,
    /// A plane of codes.
    Codes,
    /// A side table, from which scales and offsets are computed.
    Table(TableType),
}

/// An operand, and where its inputs stand among those of a call.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OperandInputs {
    /// The operand.
    pub operand: Operand,
    /// The inputs that hold its parts.
    pub parts: Range<usize>,
    /// The input that holds its index.
    pub index: Option<usize>,
    /// The input that holds the counts of [`Indexing::CountedExpert`].
    pub counts: Option<usize>,
}

impl Operand {
    /// A plain batch of matrices.
    pub const DENSE: Self = Self::new(Encoding::Dense);

    /// An operand with no index.
    pub const fn new(encoding: Encoding) -> Self {
        Self { encoding, indexing: Indexing::None }
    }

    /// Its inputs, where they start at input `first`.
    pub fn inputs_from(self, first: usize) -> OperandInputs {
        let parts = first..first + self.encoding.parts().len();
        let index = (self.indexing != Indexing::None).then_some(parts.end);
        let counts = (self.indexing == Indexing::CountedExpert).then_some(parts.end + 1);
        OperandInputs { operand: self, parts, index, counts }
    }
}

impl Encoding {
    /// The inputs that store the elements, in order. Each has the shape of the matrices, with the
    /// packed axis divided by its span and rounded up.
    pub fn parts(self) -> Vec<Part> {
        let part = |content, span| Part { content, span };
        match self {
            Self::Dense => vec![part(Content::Values, 1)],
            Self::Sparse => vec![part(Content::Values, 2), part(Content::Places, 8)],
            Self::Blocks(Blocks { format, group }) => {
                let planes = format.planes.iter().map(|bits| part(Content::Codes, 8 / bits));
                let tables = (format.tables.iter())
                    .map(|it| part(Content::Table(it.entries), group.saturating_mul(it.groups)));
                planes.chain(tables).collect()
            }
        }
    }

    /// The length of the packed axis is a multiple of this.
    pub fn block_len(self) -> usize {
        match self {
            Self::Dense => 1,
            Self::Sparse => 4,
            Self::Blocks(_) => self.parts().iter().map(|part| part.span).max().unwrap_or(1),
        }
    }
}

impl Content {
    /// Its type where floats are `f16`, as in a GGUF file.
    pub fn narrowest(self) -> DType {
        self.dtype(DType::F16, DType::F16)
    }

    /// The type that it must have beside another operand of type `other`. Where several will do,
    /// that is `found` if it is one of them.
    pub fn dtype(self, other: DType, found: DType) -> DType {
        match self {
            Self::Values => other,
            Self::Table(TableType::Float) if found.is_float_up_to_f32() => found,
            Self::Table(TableType::Float) => DType::F32,
            Self::Table(TableType::I8) => DType::I8,
            Self::Table(TableType::U8 | TableType::Exponent) | Self::Places | Self::Codes => {
                DType::U8
            }
        }
    }
}

impl OperandInputs {
    /// The first input after the operand's.
    pub fn end(&self) -> usize {
        self.parts.end + usize::from(self.index.is_some()) + usize::from(self.counts.is_some())
    }

    /// For keys or values, how many tokens each sequence has. `inputs` are the call's.
    pub fn tokens(&self, inputs: &[Layout]) -> usize {
        let slots = self.index.map_or(1, |table| inputs[table].shape[1]);
        slots.saturating_mul(inputs[self.parts.start].shape[2])
    }
}
