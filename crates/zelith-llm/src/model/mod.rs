//! A model on a device, with one sequence of tokens.

mod stream;

use std::fmt;
use std::path::Path;

use zelith::{Device, NodeTime, Report, Tuning};

use crate::{Config, Engine, Error, LoadOptions, Result, Sampler, Sampling, Session};
pub use stream::{Finish, Tokens};

/// A language model on a device, with the KV cache of one sequence of tokens.
///
/// [`generate`](Self::generate) gives a stream of tokens. For a loop of your own, there are
/// [`feed`](Self::feed) and [`truncate`](Self::truncate). For several sequences, use an [`Engine`].
pub struct LanguageModel {
    engine: Engine,
    session: Session,
}

impl LanguageModel {
    /// Loads a GGUF file, or a folder with `config.json` and `model.safetensors` or its shards.
    ///
    /// A model that is not supported, is damaged or does not fit is refused before any weight is
    /// uploaded. A weight that the precision cannot hold gives a warning, and an entry in the
    /// [`report`](Self::report).
    pub fn load(model: impl AsRef<Path>, device: &Device, options: &LoadOptions) -> Result<Self> {
        Self::load_with_progress(model, device, options, |_, _| {})
    }

    /// As [`load`](Self::load). `progress` is told how many bytes of weights have been read, and
    /// how many there are.
    pub fn load_with_progress(
        model: impl AsRef<Path>,
        device: &Device,
        options: &LoadOptions,
        progress: impl FnMut(u64, u64),
    ) -> Result<Self> {
        let options = options.clone().sessions(1);
        let mut engine = Engine::load_with_progress(model, device, &options, progress)?;
        Ok(Self { session: engine.open()?, engine })
    }

    /// Its configuration.
    pub fn config(&self) -> &Config {
        self.engine.config()
    }

    /// How many tokens its cache can hold.
    pub fn context(&self) -> usize {
        self.engine.context()
    }

    /// The tokens that it has been given.
    pub fn history(&self) -> &[u32] {
        self.engine.history(self.session)
    }

    /// Forgets all but the first `len` tokens.
    pub fn truncate(&mut self, len: usize) {
        self.engine.truncate(self.session, len);
    }

    /// Appends `tokens` to the history, and returns the logits of the token after them.
    /// Logits that are not finite are [an error](Error::NotFinite), and the tokens are forgotten.
    pub fn feed(&mut self, tokens: &[u32]) -> Result<Vec<f32>> {
        let before = self.history().len();
        let logits = self.score(tokens)?;
        if logits.iter().any(|logit| !logit.is_finite()) {
            self.truncate(before);
            return Err(Error::NotFinite);
        }
        Ok(logits)
    }

    /// As [`feed`](Self::feed), for a sampler, which checks the logits itself.
    fn score(&mut self, tokens: &[u32]) -> Result<Vec<f32>> {
        let before = self.history().len();
        self.engine.append(self.session, tokens)?;
        self.read_all().inspect_err(|_| self.truncate(before))
    }

    /// Reads `prompt`, and gives the tokens that follow it, up to a stop token or the end of the
    /// context. [`Tokens::limit`] ends them sooner.
    ///
    /// The prompt replaces the history. As far as the two agree, nothing is computed again, so each
    /// turn of a conversation costs only what is new.
    pub fn generate(&mut self, prompt: &[u32], sampling: &Sampling) -> Result<Tokens<'_>> {
        let sampler = Sampler::new(sampling)?;
        let known = self.engine.prompt(self.session, prompt)?;
        let logits = self.read_all().inspect_err(|_| self.truncate(known))?;
        Ok(Tokens::new(self, sampler, logits))
    }

    /// An account of the steps that took one token. `host_ops` covers prompts too.
    pub fn report(&self) -> Report {
        self.engine.report()
    }

    /// The time of each node in a step that takes one token. It runs on a copy of the cache.
    pub fn profile(&self) -> Result<Vec<NodeTime>> {
        self.engine.profile(self.session)
    }

    /// As [`profile`](Self::profile), with a measurement around each node, as in
    /// [`Executable::profile_around`](zelith::Executable::profile_around).
    pub fn profile_around<T>(
        &self,
        mut measure: impl FnMut(
            &zelith::runtime::Stream,
            &mut dyn FnMut() -> zelith::Result<()>,
        ) -> zelith::Result<T>,
    ) -> Result<Vec<(NodeTime, Option<T>)>> {
        self.engine.rehearse(self.session, |stage, inputs| {
            stage.decode.profile_around(inputs, &stage.tensors, &mut measure)
        })
    }

    /// Finds and stores the fastest kernels for a step that takes one token, as
    /// [`Executable::tune`](zelith::Executable::tune) does.
    pub fn tune(&self, progress: impl FnMut(usize, usize)) -> Result<Vec<Tuning>> {
        self.engine.tune(progress)
    }

    fn read_all(&mut self) -> Result<Vec<f32>> {
        loop {
            if let Some((_, logits)) = self.engine.step()?.iter().next() {
                return Ok(logits.to_vec());
            }
        }
    }
}

impl fmt::Debug for LanguageModel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("LanguageModel").field(&self.engine).finish()
    }
}
