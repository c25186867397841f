//! Mistral: Llama's layers, with a sliding window in all of them or some.

use std::sync::Arc;

use serde_json::json;

use super::Family;
use super::blocks::{Biases, Mlp, SelfAttention};
use super::llama::Llama;
use crate::Result;
use crate::graph::{Activation, Architecture};
use crate::settings::{Fields, Heads, Sizes};

pub(super) const FAMILY: Family = Family {
    classes: &["MistralForCausalLM", "MinistralForCausalLM"],
    model_types: &["mistral", "ministral"],
    gguf: None,
    defaults: || json!({ "max_position_embeddings": 131_072, "sliding_window": 4096 }),
    read,
};

fn read(fields: &Fields, sizes: &Sizes) -> Result<Arc<dyn Architecture>> {
    let slides = |layer| fields.is_of_kind(layer, "sliding_attention", "", usize::MAX);
    let heads = Heads::read(fields, sizes)?.by_layer(fields, sizes, slides)?;
    let attention = SelfAttention { heads, biases: Biases::default() };
    Ok(Arc::new(Llama { attention, mlp: Mlp::read(fields, Activation::Silu)? }))
}
