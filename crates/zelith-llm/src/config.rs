//! A model's architecture, from `config.json`.

use std::path::Path;

use serde_json::Value;
use zelith::Precision;
use zelith_files::{Settings, missing};

use crate::rotary::Rotary;
use crate::{Error, Result, Sampling};

/// With these limits, no product of sizes overflows.
const MAX_SIZE: usize = 1 << 24;
const MAX_COUNT: usize = 1024;
/// The most that the attention kernels take.
const MAX_HEAD_SIZE: usize = 256;
const MISTRAL_WINDOW: usize = 4096;

#[derive(Clone, Copy, PartialEq)]
enum Family {
    Llama,
    Mistral,
    Qwen2,
    Qwen3,
}

/// What `config.json` and `generation_config.json` say about a model that this crate can run.
///
/// Reading it needs none of the weights, so a model can be refused before they are downloaded.
#[derive(Clone, Debug, PartialEq)]
pub struct Config {
    pub(crate) vocabulary: usize,
    pub(crate) hidden: usize,
    pub(crate) intermediate: usize,
    pub(crate) heads: usize,
    pub(crate) key_heads: usize,
    pub(crate) head_size: usize,
    /// For each layer, how many tokens a query sees, itself included, unless it sees all.
    pub(crate) windows: Vec<Option<usize>>,
    pub(crate) epsilon: f32,
    pub(crate) rotary: Rotary,
    pub(crate) qkv_bias: bool,
    pub(crate) output_bias: bool,
    pub(crate) mlp_bias: bool,
    pub(crate) normalizes_heads: bool,
    pub(crate) tied: bool,
    pub(crate) precision: Option<Precision>,
    max_context: usize,
    stop_tokens: Vec<u32>,
    sampling: Sampling,
}

impl Config {
    /// Reads the configuration in a model's folder, and refuses an architecture or a RoPE scaling
    /// that is not supported.
    pub fn read(folder: impl AsRef<Path>) -> Result<Self> {
        let path = folder.as_ref().join("config.json");
        let settings = Settings::read(&path)?.ok_or_else(|| missing(&path))?;
        let mut config = Fields(&settings).config()?;
        if let Some(generation) = Settings::read(&folder.as_ref().join("generation_config.json"))? {
            let stated = generation.tokens("eos_token_id")?;
            if !stated.is_empty() {
                config.stop_tokens = stated;
            }
            config.sampling = Sampling::of_generation_config(&generation)?;
        }
        Ok(config)
    }

    /// How many different tokens there are.
    pub fn vocabulary_size(&self) -> usize {
        self.vocabulary
    }

    /// The longest context that the model was made for, in tokens.
    pub fn max_context(&self) -> usize {
        self.max_context
    }

    /// The tokens with which the model ends a text or its turn.
    pub fn stop_tokens(&self) -> &[u32] {
        &self.stop_tokens
    }

    /// The sampling that the model's makers recommend; greedy if they name none.
    pub fn sampling(&self) -> Sampling {
        self.sampling.clone()
    }

    /// Refuses a prompt that is empty, too long for the model, or holds a token that it lacks.
    pub fn check_prompt(&self, prompt: &[u32]) -> Result<()> {
        if prompt.is_empty() {
            return Err(Error::Invalid("the prompt is empty: give at least one token".to_owned()));
        }
        if prompt.len() > self.max_context {
            return Err(Error::PromptTooLong { tokens: prompt.len(), context: self.max_context });
        }
        match prompt.iter().find(|&&token| token as usize >= self.vocabulary) {
            Some(token) => Err(Error::Invalid(format!(
                "there is no token {token} in a vocabulary of {}: use the model's own tokenizer",
                self.vocabulary
            ))),
            None => Ok(()),
        }
    }

    pub(crate) fn layers(&self) -> usize {
        self.windows.len()
    }
}

/// The settings of `config.json`.
struct Fields<'a>(&'a Settings);

impl Fields<'_> {
    /// What is left out has the value that transformers gives it.
    fn config(&self) -> Result<Config> {
        let (family, json) = (self.family()?, &self.0.json);
        let hidden = self.0.size("hidden_size", MAX_SIZE, None)?;
        let heads = self.0.size("num_attention_heads", MAX_COUNT, None)?;
        let key_heads = self.0.size("num_key_value_heads", MAX_COUNT, Some(heads))?;
        let usual_head = if family == Family::Qwen3 { 128 } else { hidden / heads };
        let head_size = self.0.size("head_dim", MAX_HEAD_SIZE, Some(usual_head))?;
        if !heads.is_multiple_of(key_heads) || !head_size.is_multiple_of(2) {
            return Err(self.0.error(
                "num_key_value_heads must divide num_attention_heads, and head_dim must be even",
            ).into());
        }
        let usual_context = match family {
            Family::Llama => 2048,
            Family::Mistral => 131_072,
            Family::Qwen2 | Family::Qwen3 => 32_768,
        };
        let attention_bias =
            matches!(family, Family::Llama | Family::Qwen3) && self.0.flag("attention_bias")?;
        Ok(Config {
            vocabulary: self.0.size("vocab_size", MAX_SIZE, None)?,
            hidden,
            intermediate: self.0.size("intermediate_size", MAX_SIZE, None)?,
            heads,
            key_heads,
            head_size,
            windows: self.windows(family)?,
            epsilon: self.0.fraction("rms_norm_eps")?.unwrap_or(1e-6) as f32,
            rotary: Rotary::of(json)?,
            qkv_bias: attention_bias || family == Family::Qwen2,
            output_bias: attention_bias,
            mlp_bias: family == Family::Llama && self.0.flag("mlp_bias")?,
            normalizes_heads: family == Family::Qwen3,
            tied: self.0.flag("tie_word_embeddings")?,
            precision: match json["dtype"].as_str().or(json["torch_dtype"].as_str()) {
                Some("float32") => Some(Precision::F32),
                Some("float16") => Some(Precision::F16),
                Some("bfloat16") => Some(Precision::BF16),
                _ => None,
            },
            max_context: self.0.size("max_position_embeddings", MAX_SIZE, Some(usual_context))?,
            stop_tokens: self.0.tokens("eos_token_id")?,
            sampling: Sampling::default(),
        })
    }

    fn family(&self) -> Result<Family> {
        let json = &self.0.json;
        let unsupported = |what: String, advice: &str| {
            Err(Error::Unsupported(format!("{what} is not supported: {advice}")))
        };
        let (architecture, kind) = (json["architectures"][0].as_str(), json["model_type"].as_str());
        let family = match (architecture, kind) {
            (Some("LlamaForCausalLM"), _) | (None, Some("llama")) => Family::Llama,
            (Some("MistralForCausalLM" | "MinistralForCausalLM"), _)
            | (None, Some("mistral" | "ministral")) => Family::Mistral,
            (Some("Qwen2ForCausalLM"), _) | (None, Some("qwen2")) => Family::Qwen2,
            (Some("Qwen3ForCausalLM"), _) | (None, Some("qwen3")) => Family::Qwen3,
            (None, None) => return Err(self.0.error("it names no architecture").into()),
            (Some(name), _) | (None, Some(name)) => {
                let kind = kind.map(|kind| format!(" (model type {kind})")).unwrap_or_default();
                let advice = "use a Llama, Mistral, Qwen2 or Qwen3 model for causal generation";
                return unsupported(format!("the architecture {name}{kind}"), advice);
            }
        };
        let activation = &json["hidden_act"];
        if !(activation.is_null() || activation == "silu" || activation == "swish") {
            return unsupported(format!("the activation {activation}"), "only silu is");
        }
        if !json["quantization_config"].is_null() {
            let advice = "use the original, and have it quantized as it is loaded";
            return unsupported("a model that is stored quantized".to_owned(), advice);
        }
        Ok(family)
    }

    fn windows(&self, family: Family) -> Result<Vec<Option<usize>>> {
        let (layers, json) = (self.0.size("num_hidden_layers", MAX_COUNT, None)?, &self.0.json);
        let slides = match family {
            Family::Llama => false,
            Family::Mistral => true,
            Family::Qwen2 | Family::Qwen3 => self.0.flag("use_sliding_window")?,
        };
        // An absent window is the usual one, and a null one is none.
        let window = (slides && !json.get("sliding_window").is_some_and(Value::is_null))
            .then(|| self.0.size("sliding_window", MAX_SIZE, Some(MISTRAL_WINDOW)))
            .transpose()?;
        let full_layers = self.0.integer("max_window_layers")?.unwrap_or(28);
        let is_sliding = |layer: usize| match json["layer_types"][layer].as_str() {
            Some(kind) => kind == "sliding_attention",
            None if family == Family::Mistral => true,
            None => layer as i64 >= full_layers,
        };
        Ok((0..layers).map(|layer| window.filter(|_| is_sliding(layer))).collect())
    }
}
