//! The sizes that every architecture has.

use super::{Fields, Key, MAX_COUNT, MAX_SIZE};
use crate::Result;

pub(crate) const LAYERS: Key = Key("num_hidden_layers", "block_count");

/// What every architecture has.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Sizes {
    pub vocabulary: usize,
    pub hidden: usize,
    pub layers: usize,
    pub max_context: usize,
    /// Of the RMS norms.
    pub epsilon: f32,
    /// Whether the head is the table of embeddings.
    pub tied: bool,
}

impl Sizes {
    pub fn read(fields: &Fields, vocabulary: usize, tied: bool) -> Result<Self> {
        let epsilon = fields.name(Key("rms_norm_eps", "attention.layer_norm_rms_epsilon"));
        let layers = fields.size(LAYERS, MAX_COUNT)?;
        // A GGUF file counts the layers that draft further tokens too.
        let drafting = fields.optional_size(Key("", "nextn_predict_layers"), layers - 1)?;
        Ok(Self {
            vocabulary,
            hidden: fields.size(Key("hidden_size", "embedding_length"), MAX_SIZE)?,
            layers: layers - drafting.unwrap_or(0),
            max_context: fields.size(Key("max_position_embeddings", "context_length"), MAX_SIZE)?,
            epsilon: fields.settings.fraction(epsilon)?.unwrap_or(1e-6) as f32,
            tied,
        })
    }
}
