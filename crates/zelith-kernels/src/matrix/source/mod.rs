//! The operands of a product, read in small patches whatever their form in memory.
//!
//! An operand has an outer axis (the result's rows or columns) and a depth. Reads never leave it:
//! outer positions are clamped, since those sums are dropped, and a depth that does not fill its
//! tiles starts below zero, so that only the first tile needs a mask.

mod compressed;
mod dense;
mod patches;

pub(super) use patches::Patches;

use zelith_ir::Value;
use zelith_ops::DType;

use crate::program::Tensor;
use crate::recorder::{Index, Recorder};

pub(super) const OUTER: usize = 0;
pub(super) const DEPTH: usize = 1;

#[derive(Clone)]
pub(super) enum Source {
    Dense(Tensor),
    Sparse { values: Tensor, places: Tensor },
    Quantized { codes: Tensor, scales: Tensor, bits: usize, group: usize },
    Patches(Patches),
}

/// The patches that suit a source.
#[derive(Clone, Copy, Debug)]
pub(super) struct Grain {
    /// The axis along which memory is contiguous.
    pub axis: usize,
    /// The longest vector along it.
    pub width: usize,
    /// The shortest patch along the depth.
    pub least_depth: usize,
}

/// Whether a read may lie at a negative depth, where it gives zero.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Edge {
    Inside,
    Masked,
}

/// Gives a patch's elements, outer position by outer position, as [`Source::dtype`] is stored.
///
/// The loads are already issued, so work that is recorded before this is called hides them.
pub(super) type Pending<'k> = Box<dyn FnOnce() -> Vec<Value<'k>> + 'k>;
/// Starts to read the patch that lies this much deeper than its corner.
pub(super) type Cursor<'k> = Box<dyn Fn(Index<'k>, Edge) -> Pending<'k> + 'k>;
/// Prepares for patches of a size from a corner on. Positions are multiples of the size.
pub(super) type Reader<'k> = Box<dyn Fn([Index<'k>; 2], [usize; 2]) -> Cursor<'k> + 'k>;

impl Source {
    pub fn dtype(&self) -> DType {
        match self {
            Self::Dense(tensor) | Self::Sparse { values: tensor, .. } => tensor.dtype(),
            Self::Quantized { .. } => DType::F32,
            Self::Patches(patches) => patches.images.dtype(),
        }
    }

    pub fn grain(&self) -> Grain {
        match self {
            Self::Dense(tensor) => dense::grain(tensor),
            Self::Sparse { values, .. } => compressed::sparse_grain(values),
            Self::Quantized { codes, bits, .. } => compressed::quantized_grain(codes, *bits),
            Self::Patches(_) => Grain { axis: OUTER, width: 4, least_depth: 1 },
        }
    }

    /// Roughly how many words a work-item holds for a patch: its addresses, and its data in flight.
    pub fn words(&self, patch: [usize; 2]) -> usize {
        let (Grain { axis, width, .. }, elements) = (self.grain(), patch[OUTER] * patch[DEPTH]);
        let run = width.min(patch[axis]);
        match self {
            Self::Dense(_) => elements / run * (2 + (run * self.dtype().size()).div_ceil(4)),
            Self::Sparse { .. } | Self::Quantized { .. } => 4 + 2 * elements,
            Self::Patches(_) => 4 * patch[OUTER] + 3 * elements,
        }
    }

    pub fn describe(&self) -> String {
        let Grain { axis, width, .. } = self.grain();
        let form = match self {
            Self::Dense(_) => self.dtype().to_string(),
            Self::Sparse { .. } => format!("sparse-{}", self.dtype()),
            Self::Quantized { bits, scales, .. } => format!("int{bits}-{}", scales.dtype()),
            Self::Patches(_) => format!("images-{}", self.dtype()),
        };
        format!("{form}-{}{width}", ["outer", "depth"][axis])
    }

    pub fn reader<'k>(&self, k: &'k Recorder, batch: &[Index<'k>]) -> Reader<'k> {
        match self.factors(k, batch) {
            (codes, Some(scales)) => compressed::quantized(codes, scales),
            (values, None) => values,
        }
    }

    /// As [`Source::reader`], but with quantized weights' scales apart: one for each outer position
    /// of a patch.
    pub fn factors<'k>(
        &self,
        k: &'k Recorder,
        batch: &[Index<'k>],
    ) -> (Reader<'k>, Option<Reader<'k>>) {
        match self {
            Self::Dense(tensor) => (dense::reader(k, tensor, batch), None),
            Self::Sparse { values, places } => (compressed::sparse(k, values, places, batch), None),
            Self::Quantized { codes, scales, bits, group } => (
                compressed::codes(k, codes, *bits, batch),
                Some(compressed::scales(k, scales, *group, batch)),
            ),
            Self::Patches(patches) => (patches.reader(k, batch[0]), None),
        }
    }
}
