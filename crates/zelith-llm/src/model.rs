//! A model on a device, with its cache.

use std::collections::BTreeSet;
use std::fmt;
use std::num::NonZeroUsize;
use std::path::Path;

use lru::LruCache;
use zelith::{Array, Device, Executable, NodeTime, Options, Report, Tuning};

use crate::checkpoint::{self, EMBEDDINGS};
use crate::layers::{self, COUNT, LOGITS, TOKENS};
use crate::upload::{Named, Uploaded, upload};
use crate::weights::{LARGEST_CHUNK, Layout};
use crate::{Config, Error, LoadOptions, Result, Sampler, Sampling, Tokens};

/// On a GPU a prompt is padded to these sizes, so that few kernels serve all prompts.
const CHUNKS: [usize; 3] = [16, 64, LARGEST_CHUNK];
/// How many graphs for prompts are kept, each with its arena.
const KEPT_PREFILLS: NonZeroUsize = NonZeroUsize::new(4).unwrap();

/// A language model on a device, with the cache of one sequence of tokens.
///
/// [`generate`](Self::generate) gives a stream of tokens. For a loop of your own, there are
/// [`feed`](Self::feed) and [`truncate`](Self::truncate).
pub struct LanguageModel {
    layout: Layout,
    /// The position first, then the caches and the weights. Every graph takes them all.
    tensors: Vec<Named>,
    decode: Executable,
    /// By the size of the chunk.
    prefills: LruCache<usize, Executable>,
    prefill_host_ops: BTreeSet<String>,
    precision_warnings: Vec<String>,
    history: Vec<u32>,
    /// The position on the device, unless a run failed part of the way.
    position: Option<usize>,
}

impl LanguageModel {
    /// Loads the model in `folder`: `config.json`, and `model.safetensors` or its shards.
    ///
    /// A model that is not supported, is damaged or does not fit is refused before any weight is
    /// uploaded. A weight that the precision cannot hold gives a warning, and an entry in the
    /// [`report`](Self::report).
    pub fn load(folder: impl AsRef<Path>, device: &Device, options: &LoadOptions) -> Result<Self> {
        Self::load_with_progress(folder, device, options, |_, _| {})
    }

    /// As [`load`](Self::load). `progress` is told how many bytes of weights have been read, and
    /// how many there are.
    pub fn load_with_progress(
        folder: impl AsRef<Path>,
        device: &Device,
        options: &LoadOptions,
        mut progress: impl FnMut(u64, u64),
    ) -> Result<Self> {
        let mut config = Config::read(&folder)?;
        let checkpoint = checkpoint::open(folder.as_ref(), config.tied)?;
        let table = checkpoint.find(EMBEDDINGS, &[config.vocabulary, config.hidden])?;
        // As in transformers, the files overrule a configuration that ties two different tables.
        config.tied = config.tied && !checkpoint::has_own_head(&checkpoint, &table)?;
        let layout = Layout::new(&config, options, table.precision)?;
        let Uploaded { tensors, warnings } = upload(&layout, &checkpoint, device, &mut progress)?;
        let decode = device.compile(layers::graph(&layout, 1)?, &Options::default())?;
        let mut model = Self {
            layout,
            tensors,
            decode,
            prefills: LruCache::new(KEPT_PREFILLS),
            prefill_host_ops: BTreeSet::new(),
            precision_warnings: warnings,
            history: Vec::new(),
            position: Some(0),
        };
        // This builds the kernels and records the list that every later token replays.
        model.run(&[0])?;
        model.truncate(0);
        Ok(model)
    }

    /// Its configuration.
    pub fn config(&self) -> &Config {
        &self.layout.config
    }

    /// How many tokens its cache can hold.
    pub fn context(&self) -> usize {
        self.layout.context
    }

    /// The tokens that its cache holds.
    pub fn history(&self) -> &[u32] {
        &self.history
    }

    /// Forgets all but the first `len` tokens.
    pub fn truncate(&mut self, len: usize) {
        self.history.truncate(len);
    }

    /// Appends `tokens` to the history, and returns the logits of the token after them.
    /// Logits that are not finite are [an error](Error::NotFinite), and the tokens are forgotten.
    pub fn feed(&mut self, tokens: &[u32]) -> Result<Vec<f32>> {
        let before = self.history.len();
        let logits = self.score(tokens)?;
        if logits.iter().any(|logit| !logit.is_finite()) {
            self.truncate(before);
            return Err(Error::NotFinite);
        }
        Ok(logits)
    }

    /// As [`feed`](Self::feed), for a sampler, which checks the logits itself.
    pub(crate) fn score(&mut self, tokens: &[u32]) -> Result<Vec<f32>> {
        self.check(self.history.len(), tokens)?;
        let mut logits = Vec::new();
        for chunk in tokens.chunks(LARGEST_CHUNK) {
            logits = self.run(chunk)?;
        }
        Ok(logits)
    }

    /// Reads `prompt`, and gives the tokens that follow it, up to a stop token or the end of the
    /// context. [`Tokens::limit`] ends them sooner.
    ///
    /// The prompt replaces the history. As far as the two agree, nothing is computed again, so each
    /// turn of a conversation costs only what is new.
    pub fn generate(&mut self, prompt: &[u32], sampling: &Sampling) -> Result<Tokens<'_>> {
        let sampler = Sampler::new(sampling)?;
        self.check(0, prompt)?;
        let known = self.history.iter().zip(prompt).take_while(|(old, new)| old == new).count();
        let known = known.min(prompt.len() - 1);
        self.truncate(known);
        let logits = self.score(&prompt[known..])?;
        Ok(Tokens::new(self, sampler, logits))
    }

    /// An account of the steps that took one token. `host_ops` covers prompts too.
    pub fn report(&self) -> Report {
        let mut report = self.decode.report();
        let host_ops = self.prefill_host_ops.iter().cloned().chain(report.host_ops);
        report.host_ops = host_ops.collect::<BTreeSet<_>>().into_iter().collect();
        report.precision_warnings.extend_from_slice(&self.precision_warnings);
        report.weight_bytes += self.layout.weight_bytes() as usize;
        report
    }

    /// The time of each node in a step that takes one token. It runs on a copy of the cache.
    pub fn profile(&self) -> Result<Vec<NodeTime>> {
        Ok(self.decode.profile_with_state(&[(TOKENS, integers(vec![0])?)], &self.tensors)?)
    }

    /// As [`profile`](Self::profile), with a measurement around each node, as in
    /// [`Executable::profile_around`].
    pub fn profile_around<T>(
        &self,
        measure: impl FnMut(
            &zelith::runtime::Stream,
            &mut dyn FnMut() -> zelith::Result<()>,
        ) -> zelith::Result<T>,
    ) -> Result<Vec<(NodeTime, Option<T>)>> {
        Ok(self.decode.profile_around(&[(TOKENS, integers(vec![0])?)], &self.tensors, measure)?)
    }

    /// Finds and stores the fastest kernels for a step that takes one token, as
    /// [`Executable::tune`] does.
    pub fn tune(&self, progress: impl FnMut(usize, usize)) -> Result<Vec<Tuning>> {
        Ok(self.decode.tune(&[], progress)?)
    }

    fn check(&self, before: usize, tokens: &[u32]) -> Result<()> {
        match before + tokens.len() {
            tokens if tokens > self.context() => {
                Err(Error::PromptTooLong { tokens, context: self.context() })
            }
            _ => self.config().check_prompt(tokens),
        }
    }

    /// Takes one chunk.
    fn run(&mut self, tokens: &[u32]) -> Result<Vec<f32>> {
        let start = self.history.len();
        if self.position.take() != Some(start) {
            self.tensors[0].1.write_rows(0, &integers(vec![start as i32])?)?;
        }
        let mut padded: Vec<i32> = tokens.iter().map(|&token| token as i32).collect();
        let outputs = if tokens.len() == 1 {
            self.decode.run_with_state(&[(TOKENS, integers(padded)?)], &mut self.tensors)?
        } else {
            let chunk = self.chunk_for(tokens.len());
            let prefill = self.prefills.try_get_or_insert(chunk, || {
                let graph = layers::graph(&self.layout, chunk)?;
                self.decode.device().compile(graph, &Options::default()).map_err(Error::from)
            })?;
            padded.resize(chunk, 0);
            let inputs =
                [(TOKENS, integers(padded)?), (COUNT, integers(vec![tokens.len() as i32])?)];
            let outputs = prefill.run_with_state(&inputs, &mut self.tensors)?;
            self.prefill_host_ops.extend(prefill.report().host_ops);
            outputs
        };
        self.history.extend(tokens);
        self.position = Some(self.history.len());
        Ok(outputs[LOGITS].to_vec().map_err(zelith::Error::from)?)
    }

    /// The size of the chunk that takes `count` tokens.
    fn chunk_for(&self, count: usize) -> usize {
        let device = self.decode.device();
        CHUNKS.into_iter().find(|&size| device.is_gpu() && size >= count).unwrap_or(count)
    }
}

fn integers(values: Vec<i32>) -> zelith::Result<Array> {
    Ok(Array::from_vec(&[values.len()], values)?)
}

impl fmt::Debug for LanguageModel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("LanguageModel");
        fields.field("device", self.decode.device()).field("context", &self.context());
        fields.finish_non_exhaustive()
    }
}
