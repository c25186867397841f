//! A language model as requests see it: a tokenizer, a syntax, and a queue to its engine's thread.

mod answer;
mod scheduler;

use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Instant;

use tokio::sync::OwnedSemaphorePermit;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use zelith_llm::{Config, Engine, Tokenizer};

pub use answer::{Answer, End, Reason, Settings, Update, Usage};
use scheduler::Scheduler;

use crate::health::Health;
use crate::metrics::Series;
use crate::places::Places;
use crate::response::{ApiError, ApiResult};
use crate::syntax::{Matchers, Syntax};

/// Of the threads that run grammars, which recurse.
const STACK: usize = 8 << 20;

/// The updates of a request's answers, each with its answer's index. The channel needs no bound of
/// its own, as the context bounds an answer; so a slow reader never holds up the engine.
pub type Updates = UnboundedReceiver<ApiResult<(usize, Update)>>;

/// One answer to generate.
struct Job {
    index: usize,
    prompt: Arc<[u32]>,
    answer: Answer,
    /// It closes when the client leaves.
    updates: UnboundedSender<ApiResult<(usize, Update)>>,
    arrival: Instant,
    _place: OwnedSemaphorePermit,
}

pub struct Language {
    pub name: String,
    pub config: Config,
    pub context: usize,
    pub tokenizer: Tokenizer,
    pub syntax: Arc<Syntax>,
    pub matchers: Matchers,
    pub places: Places,
    jobs: mpsc::Sender<Job>,
}

impl Language {
    /// The thread ends once this is dropped and its jobs are done.
    pub fn start(
        name: &str,
        engine: Engine,
        tokenizer: Tokenizer,
        queue: usize,
        series: Series,
        health: Arc<Health>,
    ) -> std::io::Result<(Self, JoinHandle<()>)> {
        let (config, context) = (engine.config().clone(), engine.context());
        let syntax = Syntax::detect(&tokenizer, config.vocabulary_size(), config.stop_tokens());
        let (jobs, arrivals) = mpsc::channel();
        let language = Self {
            name: name.to_owned(),
            config,
            context,
            tokenizer: tokenizer.context(context),
            syntax: Arc::new(syntax),
            matchers: Matchers::default(),
            places: Places::new(engine.sessions() + queue),
            jobs,
        };
        let (name, scheduler) = (name.to_owned(), Scheduler::new(engine, arrivals, series)?);
        let thread = thread::Builder::new().name("engine".to_owned()).stack_size(STACK);
        Ok((language, thread.spawn(move || scheduler.run(&name, &health))?))
    }

    /// How many tokens may follow `prompt`, which came from the field `param`.
    pub fn room_after(&self, prompt: &[u32], param: &str) -> ApiResult<usize> {
        if prompt.len() >= self.context {
            let error =
                zelith_llm::Error::PromptTooLong { tokens: prompt.len(), context: self.context };
            return Err(ApiError::from(error).param(param));
        }
        self.config.check_prompt(prompt).map_err(|error| ApiError::from(error).param(param))?;
        Ok(self.context - prompt.len())
    }

    /// Queues answers, each with its prompt and its place.
    pub fn submit(
        &self,
        answers: Vec<(Arc<[u32]>, Answer)>,
        places: Vec<OwnedSemaphorePermit>,
        arrival: Instant,
    ) -> ApiResult<Updates> {
        let (sender, updates) = unbounded_channel();
        for (index, ((prompt, answer), _place)) in answers.into_iter().zip(places).enumerate() {
            let job = Job { index, prompt, answer, updates: sender.clone(), arrival, _place };
            self.jobs.send(job).map_err(|_| ApiError::stopped())?;
        }
        Ok(updates)
    }
}
