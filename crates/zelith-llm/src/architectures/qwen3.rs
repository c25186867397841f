//! Qwen3, dense or with experts: norms of the query and key heads.

use std::sync::Arc;

use serde_json::json;
use zelith::Value;

use super::Family;
use super::blocks::{Biases, EXPERT_WIDTH, MLP_NORM, Mixture, Mlp, SelfAttention};
use super::qwen2::heads_by_layer;
use crate::Result;
use crate::graph::{Activation, Architecture, Scope, Stream};
use crate::settings::{Fields, Key, MAX_COUNT, Sizes};

pub(super) const FAMILY: Family = Family {
    classes: &["Qwen3ForCausalLM"],
    model_types: &["qwen3"],
    gguf: Some("qwen3"),
    defaults: || {
        json!({
            "max_position_embeddings": 32_768, "head_dim": 128, "sliding_window": 4096,
            "max_window_layers": 28,
        })
    },
    read: |fields, sizes| read(fields, sizes, false),
};

pub(super) const MIXTURE: Family = Family {
    classes: &["Qwen3MoeForCausalLM"],
    model_types: &["qwen3_moe"],
    gguf: Some("qwen3moe"),
    defaults: || json!({ "max_position_embeddings": 32_768, "sliding_window": 4096 }),
    read: |fields, sizes| read(fields, sizes, true),
};

/// The names of an expert's weights in safetensors.
pub(super) const PROJECTIONS: [&str; 3] = ["gate_proj", "up_proj", "down_proj"];

#[derive(Debug, PartialEq)]
struct Qwen3 {
    attention: SelfAttention,
    /// For each layer.
    feed_forwards: Vec<FeedForward>,
}

#[derive(Debug, PartialEq)]
enum FeedForward {
    Dense(Mlp),
    Sparse(Mixture),
}

fn read(fields: &Fields, sizes: &Sizes, has_experts: bool) -> Result<Arc<dyn Architecture>> {
    let step = fields.size_or(Key("decoder_sparse_step", ""), MAX_COUNT, 1)?;
    let dense_layers = fields.settings.tokens("mlp_only_layers")?;
    let feed_forward = |layer: usize| {
        if !has_experts
            || dense_layers.contains(&(layer as u32))
            || !(layer + 1).is_multiple_of(step)
        {
            return Ok(FeedForward::Dense(Mlp::read(fields, Activation::Silu)?));
        }
        // GGUF files do not say, and all published models do.
        let normalizes = fields.is_gguf() || fields.flag("norm_topk_prob")?;
        let mixture = Mixture::read(fields, EXPERT_WIDTH, Activation::Silu)?;
        Ok(FeedForward::Sparse(Mixture { normalizes, ..mixture }))
    };
    let (heads, biases) = (heads_by_layer(fields, sizes)?, Biases::read(fields)?);
    let feed_forwards = (0..sizes.layers).map(feed_forward).collect::<Result<_>>()?;
    Ok(Arc::new(Qwen3 { attention: SelfAttention { heads, biases }, feed_forwards }))
}

impl Architecture for Qwen3 {
    fn mix(&self, layer: &Scope, x: &Value) -> Result<Value> {
        let block = &self.attention;
        layer.add(x, &block.forward(layer, &block.qkv(layer), &block.normalized(layer)?, x)?, 1.0)
    }

    fn feed_forward(&self, layer: &Scope, Stream { hidden: x, .. }: &Stream) -> Result<Value> {
        let result = match &self.feed_forwards[layer.index()] {
            FeedForward::Dense(mlp) => mlp.forward(layer, MLP_NORM, x)?,
            FeedForward::Sparse(mixture) => {
                let router = mixture.router(layer, "mlp.gate");
                let experts = mixture.stored_apart(layer, "mlp.experts", PROJECTIONS);
                mixture.forward(layer, router, experts, &layer.norm(MLP_NORM)?, x)?
            }
        };
        layer.add(x, &result, 1.0)
    }
}
