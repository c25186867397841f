//! Qwen2 and Qwen2.5: biases of the queries, keys and values, and windows in the later layers.

use std::sync::Arc;

use serde_json::json;
use zelith::Value;

use super::Family;
use super::blocks::{Biases, MLP_NORM, Mlp, SelfAttention};
use crate::Result;
use crate::graph::{Activation, Architecture, Scope, Stream};
use crate::settings::{Fields, Heads, Sizes};

pub(super) const FAMILY: Family = Family {
    classes: &["Qwen2ForCausalLM"],
    model_types: &["qwen2"],
    gguf: Some("qwen2"),
    defaults: || json!({ "max_position_embeddings": 32_768, "sliding_window": 4096, "max_window_layers": 28 }),
    read,
};

#[derive(Debug, PartialEq)]
struct Qwen2 {
    attention: SelfAttention,
    mlp: Mlp,
}

fn read(fields: &Fields, sizes: &Sizes) -> Result<Arc<dyn Architecture>> {
    let biases = Biases { qkv: true, output: false };
    let attention = SelfAttention { heads: heads_by_layer(fields, sizes)?, biases };
    Ok(Arc::new(Qwen2 { attention, mlp: Mlp::read(fields, Activation::Silu)? }))
}

pub(super) fn heads_by_layer(fields: &Fields, sizes: &Sizes) -> Result<Vec<Heads>> {
    let has_windows = fields.flag("use_sliding_window")?;
    let full_layers = fields.settings.integer("max_window_layers")?.unwrap_or(0);
    let slides = |layer: usize| match fields.settings.json["layer_types"][layer].as_str() {
        Some(kind) => kind == "sliding_attention",
        None => layer as i64 >= full_layers,
    };
    Heads::read(fields, sizes)?.by_layer(fields, sizes, |layer| has_windows && slides(layer))
}

impl Architecture for Qwen2 {
    fn mix(&self, layer: &Scope, x: &Value) -> Result<Value> {
        let block = &self.attention;
        layer.add(x, &block.forward(layer, &block.qkv(layer), &block.plain(layer), x)?, 1.0)
    }

    fn feed_forward(&self, layer: &Scope, Stream { hidden: x, .. }: &Stream) -> Result<Value> {
        layer.add(x, &self.mlp.forward(layer, MLP_NORM, x)?, 1.0)
    }
}
