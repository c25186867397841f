//! An attention call as its kernels take it, with the rules that they share.

use std::f32::consts::LOG2_E;

use zelith_ops::{Attention, DType, Layout};

use super::tokens::tiled_pages;
use crate::matrix::source::{Edge, Grain, OUTER, Source};
use crate::recorder::{Float, Index, Recorder};
use crate::tensor::Tensor;

/// One attention call.
pub(crate) struct Attending {
    pub(super) op: Attention,
    pub(super) queries: Tensor,
    /// Both have a token at each outer position.
    pub(super) keys: Source,
    pub(super) values: Source,
    pub(super) key_heads: usize,
    key_count: usize,
    sinks: Option<Tensor>,
    pub(super) lengths: Option<Tensor>,
    pub(super) mask: Option<Tensor>,
    pub(super) output: Tensor,
}

impl Attending {
    pub fn new(op: &Attention, inputs: &[Tensor], output: &Tensor) -> Self {
        let layouts: Vec<Layout> = inputs.iter().map(|input| input.layout.clone()).collect();
        Self {
            op: op.clone(),
            queries: inputs[0].clone(),
            keys: Source::of(&op.key_inputs(), inputs, Tensor::clone),
            values: Source::of(&op.value_inputs(), inputs, Tensor::clone),
            key_heads: inputs[1].shape()[1],
            key_count: op.key_inputs().tokens(&layouts),
            sinks: op.sinks_input().map(|input| inputs[input].clone()),
            lengths: op.lengths_input().map(|input| inputs[input].clone()),
            mask: inputs.get(op.mask_input()).cloned(),
            output: output.clone(),
        }
    }

    /// Its types and layouts, as far as they change the generated code.
    pub fn describe(&self) -> String {
        let [q, k, v] = self.sources().map(|source| source.describe());
        let mask = if self.mask.is_some() { " masked" } else { "" };
        let causal = if self.op.causal.is_some() { " causal" } else { "" };
        let window = if self.op.window.is_some() { " window" } else { "" };
        let lengths = if self.lengths.is_some() { " lengths" } else { "" };
        let sinks = if self.sinks.is_some() { " sinks" } else { "" };
        format!("{q} {k} {v}{mask}{causal}{window}{lengths}{sinks}")
    }

    /// Heads in all, queries, keys, and the size of a query.
    pub fn extent(&self) -> [usize; 4] {
        let shape = self.queries.shape();
        [shape[0] * shape[1], shape[2], self.key_count, shape[3]]
    }

    /// Queries, keys and values as the two products take them: the depth of the values is tokens.
    pub(super) fn sources(&self) -> [Source; 3] {
        let values = self.values.transposed(self.value_size());
        [Source::Dense(self.queries.clone()), self.keys.clone(), values]
    }

    pub(super) fn heads_per_key(&self) -> usize {
        self.queries.shape()[1] / self.key_heads
    }

    pub(super) fn value_size(&self) -> usize {
        self.output.shape()[3]
    }

    /// The type in which matrix engines multiply: weights need the range and precision of 16 bits.
    pub(super) fn operand_type(&self) -> DType {
        if self.queries.dtype().size() == 1 { DType::F16 } else { self.queries.dtype() }
    }

    /// How many neighbouring elements of the mask are read at once. A length may end anywhere.
    pub(super) fn mask_width(&self) -> usize {
        let mask = self.mask.as_ref().filter(|_| self.lengths.is_none());
        mask.map_or(1, |mask| mask.widest_vector(3, 4))
    }

    /// Tiles start at a multiple of this many keys, so that vectors along the keys are aligned.
    pub(super) fn key_unit(&self) -> usize {
        let width = |source: &Source| match source.grain() {
            Grain { axis: OUTER, width, .. } => width,
            _ => 1,
        };
        width(&self.keys).max(width(&self.values)).max(self.mask_width())
    }

    /// Whether tiles are to start at a multiple of their size, so that each lies in one page.
    pub(super) fn has_tiled_pages(&self) -> bool {
        [&self.keys, &self.values].into_iter().any(|it| tiled_pages(it).is_some())
    }

    /// What the weighted values of a row of `head` are multiplied by, given the sum of its weights
    /// and the score that has a weight of 1.
    pub(super) fn reciprocal<'k>(
        &self,
        k: &'k Recorder,
        head: [Index<'k>; 2],
        total: Float<'k>,
        reference: impl FnOnce() -> Float<'k>,
    ) -> Float<'k> {
        let total = self.sinks.as_ref().map_or(total, |sinks| {
            total + weight(k.reading(sinks).address(&head).load().typed(), reference())
        });
        let none = if self.op.zero_if_all_masked { 0.0 } else { f32::NAN };
        total.not_equal(0.0).select(k.constant(1.0f32) / total, none)
    }

    /// Whether [`Attending::guarded`] can change a result.
    pub(super) fn has_guard(&self) -> bool {
        self.op.zero_if_nan || self.zeroes_empty_sequences()
    }

    /// A sequence of no keys still reads its first value, which may hold anything.
    fn zeroes_empty_sequences(&self) -> bool {
        self.lengths.is_some() && (self.op.zero_if_all_masked || self.sinks.is_some())
    }

    /// A row's result, given the sum of its weights, which is NaN if any of them is.
    pub(super) fn guarded<'k>(&self, result: Float<'k>, total: Float<'k>) -> Float<'k> {
        let result = match self.zeroes_empty_sequences() {
            true => total.not_equal(0.0).select(result, 0.0),
            false => result,
        };
        if self.op.zero_if_nan { (!total.is_nan()).select(result, 0.0) } else { result }
    }
}

/// `exp(score - highest)`, which is zero while there is no score at all.
pub(super) fn weight<'k>(score: Float<'k>, highest: Float<'k>) -> Float<'k> {
    ((score - highest.max(f32::MIN)) * LOG2_E).fast_exp2()
}

/// A scaled score under its mask.
pub(super) fn masked<'k>(score: Float<'k>, mask: Float<'k>, replaces: bool) -> Float<'k> {
    if replaces {
        mask.less_or_equal(Attention::REPLACING_MASK).select(mask, score + mask)
    } else {
        score + mask
    }
}

/// Where a vector of `len` elements starts if it fills the end of `padded`, and so how it is read.
pub(super) fn shortfall(k: &Recorder, len: usize, padded: usize) -> (Index<'_>, Edge) {
    if len == padded {
        return (k.fixed(0), Edge::Inside);
    }
    (k.signed(len as isize - padded as isize), Edge::Masked)
}
