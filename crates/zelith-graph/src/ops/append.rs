//! All that a language model does to new tokens between their projection and attention, in one step.

use zelith_ops::{Append, DType, Encoding, HeadNorm, Op};

use crate::error::invalid;
use crate::{Graph, Result, Value};

/// The queries, the keys or the values of new tokens.
#[derive(Clone, Debug)]
pub struct NewHeads {
    /// `[tokens, heads, size]`.
    pub values: Value,
    /// Whether each head has an RMS norm. With `scales` it has one in any case.
    pub is_normalized: bool,
    /// The norm's scales, `[size]`.
    pub scales: Option<Value>,
}

/// Keys and values, and where they go.
#[derive(Clone, Debug)]
pub struct CacheWrite {
    /// They are rotated as the queries are.
    pub keys: NewHeads,
    /// They are not rotated.
    pub values: NewHeads,
    /// `i32 [tokens]`: `page · tokens of a page + row`, or -1 for a token that is not kept.
    pub slots: Value,
    /// Inputs of the graph, `[pages, 2 · key heads, tokens of a page, ..]` with the keys first: one
    /// of floats, or the codes and `f16` scales of `BlockFormat::int8(32)`.
    pub cache: Vec<Value>,
}

/// What [`Graph::append`] takes.
#[derive(Clone, Debug)]
pub struct NewTokens {
    /// They are always there.
    pub queries: NewHeads,
    /// `None` for a layer that only reads the cache of another.
    pub write: Option<CacheWrite>,
    /// `[tokens, 2, rotated / 2]`, for RoPE on the halves of each head's first `rotated` elements.
    pub cos_sin: Option<Value>,
    /// Of the norms.
    pub epsilon: f32,
}

impl NewHeads {
    fn norm(&self) -> HeadNorm {
        match self.scales {
            Some(_) => HeadNorm::Scaled,
            None if self.is_normalized => HeadNorm::Plain,
            None => HeadNorm::None,
        }
    }
}

impl Graph {
    /// Normalises and rotates heads, and writes keys and values to their cache. Gives the queries as
    /// `dtype`, and the parts of the cache as they then are.
    ///
    /// The cache is [updated](Graph::update) in place, so nothing may read its old contents later,
    /// and its new ones cannot be an output.
    #[doc(hidden)]
    pub fn append(&self, new: &NewTokens, dtype: DType) -> Result<(Value, Vec<Value>)> {
        let (write, mut norms) = (new.write.as_ref(), [HeadNorm::None; 3]);
        let cache = write.map_or(&[][..], |write| &write.cache);
        let encoding = match (write, cache.len()) {
            (None, _) => None,
            (_, 1) => Some(Encoding::Dense),
            (_, 2) => Some(Append::QUANTIZED),
            (_, count) => return Err(invalid!("a cache has one or two parts, not {count}")),
        };
        let stored = write.into_iter().flat_map(|write| [&write.keys, &write.values]);
        let mut operands: Vec<&Value> = Vec::new();
        for (norm, heads) in norms.iter_mut().zip([&new.queries].into_iter().chain(stored)) {
            *norm = heads.norm();
            operands.extend([&heads.values].into_iter().chain(&heads.scales));
        }
        operands.extend(new.cos_sin.iter().chain(write.map(|write| &write.slots)).chain(cache));
        let rotates = new.cos_sin.is_some();
        let op = Append { norms, epsilon: new.epsilon, rotates, cache: encoding };
        let mut node = self.node(Op::Append(op), &operands, None)?;

        let mut state = self.state();
        state.require_room_to_grow()?;
        node.outputs.push(state.program.result(dtype, new.queries.values.shape()));
        node.outputs.extend(cache.iter().map(|it| state.program.result(it.dtype(), it.shape())));
        node.call().0.validate()?;
        let mut results: Vec<_> = node.outputs.iter().map(|it| self.value(it.clone())).collect();
        state.program.push(node);
        drop(state);
        let queries = results.remove(0);
        cache.iter().zip(&results).try_for_each(|(old, new)| self.update(old, new))?;
        Ok((queries, results))
    }
}
