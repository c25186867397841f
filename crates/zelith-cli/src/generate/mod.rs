//! `zelith generate`: text from a language model.

mod fetch;
mod print;

use std::io;
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use zelith::Device;
use zelith_llm::{
    Config, LanguageModel, LoadOptions, Message, Quantization, Sampler, Sampling, Tokenizer,
};

use crate::hub::ModelFiles;
use crate::options::RunOptions;
use crate::output::Staged;
use crate::profile::Subject;
use crate::{console, in_use, interrupt};

const DEFAULT_MODEL: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";
/// The cache is a multiple of this long, so that its kernels are the same for every prompt.
const CONTEXT_STEP: usize = 256;
const MAX_PROMPT_BYTES: u64 = 64 << 20;

#[derive(clap::Args)]
pub struct Args {
    /// What to ask, or with --raw the text to continue; - reads standard input
    prompt: String,
    /// A Hugging Face model, or a folder, with config.json, tokenizer.json and safetensors
    #[arg(long, short, value_name = "ID|DIR", default_value = DEFAULT_MODEL)]
    model: PathBuf,
    /// Skip the model's chat template
    #[arg(long)]
    raw: bool,
    /// A system message, in place of the template's own
    #[arg(long, value_name = "TEXT", conflicts_with = "raw")]
    system: Option<String>,
    /// The most tokens to generate
    #[arg(long, short = 'n', value_name = "N", default_value_t = 2048)]
    max_tokens: usize,
    /// Store the weights as small integers
    #[arg(long, value_parser = quantization())]
    quantize: Option<Quantization>,
    #[command(flatten)]
    sampling: SamplingOptions,
    #[command(flatten)]
    running: RunOptions,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Sampling")]
struct SamplingOptions {
    /// Higher is more varied, and 0 always takes the likeliest token [default: the model's]
    #[arg(long, short, value_name = "T", allow_negative_numbers = true, value_parser = up_to(f32::MAX))]
    temperature: Option<f32>,
    /// Draw from the K likeliest tokens; 0 is all [default: the model's]
    #[arg(long, value_name = "K")]
    top_k: Option<usize>,
    /// Draw from the fewest tokens whose probabilities add up to P [default: the model's]
    #[arg(long, value_name = "P", allow_negative_numbers = true, value_parser = up_to(1.0))]
    top_p: Option<f32>,
    /// Make the draws repeatable
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
}

fn quantization() -> impl TypedValueParser<Value = Quantization> {
    PossibleValuesParser::new(["int8", "int4"]).try_map(|name| name.parse())
}

fn up_to(most: f32) -> impl Fn(&str) -> Result<f32, String> + Clone {
    let range = if most == f32::MAX { "0 or more".to_owned() } else { format!("0 to {most}") };
    move |word| {
        let number = word.parse().ok().filter(|number| (0.0..=most).contains(number));
        number.ok_or_else(|| format!("give a number, {range}"))
    }
}

impl SamplingOptions {
    fn over(&self, mut sampling: Sampling) -> Sampling {
        // Top-k and top-p would do nothing for a model that is greedy by default.
        if sampling.is_greedy() && (self.top_k.is_some() || self.top_p.is_some()) {
            sampling = sampling.temperature(1.0);
        }
        sampling = self.temperature.into_iter().fold(sampling, Sampling::temperature);
        sampling = self.top_k.into_iter().fold(sampling, Sampling::top_k);
        self.top_p.into_iter().fold(sampling, Sampling::top_p).seed(self.seed)
    }
}

impl Args {
    pub fn run(self) -> Result<()> {
        interrupt::catch()?;
        if self.prompt == "-" {
            in_use::reads_standard_input()?;
        }
        let (device, prompt) = (self.running.device()?, self.prompt()?);
        let files = ModelFiles::locate(&self.model)?;
        let report = self.running.report_destination()?;

        // All that can be refused is refused before the weights are downloaded.
        let folder = fetch::configuration(&files)?;
        let config = Config::read(&folder)?;
        let sampling = self.sampling.over(config.sampling());
        // The options have been checked, so only the model's own numbers can be wrong.
        Sampler::new(&sampling).with_context(|| {
            let file = folder.join("generation_config.json");
            format!(
                "cannot sample as {} says (--temperature and --top-p override it)",
                file.display()
            )
        })?;
        fetch::tokenizer(&files)?;
        let tokenizer = Tokenizer::load(&folder)?.context(config.max_context());
        let prompt = self.encode(&tokenizer, prompt)?;
        config.check_prompt(&prompt)?;
        let context = prompt.len().saturating_add(self.max_tokens).min(config.max_context());
        let options = LoadOptions::default()
            .precision(self.running.compile.precision)
            .quantize(self.quantize)
            .context(context.next_multiple_of(CONTEXT_STEP));
        config.check_fits(&device, &options)?;
        fetch::weights(&files, &folder)?;
        let mut model = load(&folder, &device, &options)?;
        self.running.tuning.run(Subject::Token(&model))?;

        let start = Instant::now();
        let tokens = model.generate(&prompt, &sampling)?;
        let text = tokenizer.stream(tokens.limit(self.max_tokens))?;
        let reading = (prompt.len(), start.elapsed());
        interrupt::deferred(|ctrl_c| print::stream(text, reading, ctrl_c))?;
        interrupt::deferred(|_| {
            let staged = self.running.review(Subject::Token(&model), report.as_ref())?;
            staged.into_iter().try_for_each(Staged::commit)
        })
    }

    fn prompt(&self) -> Result<String> {
        if self.prompt != "-" {
            return Ok(self.prompt.clone());
        }
        let text = io::read_to_string(io::Read::take(io::stdin(), MAX_PROMPT_BYTES));
        let text = text.context("cannot read the prompt from standard input")?;
        ensure!((text.len() as u64) < MAX_PROMPT_BYTES, "the prompt is 64 MiB or longer");
        Ok(text)
    }

    fn encode(&self, tokenizer: &Tokenizer, prompt: String) -> Result<Vec<u32>> {
        if self.raw {
            return Ok(tokenizer.encode(&prompt)?);
        }
        if !tokenizer.has_chat_template() && self.system.is_none() {
            console::note(
                "the model has no chat template, so it continues the prompt, as with --raw",
            );
            return Ok(tokenizer.encode(&prompt)?);
        }
        let messages = self.system.iter().map(Message::system).chain([Message::user(prompt)]);
        let tokens = tokenizer.encode_chat(&messages.collect::<Vec<_>>())?;
        ensure!(
            !tokens.is_empty(),
            "the model's chat template gives no text: mend it, or use --raw"
        );
        Ok(tokens)
    }
}

fn load(folder: &Path, device: &Device, options: &LoadOptions) -> Result<LanguageModel> {
    let bar = console::byte_progress("loading", None)?;
    Ok(LanguageModel::load_with_progress(folder, device, options, |done, total| {
        bar.set_length(total);
        bar.set_position(done);
        if done == total {
            bar.set_message("preparing kernels");
        }
    })?)
}
