//! What a model is, from `config.json` or from the header of a GGUF file.

pub(crate) mod end_tokens;

use std::path::Path;
use std::sync::Arc;

use serde_json::{Map, Value, json};
use zelith::{Graph, Precision};
use zelith_files::{Settings, names};
use zelith_gguf::{Gguf, Header, is_gguf};

use crate::architectures::Family;
use crate::error::{invalid, require};
use crate::graph::{self, Architecture, Batch, PAGE, Storage};
use crate::settings::{Fields, Key, MAX_SIZE, Sizes, WINDOW, settings_under};
use crate::weights::{Inventory, Stored};
use crate::{Error, LoadOptions, Result, Sampling};

const GGUF_EMBEDDINGS: &str = "token_embd.weight";

/// What a model's configuration says, for a model that this crate can run.
///
/// Reading it needs none of the weights, so a model can be refused before they are downloaded.
#[derive(Clone, Debug)]
pub struct Config {
    pub(crate) sizes: Sizes,
    pub(crate) architecture: Arc<dyn Architecture>,
    pub(crate) inventory: Arc<Inventory>,
    pub(crate) precision: Option<Precision>,
    stop_tokens: Vec<u32>,
    sampling: Sampling,
}

impl Config {
    /// Reads the configuration of a model's folder or GGUF file. It refuses an architecture, a RoPE
    /// scaling or a type of tensor that is not supported.
    pub fn read(model: impl AsRef<Path>) -> Result<Self> {
        let model = model.as_ref();
        if is_gguf(model) {
            return Self::of_gguf(Gguf::open(model)?.header(), model);
        }
        let mut config = Self::of_json(Settings::require(&model.join(names::CONFIG))?)?;
        if let Some(generation) = Settings::read(&model.join(names::GENERATION_CONFIG))? {
            let stated = generation.tokens("eos_token_id")?;
            if !stated.is_empty() {
                config.stop_tokens = stated;
            }
            config.sampling = Sampling::of_generation_config(&generation)?;
        }
        Ok(config)
    }

    fn of_json(mut settings: Settings) -> Result<Self> {
        let family = Family::of_json(&settings)?;
        // A model that also sees images has its text model's settings within its own.
        let (mut json, mut outer) = (object((family.defaults)()), object(settings.json.take()));
        let text = outer.remove("text_config").map(object).unwrap_or_default();
        // Null counts as absent, but for the two settings where it means "none".
        let is_stated = |(key, value): &(String, Value)| {
            !value.is_null() || key == WINDOW.0 || key == "eos_token_id"
        };
        json.extend(outer.into_iter().chain(text).filter(is_stated));
        settings.json = json.into();

        let inventory = Inventory { path: names::CONFIG.into(), ..Inventory::default() };
        let fields = Fields { settings, inventory: &inventory };
        let (vocabulary, tied) = (Key("vocab_size", ""), fields.flag("tie_word_embeddings")?);
        let sizes = Sizes::read(&fields, fields.size(vocabulary, MAX_SIZE)?, tied)?;
        let json = &fields.settings.json;
        Ok(Self {
            architecture: (family.read)(&fields, &sizes)?,
            sizes,
            precision: match json["dtype"].as_str().or(json["torch_dtype"].as_str()) {
                Some("float32") => Some(Precision::F32),
                Some("float16") => Some(Precision::F16),
                Some("bfloat16") => Some(Precision::BF16),
                _ => None,
            },
            stop_tokens: fields.settings.tokens("eos_token_id")?,
            sampling: Sampling::default(),
            inventory: Arc::new(inventory),
        })
    }

    /// As [`read`](Self::read), for a GGUF file of which only the header is at hand.
    #[doc(hidden)]
    pub fn of_gguf(header: &Header, path: &Path) -> Result<Self> {
        let (family, name) = Family::of_gguf(header, path)?;
        let inventory = Inventory::of_gguf(header, path)?;
        let mut settings = settings_under(&format!("{name}."), header, path);
        // Of the defaults, only those under the names of GGUF, which have dots, apply.
        let mut json = object((family.defaults)());
        json.retain(|key, _| key.contains('.'));
        json.extend(object(settings.json.take()));
        settings.json = json.into();
        let fields = Fields { settings, inventory: &inventory };
        let tokens = header.get("tokenizer.ggml.tokens").and_then(|tokens| tokens.as_array_len());
        let vocabulary = match inventory.get(GGUF_EMBEDDINGS) {
            Some(table) => table.shape.first().copied(),
            None => tokens.filter(|_| !inventory.is_complete),
        };
        let Some(vocabulary @ 1..=MAX_SIZE) = vocabulary else {
            return Err(fields.error(&format!("its weights lack a sound {GGUF_EMBEDDINGS}")));
        };
        let sizes = Sizes::read(&fields, vocabulary, inventory.get("output.weight").is_none())?;
        let architecture = (family.read)(&fields, &sizes)?;

        let precision = match inventory.get(GGUF_EMBEDDINGS).map(|table| &table.stored) {
            Some(&Stored::Floats(saved)) if saved != Precision::F16 && !inventory.has_blocks() => {
                saved
            }
            _ if architecture.overflows_f16() => Precision::BF16,
            _ => Precision::F16,
        };
        Ok(Self {
            sizes,
            architecture,
            precision: Some(precision),
            stop_tokens: end_tokens::end_tokens(header, path)?,
            sampling: sampling_of_gguf(header, path)?,
            inventory: Arc::new(inventory),
        })
    }

    /// Decides the options. `saved` is the type of the files, for a configuration that states none.
    pub(crate) fn storage(&self, options: &LoadOptions, saved: Precision, is_gpu: bool) -> Storage {
        let precision = options.precision.or(self.precision).unwrap_or(saved);
        let (context, sessions) = (options.context.min(self.max_context()), options.sessions);
        let least = context.div_ceil(PAGE);
        let pages = options.cache.map_or(sessions * least, |tokens| tokens.div_ceil(PAGE));
        Storage {
            sizes: self.sizes.clone(),
            architecture: Arc::clone(&self.architecture),
            inventory: Arc::clone(&self.inventory),
            is_gpu,
            dtype: precision.dtype(),
            context,
            sessions,
            pages: pages.max(least),
            states: 2 * sessions,
            quantizes_cache: options.quantizes_cache,
            quantizes_activations: self.inventory.is_gguf && precision != Precision::F32,
            quantization: options.quantization,
        }
    }

    /// How many different tokens there are.
    pub fn vocabulary_size(&self) -> usize {
        self.sizes.vocabulary
    }

    /// The longest context that the model was made for, in tokens.
    pub fn max_context(&self) -> usize {
        self.sizes.max_context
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
        let Sizes { vocabulary, max_context, .. } = self.sizes;
        require!(!prompt.is_empty(), "the prompt is empty: give at least one token");
        if prompt.len() > max_context {
            return Err(Error::PromptTooLong { tokens: prompt.len(), context: max_context });
        }
        match prompt.iter().find(|&&token| token as usize >= vocabulary) {
            Some(token) => Err(invalid!(
                "there is no token {token} in a vocabulary of {vocabulary}: use the model's own \
                 tokenizer"
            )),
            None => Ok(()),
        }
    }

    /// The graph that takes one token on a GPU, for [`zelith::kernels_for`] or to print its plan.
    /// The names and shapes of its inputs may change from one version to the next.
    pub fn decode_graph(&self, options: &LoadOptions) -> Result<Graph> {
        options.check()?;
        let storage = self.storage(options, Precision::BF16, true);
        Ok(graph::build(&storage, 0..self.sizes.layers, Batch::ONE_TOKEN)?.0)
    }
}

impl PartialEq for Config {
    fn eq(&self, other: &Self) -> bool {
        let Self { sizes, architecture, inventory, precision, stop_tokens, sampling } = self;
        architecture.equals(other.architecture.as_ref())
            && (sizes, inventory, precision) == (&other.sizes, &other.inventory, &other.precision)
            && (stop_tokens, sampling) == (&other.stop_tokens, &other.sampling)
    }
}

fn object(value: Value) -> Map<String, Value> {
    if let Value::Object(fields) = value { fields } else { Map::new() }
}

/// What the conversion kept of `generation_config.json`. It drops `do_sample`.
fn sampling_of_gguf(header: &Header, path: &Path) -> Result<Sampling> {
    let stated = settings_under("general.sampling.", header, path).json;
    let do_sample = match stated["temp"].as_f64() {
        Some(temperature) => temperature > 0.0,
        None => ["top_k", "top_p", "min_p"].iter().any(|key| !stated[key].is_null()),
    };
    let generation = json!({
        "do_sample": do_sample,
        "temperature": stated["temp"],
        "top_k": stated["top_k"],
        "top_p": stated["top_p"],
        "min_p": stated["min_p"],
        "repetition_penalty": stated["penalty_repeat"],
    });
    Sampling::of_generation_config(&Settings::new(object(generation), path))
}
