//! `zelith generate`: text from a language model.

use std::io;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use zelith_llm::{Error, Message, Tokenizer};
use zelith_server::Transcript;

use crate::language_model::{ModelOptions, ModelSource, SamplingOptions, print};
use crate::options::RunOptions;
use crate::profile::Subject;
use crate::{console, in_use, interrupt};

/// The cache is a multiple of this long, so that its kernels are the same for every prompt.
const CONTEXT_STEP: usize = 256;
const MAX_PROMPT_BYTES: u64 = 64 << 20;

#[derive(clap::Args)]
pub struct Args {
    /// What to ask, or with --raw the text to continue; - reads standard input
    prompt: String,
    #[command(flatten)]
    model: ModelOptions,
    /// Skip the model's chat template
    #[arg(long)]
    raw: bool,
    /// A system message, in place of the template's own
    #[arg(long, value_name = "TEXT", conflicts_with = "raw")]
    system: Option<String>,
    /// The most tokens to generate
    #[arg(long, short = 'n', value_name = "N", default_value_t = 2048)]
    max_tokens: usize,
    #[command(flatten)]
    sampling: SamplingOptions,
    #[command(flatten)]
    running: RunOptions,
}

impl Args {
    pub fn run(self) -> Result<()> {
        interrupt::catch()?;
        if self.prompt == "-" {
            in_use::reads_standard_input()?;
        }
        let (device, prompt) = (self.running.device()?, self.prompt()?);
        let report = self.running.report_destination()?;

        // All that can be refused is refused before the weights are downloaded.
        let source = ModelSource::open(&self.model.model)?;
        let sampling = source.sampling(&self.sampling)?;
        let asked = self.model.storage.context(&source.config);
        let most = asked.unwrap_or(source.config.max_context());
        let tokenizer = source.tokenizer()?.context(most);
        let prompt = self.encode(&tokenizer, prompt)?;
        if prompt.len() > most {
            return Err(Error::PromptTooLong { tokens: prompt.len(), context: most }.into());
        }
        source.config.check_prompt(&prompt)?;
        let needed = prompt.len().saturating_add(self.max_tokens).min(most);
        let context = asked.unwrap_or(needed.next_multiple_of(CONTEXT_STEP));
        let options = self.model.storage.load_options(self.running.compile.precision, context);
        let mut model = source.load(&device, &options)?;
        self.running.tuning.run(Subject::Token(&model))?;

        let is_chat = !self.raw && tokenizer.has_chat_template();
        let transcript = is_chat.then(|| Transcript::new(&tokenizer, model.config(), &prompt));
        let start = Instant::now();
        let tokens = model.generate(&prompt, &sampling)?;
        let text = tokenizer.stream(tokens.limit(self.max_tokens))?;
        let reading = (prompt.len(), start.elapsed());
        interrupt::deferred(|ctrl_c| {
            print::stream(text, transcript, reading, print::Ending::Bare, ctrl_c)
        })?;
        self.running.finish(Subject::Token(&model), report.as_ref())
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
