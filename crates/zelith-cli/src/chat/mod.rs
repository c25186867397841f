//! `zelith chat`: a conversation in the terminal.

mod conversation;
mod input;

use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use zelith_llm::{LanguageModel, Sampling, Tokenizer};
use zelith_server::Transcript;

use crate::interrupt::{self, CtrlC, Interrupted};
use crate::language_model::{ModelOptions, ModelSource, SamplingOptions, print};
use crate::options::RunOptions;
use crate::profile::Subject;
use crate::{console, in_use};
use conversation::Conversation;
use input::{Entry, Input};

/// Ctrl-C is noticed after each so many tokens of a long message.
const PROMPT_STEP: usize = 256;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    model: ModelOptions,
    /// A system message, in place of the template's own
    #[arg(long, value_name = "TEXT")]
    system: Option<String>,
    /// The most tokens in one answer [default: until the context is full]
    #[arg(long, short = 'n', value_name = "N")]
    max_tokens: Option<usize>,
    /// Keep what you type in this file, for the arrow keys in later chats
    #[arg(long, value_name = "FILE")]
    history: Option<PathBuf>,
    #[command(flatten)]
    sampling: SamplingOptions,
    #[command(flatten)]
    running: RunOptions,
}

impl Args {
    pub fn run(self) -> Result<()> {
        interrupt::catch()?;
        in_use::reads_standard_input()?;
        let device = self.running.device()?;
        let report = self.running.report_destination()?;
        let mut input = Input::new(self.history.as_deref())?;

        let source = ModelSource::open(&self.model.model)?;
        let sampling = source.sampling(&self.sampling)?;
        let context = self.model.storage.chat_context(&source.config);
        let tokenizer = source.tokenizer()?.context(context);
        ensure!(
            tokenizer.has_chat_template(),
            "the model has no chat template: use one that was made for chat, or zelith generate"
        );
        let limit = self.max_tokens.unwrap_or(usize::MAX);
        let mut conversation = Conversation::new(&tokenizer, self.system, context, limit)?;
        let options = self.model.storage.load_options(self.running.compile.precision, context);
        let mut model = source.load(&device, &options)?;
        self.running.tuning.run(Subject::Token(&model))?;

        input.greet();
        while let Some(entry) = input.read().context("cannot read your message")? {
            let Entry::Message(question) = entry else {
                conversation.clear();
                console::note("the conversation starts afresh");
                continue;
            };
            let Some(prompt) = conversation.ask(question)? else { continue };
            let mut answer = String::new();
            let answered = interrupt::deferred(|ctrl_c| {
                answer = reply(&mut model, &tokenizer, &prompt, &sampling, limit, ctrl_c)?;
                Ok(())
            });
            match answered {
                Err(error) if error.is::<Interrupted>() => console::note("the answer was stopped"),
                other => other?,
            }
            conversation.answer(answer);
        }
        self.running.finish(Subject::Token(&model), report.as_ref())
    }
}

/// Prints the answer as it comes, and returns as much of it as was printed, without reasoning.
fn reply(
    model: &mut LanguageModel,
    tokenizer: &Tokenizer,
    prompt: &[u32],
    sampling: &Sampling,
    limit: usize,
    ctrl_c: &CtrlC,
) -> Result<String> {
    let transcript = Transcript::new(tokenizer, model.config(), prompt);
    let start = Instant::now();
    let known = model.history().iter().zip(prompt).take_while(|(old, new)| old == new).count();
    for end in (known + PROMPT_STEP..prompt.len()).step_by(PROMPT_STEP) {
        drop(model.generate(&prompt[..end], sampling)?);
        if ctrl_c.was_pressed() {
            return Ok(String::new());
        }
    }
    let text = tokenizer.stream(model.generate(prompt, sampling)?.limit(limit))?;
    print::stream(
        text,
        Some(transcript),
        (prompt.len() - known, start.elapsed()),
        print::Ending::Line,
        ctrl_c,
    )
}
