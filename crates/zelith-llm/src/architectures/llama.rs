//! Llama and SmolLM2. In GGUF files, Mistral and Mixtral go by this name too.

use std::sync::Arc;

use serde_json::json;
use zelith::Value;

use super::blocks::{Biases, MLP_NORM, Mlp, SelfAttention};
use super::{Family, mixtral};
use crate::Result;
use crate::graph::{Activation, Architecture, Scope, Stream};
use crate::settings::{Fields, Heads, Key, MAX_COUNT, Sizes};

pub(super) const FAMILY: Family = Family {
    classes: &["LlamaForCausalLM"],
    model_types: &["llama"],
    gguf: Some("llama"),
    defaults: || json!({ "max_position_embeddings": 2048 }),
    read,
};

#[derive(Debug, PartialEq)]
pub(super) struct Llama {
    pub attention: SelfAttention,
    pub mlp: Mlp,
}

fn read(fields: &Fields, sizes: &Sizes) -> Result<Arc<dyn Architecture>> {
    if fields.optional_size(Key("", "expert_count"), MAX_COUNT)?.is_some() {
        return (mixtral::FAMILY.read)(fields, sizes);
    }
    let heads = vec![Heads::read(fields, sizes)?; sizes.layers];
    let attention = SelfAttention { heads, biases: Biases::read(fields)? };
    let mlp = Mlp { has_bias: fields.flag("mlp_bias")?, ..Mlp::read(fields, Activation::Silu)? };
    Ok(Arc::new(Llama { attention, mlp }))
}

impl Architecture for Llama {
    fn mix(&self, layer: &Scope, x: &Value) -> Result<Value> {
        layer.add(x, &self.attention.forward_as_llama(layer, x)?, 1.0)
    }

    fn feed_forward(&self, layer: &Scope, Stream { hidden: x, .. }: &Stream) -> Result<Value> {
        layer.add(x, &self.mlp.forward(layer, MLP_NORM, x)?, 1.0)
    }
}
