//! Choosing a token from its scores.

mod generation_config;
mod log_probabilities;
mod penalties;
mod sampler;
mod scores;
mod stop;

pub use log_probabilities::LogProbabilities;
pub use sampler::Sampler;
pub use stop::{StopStrings, start_of_partial_marker};

use crate::Result;
use crate::error::{invalid, require};
use penalties::Rules;

/// How the next token is chosen. The default is greedy: always the likeliest.
///
/// As in transformers, biases and penalties apply first, then the temperature, top-k, top-p and
/// min-p.
///
/// ```
/// let sampling = zelith_llm::Sampling::default().temperature(0.7).top_p(0.9).seed(42);
/// ```
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct Sampling {
    temperature: f32,
    top_k: usize,
    top_p: f32,
    min_p: f32,
    repeat_penalty: f32,
    presence_penalty: f32,
    frequency_penalty: f32,
    biases: Vec<(u32, f32)>,
    rules: Rules,
    stop: Vec<String>,
    seed: Option<u64>,
}

impl Default for Sampling {
    fn default() -> Self {
        Self {
            temperature: 0.0,
            top_k: 0,
            top_p: 1.0,
            min_p: 0.0,
            repeat_penalty: 1.0,
            presence_penalty: 0.0,
            frequency_penalty: 0.0,
            biases: Vec::new(),
            rules: Rules::default(),
            stop: Vec::new(),
            seed: None,
        }
    }
}

impl Sampling {
    /// Divides the logits. 0 is greedy, and then top-k, top-p, min-p and the seed do not matter.
    pub fn temperature(mut self, temperature: f32) -> Self {
        self.temperature = temperature;
        self
    }

    /// Draws only from so many of the likeliest tokens. The default, 0, sets no limit.
    pub fn top_k(mut self, count: usize) -> Self {
        self.top_k = count;
        self
    }

    /// Draws only from the fewest tokens whose probabilities add up to this, and at least one. The
    /// default is 1.
    pub fn top_p(mut self, probability: f32) -> Self {
        self.top_p = probability;
        self
    }

    /// Draws only from the tokens that have this share of the likeliest one's probability. The
    /// default is 0.
    pub fn min_p(mut self, share: f32) -> Self {
        self.min_p = share;
        self
    }

    /// Divides the logit of each token in the prompt or the answer, or multiplies it if it is
    /// negative: transformers' `repetition_penalty`. The default is 1.
    pub fn repeat_penalty(mut self, penalty: f32) -> Self {
        self.repeat_penalty = penalty;
        self
    }

    /// Is subtracted from the logit of each token that is in the answer. The default is 0.
    pub fn presence_penalty(mut self, penalty: f32) -> Self {
        self.presence_penalty = penalty;
        self
    }

    /// Is subtracted from a token's logit for each time that it is in the answer. The default is 0.
    pub fn frequency_penalty(mut self, penalty: f32) -> Self {
        self.frequency_penalty = penalty;
        self
    }

    /// Adds `bias` to a token's logit. −∞ rules the token out.
    pub fn logit_bias(mut self, token: u32, bias: f32) -> Self {
        self.biases.push((token, bias));
        self
    }

    /// Adds a string before which a stream of text ends. A stream of tokens does not heed it.
    pub fn stop(mut self, text: impl Into<String>) -> Self {
        self.stop.push(text.into());
        self
    }

    /// Makes the draws repeatable. By default they differ each time.
    pub fn seed(mut self, seed: impl Into<Option<u64>>) -> Self {
        self.seed = seed.into();
        self
    }

    /// Whether the temperature is 0.
    pub fn is_greedy(&self) -> bool {
        self.temperature == 0.0
    }

    /// For a user who gives top-k, top-p or min-p, which would do nothing for a model that is
    /// greedy by default.
    #[doc(hidden)]
    pub fn drawing(self) -> Self {
        if self.is_greedy() { self.temperature(1.0) } else { self }
    }

    fn check(&self) -> Result<()> {
        let &Self { temperature, top_p, min_p, repeat_penalty, .. } = self;
        require!(
            (0.0..f32::INFINITY).contains(&temperature),
            "a temperature is 0 or more, not {temperature}"
        );
        for (name, share) in [("top-p", top_p), ("min-p", min_p)] {
            require!((0.0..=1.0).contains(&share), "{name} lies from 0 to 1, not at {share}");
        }
        require!(
            repeat_penalty > 0.0 && repeat_penalty.is_finite(),
            "a repeat penalty is more than 0, not {repeat_penalty}"
        );
        for (name, penalty) in
            [("presence", self.presence_penalty), ("frequency", self.frequency_penalty)]
        {
            require!(penalty.is_finite(), "a {name} penalty is a finite number, not {penalty}");
        }
        if let Some((token, bias)) = self.biases.iter().find(|it| it.1.is_nan() || it.1 > f32::MAX)
        {
            return Err(invalid!("the logit bias of token {token} cannot be {bias}"));
        }
        require!(!self.stop.iter().any(String::is_empty), "a stop string cannot be empty");
        Ok(())
    }
}
