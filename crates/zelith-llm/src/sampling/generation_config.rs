//! The sampling of a model's `generation_config.json`, with transformers' defaults.

use serde_json::from_value;
use zelith_files::Settings;

use super::Sampling;
use super::penalties::Rules;
use crate::Result;

const DEFAULT_TOP_K: i64 = 50;
/// Settings that are not obeyed, each with the value at which it does nothing.
const IGNORED: [(&str, f64); 7] = [
    ("num_beams", 1.0),
    ("guidance_scale", 1.0),
    ("penalty_alpha", 0.0),
    ("typical_p", 1.0),
    ("top_h", 1.0),
    ("epsilon_cutoff", 0.0),
    ("eta_cutoff", 0.0),
];

impl Sampling {
    pub(crate) fn of_generation_config(settings: &Settings) -> Result<Self> {
        let number = |key, usual: f32| -> Result<f32> {
            Ok(settings.number(key)?.map_or(usual, |number| number as f32))
        };
        let mut sampling = Self::default().repeat_penalty(number("repetition_penalty", 1.0)?);
        if settings.flag("do_sample")? {
            // Some models write -1 for all tokens.
            let top_k = settings.integer("top_k")?.unwrap_or(DEFAULT_TOP_K);
            sampling = sampling
                .temperature(number("temperature", 1.0)?)
                .top_k(usize::try_from(top_k).unwrap_or(0))
                .top_p(number("top_p", 1.0)?)
                .min_p(number("min_p", 0.0)?);
        }
        for token in settings.tokens("suppress_tokens")? {
            sampling = sampling.logit_bias(token, f32::NEG_INFINITY);
        }
        sampling.rules = rules(settings)?;
        sampling.stop = stop_strings(settings)?;
        for (key, neutral) in IGNORED {
            if settings.number(key).is_ok_and(|value| value.is_some_and(|it| it != neutral)) {
                tracing::warn!("{key} in the model's generation_config.json is not obeyed");
            }
        }
        Ok(sampling)
    }
}

fn rules(settings: &Settings) -> Result<Rules> {
    let count = |key| -> Result<usize> {
        Ok(settings.integer(key)?.and_then(|count| count.try_into().ok()).unwrap_or(0))
    };
    let mut rules = Rules {
        sequence_biases: settings
            .get("sequence_bias", "a list of [[tokens], bias]", |it| from_value(it.clone()).ok())?
            .unwrap_or_default(),
        unique_ngram: count("no_repeat_ngram_size")?,
        never_first: settings.tokens("begin_suppress_tokens")?,
        end_tokens: Vec::new(),
        min_length: count("min_length")?,
        min_new_tokens: count("min_new_tokens")?,
    };
    let end_tokens = settings.tokens("eos_token_id")?;
    let words: Option<Vec<Vec<u32>>> =
        settings
            .get("bad_words_ids", "a list of lists of tokens", |it| from_value(it.clone()).ok())?;
    for word in words.unwrap_or_default() {
        if !matches!(word[..], [token] if end_tokens.contains(&token)) {
            rules.sequence_biases.push((word, f32::NEG_INFINITY));
        }
    }
    if rules.min_new_tokens > 0 {
        rules.min_length = 0;
    }
    if rules.min_length > 0 || rules.min_new_tokens > 0 {
        rules.end_tokens = end_tokens;
    }
    Ok(rules)
}

fn stop_strings(settings: &Settings) -> Result<Vec<String>> {
    let strings =
        settings.get("stop_strings", "text or a list of texts", |it| match it.as_str() {
            Some(one) => Some(vec![one.to_owned()]),
            None => from_value(it.clone()).ok(),
        })?;
    Ok(strings.unwrap_or_default())
}
