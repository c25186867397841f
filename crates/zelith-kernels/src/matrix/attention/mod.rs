//! Fused attention, which never stores its scores.

pub(crate) mod decode;
mod tiled;

pub(crate) use tiled::AttentionTiling;

use zelith_ir::Value;
use zelith_ops::{Attention, Layout};

use super::source::Source;
use crate::program::Tensor;
use crate::recorder::{Index, Recorder};

/// One attention call.
pub(crate) struct Attending {
    op: Attention,
    queries: Tensor,
    /// Both have a token at each outer position.
    keys: Source,
    values: Source,
    key_heads: usize,
    key_count: usize,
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
            mask: inputs.get(op.mask_input()).cloned(),
            output: output.clone(),
        }
    }

    /// Its types and layouts, as far as they change the generated code.
    pub fn describe(&self) -> String {
        let [q, k, v] = self.sources().map(|source| source.describe());
        let mask = if self.mask.is_some() { " masked" } else { "" };
        let causal = if self.op.causal.is_some() { " causal" } else { "" };
        format!("{q} {k} {v}{mask}{causal}")
    }

    /// Heads in all, queries, keys, and the size of a query.
    pub fn extent(&self) -> [usize; 4] {
        let shape = self.queries.shape();
        [shape[0] * shape[1], shape[2], self.key_count, shape[3]]
    }

    /// Queries, keys and values as the two products take them: the depth of the values is tokens.
    fn sources(&self) -> [Source; 3] {
        let values = self.values.transposed(self.output.shape()[3]);
        [Source::Dense(self.queries.clone()), self.keys.clone(), values]
    }

    fn heads_per_key(&self) -> usize {
        self.queries.shape()[1] / self.key_heads
    }

    /// Gives a function from a query to how many keys it sees.
    fn visibility<'k>(&self, k: &'k Recorder) -> impl Fn(Index<'k>) -> Index<'k> + use<'k> {
        let [_, queries, keys, _] = self.extent();
        let shift =
            self.op.causal.map(|shift| k.signed(shift.clamp(-(queries as isize), keys as isize)));
        let keys = k.size(keys);
        move |query| shift.map_or(keys, |shift| (query + shift + 1).max(0).min(keys))
    }

    /// What a row's weighted values are multiplied by, given the sum of its weights.
    fn reciprocal<'k>(&self, total: Value<'k, f32>) -> Value<'k, f32> {
        let none = if self.op.zero_if_all_masked { 0.0 } else { f32::NAN };
        total.not_equal(0.0).select(total.kernel().constant(1.0f32) / total, none)
    }

    /// A row's result, given the sum of its weights, which is NaN if any of them is.
    fn guarded<'k>(&self, result: Value<'k, f32>, total: Value<'k, f32>) -> Value<'k, f32> {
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
