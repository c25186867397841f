//! Phi-3 and Phi-4: fused projections, and LongRoPE, perhaps on part of each head.

use std::sync::Arc;

use serde_json::json;
use zelith::Value;

use super::Family;
use super::blocks::{Biases, MLP_NORM, Mlp, SelfAttention};
use crate::Result;
use crate::graph::{Activation, Architecture, Scope, Stream};
use crate::settings::{Fields, Heads, Sizes};

pub(super) const FAMILY: Family = Family {
    classes: &["Phi3ForCausalLM"],
    model_types: &["phi3"],
    gguf: Some("phi3"),
    defaults: || {
        json!({
            "max_position_embeddings": 4096, "original_max_position_embeddings": 4096,
            "rms_norm_eps": 1e-5, "eos_token_id": 32_000,
        })
    },
    read,
};

#[derive(Debug, PartialEq)]
struct Phi3 {
    attention: SelfAttention,
    mlp: Mlp,
}

fn read(fields: &Fields, sizes: &Sizes) -> Result<Arc<dyn Architecture>> {
    let heads = Heads::read_with_partial_rope(fields, sizes)?.by_layer(fields, sizes, |_| true)?;
    let attention = SelfAttention { heads, biases: Biases::default() };
    Ok(Arc::new(Phi3 { attention, mlp: Mlp::read(fields, Activation::Silu)? }))
}

impl Architecture for Phi3 {
    fn mix(&self, layer: &Scope, x: &Value) -> Result<Value> {
        let block = &self.attention;
        layer.add(x, &block.forward(layer, &block.qkv(layer), &block.plain(layer), x)?, 1.0)
    }

    fn feed_forward(&self, layer: &Scope, Stream { hidden: x, .. }: &Stream) -> Result<Value> {
        let gate_up = layer.split_module(["mlp.gate_up_proj", "ffn_up"], [self.mlp.width; 2]);
        let down = ["mlp.down_proj", "ffn_down"];
        layer.add(x, &self.mlp.of_modules(layer, gate_up, down, MLP_NORM, x)?, 1.0)
    }
}
