//! The shape of one layer's attention.

use super::{Fields, Key, MAX_COUNT, MAX_HEAD_SIZE, MAX_SIZE, Rotary, Sizes};
use crate::Result;

pub(crate) const QUERY_HEADS: Key = Key("num_attention_heads", "attention.head_count");
pub(crate) const KEY_HEADS: Key = Key("num_key_value_heads", "attention.head_count_kv");
pub(crate) const HEAD_SIZE: Key = Key("head_dim", "attention.key_length");
pub(crate) const WINDOW: Key = Key("sliding_window", "attention.sliding_window");

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Heads {
    pub queries: usize,
    pub keys: usize,
    pub size: usize,
    /// How many tokens a query sees, itself included, unless it sees all.
    pub window: Option<usize>,
    /// What the scores are multiplied by.
    pub scale: f32,
    pub rotary: Rotary,
}

impl Heads {
    /// Heads that see all tokens, with RoPE on all of their values.
    pub fn read(fields: &Fields, sizes: &Sizes) -> Result<Self> {
        let heads = Self::read_with_partial_rope(fields, sizes)?;
        heads.rotary.check_covers(heads.size)?;
        Ok(heads)
    }

    pub fn read_with_partial_rope(fields: &Fields, sizes: &Sizes) -> Result<Self> {
        let queries = fields.size(QUERY_HEADS, MAX_COUNT)?;
        let keys = fields.size_or(KEY_HEADS, MAX_COUNT, queries)?;
        let size = fields.size_or(HEAD_SIZE, MAX_HEAD_SIZE, sizes.hidden / queries)?;
        Self::check(fields, queries, keys, size)?;
        let rotary = Rotary::read(fields, size, sizes.max_context)?;
        Ok(Self { queries, keys, size, window: None, scale: 1.0 / (size as f32).sqrt(), rotary })
    }

    pub fn check(fields: &Fields, queries: usize, keys: usize, size: usize) -> Result<()> {
        if queries.is_multiple_of(keys) && size.is_multiple_of(2) {
            return Ok(());
        }
        let [queries, keys, size] = [QUERY_HEADS, KEY_HEADS, HEAD_SIZE].map(|key| fields.name(key));
        Err(fields.error(&format!("{keys} must divide {queries}, and {size} must be even")))
    }

    /// The same heads for each layer, with the configuration's window in those that `slides` names.
    pub fn by_layer(
        &self,
        fields: &Fields,
        sizes: &Sizes,
        slides: impl Fn(usize) -> bool,
    ) -> Result<Vec<Self>> {
        let mut layers = vec![self.clone(); sizes.layers];
        for (_, heads) in layers.iter_mut().enumerate().filter(|(layer, _)| slides(*layer)) {
            heads.window = fields.optional_size(WINDOW, MAX_SIZE)?;
        }
        Ok(layers)
    }
}
