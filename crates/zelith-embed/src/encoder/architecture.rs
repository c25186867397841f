//! An encoder's family and sizes, from `config.json`.

use zelith_files::{MAX_COUNT, MAX_SIZE, Settings};

use crate::config::Config;
use crate::layers::Activation;
use crate::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Family {
    Bert,
    /// BERT's layers, with other positions and another head.
    Roberta,
    /// RoBERTa without token types, and with a bias for the distance between two tokens.
    Mpnet,
}

impl Family {
    pub fn named(model_type: &str) -> Option<Self> {
        match model_type {
            "bert" => Some(Self::Bert),
            "camembert" | "roberta" | "xlm-roberta" => Some(Self::Roberta),
            "mpnet" => Some(Self::Mpnet),
            _ => None,
        }
    }
}

#[derive(Debug)]
pub(crate) struct Architecture {
    pub family: Family,
    pub vocabulary: usize,
    pub positions: usize,
    pub token_types: usize,
    pub distance_buckets: usize,
    pub hidden: usize,
    pub intermediate: usize,
    pub heads: usize,
    pub layers: usize,
    pub epsilon: f32,
    pub activation: Activation,
}

impl Config {
    /// Refuses an encoder that cannot be run from safetensors.
    pub fn check_architecture(&self) -> Result<()> {
        Architecture::read(&self.model).map(drop)
    }
}

impl Architecture {
    /// What is left out has the value that transformers gives it.
    pub fn read(settings: &Settings) -> Result<Self> {
        let family = family_in(settings)?;
        let hidden = settings.size("hidden_size", MAX_SIZE, Some(768))?;
        let heads = settings.size("num_attention_heads", MAX_COUNT, Some(12))?;
        if !hidden.is_multiple_of(heads) {
            return Err(settings.error("num_attention_heads must divide hidden_size").into());
        }
        Ok(Self {
            family,
            vocabulary: settings.size("vocab_size", MAX_SIZE, None)?,
            positions: settings.size("max_position_embeddings", MAX_SIZE, None)?,
            token_types: settings.size("type_vocab_size", MAX_COUNT, Some(2))?,
            distance_buckets: settings.size(
                "relative_attention_num_buckets",
                MAX_COUNT,
                Some(32),
            )?,
            hidden,
            intermediate: settings.size("intermediate_size", MAX_SIZE, Some(3072))?,
            heads,
            layers: settings.size("num_hidden_layers", MAX_COUNT, Some(12))?,
            epsilon: settings.fraction("layer_norm_eps")?.unwrap_or(1e-12) as f32,
            activation: Activation::named(settings.text("hidden_act")?.unwrap_or("gelu"))?,
        })
    }
}

fn family_in(settings: &Settings) -> Result<Family> {
    let refusal = |what: String| {
        let advice = "export it to ONNX, or use a BERT, RoBERTa, XLM-RoBERTa or MPNet encoder";
        Err(Error::unsupported(&format!("loading {what} from safetensors"), advice))
    };
    let Some(kind) = settings.text("model_type")? else {
        return refusal("a model with no model_type in its config.json".to_owned());
    };
    let Some(family) = Family::named(kind) else {
        return refusal(format!("the model type {kind}"));
    };
    // Models with code of their own keep the type that they started from.
    if let Some(positions) = settings.text("position_embedding_type")?
        && positions != "absolute"
    {
        return refusal(format!("a model with {positions} positions"));
    }
    if settings.flag("is_decoder")? {
        return refusal("a decoder".to_owned());
    }
    if !settings.json["quantization_config"].is_null() {
        return refusal("a quantized model".to_owned());
    }
    Ok(family)
}
