//! From the vectors of a text's tokens to one for the text.

use std::fmt;
use std::ops::Range;
use std::str::FromStr;

use serde_json::Value as Json;
use zelith::{DType, Graph, Value, graph};
use zelith_files::{Settings, one_or_many};

use crate::config::{self, Config};
use crate::{Error, Result};

/// How the vectors of a text's tokens become one. It is written and parsed by the names that
/// sentence-transformers uses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Pooling {
    /// `cls`: that of the first token.
    Cls,
    /// `max`: the largest value in each dimension.
    Max,
    /// `mean`.
    Mean,
    /// `mean_sqrt_len_tokens`: the sum, divided by the square root of the number of tokens.
    MeanSqrtLen,
    /// `weightedmean`: a mean in which the nth token counts n times.
    WeightedMean,
    /// `lasttoken`, or `last`: that of the last token.
    LastToken,
}

/// Each with its name and its flag in older files, in the order in which flags are joined.
const MODES: [(Pooling, &str, &str); 6] = [
    (Pooling::Cls, "cls", "pooling_mode_cls_token"),
    (Pooling::Max, "max", "pooling_mode_max_tokens"),
    (Pooling::Mean, "mean", "pooling_mode_mean_tokens"),
    (Pooling::MeanSqrtLen, "mean_sqrt_len_tokens", "pooling_mode_mean_sqrt_len_tokens"),
    (Pooling::WeightedMean, "weightedmean", "pooling_mode_weightedmean_tokens"),
    (Pooling::LastToken, "lasttoken", "pooling_mode_lasttoken"),
];

impl Pooling {
    /// How much the token `at` counts, if the `pooled` ones do. Every mode but `Max` is the sum
    /// under these weights, so that one kernel serves them all.
    pub(crate) fn weight(self, at: usize, pooled: &Range<usize>) -> f64 {
        let count = pooled.len() as f64;
        match self {
            _ if !pooled.contains(&at) => 0.0,
            Self::Cls => f64::from(at == pooled.start),
            Self::Max => 1.0,
            Self::Mean => 1.0 / count,
            Self::MeanSqrtLen => 1.0 / count.sqrt(),
            Self::WeightedMean => {
                (at + 1) as f64 / (count * (pooled.start + 1 + pooled.end) as f64 / 2.0)
            }
            Self::LastToken => f64::from(at + 1 == pooled.end),
        }
    }

    /// Pools `states` `[rows, tokens, size]` by `weights` `[rows, tokens, 1]`, to `[rows, size]`.
    pub(crate) fn in_graph(
        self,
        g: &Graph,
        states: &Value,
        weights: &Value,
    ) -> graph::Result<Value> {
        let pooled = if self == Self::Max {
            let kept = g.zip(DType::F32, [states, weights], |[state, weight]| {
                weight.greater(0.0).select(state, f64::NEG_INFINITY)
            })?;
            g.max(&kept, &[1])?
        } else {
            g.sum(&g.mul(states, weights)?, &[1])?
        };
        g.squeeze(&pooled, &[1])
    }

    /// Pools one text's `states`, of `size` values for each token.
    pub(crate) fn on_host(self, states: &[f32], size: usize, pooled: &Range<usize>) -> Vec<f32> {
        let mut totals = vec![if self == Self::Max { f64::NEG_INFINITY } else { 0.0 }; size];
        for (at, state) in states.chunks(size).enumerate() {
            let weight = self.weight(at, pooled);
            if weight == 0.0 {
                continue;
            }
            for (total, &value) in totals.iter_mut().zip(state) {
                let value = f64::from(value);
                if self != Self::Max {
                    *total += weight * value;
                } else if value > *total || value.is_nan() {
                    *total = value;
                }
            }
        }
        totals.into_iter().map(|total| total as f32).collect()
    }
}

impl FromStr for Pooling {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let name = if name == "last" { "lasttoken" } else { name };
        let found = MODES.iter().find(|(_, known, _)| *known == name).map(|(mode, ..)| *mode);
        found.ok_or_else(|| {
            let names = MODES.map(|(_, name, _)| name).join(", ");
            Error::unsupported(&format!("the pooling {name:?}"), &format!("choose from {names}"))
        })
    }
}

impl fmt::Display for Pooling {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(MODES[*self as usize].1)
    }
}

/// A model's Pooling module.
#[derive(Clone, Debug)]
pub(crate) struct PoolingConfig {
    /// Their results lie side by side.
    pub modes: Vec<Pooling>,
    pub includes_prompt: bool,
}

impl PoolingConfig {
    /// A `chosen` mode replaces the model's own.
    pub fn read(config: &Config, chosen: Option<Pooling>) -> Result<Self> {
        let Some(folder) = &config.modules.pooling else {
            let is_causal = config::class_of(&config.model).ends_with("ForCausalLM")
                && config::flag_or_true(&config.model, "is_causal")?;
            let usual = if is_causal { Pooling::LastToken } else { Pooling::Mean };
            return Ok(Self { modes: vec![chosen.unwrap_or(usual)], includes_prompt: true });
        };
        let settings = config::of_module(&config.folder.join(folder))?;
        let modes = match chosen {
            Some(mode) => vec![mode],
            None => modes_in(&settings)?,
        };
        Ok(Self { modes, includes_prompt: config::flag_or_true(&settings, "include_prompt")? })
    }
}

fn modes_in(settings: &Settings) -> Result<Vec<Pooling>> {
    fn names(value: &Json) -> Option<Vec<&str>> {
        let names: Option<Vec<&str>> = one_or_many(value).iter().map(Json::as_str).collect();
        names.filter(|names| (1..=MODES.len()).contains(&names.len()))
    }
    if let Some(names) = settings.get("pooling_mode", "a name or a list of up to six", names)? {
        return names.into_iter().map(str::parse).collect();
    }
    let mut modes = Vec::new();
    for key in settings.json.as_object().into_iter().flat_map(|object| object.keys()) {
        let is_known = MODES.iter().any(|(.., flag)| flag == key);
        if !is_known && key.starts_with("pooling_mode_") && settings.flag(key)? {
            return Err(Error::unsupported(key, "choose another pooling"));
        }
    }
    for (mode, _, flag) in MODES {
        modes.extend(settings.flag(flag)?.then_some(mode));
    }
    Ok(if modes.is_empty() { vec![Pooling::Mean] } else { modes })
}
