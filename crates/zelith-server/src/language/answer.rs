//! One answer, from each row of logits to the text that its client gets.

use std::mem::take;
use std::sync::Arc;

use encoding_rs::{Decoder, UTF_8};
use llguidance::Matcher;
use zelith_llm::{LogProbabilities, Sampler, Sampling, StopStrings};

use crate::response::{ApiError, ApiResult};
use crate::syntax::{Parser, Part, Syntax};

/// What a request says of how to generate.
#[derive(Clone)]
pub struct Settings {
    pub sampling: Sampling,
    pub max_tokens: usize,
    /// How many alternatives are wanted, if log-probabilities are.
    pub alternatives: Option<usize>,
    pub ignores_end: bool,
    pub max_calls: usize,
}

/// What a token adds to an answer.
#[derive(Default)]
pub struct Update {
    pub parts: Vec<Part>,
    pub log_probabilities: Vec<(u32, LogProbabilities)>,
    pub end: Option<End>,
}

#[derive(Clone, Copy)]
pub struct End {
    pub reason: Reason,
    pub usage: Usage,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Reason {
    Stop,
    Length,
    ToolCalls,
}

/// Counts of tokens.
#[derive(Clone, Copy, Default)]
pub struct Usage {
    pub prompt: usize,
    pub cached: usize,
    pub generated: usize,
    pub reasoning: usize,
}

pub struct Answer {
    pub usage: Usage,
    settings: Settings,
    syntax: Arc<Syntax>,
    sampler: Sampler,
    matcher: Option<Matcher>,
    /// A plain completion has none.
    parser: Option<Parser>,
    stop: StopStrings,
    /// It holds the start of a character. The text is the tokens' own bytes, which a grammar matched
    /// and log-probabilities report. `zelith_llm::TextDecoder` gives what the tokenizer's decoder
    /// makes of them, which may differ.
    decoder: Decoder,
    /// Those of the tokens whose text is held back.
    log_probabilities: Vec<(u32, LogProbabilities)>,
    calls: usize,
}

impl Answer {
    pub fn new(
        syntax: Arc<Syntax>,
        prompt: &[u32],
        settings: Settings,
        parser: Option<Parser>,
        matcher: Option<Matcher>,
    ) -> ApiResult<Self> {
        let mut sampler = Sampler::new(&settings.sampling)?;
        sampler.start(prompt);
        Ok(Self {
            usage: Usage { prompt: prompt.len(), ..Usage::default() },
            stop: StopStrings::new(&settings.sampling),
            settings,
            syntax,
            sampler,
            matcher,
            parser,
            decoder: UTF_8.new_decoder_without_bom_handling(),
            log_probabilities: Vec::new(),
            calls: 0,
        })
    }

    /// Chooses the next token.
    pub fn advance(&mut self, logits: &[f32]) -> ApiResult<(u32, Update)> {
        if self.settings.max_tokens == 0 {
            return Ok((0, self.end(Update::default(), Reason::Length)));
        }
        let token = self.choose(logits)?;
        self.usage.generated += 1;
        let heeds_end = !self.settings.ignores_end || self.matcher.is_some();
        if heeds_end && self.syntax.vocabulary.end_tokens.contains(&token) {
            return Ok((token, self.end(Update::default(), Reason::Stop)));
        }
        if let Some(matcher) = &mut self.matcher {
            matcher.consume_token(token).map_err(too_complex)?;
        }
        if let Some(top) = self.settings.alternatives {
            self.log_probabilities.push((token, LogProbabilities::new(logits, token, top)?));
        }
        let parts = self.read(token);
        let mut update = Update::default();
        self.pass(parts, &mut update);
        if !update.parts.is_empty() {
            update.log_probabilities = take(&mut self.log_probabilities);
        }
        if self.stop.is_found() || self.matcher.as_ref().is_some_and(Matcher::is_stopped) {
            update = self.end(update, Reason::Stop);
        } else if self.usage.generated >= self.settings.max_tokens {
            update = self.end(update, Reason::Length);
        }
        Ok((token, update))
    }

    fn choose(&mut self, logits: &[f32]) -> ApiResult<u32> {
        let Some(matcher) = &mut self.matcher else { return Ok(self.sampler.sample(logits)?) };
        let allowed = matcher.compute_mask().map_err(too_complex)?;
        Ok(self.sampler.sample_among(logits, allowed.as_slice())?)
    }

    fn read(&mut self, token: u32) -> Vec<Part> {
        let vocabulary = &self.syntax.vocabulary;
        let bytes = vocabulary.text_of(token);
        let room = self.decoder.max_utf8_buffer_length(bytes.len()).unwrap_or_default();
        let mut text = String::with_capacity(room);
        // With that room it takes all the bytes.
        let _ = self.decoder.decode_to_string(bytes, &mut text, false);
        let Some(parser) = &mut self.parser else { return vec![Part::Content(text)] };
        let is_padded = self.usage.generated == 1 && vocabulary.drops_first_space;
        let text = text.strip_prefix(' ').filter(|_| is_padded).unwrap_or(&text);
        let text = vocabulary.spell_token(Some(token), text);
        self.usage.reasoning += usize::from(parser.is_reasoning());
        let mut parts = Vec::new();
        parser.push(&text, &mut parts);
        parts
    }

    /// Stop strings end the content, and not the reasoning or a call.
    fn pass(&mut self, parts: Vec<Part>, update: &mut Update) {
        for part in parts {
            match part {
                _ if self.stop.is_found() => {}
                Part::Content(text) => update.add_content(self.stop.push(&text)),
                Part::Call(_) if self.calls == self.settings.max_calls => {}
                part => {
                    self.calls += usize::from(matches!(part, Part::Call(_)));
                    update.parts.push(part);
                }
            }
        }
    }

    fn end(&mut self, mut update: Update, reason: Reason) -> Update {
        let mut parts = Vec::new();
        if let Some(parser) = &mut self.parser {
            parser.finish(&mut parts);
        }
        self.pass(parts, &mut update);
        update.add_content(self.stop.finish());
        let reason = match reason {
            _ if self.stop.is_found() => Reason::Stop,
            Reason::Stop if self.calls > 0 => Reason::ToolCalls,
            reason => reason,
        };
        if !self.stop.is_found() {
            update.log_probabilities.append(&mut self.log_probabilities);
        }
        Update { end: Some(End { reason, usage: self.usage }), ..update }
    }
}

impl Update {
    pub fn is_empty(&self) -> bool {
        self.parts.is_empty() && self.end.is_none()
    }

    pub fn append(&mut self, later: Self) {
        self.parts.extend(later.parts);
        self.log_probabilities.extend(later.log_probabilities);
        self.end = later.end;
    }

    fn add_content(&mut self, text: String) {
        self.parts.extend((!text.is_empty()).then_some(Part::Content(text)));
    }
}

fn too_complex(error: impl std::fmt::Display) -> ApiError {
    let error = error.to_string();
    ApiError::invalid(format!(
        "the schema cannot be enforced: {}",
        error.lines().next().unwrap_or_default()
    ))
}
