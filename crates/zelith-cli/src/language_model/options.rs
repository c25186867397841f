//! The options that choose a language model, store it and sample from it.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::builder::{NonEmptyStringValueParser, PossibleValuesParser, TypedValueParser};
use zelith::Precision;
use zelith_llm::{Config, LoadOptions, Quantization, Sampling};

use crate::console;

const DEFAULT_MODEL: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";
const CHAT_CONTEXT: usize = 8192;

#[derive(clap::Args)]
pub struct ModelOptions {
    /// A GGUF file, a Hugging Face model (ID:Q4_K_M for its GGUF), or a folder with safetensors
    #[arg(long, short, value_name = "FILE|ID|DIR", default_value = DEFAULT_MODEL)]
    pub model: PathBuf,
    #[command(flatten)]
    pub storage: StorageOptions,
}

#[derive(clap::Args)]
pub struct StorageOptions {
    /// Store the weights as small integers
    #[arg(long, value_parser = quantization())]
    quantize: Option<Quantization>,
    /// The most tokens in a prompt and its answer [default: what generate needs; else 8192]
    #[arg(long, value_name = "N")]
    context: Option<NonZeroUsize>,
    /// How the KV cache is stored: int8 takes about half the memory of 16-bit floats
    #[arg(long, value_name = "TYPE", value_enum, default_value_t = CacheType::Float)]
    cache_type: CacheType,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum CacheType {
    Float,
    Int8,
}

impl StorageOptions {
    /// The context of a command that cannot know how long its conversations will be.
    pub fn chat_context(&self, config: &Config) -> usize {
        self.context(config).unwrap_or(CHAT_CONTEXT.min(config.max_context()))
    }

    /// `--context`, or as much of it as the model allows.
    pub fn context(&self, config: &Config) -> Option<usize> {
        let (asked, most) = (self.context?.get(), config.max_context());
        if asked > most {
            console::note(format_args!(
                "the model was made for a context of {most} tokens, not {asked}"
            ));
        }
        Some(asked.min(most))
    }

    pub fn load_options(&self, precision: Option<Precision>, context: usize) -> LoadOptions {
        let options = LoadOptions::default().precision(precision).quantize(self.quantize);
        options.context(context).quantize_cache(self.cache_type == CacheType::Int8)
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Sampling")]
pub struct SamplingOptions {
    /// Higher is more varied, and 0 always takes the likeliest token [default: the model's]
    #[arg(long, short, value_name = "T", allow_negative_numbers = true, value_parser = up_to(f32::MAX))]
    temperature: Option<f32>,
    /// Draw from the K likeliest tokens; 0 is all [default: the model's]
    #[arg(long, value_name = "K")]
    top_k: Option<usize>,
    /// Draw from the fewest tokens whose probabilities add up to P [default: the model's]
    #[arg(long, value_name = "P", allow_negative_numbers = true, value_parser = up_to(1.0))]
    top_p: Option<f32>,
    /// Draw from the tokens that are at least P times as likely as the likeliest [default: the model's]
    #[arg(long, value_name = "P", allow_negative_numbers = true, value_parser = up_to(1.0))]
    min_p: Option<f32>,
    /// Above 1, makes tokens that have occurred less likely [default: the model's]
    #[arg(long, value_name = "X", allow_negative_numbers = true, value_parser = positive)]
    repeat_penalty: Option<f32>,
    /// End the text before this string; may be repeated
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true, value_parser = NonEmptyStringValueParser::new())]
    stop: Vec<String>,
    /// Make the draws repeatable
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
}

impl SamplingOptions {
    pub(super) fn over(&self, mut sampling: Sampling) -> Sampling {
        if self.top_k.is_some() || self.top_p.is_some() || self.min_p.is_some() {
            sampling = sampling.drawing();
        }
        if let Some(temperature) = self.temperature {
            sampling = sampling.temperature(temperature);
        }
        if let Some(count) = self.top_k {
            sampling = sampling.top_k(count);
        }
        if let Some(probability) = self.top_p {
            sampling = sampling.top_p(probability);
        }
        if let Some(share) = self.min_p {
            sampling = sampling.min_p(share);
        }
        if let Some(penalty) = self.repeat_penalty {
            sampling = sampling.repeat_penalty(penalty);
        }
        self.stop.iter().fold(sampling, Sampling::stop).seed(self.seed)
    }
}

fn quantization() -> impl TypedValueParser<Value = Quantization> {
    PossibleValuesParser::new(Quantization::ALL.map(Quantization::name))
        .try_map(|name| name.parse())
}

fn up_to(most: f32) -> impl Fn(&str) -> Result<f32, String> + Clone {
    let range = if most == f32::MAX { "0 or more".to_owned() } else { format!("0 to {most}") };
    move |word| {
        let number = word.parse().ok().filter(|number| (0.0..=most).contains(number));
        number.ok_or_else(|| format!("give a number, {range}"))
    }
}

fn positive(word: &str) -> Result<f32, &'static str> {
    word.parse()
        .ok()
        .filter(|number: &f32| number.is_normal() && *number > 0.0)
        .ok_or("give a number above 0")
}
