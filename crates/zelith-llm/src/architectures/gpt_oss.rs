//! gpt-oss: attention with sinks and a window in every second layer, and experts with biases.

use std::sync::Arc;

use serde_json::json;
use zelith::Value;

use super::Family;
use super::blocks::{Biases, Mixture, POST_ATTENTION_NORM, SelfAttention, WIDTH};
use crate::Result;
use crate::graph::{Activation, Architecture, Attention, Module, Scope, Stream};
use crate::settings::{Fields, Heads, Sizes};
use crate::weights::{MXFP4_CODES, Rows};

pub(super) const FAMILY: Family = Family {
    classes: &["GptOssForCausalLM"],
    model_types: &["gpt_oss"],
    gguf: Some("gpt-oss"),
    defaults: || {
        json!({
            "max_position_embeddings": 131_072, "head_dim": 64, "sliding_window": 128,
            "rms_norm_eps": 1e-5, "rope_theta": 150_000, "attention_bias": true,
            "num_experts_per_tok": 4,
            // The first GGUF files of it do not state this.
            "rope.scaling.yarn_truncate": false,
        })
    },
    read,
};

#[derive(Debug, PartialEq)]
struct GptOss {
    attention: SelfAttention,
    mixture: Mixture,
    /// Whether `config.json` says that the experts are in MXFP4.
    is_quantized: bool,
}

fn read(fields: &Fields, sizes: &Sizes) -> Result<Arc<dyn Architecture>> {
    let listed = "attention.sliding_window_pattern";
    let slides = |layer| fields.is_of_kind(layer, "sliding_attention", listed, 2);
    let heads = Heads::read(fields, sizes)?.by_layer(fields, sizes, slides)?;
    let attention = SelfAttention { heads, biases: Biases::read(fields)? };
    let mixture = Mixture::read(fields, WIDTH, Activation::ClampedSwiglu)?;
    let is_quantized = !fields.settings.json["quantization_config"].is_null();
    Ok(Arc::new(GptOss { attention, mixture, is_quantized }))
}

impl GptOss {
    /// The gates, the up projections and the down projections, as safetensors hold them.
    fn experts(&self, layer: &Scope) -> [Module; 3] {
        let Mixture { experts, width, .. } = self.mixture;
        let pool = |name: &str, outputs, inputs| {
            let mut module = Module::bare(layer.name([name, ""]), &[experts, outputs, inputs]);
            match format!("{}{MXFP4_CODES}", module.weight.tensor) {
                in_mxfp4 if self.is_quantized || layer.has(&in_mxfp4) => {
                    module.weight.tensor = in_mxfp4
                }
                _ => module.weight.is_transposed = true,
            }
            module
        };
        let both = pool("mlp.experts.gate_up_proj", 2 * width, layer.hidden());
        let [gate, up] =
            [0, 1].map(|first| both.clone().rows(Rows::alternate(first, experts * width)));
        [gate, up, pool("mlp.experts.down_proj", layer.hidden(), width)]
    }
}

impl Architecture for GptOss {
    fn mix(&self, layer: &Scope, x: &Value) -> Result<Value> {
        let (block, name) = (&self.attention, layer.name(["self_attn.sinks", "attn_sinks.weight"]));
        let sinks = layer.floats(name, &[block.heads[layer.index()].queries])?;
        let attention = Attention { sinks: Some(sinks), ..block.plain(layer) };
        layer.add(x, &block.forward(layer, &block.qkv(layer), &attention, x)?, 1.0)
    }

    fn feed_forward(&self, layer: &Scope, Stream { hidden: x, .. }: &Stream) -> Result<Value> {
        let mixture = &self.mixture;
        let mut experts = match layer.is_gguf() {
            true => mixture.stored_fused(layer, ["", ""]),
            false => self.experts(layer).map(|module| vec![module]),
        };
        experts.iter_mut().flatten().for_each(|module| module.has_bias = true);
        let router = mixture.router(layer, "mlp.router").with_bias(true);
        let norm = layer.norm(POST_ATTENTION_NORM)?;
        layer.add(x, &mixture.forward(layer, router, experts, &norm, x)?, 1.0)
    }
}
