//! Changes to the logits that depend on the tokens so far, in transformers' order.

use std::collections::BTreeMap;

use super::Sampling;

/// What only a model's `generation_config.json` asks for.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Rules {
    /// Each is added to the last token of its sequence, where the others came just before.
    pub sequence_biases: Vec<(Vec<u32>, f32)>,
    /// No run of so many tokens comes twice, unless it is 0.
    pub unique_ngram: usize,
    pub never_first: Vec<u32>,
    /// These are ruled out until there are `min_length` tokens, and `min_new_tokens` in the answer.
    pub end_tokens: Vec<u32>,
    pub min_length: usize,
    pub min_new_tokens: usize,
}

impl Sampling {
    pub(super) fn adjusts_logits(&self) -> bool {
        self.repeat_penalty != 1.0
            || self.presence_penalty != 0.0
            || self.frequency_penalty != 0.0
            || !self.biases.is_empty()
            || self.rules != Rules::default()
    }
}

/// It stays empty for a sampling that has no use for it.
#[derive(Clone, Debug, Default)]
pub(super) struct History {
    tokens: Vec<u32>,
    prompt_length: usize,
    /// For each token of the prompt or the answer, how often it is in the answer.
    counts: BTreeMap<u32, u32>,
}

impl History {
    pub fn of_prompt(prompt: &[u32], sampling: &Sampling) -> Self {
        if !sampling.adjusts_logits() {
            return Self::default();
        }
        let counts = prompt.iter().map(|&token| (token, 0)).collect();
        Self { tokens: prompt.to_vec(), prompt_length: prompt.len(), counts }
    }

    pub fn push(&mut self, token: u32, sampling: &Sampling) {
        if sampling.adjusts_logits() {
            self.tokens.push(token);
            *self.counts.entry(token).or_default() += 1;
        }
    }

    pub fn adjust(&self, logits: &mut [f32], sampling: &Sampling) {
        for &(token, bias) in &sampling.biases {
            add(logits, token, bias);
        }
        for (sequence, bias) in &sampling.rules.sequence_biases {
            if let Some((&last, before)) = sequence.split_last()
                && self.tokens.ends_with(before)
            {
                add(logits, last, *bias);
            }
        }
        self.penalize(logits, sampling);
        self.rule_out(logits, &sampling.rules);
    }

    fn penalize(&self, logits: &mut [f32], sampling: &Sampling) {
        let &Sampling { repeat_penalty, presence_penalty, frequency_penalty, .. } = sampling;
        for (&token, &count) in &self.counts {
            let Some(logit) = logits.get_mut(token as usize).filter(|it| it.is_finite()) else {
                continue;
            };
            *logit = if *logit < 0.0 { *logit * repeat_penalty } else { *logit / repeat_penalty };
            if count > 0 {
                *logit -= presence_penalty + count as f32 * frequency_penalty;
            }
            // An extreme penalty must not look like an overflow in the model.
            *logit = logit.clamp(f32::MIN, f32::MAX);
        }
    }

    fn rule_out(&self, logits: &mut [f32], rules: &Rules) {
        let mut ban = |token: &u32| add(logits, *token, f32::NEG_INFINITY);
        let (length, size) = (self.tokens.len(), rules.unique_ngram);
        if (1..=length).contains(&size) {
            let latest = &self.tokens[length + 1 - size..];
            let repeats = self.tokens.windows(size).filter(|ngram| ngram.starts_with(latest));
            repeats.for_each(|ngram| ban(&ngram[size - 1]));
        }
        if length == self.prompt_length {
            rules.never_first.iter().for_each(&mut ban);
        }
        if length < rules.min_length || length - self.prompt_length < rules.min_new_tokens {
            rules.end_tokens.iter().for_each(ban);
        }
    }
}

fn add(logits: &mut [f32], token: u32, bias: f32) {
    if let Some(logit) = logits.get_mut(token as usize) {
        *logit += bias;
    }
}
