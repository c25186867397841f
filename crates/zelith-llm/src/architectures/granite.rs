//! Granite, dense or with experts: Llama's layers, with four constant factors.

use std::sync::Arc;

use serde_json::json;
use zelith::Value;

use super::Family;
use super::blocks::{Biases, MLP_NORM, Mixture, Mlp, SelfAttention, WIDTH};
use crate::Result;
use crate::graph::{self, Activation, Architecture, Scope, Stream};
use crate::settings::{Fields, Heads, Key, MAX_COUNT, Sizes};

pub(super) const FAMILY: Family = Family {
    classes: &["GraniteForCausalLM"],
    model_types: &["granite"],
    gguf: Some("granite"),
    defaults: || json!({ "max_position_embeddings": 2048, "attention_multiplier": 1.0 }),
    read,
};

pub(super) const MIXTURE: Family = Family {
    classes: &["GraniteMoeForCausalLM"],
    model_types: &["granitemoe"],
    gguf: Some("granitemoe"),
    defaults: || {
        json!({
            "max_position_embeddings": 2048, "attention_multiplier": 1.0, "num_local_experts": 8,
            "num_experts_per_tok": 2,
        })
    },
    read,
};

#[derive(Debug, PartialEq)]
struct Granite {
    attention: SelfAttention,
    mlp: Mlp,
    /// It takes the place of the MLP.
    mixture: Option<Mixture>,
    embedding_scale: f64,
    residual_scale: f64,
    logit_divisor: f64,
}

fn read(fields: &Fields, sizes: &Sizes) -> Result<Arc<dyn Architecture>> {
    let factor = |key| fields.positive(key).map(|factor| factor.unwrap_or(1.0));
    let mut heads = Heads::read(fields, sizes)?;
    if let Some(scale) = fields.positive(Key("attention_multiplier", "attention.scale"))? {
        heads.scale = scale as f32;
    }
    let experts = fields.optional_size(Key("num_local_experts", "expert_count"), MAX_COUNT)?;
    Ok(Arc::new(Granite {
        attention: SelfAttention {
            heads: vec![heads; sizes.layers],
            biases: Biases::read(fields)?,
        },
        mlp: Mlp { has_bias: fields.flag("mlp_bias")?, ..Mlp::read(fields, Activation::Silu)? },
        mixture: experts.map(|_| Mixture::read(fields, WIDTH, Activation::Silu)).transpose()?,
        embedding_scale: factor(Key("embedding_multiplier", "embedding_scale"))?,
        residual_scale: factor(Key("residual_multiplier", "residual_scale"))?,
        logit_divisor: factor(Key("logits_scaling", "logit_scale"))?,
    }))
}

impl Architecture for Granite {
    fn embed(&self, model: &Scope, tokens: &Value) -> Result<Stream> {
        Ok(Stream { hidden: graph::embed(model, tokens, self.embedding_scale)?, per_layer: None })
    }

    fn mix(&self, layer: &Scope, x: &Value) -> Result<Value> {
        let block = &self.attention;
        let result = block.forward_as_llama(layer, x)?;
        layer.add(x, &result, self.residual_scale)
    }

    fn feed_forward(&self, layer: &Scope, Stream { hidden: x, .. }: &Stream) -> Result<Value> {
        let result = match &self.mixture {
            None => self.mlp.forward(layer, MLP_NORM, x)?,
            Some(mixture) => {
                let router = mixture.router(layer, "block_sparse_moe.router.layer");
                let names = [
                    "block_sparse_moe.input_linear.weight",
                    "block_sparse_moe.output_linear.weight",
                ];
                let experts = mixture.stored_fused(layer, names);
                mixture.forward(layer, router, experts, &layer.norm(MLP_NORM)?, x)?
            }
        };
        layer.add(x, &result, self.residual_scale)
    }

    fn logits(&self, model: &Scope, x: &Value) -> Result<Value> {
        Ok(model.g.scale(&graph::logits(model, x)?, 1.0 / self.logit_divisor)?)
    }
}
