//! Gemma 4's text model: Gemma 3's layers, with wider heads where attention is global. Some sizes
//! have embeddings for each layer, share keys between layers, or have experts beside each MLP.

use std::sync::Arc;

use serde_json::json;
use zelith::{DType, Value};

use super::Family;
use super::blocks::{
    Biases, EXPERT_WIDTH, Mixture, Mlp, POST_ATTENTION_NORM, SelfAttention, WIDTH,
};
use super::gemma3::{self, LOGIT_BOUND, POST_MLP_NORM, PRE_MLP_NORM, add_norm};
use crate::Result;
use crate::graph::{Activation, Architecture, Attention, Module, Norm, Scope, Stream};
use crate::settings::{
    Fields, HEAD_SIZE, Heads, KEY_HEADS, Key, MAX_COUNT, MAX_HEAD_SIZE, MAX_SIZE, QUERY_HEADS,
    Rotary, Sizes, WINDOW,
};
use crate::weights::Rows;

pub(super) const FAMILY: Family = Family {
    classes: &["Gemma4ForCausalLM", "Gemma4ForConditionalGeneration"],
    model_types: &["gemma4_text", "gemma4"],
    gguf: Some("gemma4"),
    defaults: || {
        json!({
            "vocab_size": 262_144, "num_attention_heads": 8, "num_key_value_heads": 4,
            "head_dim": 256, "global_head_dim": 512, "max_position_embeddings": 131_072,
            "sliding_window": 512, "hidden_size_per_layer_input": 256, "tie_word_embeddings": true,
            "eos_token_id": 1,
            "rope_parameters": { "full_attention": {
                "rope_type": "proportional", "partial_rotary_factor": 0.25, "rope_theta": 1e6,
            }},
        })
    },
    read,
};

/// The embeddings for each layer are too many for one tensor, and are cut into tables of this size.
const MAX_TABLE_ELEMENTS: usize = 1 << 30;
const MAX_TABLES: usize = 64;

#[derive(Debug, PartialEq)]
struct Gemma4 {
    attention: SelfAttention,
    layers: Vec<Layer>,
    mixture: Option<Mixture>,
    per_layer_width: Option<usize>,
    logit_bound: Option<f64>,
}

#[derive(Debug, PartialEq)]
struct Layer {
    /// The earlier layer whose keys and values it reads.
    shares: Option<usize>,
    /// Whether its values come from the keys' projection.
    lacks_values: bool,
    mlp: Mlp,
}

fn read(fields: &Fields, sizes: &Sizes) -> Result<Arc<dyn Architecture>> {
    gemma3::check_causal(fields)?;
    let mut slides = gemma3::sliding_layers(fields, sizes)?;
    slides[sizes.layers - 1] = false;
    let shared = Key("num_kv_shared_layers", "attention.shared_kv_layers");
    let own = sizes.layers - fields.optional_size(shared, sizes.layers)?.unwrap_or(0);
    let layer = |index: usize| {
        let no_source =
            || fields.error("a layer shares the keys of a kind that no earlier one has");
        let source =
            slides[..own].iter().rposition(|&it| it == slides[index]).ok_or_else(no_source);
        let shares = (index >= own).then_some(source).transpose()?;
        let is_doubled = shares.is_some() && fields.flag("use_double_wide_mlp")?;
        let width = fields.layer_size(WIDTH, MAX_SIZE, index)? * if is_doubled { 2 } else { 1 };
        let lacks = |name| fields.inventory.get(&format!("blk.{index}.{name}.weight")).is_none();
        let lacks_values = match fields.is_gguf() {
            true => lacks("attn_v") && lacks("attn_qkv"),
            false => fields.flag("attention_k_eq_v")? && !slides[index],
        };
        let activation = Activation::Gelu.check(fields)?;
        Ok(Layer { shares, lacks_values, mlp: Mlp { width, has_bias: false, activation } })
    };
    let heads = (0..sizes.layers).map(|index| read_heads(fields, sizes, index, slides[index]));
    let has_experts = fields.flag("enable_moe_block")?
        || fields.optional_size(Key("", "expert_count"), MAX_COUNT)?.is_some();
    let mixture = has_experts.then(|| Mixture::read(fields, EXPERT_WIDTH, Activation::Gelu));
    let per_layer = Key("hidden_size_per_layer_input", "embedding_length_per_layer_input");
    let most_per_layer = MAX_TABLES * MAX_TABLE_ELEMENTS / (sizes.vocabulary * sizes.layers);
    let most_per_layer = most_per_layer.min(MAX_SIZE / MAX_COUNT);
    Ok(Arc::new(Gemma4 {
        attention: SelfAttention {
            heads: heads.collect::<Result<_>>()?,
            biases: Biases::read(fields)?,
        },
        layers: (0..sizes.layers).map(layer).collect::<Result<_>>()?,
        mixture: mixture.transpose()?,
        per_layer_width: fields.optional_size(per_layer, most_per_layer)?,
        logit_bound: fields.positive(LOGIT_BOUND)?,
    }))
}

fn read_heads(fields: &Fields, sizes: &Sizes, layer: usize, slides: bool) -> Result<Heads> {
    let queries = fields.size(QUERY_HEADS, MAX_COUNT)?;
    let mut keys = fields.layer_size(KEY_HEADS, MAX_COUNT, layer)?;
    if !slides && fields.flag("attention_k_eq_v")? {
        keys = fields.size_or(Key("num_global_key_value_heads", ""), MAX_COUNT, keys)?;
    }
    let size = match slides {
        true => Key(HEAD_SIZE.0, "attention.key_length_swa"),
        false => Key("global_head_dim", HEAD_SIZE.1),
    };
    let mut size = fields.size(size, MAX_HEAD_SIZE)?;
    // Newer versions of transformers list the global layers' sizes one by one.
    if let Some(own) = fields.of_layer(layer) {
        keys = own.size(KEY_HEADS.0, MAX_COUNT, Some(keys))?;
        size =
            own.size(HEAD_SIZE.0, MAX_HEAD_SIZE, Some(fields.size(HEAD_SIZE, MAX_HEAD_SIZE)?))?;
    }
    Heads::check(fields, queries, keys, size)?;
    let (window, rotary) = match slides {
        true => (Some(fields.size(WINDOW, MAX_SIZE)?), gemma3::local_rotary(fields, size)?),
        false => (None, Rotary::read(fields, size, sizes.max_context)?),
    };
    Ok(Heads { queries, keys, size, window, scale: 1.0, rotary })
}

impl Gemma4 {
    /// `[rows, layers · width]`, from the tokens and from their ordinary embeddings.
    fn per_layer(&self, model: &Scope, tokens: &Value, x: &Value, width: usize) -> Result<Value> {
        let (g, sizes) = (model.g, &model.storage.sizes);
        let (columns, vocabulary) = (sizes.layers * width, sizes.vocabulary);
        let name = model.name(["model.embed_tokens_per_layer", "per_layer_token_embd"]);
        let (whole, most) =
            (Module::new(&name, &[vocabulary, columns]), MAX_TABLE_ELEMENTS / columns);
        let mut embedded = g.full(DType::F32, &[], 0.0)?;
        for first in (0..vocabulary).step_by(most) {
            let len = most.min(vocabulary - first);
            let table = model.table(whole.clone().rows(Rows::range(first..first + len)))?;
            let within = g.apply(tokens, |token| (token - first).max(0).min(len - 1))?;
            let terms = [
                &g.unsqueeze(tokens, &[1])?,
                &g.gather_rows(&table.stack[0].operand, &within)?,
                &embedded,
            ];
            embedded = g.zip(DType::F32, terms, |[token, own, earlier]| {
                token.greater_or_equal(first).select(own, earlier)
            })?;
        }
        let names = ["model.per_layer_model_projection", "per_layer_model_proj"];
        let projected =
            model.project(&model.linear(&[model.module(names, columns)])?, None, x, DType::F32)?;
        let projected = g.scale(&projected, (sizes.hidden as f64).powf(-0.5))?;
        let by_layer = [x.shape()[0], sizes.layers, width];
        let norm =
            model.norm_of(["model.per_layer_projection_norm", "per_layer_proj_norm"], width)?;
        let projected = model.normalize(&norm, &g.reshape(&projected, &by_layer)?, DType::F32)?;
        let sum =
            model.add(&projected, &g.reshape(&embedded, &by_layer)?, (width as f64).sqrt())?;
        Ok(g.reshape(&g.scale(&sum, 0.5f64.sqrt())?, embedded.shape())?)
    }

    /// What a layer makes of its own columns of the embeddings for each layer.
    fn add_own_embedding(
        &self,
        layer: &Scope,
        x: &Value,
        all: &Value,
        width: usize,
    ) -> Result<Value> {
        let g = layer.g;
        let own = g.slice(all, 1, layer.index() * width..(layer.index() + 1) * width)?;
        let gate = layer.linear(&[layer.module(["per_layer_input_gate", "inp_gate"], width)])?;
        let back =
            Module::new(&layer.name(["per_layer_projection", "proj"]), &[layer.hidden(), width]);
        let (gate, back) = (layer.project(&gate, None, x, DType::F32)?, layer.linear(&[back])?);
        let gated =
            g.zip(back.dtype(), [&gate, &own], |[gate, own]| Activation::Gelu.apply(gate, own))?;
        let result = layer.project(&back, None, &gated, DType::F32)?;
        add_norm(layer, x, ["post_per_layer_input_norm", "post_norm"], &result)
    }

    /// The sum of the normalized results of the MLP, which is `dense`, and of the experts.
    fn with_experts(
        &self,
        layer: &Scope,
        mixture: &Mixture,
        dense: &Value,
        x: &Value,
    ) -> Result<Value> {
        let (g, norm) = (layer.g, layer.norm(["pre_feedforward_layernorm_2", "pre_ffw_norm_2"])?);
        let name = layer.name(["router.scale", "ffn_gate_inp.scale"]);
        let scales = layer.floats(name.clone(), &[layer.hidden()])?;
        let router = layer.exact_linear(mixture.router(layer, "router.proj"))?;
        let scores = layer.project(&router, Some(&Norm { name, scales, ..norm }), x, DType::F32)?;
        let scores = g.scale(&scores, (layer.hidden() as f64).powf(-0.5))?;
        let mut routing = layer.route(&scores, mixture.used, true)?;
        let factors = layer.name(["router.per_expert_scale", "ffn_down_exps.scale"]);
        routing.factors = Some(layer.floats(factors, &[mixture.experts])?);
        let experts = mixture.stored_fused(layer, ["experts.gate_up_proj", "experts.down_proj"]);
        let sparse = mixture.apply(layer, &routing, experts, &norm, x)?;
        let dense_norm = layer.norm(["post_feedforward_layernorm_1", "post_ffw_norm_1"])?;
        let dense = layer.normalize(&dense_norm, dense, DType::F32)?;
        add_norm(layer, &dense, ["post_feedforward_layernorm_2", "post_ffw_norm_2"], &sparse)
    }
}

impl Architecture for Gemma4 {
    fn embed(&self, model: &Scope, tokens: &Value) -> Result<Stream> {
        let hidden = gemma3::embed(model, tokens)?;
        let per_layer =
            self.per_layer_width.map(|width| self.per_layer(model, tokens, &hidden, width));
        Ok(Stream { per_layer: per_layer.transpose()?, hidden })
    }

    fn mix(&self, layer: &Scope, x: &Value) -> Result<Value> {
        let (block, &Layer { shares, lacks_values, .. }) =
            (&self.attention, &self.layers[layer.index()]);
        let [q, k, v] = block.qkv(layer);
        let result = if shares.is_some() {
            for unused in ["attn_k.weight", "attn_v.weight", "attn_k_norm.weight"] {
                layer.ignore(layer.name(["", unused]));
            }
            let plain = block.plain(layer);
            let norms =
                layer.head_norms(&[["self_attn.q_norm", "attn_q_norm"]], plain.heads.size)?;
            block.forward(layer, &[q], &Attention { norms: Some(norms), shares, ..plain }, x)?
        } else {
            let mut attention = block.normalized(layer)?;
            attention.norms.iter_mut().for_each(|norms| norms.of_values = true);
            let v = if lacks_values { k.clone() } else { v };
            block.forward(layer, &[q, k, v], &attention, x)?
        };
        add_norm(layer, x, POST_ATTENTION_NORM, &result)
    }

    fn feed_forward(
        &self,
        layer: &Scope,
        Stream { hidden: x, per_layer }: &Stream,
    ) -> Result<Value> {
        let mut result = self.layers[layer.index()].mlp.forward(layer, PRE_MLP_NORM, x)?;
        if let Some(mixture) = &self.mixture {
            result = self.with_experts(layer, mixture, &result, x)?;
        }
        let mut x = add_norm(layer, x, POST_MLP_NORM, &result)?;
        if let (Some(all), Some(width)) = (per_layer, self.per_layer_width) {
            x = self.add_own_embedding(layer, &x, all, width)?;
        }
        match layer.name(["layer_scalar", "layer_output_scale.weight"]) {
            scale if layer.has(&scale) => Ok(layer.g.mul(&x, &layer.floats(scale, &[1])?)?),
            _ => Ok(x),
        }
    }

    fn logits(&self, model: &Scope, x: &Value) -> Result<Value> {
        gemma3::bounded_logits(model, x, self.logit_bound)
    }

    fn per_layer_width(&self) -> Option<usize> {
        self.per_layer_width
    }

    fn first_shared_cache(&self) -> Option<usize> {
        self.layers.iter().filter_map(|layer| layer.shares).min()
    }

    fn overflows_f16(&self) -> bool {
        true
    }
}
