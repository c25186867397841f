//! Gemma 3's text model: a norm on each side of each block, and mostly local attention.

use std::sync::Arc;

use serde_json::json;
use zelith::{DType, Value};

use super::Family;
use super::blocks::{Biases, Mlp, POST_ATTENTION_NORM, SelfAttention};
use crate::graph::{self, Activation, Architecture, Scope, Stream};
use crate::settings::{Fields, Heads, Key, MAX_COUNT, Parameters, Rotary, Sizes};
use crate::{Error, Result};

pub(super) const FAMILY: Family = Family {
    classes: &["Gemma3ForCausalLM", "Gemma3ForConditionalGeneration"],
    model_types: &["gemma3_text", "gemma3"],
    gguf: Some("gemma3"),
    defaults: || {
        json!({
            "vocab_size": 262_208, "num_attention_heads": 8, "num_key_value_heads": 4,
            "head_dim": 256, "query_pre_attn_scalar": 256, "max_position_embeddings": 131_072,
            "sliding_window": 4096, "rope_theta": 1e6, "tie_word_embeddings": true,
            "eos_token_id": 1,
        })
    },
    read,
};

pub(super) const PRE_MLP_NORM: [&str; 2] = ["pre_feedforward_layernorm", "ffn_norm"];
pub(super) const POST_MLP_NORM: [&str; 2] = ["post_feedforward_layernorm", "post_ffw_norm"];
pub(super) const LOGIT_BOUND: Key = Key("final_logit_softcapping", "final_logit_softcapping");
/// The one size whose scores are not scaled by the size of a head. GGUF files do not say so.
const LAYERS_OF_27B: usize = 62;

#[derive(Debug, PartialEq)]
struct Gemma3 {
    attention: SelfAttention,
    mlp: Mlp,
    logit_bound: Option<f64>,
}

fn read(fields: &Fields, sizes: &Sizes) -> Result<Arc<dyn Architecture>> {
    check_causal(fields)?;
    let mut heads = Heads::read(fields, sizes)?;
    let squared = match fields.positive(Key("query_pre_attn_scalar", ""))? {
        None if sizes.layers == LAYERS_OF_27B => (sizes.hidden / heads.queries) as f64,
        stated => stated.unwrap_or(heads.size as f64),
    };
    heads.scale = squared.powf(-0.5) as f32;
    let (local, slides) = (local_rotary(fields, heads.size)?, sliding_layers(fields, sizes)?);
    let mut heads = heads.by_layer(fields, sizes, |layer| slides[layer])?;
    for heads in heads.iter_mut().filter(|heads| heads.window.is_some()) {
        heads.rotary = local.clone();
    }
    Ok(Arc::new(Gemma3 {
        attention: SelfAttention { heads, biases: Biases::read(fields)? },
        mlp: Mlp::read(fields, Activation::Gelu)?,
        logit_bound: fields.positive(LOGIT_BOUND)?,
    }))
}

pub(super) fn check_causal(fields: &Fields) -> Result<()> {
    match &fields.settings.json["use_bidirectional_attention"] {
        stated if stated == true || stated == "all" => {
            Err(Error::unsupported("Gemma as an encoder", "use a model for causal generation"))
        }
        _ => Ok(()),
    }
}

/// For each layer, whether its attention is local.
pub(super) fn sliding_layers(fields: &Fields, sizes: &Sizes) -> Result<Vec<bool>> {
    let pattern = Key("sliding_window_pattern", "attention.sliding_window_pattern");
    let period = match fields.value(pattern).is_array() {
        true => 1,
        false => fields.size_or(pattern, MAX_COUNT, 6)?,
    };
    let slides = |layer| fields.is_of_kind(layer, "sliding_attention", pattern.1, period);
    Ok((0..sizes.layers).map(slides).collect())
}

pub(super) fn local_rotary(fields: &Fields, head_size: usize) -> Result<Rotary> {
    let stated = fields.settings.json["rope_parameters"]["sliding_attention"].clone();
    let theta = fields.value(Key("rope_local_base_freq", "rope.freq_base_swa"));
    Parameters(vec![stated, json!({ "rope_theta": theta })]).rotary(head_size, 1)
}

pub(super) fn embed(model: &Scope, tokens: &Value) -> Result<Value> {
    graph::embed(model, tokens, (model.hidden() as f64).sqrt())
}

/// `residual + norm(term)`.
pub(super) fn add_norm(
    layer: &Scope,
    residual: &Value,
    norm: [&str; 2],
    term: &Value,
) -> Result<Value> {
    layer.add(residual, &layer.normalize(&layer.norm(norm)?, term, DType::F32)?, 1.0)
}

pub(super) fn bounded_logits(model: &Scope, x: &Value, bound: Option<f64>) -> Result<Value> {
    let logits = graph::logits(model, x)?;
    let Some(bound) = bound else { return Ok(logits) };
    Ok(model.g.apply(&logits, |logit| (logit / bound).tanh() * bound)?)
}

impl Architecture for Gemma3 {
    fn embed(&self, model: &Scope, tokens: &Value) -> Result<Stream> {
        Ok(Stream { hidden: embed(model, tokens)?, per_layer: None })
    }

    fn mix(&self, layer: &Scope, x: &Value) -> Result<Value> {
        let block = &self.attention;
        let result = block.forward(layer, &block.qkv(layer), &block.normalized(layer)?, x)?;
        add_norm(layer, x, POST_ATTENTION_NORM, &result)
    }

    fn feed_forward(&self, layer: &Scope, Stream { hidden: x, .. }: &Stream) -> Result<Value> {
        add_norm(layer, x, POST_MLP_NORM, &self.mlp.forward(layer, PRE_MLP_NORM, x)?)
    }

    fn logits(&self, model: &Scope, x: &Value) -> Result<Value> {
        bounded_logits(model, x, self.logit_bound)
    }

    fn has_centred_norms(&self) -> bool {
        true
    }

    fn overflows_f16(&self) -> bool {
        true
    }
}
