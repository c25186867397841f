//! Fused attention, which never stores its scores.
//!
//! Scores are computed once for heads of up to 256, or 128 with the loops `coop` and `fma`. An
//! 8-bit KV cache takes `dpas` where a dense one takes `block2d`, so that its codes are expanded
//! once for a work-group and not by every sub-group. A head's sink joins a row's sum at the very
//! end.

mod bounds;
pub(crate) mod decode;
mod merge;
mod mma;
mod products;
mod rows;
mod softmax;
mod staged;
mod streamed;
mod surfaces;
mod tiled;
mod tiles;
mod tokens;
mod walk;

use zelith_ir::{Error, Target, Value};
use zelith_ops::{Attention, DType, Layout};

use super::source::{Edge, Grain, OUTER, Source};
use crate::generator::Generator;
use crate::program::Tensor;
use crate::recorder::{Index, Recorder};

type Float<'k> = Value<'k, f32>;

/// A kernel for many queries, with its tile sizes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum AttentionTiling {
    Streamed(streamed::Streaming),
    Staged(staged::Staging),
    Mma(mma::Tiling),
    Tiled(tiled::Tiling),
}

impl AttentionTiling {
    pub fn name(&self) -> String {
        match self {
            Self::Streamed(tiling) => tiling.name(),
            Self::Staged(tiling) => tiling.name(),
            Self::Mma(tiling) => tiling.name(),
            Self::Tiled(tiling) => tiling.name(),
        }
    }

    pub fn uses_matrix_engines(&self) -> bool {
        match self {
            Self::Streamed(_) | Self::Mma(_) => true,
            Self::Staged(tiling) => tiling.uses_matrix_engines(),
            Self::Tiled(tiling) => tiling.uses_matrix_engines(),
        }
    }

    /// How many queries fill several work-groups, if two heads share their keys.
    pub fn probe_queries(&self) -> usize {
        match self {
            Self::Streamed(tiling) => tiling.rows(),
            Self::Staged(tiling) => tiling.tile()[0] / 2 + 1,
            Self::Mma(tiling) => tiling.rows() / 2 + 1,
            Self::Tiled(tiling) => tiling.rows(),
        }
    }

    pub fn generate(&self, g: &mut Generator, name: &str, job: &Attending) -> Result<(), Error> {
        match self {
            _ if job.extent().contains(&0) => {
                Err(crate::unsupported(name, "attention without keys", g.target))
            }
            Self::Streamed(tiling) => tiling.generate(g, name, job),
            Self::Staged(tiling) => tiling.generate(g, name, job),
            Self::Mma(tiling) => tiling.generate(g, name, job),
            Self::Tiled(tiling) => tiling.generate(g, name, job),
        }
    }
}

/// One attention call.
pub(crate) struct Attending {
    op: Attention,
    queries: Tensor,
    /// Both have a token at each outer position.
    keys: Source,
    values: Source,
    key_heads: usize,
    key_count: usize,
    sinks: Option<Tensor>,
    lengths: Option<Tensor>,
    mask: Option<Tensor>,
    output: Tensor,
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

    /// The tilings that `target` can run, the one expected to be fastest first.
    pub fn tilings(&self, target: &Target) -> Vec<AttentionTiling> {
        let streamed = streamed::tilings(self, target).into_iter().map(AttentionTiling::Streamed);
        let staged = staged::tilings(self, target).into_iter().map(AttentionTiling::Staged);
        let mut tilings: Vec<_> = streamed.chain(staged).collect();
        // Scores go through local memory only on an engine that has no kernel to keep them out.
        let served: Vec<_> = tilings.iter().map(AttentionTiling::uses_matrix_engines).collect();
        // This one rests on the bridge's layout of a matrix, so it displaces no other.
        tilings.extend(mma::tilings(self, target).into_iter().map(AttentionTiling::Mma));
        let tiled = tiled::tilings(self, target).into_iter().map(AttentionTiling::Tiled);
        tilings.extend(tiled.filter(|tiling| !served.contains(&tiling.uses_matrix_engines())));
        tilings.sort_by_key(|tiling| !tiling.uses_matrix_engines());
        tilings
    }

    /// Heads in all, queries, keys, and the size of a query.
    pub fn extent(&self) -> [usize; 4] {
        let shape = self.queries.shape();
        [shape[0] * shape[1], shape[2], self.key_count, shape[3]]
    }

    /// Queries, keys and values as the two products take them: the depth of the values is tokens.
    fn sources(&self) -> [Source; 3] {
        let values = self.values.transposed(self.value_size());
        [Source::Dense(self.queries.clone()), self.keys.clone(), values]
    }

    fn heads_per_key(&self) -> usize {
        self.queries.shape()[1] / self.key_heads
    }

    fn value_size(&self) -> usize {
        self.output.shape()[3]
    }

    /// The type in which matrix engines multiply: weights need the range and precision of 16 bits.
    fn operand_type(&self) -> DType {
        if self.queries.dtype().size() == 1 { DType::F16 } else { self.queries.dtype() }
    }

    /// How many neighbouring elements of the mask are read at once. A length may end anywhere.
    fn mask_width(&self) -> usize {
        let mask = self.mask.as_ref().filter(|_| self.lengths.is_none());
        mask.map_or(1, |mask| mask.widest_vector(3, 4))
    }

    /// Tiles start at a multiple of this many keys, so that vectors along the keys are aligned.
    fn key_unit(&self) -> usize {
        let width = |source: &Source| match source.grain() {
            Grain { axis: OUTER, width, .. } => width,
            _ => 1,
        };
        width(&self.keys).max(width(&self.values)).max(self.mask_width())
    }

    /// Whether tiles are to start at a multiple of their size, so that each lies in one page.
    fn has_tiled_pages(&self) -> bool {
        [&self.keys, &self.values].into_iter().any(|it| tokens::tiled_pages(it).is_some())
    }

    /// What the weighted values of a row of `head` are multiplied by, given the sum of its weights
    /// and the score that has a weight of 1.
    fn reciprocal<'k>(
        &self,
        k: &'k Recorder,
        head: [Index<'k>; 2],
        total: Float<'k>,
        reference: impl FnOnce() -> Float<'k>,
    ) -> Float<'k> {
        let total = self.sinks.as_ref().map_or(total, |sinks| {
            total + merge::weight(k.reading(sinks).address(&head).load().typed(), reference())
        });
        let none = if self.op.zero_if_all_masked { 0.0 } else { f32::NAN };
        total.not_equal(0.0).select(k.constant(1.0f32) / total, none)
    }

    /// Whether [`Attending::guarded`] can change a result.
    fn has_guard(&self) -> bool {
        self.op.zero_if_nan || self.zeroes_empty_sequences()
    }

    /// A sequence of no keys still reads its first value, which may hold anything.
    fn zeroes_empty_sequences(&self) -> bool {
        self.lengths.is_some() && (self.op.zero_if_all_masked || self.sinks.is_some())
    }

    /// A row's result, given the sum of its weights, which is NaN if any of them is.
    fn guarded<'k>(&self, result: Value<'k, f32>, total: Value<'k, f32>) -> Value<'k, f32> {
        let result = match self.zeroes_empty_sequences() {
            true => total.not_equal(0.0).select(result, 0.0),
            false => result,
        };
        if self.op.zero_if_nan { (!total.is_nan()).select(result, 0.0) } else { result }
    }
}

/// A scaled score under its mask.
fn masked<'k>(score: Value<'k, f32>, mask: Value<'k, f32>, replaces: bool) -> Value<'k, f32> {
    if replaces {
        mask.less_or_equal(Attention::REPLACING_MASK).select(mask, score + mask)
    } else {
        score + mask
    }
}

/// Where a vector of `len` elements starts if it fills the end of `padded`, and so how it is read.
fn shortfall(k: &Recorder, len: usize, padded: usize) -> (Index<'_>, Edge) {
    if len == padded {
        return (k.fixed(0), Edge::Inside);
    }
    (k.signed(len as isize - padded as isize), Edge::Masked)
}

fn dynamic<'k>(values: &[Float<'k>]) -> Vec<Value<'k>> {
    values.iter().map(|x| x.dynamic()).collect()
}
