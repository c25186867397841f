//! Generation as an iterator.

use std::iter::FusedIterator;

use super::LanguageModel;
use crate::{LogProbabilities, Result, Sampler};

/// Why a stream ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Finish {
    /// The model chose a stop token.
    StopToken,
    /// The cache has no room for another token.
    ContextFull,
    /// It gave as many tokens as [`Tokens::limit`] allows.
    Limit,
    /// The text reached one of the [stop strings](crate::Sampling::stop).
    StopString,
}

/// The tokens that a model generates, each computed when it is asked for.
///
/// A stop token ends the stream and is no part of it. An error ends it too.
#[derive(Debug)]
#[must_use = "no token is generated until it is asked for"]
pub struct Tokens<'a> {
    model: &'a mut LanguageModel,
    pub(crate) sampler: Sampler,
    stop_tokens: Vec<u32>,
    generated: usize,
    limit: usize,
    next: Next,
    /// How many alternatives are wanted, if log-probabilities are.
    alternatives: Option<usize>,
    log_probabilities: Option<LogProbabilities>,
}

#[derive(Debug)]
enum Next {
    Sample(Vec<f32>),
    /// The latest token, which the model reads only if another is wanted.
    Feed(u32),
    Ended(Option<Finish>),
}

impl<'a> Tokens<'a> {
    pub(super) fn new(
        model: &'a mut LanguageModel,
        mut sampler: Sampler,
        logits: Vec<f32>,
    ) -> Self {
        sampler.start(model.history());
        let stop_tokens = model.config().stop_tokens().to_vec();
        Self {
            model,
            sampler,
            stop_tokens,
            generated: 0,
            limit: usize::MAX,
            next: Next::Sample(logits),
            alternatives: None,
            log_probabilities: None,
        }
    }

    /// Ends the stream after so many tokens in all.
    pub fn limit(mut self, count: usize) -> Self {
        self.limit = count;
        self
    }

    /// Finds each token's log-probability, and those of so many of the likeliest alternatives.
    pub fn with_log_probabilities(mut self, alternatives: usize) -> Self {
        self.alternatives = Some(alternatives);
        self
    }

    /// Those of the latest token, if they were [asked for](Self::with_log_probabilities).
    pub fn log_probabilities(&self) -> Option<&LogProbabilities> {
        self.log_probabilities.as_ref()
    }

    /// The token that it gave last, unless it has ended.
    #[doc(hidden)]
    pub fn latest(&self) -> Option<u32> {
        match self.next {
            Next::Feed(token) => Some(token),
            _ => None,
        }
    }

    /// The model that generates them.
    pub fn model(&self) -> &LanguageModel {
        self.model
    }

    /// How many tokens it has given.
    pub fn generated(&self) -> usize {
        self.generated
    }

    /// The tokens that end the stream. They start as [the model's](crate::Config::stop_tokens).
    pub fn stop_tokens_mut(&mut self) -> &mut Vec<u32> {
        &mut self.stop_tokens
    }

    /// Why the stream ended. `None` while it goes on, and after an error.
    pub fn finish(&self) -> Option<Finish> {
        match self.next {
            Next::Ended(finish) => finish,
            _ => None,
        }
    }

    fn step(&mut self) -> Result<Option<u32>> {
        let logits = match std::mem::replace(&mut self.next, Next::Ended(None)) {
            Next::Ended(finish) => return Ok(self.end(finish)),
            _ if self.generated >= self.limit => return Ok(self.end(Some(Finish::Limit))),
            Next::Sample(logits) => logits,
            Next::Feed(_) if self.model.history().len() == self.model.context() => {
                return Ok(self.end(Some(Finish::ContextFull)));
            }
            Next::Feed(token) => self.model.score(&[token])?,
        };
        let token = self.sampler.sample(&logits)?;
        if self.stop_tokens.contains(&token) {
            return Ok(self.end(Some(Finish::StopToken)));
        }
        if let Some(top) = self.alternatives {
            self.log_probabilities = Some(LogProbabilities::new(&logits, token, top)?);
        }
        self.generated += 1;
        self.next = Next::Feed(token);
        Ok(Some(token))
    }

    pub(crate) fn end(&mut self, finish: Option<Finish>) -> Option<u32> {
        self.next = Next::Ended(finish);
        None
    }
}

impl Iterator for Tokens<'_> {
    type Item = Result<u32>;

    fn next(&mut self) -> Option<Result<u32>> {
        self.step().transpose()
    }
}

impl FusedIterator for Tokens<'_> {}
