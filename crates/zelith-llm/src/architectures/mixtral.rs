//! Mixtral: Mistral's attention, and a mixture of experts in each layer.

use std::sync::Arc;

use serde_json::json;
use zelith::Value;

use super::Family;
use super::blocks::{Biases, MLP_NORM, Mixture, SelfAttention, WIDTH};
use crate::Result;
use crate::graph::{Activation, Architecture, Scope, Stream};
use crate::settings::{Fields, Heads, Sizes};

pub(super) const FAMILY: Family = Family {
    classes: &["MixtralForCausalLM"],
    model_types: &["mixtral"],
    gguf: None,
    defaults: || {
        json!({
            "max_position_embeddings": 131_072, "rms_norm_eps": 1e-5, "rope_theta": 1e6,
            "num_key_value_heads": 8, "num_experts_per_tok": 2,
        })
    },
    read,
};

#[derive(Debug, PartialEq)]
struct Mixtral {
    attention: SelfAttention,
    mixture: Mixture,
}

fn read(fields: &Fields, sizes: &Sizes) -> Result<Arc<dyn Architecture>> {
    let heads = Heads::read(fields, sizes)?.by_layer(fields, sizes, |_| true)?;
    let attention = SelfAttention { heads, biases: Biases::default() };
    Ok(Arc::new(Mixtral { attention, mixture: Mixture::read(fields, WIDTH, Activation::Silu)? }))
}

impl Architecture for Mixtral {
    fn mix(&self, layer: &Scope, x: &Value) -> Result<Value> {
        layer.add(x, &self.attention.forward_as_llama(layer, x)?, 1.0)
    }

    fn feed_forward(&self, layer: &Scope, Stream { hidden: x, .. }: &Stream) -> Result<Value> {
        let mixture = &self.mixture;
        let router = match mixture.router(layer, "mlp.gate") {
            fused if layer.has(&fused.weight.tensor) => fused,
            _ => mixture.router(layer, "block_sparse_moe.gate"),
        };
        let experts = mixture.stored_apart(layer, "block_sparse_moe.experts", ["w1", "w3", "w2"]);
        layer.add(x, &mixture.forward(layer, router, experts, &layer.norm(MLP_NORM)?, x)?, 1.0)
    }
}
