//! The operands of a product, read in small patches whatever their form in memory.
//!
//! An operand has an outer axis (the result's rows or columns) and a depth. Reads never leave it:
//! outer positions are clamped, since those sums are dropped, and a depth that does not fill its
//! tiles starts below zero, so that only the first tile needs a mask.

mod biased;
mod blocks;
mod codes;
mod dense;
mod indexed;
mod patches;
mod scales;
mod sparse;
mod transposed;
mod upper_planes;

pub(super) use biased::{Biased, RUN};
pub(super) use blocks::BlockSource;
pub(super) use codes::{Factors, Plane};
pub(super) use dense::masked;
pub(super) use indexed::{Indexed, PageTable};
pub(super) use patches::Patches;
pub(super) use scales::Scales;
pub(super) use upper_planes::UpperPlanes;

use zelith_ir::Value;
use zelith_ops::{DType, Encoding, Indexing, OperandInputs};

use crate::axes::Axes;
use crate::recorder::{Index, Recorder};
use crate::storage;
use crate::tensor::Tensor;
use transposed::Transposed;

pub(super) const OUTER: usize = 0;
pub(super) const DEPTH: usize = 1;

#[derive(Clone)]
pub(super) enum Source {
    Dense(Tensor),
    Sparse { values: Tensor, places: Tensor },
    Blocks(BlockSource),
    Patches(Patches),
    Expert(Box<Indexed>),
    Paged(Box<Indexed>),
    Transposed(Box<Transposed>),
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
    /// The shortest patch along the outer axis.
    pub least_outer: usize,
}

/// Where a patch starts.
#[derive(Clone, Copy)]
pub(super) struct Corner<'k> {
    outer: Index<'k>,
    depth: Index<'k>,
    /// In a pool of pages, which one. It is known only once the token is.
    page: Option<Index<'k>>,
}

impl<'k> Corner<'k> {
    pub fn new(outer: Index<'k>, depth: Index<'k>) -> Self {
        Self { outer, depth, page: None }
    }

    /// For the reader of a pool of pages.
    pub fn in_page(page: Index<'k>, row: Index<'k>, depth: Index<'k>) -> Self {
        Self { outer: row, depth, page: Some(page) }
    }

    /// The same line at depth zero, for a part that counts its depth in units of its own.
    fn at_top(self) -> Self {
        Self { depth: self.depth.kernel().constant(0), ..self }
    }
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
pub(super) type Reader<'k> = Box<dyn Fn(Corner<'k>, [usize; 2]) -> Cursor<'k> + 'k>;

/// `reader`, with `change` applied to each patch once it has arrived.
fn then<'k>(
    reader: Reader<'k>,
    change: impl Fn(Vec<Value<'k>>) -> Vec<Value<'k>> + Copy + 'k,
) -> Reader<'k> {
    Box::new(move |corner, patch| {
        let cursor = reader(corner, patch);
        Box::new(move |deeper, edge| {
            let pending = cursor(deeper, edge);
            Box::new(move || change(pending()))
        })
    })
}

/// A cursor for the elements of all of `cursors`, in their order.
pub(super) fn chained(cursors: Vec<Cursor<'_>>) -> Cursor<'_> {
    Box::new(move |deeper, edge| {
        let loads: Vec<_> = cursors.iter().map(|cursor| cursor(deeper, edge)).collect();
        Box::new(move || loads.into_iter().flat_map(|pending| pending()).collect())
    })
}

impl Source {
    /// An operand of a call. `arrange` gives a part the axes `[batch.., outer, depth]`, where the
    /// depth is the packed axis.
    pub fn of(
        operand: &OperandInputs,
        inputs: &[Tensor],
        arrange: impl Fn(&Tensor) -> Tensor,
    ) -> Self {
        let mut parts: Vec<Tensor> = inputs[operand.parts.clone()].iter().map(arrange).collect();
        let pool_shape = parts[0].shape().to_vec();
        let pool = match operand.operand.encoding {
            Encoding::Dense => Self::Dense(parts.remove(0)),
            Encoding::Sparse => Self::Sparse { values: parts.remove(0), places: parts.remove(0) },
            Encoding::Blocks(blocks) => Self::Blocks(BlockSource::new(blocks, parts)),
        };
        let Some(index) = operand.index else { return pool };
        let indexed = Box::new(Indexed { pool, pool_shape, index: inputs[index].clone() });
        match operand.operand.indexing {
            Indexing::Pages => Self::Paged(indexed),
            _ => Self::Expert(indexed),
        }
    }

    /// The source with its axes exchanged. `depth` is the length of its present depth.
    pub fn transposed(&self, depth: usize) -> Self {
        match self {
            Self::Dense(tensor) => {
                let outer = tensor.shape().len() - 2;
                Self::Dense(Axes::keeping((0..outer).chain([outer + 1, outer])).tensor(tensor))
            }
            _ => Self::Transposed(Box::new(Transposed { source: self.clone(), len: depth })),
        }
    }

    /// The source that holds the elements, behind any index or transposition.
    pub fn stored(&self) -> &Self {
        match self {
            Self::Expert(indexed) | Self::Paged(indexed) => indexed.pool.stored(),
            Self::Transposed(transposed) => transposed.source.stored(),
            _ => self,
        }
    }

    pub fn is_blocks(&self) -> bool {
        matches!(self.stored(), Self::Blocks(_))
    }

    /// The pool, if an index chooses among experts.
    pub fn without_experts(&self) -> &Self {
        match self {
            Self::Expert(indexed) => &indexed.pool,
            _ => self,
        }
    }

    /// The tensors of floats or of a block format, each with the weights that an element stands for.
    /// Other sources have none.
    pub fn parts(&self) -> Vec<(&Tensor, usize)> {
        match self {
            Self::Dense(tensor) => vec![(tensor, 1)],
            Self::Blocks(it) => {
                let spans = Encoding::Blocks(it.blocks).parts().into_iter().map(|part| part.span);
                it.planes.iter().chain(&it.tables).zip(spans).collect()
            }
            _ => Vec::new(),
        }
    }

    /// Which matrix of [`Source::without_experts`] serves a place in the batch.
    pub fn matrix_at<'k>(&self, k: &'k Recorder, batch: &[Index<'k>]) -> Vec<Index<'k>> {
        match self {
            Self::Expert(indexed) => vec![indexed.expert(k, batch)],
            _ => batch.to_vec(),
        }
    }

    pub fn dtype(&self) -> DType {
        match self {
            Self::Dense(tensor) | Self::Sparse { values: tensor, .. } => tensor.dtype(),
            Self::Blocks(_) => DType::F32,
            Self::Patches(patches) => patches.images.dtype(),
            Self::Expert(_) | Self::Paged(_) | Self::Transposed(_) => self.stored().dtype(),
        }
    }

    /// Roughly what an element takes in memory. Each pixel of an image stands for all its taps.
    pub fn element_bytes(&self) -> f64 {
        let size = self.dtype().size() as f64;
        match self.stored() {
            Self::Blocks(it) => it.blocks.format.planes.iter().sum::<usize>() as f64 / 8.0,
            Self::Sparse { .. } => size / 2.0,
            Self::Patches(patches) => size / patches.filter[1..].iter().product::<usize>() as f64,
            _ => size,
        }
    }

    pub fn grain(&self) -> Grain {
        match self {
            Self::Dense(tensor) => dense::grain(tensor),
            Self::Sparse { values, .. } => sparse::grain(values),
            Self::Blocks(blocks) => blocks.grain(),
            Self::Patches(patches) => patches.grain(),
            Self::Expert(indexed) => indexed.pool.grain(),
            Self::Paged(indexed) => indexed.paged_grain(),
            Self::Transposed(transposed) => transposed.grain(),
        }
    }

    /// The deepest patch of one line, for a source that is contiguous along the depth.
    pub fn longest_line(&self) -> usize {
        match self.without_experts() {
            Self::Dense(tensor) => dense::longest_run(tensor, DEPTH),
            Self::Patches(patches) => patches.shared_tap(),
            other => other.grain().width,
        }
    }

    /// Roughly how many words a work-item holds for a patch: its addresses, and its data in flight.
    pub fn words(&self, patch: [usize; 2]) -> usize {
        let (Grain { axis, width, .. }, elements) = (self.grain(), patch[OUTER] * patch[DEPTH]);
        let run = width.min(patch[axis]);
        match self.stored() {
            Self::Dense(_) => elements / run * (2 + (run * self.dtype().size()).div_ceil(4)),
            Self::Patches(patches) => patches.words(patch),
            _ => 4 + 2 * elements,
        }
    }

    /// Stored tuning results hold this, so what it says of a form must never change.
    pub fn describe(&self) -> String {
        let Grain { axis, width, .. } = self.grain();
        format!("{}-{}{width}", self.form(), ["outer", "depth"][axis])
    }

    fn form(&self) -> String {
        match self {
            Self::Dense(_) => self.dtype().to_string(),
            Self::Sparse { .. } => format!("sparse-{}", self.dtype()),
            Self::Blocks(blocks) => blocks.describe(),
            Self::Patches(_) => format!("images-{}", self.dtype()),
            Self::Expert(indexed) => format!("expert-{}", indexed.pool.form()),
            Self::Paged(indexed) => format!("paged-{}", indexed.pool.form()),
            Self::Transposed(transposed) => transposed.source.form(),
        }
    }

    pub fn reader<'k>(&self, k: &'k Recorder, batch: &[Index<'k>]) -> Reader<'k> {
        match self.without_experts() {
            Self::Blocks(blocks) => blocks.elements(k, &self.matrix_at(k, batch)),
            _ => self.unscaled(k, batch).0,
        }
    }

    /// As [`Source::reader`], with the elements as `dtype` is stored.
    pub fn reader_as<'k>(&self, k: &'k Recorder, batch: &[Index<'k>], dtype: DType) -> Reader<'k> {
        let from = self.dtype();
        then(self.reader(k, batch), move |patch| {
            patch.into_iter().map(|x| storage::convert(from, dtype, x)).collect()
        })
    }

    /// As [`Source::reader`], but with a block format's factors apart: a scale for each outer
    /// position of a patch, and then as many offsets if it has them.
    pub fn unscaled<'k>(
        &self,
        k: &'k Recorder,
        batch: &[Index<'k>],
    ) -> (Reader<'k>, Option<Reader<'k>>) {
        match self {
            Self::Dense(tensor) => (dense::reader(k, tensor, batch), None),
            Self::Sparse { values, places } => (sparse::reader(k, values, places, batch), None),
            Self::Blocks(blocks) => (blocks.codes(k, batch), Some(blocks.factors(k, batch))),
            Self::Patches(patches) => (patches.reader(k, batch), None),
            Self::Expert(indexed) => indexed.pool.unscaled(k, &[indexed.expert(k, batch)]),
            Self::Paged(indexed) => (indexed.paged_reader(k, batch), None),
            Self::Transposed(transposed) => (transposed.reader(k, batch), None),
        }
    }
}
