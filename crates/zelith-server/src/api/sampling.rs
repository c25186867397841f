//! The fields that chats and plain completions share.

use serde::Deserialize;
use serde_json::Value;
use zelith_llm::Sampling;

use super::{ApiResult, Fields};
use crate::language::{Language, Settings};

pub const MAX_CHOICES: usize = 128;
pub const MAX_ALTERNATIVES: usize = 20;
/// Of one request. A reply that is not streamed holds them all as JSON.
const MAX_LOG_PROBABILITIES: usize = 1 << 18;
const MAX_STOP_STRINGS: usize = 64;
const MAX_STOP_BYTES: usize = 1024;

pub struct Generation {
    pub settings: Settings,
    seed: Option<u64>,
    /// How many answers each prompt gets.
    pub choices: usize,
    pub streams: bool,
    pub streams_usage: bool,
}

impl Generation {
    /// `usual_max_tokens` is for a request that gives no limit.
    pub fn read(
        fields: &Fields<'_>,
        language: &Language,
        usual_max_tokens: usize,
    ) -> ApiResult<Self> {
        let mut sampling = filters(fields, language.config.sampling())?;
        for (token, bias) in biases(fields, language.config.vocabulary_size())? {
            sampling = sampling.logit_bias(token, bias);
        }
        sampling = stop_strings(fields)?.into_iter().fold(sampling, Sampling::stop);
        let limit = |name| fields.count(name, 0..=usize::MAX);
        let settings = Settings {
            sampling,
            max_tokens: limit("max_completion_tokens")?
                .or(limit("max_tokens")?)
                .unwrap_or(usual_max_tokens),
            alternatives: None,
            ignores_end: fields.flag("ignore_eos")?.unwrap_or(false),
            max_calls: usize::MAX,
        };
        let any_whole = |it: &Value| it.as_u64().or(it.as_i64().map(i64::cast_unsigned));
        let streaming = fields.object("stream_options")?;
        Ok(Self {
            settings,
            seed: fields.read("seed", "a whole number", any_whole)?,
            choices: fields.count("n", 1..=MAX_CHOICES)?.unwrap_or(1),
            streams: fields.flag("stream")?.unwrap_or(false),
            streams_usage: streaming
                .map_or(Ok(None), |it| it.flag("include_usage"))?
                .unwrap_or(false),
        })
    }

    /// Asks for log-probabilities with so many `alternatives`, and shortens the answers to
    /// `prompts` until those stay within the limit.
    pub fn with_log_probabilities(mut self, alternatives: Option<usize>, prompts: usize) -> Self {
        self.settings.alternatives = alternatives;
        if let Some(alternatives) = alternatives {
            let most = MAX_LOG_PROBABILITIES / (prompts * self.choices * (1 + alternatives));
            self.settings.max_tokens = self.settings.max_tokens.min(most.max(1));
        }
        self
    }

    /// Those of one of a prompt's answers, which has `room` for tokens.
    pub fn settings(&self, choice: usize, room: usize) -> Settings {
        let mut settings = self.settings.clone();
        settings.max_tokens = settings.max_tokens.min(room);
        settings.sampling =
            settings.sampling.seed(self.seed.map(|it| it.wrapping_add(choice as u64)));
        settings
    }
}

/// What a request leaves out stays as the model recommends it.
fn filters(fields: &Fields<'_>, mut sampling: Sampling) -> ApiResult<Sampling> {
    // Some clients write -1 for all tokens.
    let top_k = fields.read("top_k", "a whole number", Value::as_i64)?;
    if let Some(count) = top_k {
        sampling = sampling.top_k(count.try_into().unwrap_or(0));
    }
    if ["top_k", "top_p", "min_p"].iter().any(|name| fields.value(name).is_some()) {
        sampling = sampling.drawing();
    }
    type Set = fn(Sampling, f32) -> Sampling;
    let numbers: [(_, _, Set); 7] = [
        ("temperature", 0.0..=2.0, Sampling::temperature),
        ("top_p", 0.0..=1.0, Sampling::top_p),
        ("min_p", 0.0..=1.0, Sampling::min_p),
        ("presence_penalty", -2.0..=2.0, Sampling::presence_penalty),
        ("frequency_penalty", -2.0..=2.0, Sampling::frequency_penalty),
        ("repetition_penalty", 0.01..=100.0, Sampling::repeat_penalty),
        ("repeat_penalty", 0.01..=100.0, Sampling::repeat_penalty),
    ];
    for (name, range, set) in numbers {
        if let Some(number) = fields.number(name, range)? {
            sampling = set(sampling, number);
        }
    }
    Ok(sampling)
}

fn biases(fields: &Fields<'_>, vocabulary: usize) -> ApiResult<Vec<(u32, f32)>> {
    let bias = |(token, bias): (&String, &Value)| {
        let token = token.parse().ok().filter(|&token: &u32| (token as usize) < vocabulary)?;
        Some((token, bias.as_f64().filter(|bias| bias.abs() <= 100.0)? as f32))
    };
    let wanted =
        format!("an object that gives tokens below {vocabulary} a number from -100 to 100");
    let biases =
        fields.read("logit_bias", wanted, |it| it.as_object()?.iter().map(bias).collect())?;
    Ok(biases.unwrap_or_default())
}

fn stop_strings<'a>(fields: &Fields<'a>) -> ApiResult<Vec<&'a str>> {
    let wanted = format!(
        "a string or up to {MAX_STOP_STRINGS} of them, each of at most {MAX_STOP_BYTES} bytes"
    );
    let strings = fields.read("stop", wanted, |value| {
        let all =
            value.as_str().map(|one| vec![one]).or_else(|| Vec::<&str>::deserialize(value).ok())?;
        (all.len() <= MAX_STOP_STRINGS && all.iter().all(|it| it.len() <= MAX_STOP_BYTES))
            .then_some(all)
    })?;
    Ok(strings.into_iter().flatten().filter(|it| !it.is_empty()).collect())
}

#[test]
fn many_log_probabilities_shorten_the_answers() {
    let most_tokens = |choices, alternatives| {
        let settings = Settings {
            sampling: Sampling::default(),
            max_tokens: 8192,
            alternatives: None,
            ignores_end: true,
            max_calls: 0,
        };
        let generation =
            Generation { settings, seed: None, choices, streams: false, streams_usage: false };
        generation.with_log_probabilities(alternatives, 1).settings.max_tokens
    };
    assert_eq!(most_tokens(128, None), 8192);
    assert_eq!(most_tokens(1, Some(20)), 8192);
    assert_eq!(most_tokens(128, Some(20)), 97);
}
