//! Qwen3.5, dense or with experts. Most layers follow the gated delta rule, and the rest have
//! attention with a gate on its result.

use std::sync::Arc;

use serde_json::json;
use zelith::{DType, Value};

use super::Family;
use super::blocks::{
    ATTENTION_NORM, Biases, EXPERT_WIDTH, Mixture, Mlp, POST_ATTENTION_NORM, SelfAttention,
};
use super::qwen3::PROJECTIONS;
use crate::Result;
use crate::graph::{Activation, Architecture, Delta, DeltaSizes, Module, Scope, Stream};
use crate::settings::{Fields, Heads, Key, MAX_COUNT, MAX_HEAD_SIZE, MAX_SIZE, Sizes};
use crate::weights::{Part, Rows};

pub(super) const FAMILY: Family = Family {
    classes: &["Qwen3_5ForCausalLM", "Qwen3_5ForConditionalGeneration"],
    model_types: &["qwen3_5_text", "qwen3_5"],
    gguf: Some("qwen35"),
    defaults,
    read: |fields, sizes| read(fields, sizes, Mlp::read(fields, Activation::Silu)?, None),
};

pub(super) const MIXTURE: Family = Family {
    classes: &["Qwen3_5MoeForCausalLM", "Qwen3_5MoeForConditionalGeneration"],
    model_types: &["qwen3_5_moe_text", "qwen3_5_moe"],
    gguf: Some("qwen35moe"),
    defaults,
    read: |fields, sizes| {
        let width = Key("shared_expert_intermediate_size", "expert_shared_feed_forward_length");
        let (width, activation) = (fields.size(width, MAX_SIZE)?, Activation::Silu);
        let mixture = Mixture::read(fields, EXPERT_WIDTH, activation)?;
        read(fields, sizes, Mlp { width, has_bias: false, activation }, Some(mixture))
    },
};

/// The most tokens that the convolution may see.
const MAX_TAPS: usize = 16;

#[derive(Debug, PartialEq)]
struct Qwen3_5 {
    attention: SelfAttention,
    delta: DeltaSizes,
    /// For each layer, whether it follows the delta rule.
    is_recurrent: Vec<bool>,
    /// Beside a mixture, this is the expert that all tokens share.
    mlp: Mlp,
    mixture: Option<Mixture>,
}

fn defaults() -> serde_json::Value {
    json!({
        "max_position_embeddings": 32_768, "head_dim": 256, "partial_rotary_factor": 0.25,
        "linear_conv_kernel_dim": 4, "linear_key_head_dim": 128, "linear_value_head_dim": 128,
        "linear_num_key_heads": 16, "linear_num_value_heads": 32,
    })
}

fn read(
    fields: &Fields,
    sizes: &Sizes,
    mlp: Mlp,
    mixture: Option<Mixture>,
) -> Result<Arc<dyn Architecture>> {
    let key_heads = Key("linear_num_key_heads", "ssm.group_count");
    let delta = DeltaSizes {
        key_heads: fields.size(key_heads, MAX_COUNT)?,
        value_heads: fields.size(Key("linear_num_value_heads", "ssm.time_step_rank"), MAX_COUNT)?,
        key_size: fields.size(Key("linear_key_head_dim", "ssm.state_size"), MAX_HEAD_SIZE)?,
        value_size: fields.size(Key("linear_value_head_dim", "ssm.state_size"), MAX_HEAD_SIZE)?,
        taps: fields.size(Key("linear_conv_kernel_dim", "ssm.conv_kernel"), MAX_TAPS)?,
        // The conversion to GGUF reorders the value heads.
        takes_keys_in_turn: fields.is_gguf(),
    };
    if !delta.value_heads.is_multiple_of(delta.key_heads) {
        let name = fields.name(key_heads);
        return Err(fields.error(&format!("{name} must divide the number of value heads")));
    }
    let period = Key("full_attention_interval", "full_attention_interval");
    let period = fields.size_or(period, MAX_COUNT, 4)?;
    let listed = "attention.recurrent_layers";
    let is_recurrent = |layer| fields.is_of_kind(layer, "linear_attention", listed, period);
    let heads = vec![Heads::read_with_partial_rope(fields, sizes)?; sizes.layers];
    Ok(Arc::new(Qwen3_5 {
        attention: SelfAttention { heads, biases: Biases::read(fields)? },
        delta,
        is_recurrent: (0..sizes.layers).map(is_recurrent).collect(),
        mlp,
        mixture,
    }))
}

impl Qwen3_5 {
    fn gated_attention(&self, layer: &Scope, x: &Value) -> Result<Value> {
        let (g, block) = (layer.g, &self.attention);
        let &Heads { queries, keys, size, .. } = &block.heads[layer.index()];
        // In the first projection, each head's query is followed by its gate.
        let [both, k, v] = block.qkv_of(layer, 2 * queries * size);
        let [q, gate] = [0, size]
            .map(|first| both.clone().rows(Rows::of_each(queries, 2 * size, first..first + size)));
        let all = SelfAttention::project(layer, &[q, k, v, gate], x)?;
        let all = g.split(&all, 1, &[(queries + 2 * keys) * size, queries * size])?;
        let attended = layer.attend(layer, &block.normalized(layer)?, &all[0])?;
        let gated =
            g.zip(attended.dtype(), [&attended, &all[1]], |[x, gate]| x * gate.sigmoid())?;
        block.output(layer, &gated)
    }

    fn gated_delta(&self, layer: &Scope, x: &Value) -> Result<Value> {
        let (g, sizes) = (layer.g, self.delta);
        let lens = [sizes.channels(), sizes.values(), sizes.value_heads, sizes.value_heads];
        let [qkv, gate] = layer.modules(
            ["", "attn_qkv_gate"],
            [
                (["linear_attn.in_proj_qkv", "attn_qkv"], lens[0]),
                (["linear_attn.in_proj_z", "attn_gate"], lens[1]),
            ],
        );
        let [b, a] = layer.modules(
            ["", "ssm_beta_alpha"],
            [
                (["linear_attn.in_proj_b", "ssm_beta"], lens[2]),
                (["linear_attn.in_proj_a", "ssm_alpha"], lens[3]),
            ],
        );
        let (linear, norm) = (layer.linear(&[qkv, gate, b, a])?, layer.norm(ATTENTION_NORM)?);
        let all = g.split(&layer.project(&linear, Some(&norm), x, DType::F32)?, 1, &lens)?;
        let mixed =
            layer.delta_rule(layer, &self.delta_weights(layer)?, [&all[0], &all[2], &all[3]])?;

        let shape = [layer.hidden(), sizes.values()];
        let output = layer
            .linear(&[Module::new(&layer.name(["linear_attn.out_proj", "ssm_out"]), &shape)])?;
        // This norm's scales are not centred, unlike all others.
        let scales = layer.name(["linear_attn.norm.weight", "ssm_norm.weight"]);
        let scales = layer.floats(scales, &[sizes.value_size])?;
        let normalized = g.rms_norm(&mixed, &[-1], norm.epsilon)?;
        let terms = [&normalized, &scales, &g.reshape(&all[1], mixed.shape())?];
        let gated = g.zip(output.dtype(), terms, |[x, scale, gate]| {
            Activation::Silu.apply(gate, x * scale)
        })?;
        layer.project(&output, None, &g.reshape(&gated, all[1].shape())?, DType::F32)
    }

    fn delta_weights(&self, layer: &Scope) -> Result<Delta> {
        let sizes = self.delta;
        let (heads, shape) = ([sizes.value_heads], [sizes.channels(), sizes.taps]);
        let filters = layer.name(["linear_attn.conv1d.weight", "ssm_conv1d.weight"]);
        let rates = Part::whole(layer.name(["linear_attn.A_log", "ssm_a"]), &heads);
        // Safetensors hold the logarithms of the negated rates.
        let from_logarithm: fn(f32) -> f32 = |logarithm| -logarithm.exp();
        Ok(Delta {
            sizes,
            filters: layer.floats(filters, &shape)?,
            decay_rates: layer
                .stacked_floats(vec![rates], (!layer.is_gguf()).then_some(from_logarithm))?,
            decay_biases: layer
                .floats(layer.name(["linear_attn.dt_bias", "ssm_dt.bias"]), &heads)?,
        })
    }

    /// The expert that all tokens share, times its gate.
    fn shared_expert(&self, layer: &Scope, x: &Value) -> Result<Value> {
        let widening = [
            ["mlp.shared_expert.gate_proj", "ffn_gate_shexp"],
            ["mlp.shared_expert.up_proj", "ffn_up_shexp"],
        ];
        let widening = widening.map(|names| layer.module(names, self.mlp.width));
        let down = ["mlp.shared_expert.down_proj", "ffn_down_shexp"];
        let result = self.mlp.of_modules(layer, widening, down, POST_ATTENTION_NORM, x)?;
        let gate = layer
            .exact_linear(layer.module(["mlp.shared_expert_gate", "ffn_gate_inp_shexp"], 1))?;
        let gate = layer.project(&gate, Some(&layer.norm(POST_ATTENTION_NORM)?), x, DType::F32)?;
        Ok(layer.g.zip(DType::F32, [&result, &gate], |[result, gate]| result * gate.sigmoid())?)
    }
}

impl Architecture for Qwen3_5 {
    fn mix(&self, layer: &Scope, x: &Value) -> Result<Value> {
        let result = match self.is_recurrent[layer.index()] {
            true => self.gated_delta(layer, x)?,
            false => self.gated_attention(layer, x)?,
        };
        layer.add(x, &result, 1.0)
    }

    fn feed_forward(&self, layer: &Scope, Stream { hidden: x, .. }: &Stream) -> Result<Value> {
        let Some(mixture) = &self.mixture else {
            return layer.add(x, &self.mlp.forward(layer, POST_ATTENTION_NORM, x)?, 1.0);
        };
        let with_shared = layer.add(x, &self.shared_expert(layer, x)?, 1.0)?;
        let (router, norm) = (mixture.router(layer, "mlp.gate"), layer.norm(POST_ATTENTION_NORM)?);
        let experts = mixture.stored_apart(layer, "mlp.experts", PROJECTIONS);
        layer.add(&with_shared, &mixture.forward(layer, router, experts, &norm, x)?, 1.0)
    }

    fn is_recurrent(&self) -> bool {
        self.is_recurrent.contains(&true)
    }

    fn has_centred_norms(&self) -> bool {
        true
    }
}
