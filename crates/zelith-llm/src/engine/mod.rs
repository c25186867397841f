//! Many sessions on one copy of a model's weights.

mod cache;
mod measure;
mod placement;
mod schedule;
mod stage;

use std::fmt;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};

use zelith::{Array, Device};

use crate::error::{invalid, require};
use crate::graph::{Batch, LOGITS, PAGE, Sequence, Storage};
use crate::loading::{Source, Uploader};
use crate::{Config, Error, LoadOptions, Result};
use cache::{Cache, Reading};
use placement::Placement;
use schedule::{Schedule, Turn, batch_for};
use stage::Stage;

/// Numbers the sessions of all engines, so that none takes another's for its own.
static TICKETS: AtomicU64 = AtomicU64::new(0);

/// A language model on a device, which steps many sessions at once over a paged KV cache.
///
/// Give sessions their tokens, and call [`step`](Self::step) until it [is idle](Self::is_idle).
/// For one sequence, [`LanguageModel`](crate::LanguageModel) is simpler.
///
/// The engine gives only logits. An answer needs a [`Sampler`](crate::Sampler) of its own, and ends
/// at one of [`Config::stop_tokens`] or `Tokenizer::end_tokens`, or when the context is full. Text
/// that must end at a stop string goes through [`StopStrings`](crate::StopStrings).
///
/// ```no_run
/// use zelith::Device;
/// use zelith_llm::{Engine, LoadOptions, Sampler, Sampling};
///
/// let options = LoadOptions::default().sessions(2);
/// let mut engine = Engine::load("model-Q4_K_M.gguf", &Device::auto(), &options)?;
/// let mut sampler = Sampler::new(&Sampling::default())?;
/// for prompt in [[504, 6376, 314], [504, 3372, 314]] {
///     let session = engine.open()?;
///     engine.prompt(session, &prompt)?;
/// }
/// while !engine.is_idle() {
///     for (session, logits) in engine.step()?.iter() {
///         engine.append(session, &[sampler.sample(logits)?])?;
///         if engine.history(session).len() == 20 {
///             println!("{:?}", engine.history(session));
///             engine.close(session);
///         }
///     }
/// }
/// # Ok::<(), zelith_llm::Error>(())
/// ```
pub struct Engine {
    config: Config,
    storage: Storage,
    /// In the order of their layers.
    stages: Vec<Stage>,
    cache: Cache,
    /// For each text of the cache, the session that has it.
    turns: Vec<Option<Turn>>,
    device: Device,
    precision_warnings: Vec<String>,
}

/// One sequence of tokens in an [`Engine`], until it is [closed](Engine::close).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Session {
    text: usize,
    ticket: u64,
}

/// The logits that an [`Engine::step`] gave.
#[derive(Debug, Default)]
pub struct Step {
    /// Each run's logits, and the session of each row that has read all of its tokens.
    runs: Vec<(Array, Vec<Option<Session>>)>,
}

impl Step {
    /// Each session that has now read all of its tokens, with the logits of the next one.
    pub fn iter(&self) -> impl Iterator<Item = (Session, &[f32])> {
        self.runs.iter().flat_map(|(logits, sessions)| {
            let rows = bytemuck::cast_slice(logits.bytes()).chunks(logits.shape()[1]);
            sessions.iter().zip(rows).filter_map(|(session, row)| Some(((*session)?, row)))
        })
    }
}

impl Engine {
    /// Loads a GGUF file, or a folder with `config.json` and `model.safetensors` or its shards.
    ///
    /// A model that is not supported, is damaged or does not fit is refused before any weight is
    /// uploaded. On [several GPUs](Device::all_gpus), one that is too large for the first is split
    /// by layers, in proportion to their free memory.
    pub fn load(model: impl AsRef<Path>, device: &Device, options: &LoadOptions) -> Result<Self> {
        Self::load_with_progress(model, device, options, |_, _| {})
    }

    /// As [`load`](Self::load). `progress` is told how many bytes of weights have been read, and
    /// how many there are.
    pub fn load_with_progress(
        model: impl AsRef<Path>,
        device: &Device,
        options: &LoadOptions,
        mut progress: impl FnMut(u64, u64),
    ) -> Result<Self> {
        let source = Source::open(model.as_ref())?;
        let Placement { storage, shares } =
            Placement::new(&source.config, options, source.precision(), device)?;
        let residents = shares.iter().map(|share| &share.residents);
        let mut uploader = Uploader::new(&source, residents, &mut progress);
        let stages = shares.into_iter().map(|share| Stage::load(&storage, share, &mut uploader));
        let mut engine = Self {
            stages: stages.collect::<Result<_>>()?,
            precision_warnings: uploader.finish(),
            cache: Cache::new(
                storage.sessions,
                storage.pages,
                source.config.architecture.is_recurrent(),
            ),
            turns: vec![None; storage.sessions],
            device: device.clone(),
            config: source.config.clone(),
            storage,
        };
        // This builds the kernels and records the list that every later token replays.
        run(&mut engine.stages, &engine.storage, Batch::ONE_TOKEN, &[])?;
        Ok(engine)
    }

    /// The model's configuration.
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// How many tokens a session can hold.
    pub fn context(&self) -> usize {
        self.storage.context
    }

    /// How many sessions can be open at once.
    pub fn sessions(&self) -> usize {
        self.turns.len()
    }

    /// How many tokens' worth of the KV cache the open sessions hold, and how many it has in all.
    #[doc(hidden)]
    pub fn cache_use(&self) -> (usize, usize) {
        (self.cache.pages_in_use() * PAGE, self.storage.pages * PAGE)
    }

    /// A new session with no tokens. Earlier ones go before it when the cache is full.
    pub fn open(&mut self) -> Result<Session> {
        let Some(text) = self.turns.iter().position(Option::is_none) else {
            let advice = "close one, or load the model with more";
            return Err(invalid!("all {} sessions are open: {advice}", self.sessions()));
        };
        let ticket = TICKETS.fetch_add(1, Ordering::Relaxed);
        self.turns[text] = Some(Turn { ticket, is_waiting: false });
        Ok(Session { text, ticket })
    }

    /// Ends a session, if it is open. Until its pages are needed, a prompt that starts as it did
    /// finds them.
    pub fn close(&mut self, session: Session) {
        if self.is_open(session) {
            self.cache.truncate(session.text, 0);
            self.cache.evict(session.text);
            self.turns[session.text] = None;
        }
    }

    /// A session's tokens, read or not. A closed one has none.
    pub fn history(&self, session: Session) -> &[u32] {
        if self.is_open(session) { self.cache.tokens(session.text) } else { &[] }
    }

    /// Replaces a session's tokens, and gives how many of them the cache holds already.
    pub fn prompt(&mut self, session: Session, tokens: &[u32]) -> Result<usize> {
        self.check(session, 0, tokens)?;
        let same = self.history(session).iter().zip(tokens).take_while(|(old, new)| old == new);
        // The last token is read in any case, for its logits.
        let kept = same.count().min(tokens.len() - 1);
        self.truncate(session, kept);
        self.append(session, &tokens[kept..])?;
        self.cache.skip_known(session.text);
        Ok(tokens.len() - self.cache.unread(session.text))
    }

    /// Adds to a session's tokens, as the one that was sampled from its logits.
    pub fn append(&mut self, session: Session, tokens: &[u32]) -> Result<()> {
        self.check(session, self.history(session).len(), tokens)?;
        self.cache.append(session.text, tokens);
        self.set_waiting(session.text, true);
        Ok(())
    }

    /// Forgets all but the first `len` tokens of an open session. It then waits for no logits.
    pub(crate) fn truncate(&mut self, session: Session, len: usize) {
        self.cache.truncate(session.text, len);
        self.set_waiting(session.text, false);
    }

    /// Whether no session waits for logits.
    pub fn is_idle(&self) -> bool {
        !self.turns.iter().flatten().any(|turn| turn.is_waiting)
    }

    /// Reads the one unread token of every session that has one, in a single replay, and a chunk
    /// of the oldest prompt. If the cache is full, later sessions give up their pages and wait.
    ///
    /// After an error every session still has its tokens, and waits as before.
    pub fn step(&mut self) -> Result<Step> {
        let Schedule { decoding, prompt } =
            Schedule::next(&mut self.cache, &self.turns, self.storage.is_gpu);
        let mut done = Vec::new();
        for readings in [&decoding[..], prompt.as_slice()].into_iter().filter(|it| !it.is_empty()) {
            let sequences: Vec<_> = readings.iter().map(|&it| self.cache.sequence(it)).collect();
            let batch = batch_for(readings, self.storage.is_gpu);
            let logits = run(&mut self.stages, &self.storage, batch, &sequences);
            // A recurrent state may have moved on in some layers and not in others.
            let evict =
                |_: &Error| decoding.iter().chain(&prompt).for_each(|it| self.cache.evict(it.text));
            done.push((logits.inspect_err(evict)?, readings));
        }
        let mut step = Step::default();
        for (logits, readings) in done {
            step.runs
                .push((logits, readings.iter().map(|&reading| self.commit(reading)).collect()));
        }
        Ok(step)
    }

    /// Gives the session if it has now read everything.
    fn commit(&mut self, reading: Reading) -> Option<Session> {
        let text = reading.text;
        self.cache.commit(reading);
        let is_waiting = self.cache.unread(text) > 0;
        self.set_waiting(text, is_waiting);
        self.turns[text].filter(|_| !is_waiting).map(|turn| Session { text, ticket: turn.ticket })
    }

    fn set_waiting(&mut self, text: usize, is_waiting: bool) {
        if let Some(turn) = &mut self.turns[text] {
            turn.is_waiting = is_waiting;
        }
    }

    fn is_open(&self, session: Session) -> bool {
        matches!(self.turns.get(session.text), Some(Some(turn)) if turn.ticket == session.ticket)
    }

    fn check(&self, session: Session, before: usize, tokens: &[u32]) -> Result<()> {
        require!(self.is_open(session), "the session is not open in this engine");
        match before + tokens.len() {
            tokens if tokens > self.context() => {
                Err(Error::PromptTooLong { tokens, context: self.context() })
            }
            _ => self.config().check_prompt(tokens),
        }
    }
}

/// Takes `sequences` through each stage, and gives their logits.
fn run(
    stages: &mut [Stage],
    storage: &Storage,
    batch: Batch,
    sequences: &[Sequence],
) -> Result<Array> {
    let step = batch.input(storage, sequences)?;
    let mut outputs = stages[0].run(storage, batch, &step, None)?;
    for stage in &mut stages[1..] {
        outputs = stage.run(storage, batch, &step, Some(&outputs))?;
    }
    let logits = &outputs[LOGITS];
    // An allocator may put bytes anywhere, and a step lends them as floats.
    if logits.bytes().as_ptr().cast::<f32>().is_aligned() {
        return Ok(logits.clone());
    }
    let copy = logits.to_vec::<f32>().and_then(|floats| Array::from_vec(logits.shape(), floats));
    Ok(copy.map_err(zelith::Error::from)?)
}

impl fmt::Debug for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Engine");
        fields.field("device", &self.device).field("context", &self.context());
        fields.field("sessions", &self.sessions()).finish_non_exhaustive()
    }
}
