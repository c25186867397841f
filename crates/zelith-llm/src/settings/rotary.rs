//! RoPE's frequencies: how fast each pair of a head rotates with the position.

use std::f64::consts::TAU;

use serde_json::{Map, Value, json};

use super::Fields;
use crate::{Error, Result};

const DEFAULT_THETA: f64 = 10_000.0;
const TRAINED: &str = "original_max_position_embeddings";
/// The names that transformers has for the parameters that a GGUF file has under `rope.`.
const GGUF_NAMES: [(&str, &str); 7] = [
    ("rope_theta", "freq_base"),
    ("rope_type", "scaling.type"),
    ("factor", "scaling.factor"),
    (TRAINED, "scaling.original_context_length"),
    ("beta_fast", "scaling.yarn_beta_fast"),
    ("beta_slow", "scaling.yarn_beta_slow"),
    ("truncate", "scaling.yarn_truncate"),
];

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Rotary {
    /// Radians for each position, of each pair, before any divisors.
    pub frequencies: Vec<f32>,
    /// What the cosines and sines are multiplied by.
    pub magnitude: f64,
    divisors: Option<Divisors>,
    /// LongRoPE's divisors for a context of more than so many tokens.
    long: Option<(usize, Divisors)>,
}

/// What each frequency is divided by.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Divisors {
    Listed(Vec<f32>),
    /// A tensor of the GGUF file.
    Tensor(&'static str),
}

/// The parameters as transformers names them, in objects of which the first to have one counts.
pub(crate) struct Parameters(pub Vec<Value>);

impl Rotary {
    /// The one RoPE of a model, or that of its layers that see all tokens.
    pub fn read(fields: &Fields, head_size: usize, max_context: usize) -> Result<Self> {
        let json = &fields.settings.json;
        if fields.is_gguf() {
            return Self::of_gguf(fields, head_size, max_context);
        }
        let (old, new) = (&json["rope_scaling"], &json["rope_parameters"]);
        let is_named = |it: &Value| !(it["rope_type"].is_null() && it["type"].is_null());
        if !(old.is_null() || *old == json!({}) || is_named(old)) {
            return Err(unsupported(format!("the RoPE scaling {old}")));
        }
        // Phi-3 states its trained length outside the scaling, and that overrules.
        let trained = json!({ TRAINED: json[TRAINED] });
        let places = [&trained, old, &new["full_attention"], new, json].map(Value::clone);
        Parameters(places.into()).rotary(head_size, max_context)
    }

    fn of_gguf(fields: &Fields, head_size: usize, max_context: usize) -> Result<Self> {
        let stated = |name: &str| &fields.settings.json[format!("rope.{name}")];
        let named = GGUF_NAMES.map(|(name, gguf)| (name.to_owned(), stated(gguf).clone()));
        let mut named = Map::from_iter(named);
        // Old files have only the factor, perhaps under another name. 0 means none.
        let factor = stated("scaling.factor").as_f64().or(stated("scale_linear").as_f64());
        named["factor"] = factor.filter(|&factor| factor != 0.0).into();
        match (named["rope_type"].as_str(), named["factor"].is_null()) {
            (None, false) => named["rope_type"] = "linear".into(),
            (Some("linear" | "yarn"), true) => named["rope_type"] = Value::Null,
            _ => {}
        }
        // The lists of LongRoPE are tensors, and its magnitude is stated.
        if matches!(named["rope_type"].as_str(), Some("none" | "longrope")) {
            named["rope_type"] = Value::Null;
        }
        let rotated = fields.settings.size("rope.dimension_count", head_size, Some(head_size))?;
        let parameters = Parameters(vec![named.into()]);
        let mut rotary = parameters.rotary(rotated, max_context)?;
        rotary.magnitude *= stated("scaling.attn_factor").as_f64().unwrap_or(1.0);
        let tensor = |name| fields.inventory.get(name).map(|_| Divisors::Tensor(name));
        rotary.divisors = tensor("rope_freqs.weight").or(tensor("rope_factors_short.weight"));
        if let Some(long) = tensor("rope_factors_long.weight") {
            rotary.long = Some((parameters.number(TRAINED)? as usize, long));
        }
        Ok(rotary)
    }

    pub fn pairs(&self) -> usize {
        self.frequencies.len()
    }

    /// As in llama.cpp, the size of the context chooses between LongRoPE's two lists. transformers
    /// changes over as a text grows, and must then read all of it again.
    pub fn divisors(&self, context: usize) -> Option<&Divisors> {
        match &self.long {
            Some((trained, long)) if context > *trained => Some(long),
            _ => self.divisors.as_ref(),
        }
    }

    pub fn check_covers(&self, head_size: usize) -> Result<()> {
        match 2 * self.pairs() == head_size {
            true => Ok(()),
            false => Err(Error::Unsupported(
                "RoPE on part of a head is not supported for this architecture".to_owned(),
            )),
        }
    }
}

fn unsupported(what: String) -> Error {
    let kinds = "the kinds of RoPE are default, linear, llama3, yarn, longrope and proportional";
    Error::unsupported(&what, kinds)
}

impl Parameters {
    pub fn rotary(&self, head_size: usize, max_context: usize) -> Result<Rotary> {
        let kind = self.find("rope_type").or_else(|| self.find("type"));
        let fraction = self.number_or("partial_rotary_factor", 1.0)?.min(1.0);
        let turning = (head_size as f64 * fraction) as usize / 2;
        // The proportional kind spaces its frequencies as if all pairs turned.
        let pairs = if kind == Some(&json!("proportional")) { head_size / 2 } else { turning };
        if pairs == 0 {
            return Err(unsupported("RoPE on none of a head".to_owned()));
        }
        let theta = self.number_or("rope_theta", DEFAULT_THETA)?;
        let plain = (0..pairs).map(|pair| theta.powf(-(pair as f64) / pairs as f64));
        let mut rotary = Rotary { frequencies: vec![], magnitude: 1.0, divisors: None, long: None };
        // How much of its speed each pair keeps. The rest is divided by the factor.
        let (factor, kept) = match kind.map(|kind| (kind, kind.as_str())) {
            None | Some((_, Some("default"))) => (1.0, vec![1.0; pairs]),
            Some((_, Some("linear"))) => (self.number("factor")?, vec![0.0; pairs]),
            Some((_, Some("proportional"))) => (self.number_or("factor", 1.0)?, vec![0.0; pairs]),
            Some((_, Some("llama3"))) => (self.number("factor")?, self.llama3(plain.clone())?),
            Some((_, Some("yarn"))) if self.find("long_factor").is_none() => {
                let trained = self.number_or(TRAINED, max_context as f64)?;
                let factor = self.number_or("factor", max_context as f64 / trained)?;
                rotary.magnitude = self.yarn_magnitude(factor)?;
                (factor, self.yarn(pairs, theta, trained)?)
            }
            // The first Phi-3 models gave it the other two names.
            Some((_, Some("longrope" | "su" | "yarn"))) => {
                self.longrope(&mut rotary, pairs, max_context)?;
                (1.0, vec![1.0; pairs])
            }
            Some((kind, _)) => return Err(unsupported(format!("the RoPE scaling {kind}"))),
        };
        let scaled = plain.zip(kept).map(|(plain, kept)| plain * (kept + (1.0 - kept) / factor));
        rotary.frequencies = scaled.take(turning).map(|frequency| frequency as f32).collect();
        rotary.frequencies.resize(pairs, 0.0);
        Ok(rotary)
    }

    /// Slows the pairs that made fewer than `low` rotations over the trained length, keeps those
    /// that made more than `high`, and blends the rest.
    fn llama3(&self, frequencies: impl Iterator<Item = f64>) -> Result<Vec<f64>> {
        let (low, high) = (self.number("low_freq_factor")?, self.number("high_freq_factor")?);
        let trained = self.number(TRAINED)?;
        let kept = |frequency: f64| match trained * frequency / TAU {
            rotations if rotations <= low => 0.0,
            rotations if rotations >= high => 1.0,
            rotations => (rotations - low) / (high - low),
        };
        Ok(frequencies.map(kept).collect())
    }

    /// As [`Self::llama3`], but the blend is linear in the number of the pair.
    fn yarn(&self, pairs: usize, theta: f64, trained: f64) -> Result<Vec<f64>> {
        let pair_making = |turns: f64| pairs as f64 * (trained / (turns * TAU)).ln() / theta.ln();
        let mut first = pair_making(self.number_or("beta_fast", 32.0)?);
        let mut last = pair_making(self.number_or("beta_slow", 1.0)?);
        if self.find("truncate") != Some(&Value::Bool(false)) {
            (first, last) = (first.floor(), last.ceil());
        }
        let (first, last) = (first.max(0.0), last.min(2.0 * pairs as f64 - 1.0));
        let width = if first == last { 1e-3 } else { last - first };
        Ok((0..pairs).map(|pair| 1.0 - ((pair as f64 - first) / width).clamp(0.0, 1.0)).collect())
    }

    fn yarn_magnitude(&self, factor: f64) -> Result<f64> {
        let magnitude = |weight: f64| 0.1 * weight * factor.max(1.0).ln() + 1.0;
        let weight = |key| self.find(key).and_then(Value::as_f64).filter(|&weight| weight != 0.0);
        let usual = match (weight("mscale"), weight("mscale_all_dim")) {
            (Some(own), Some(all)) => magnitude(own) / magnitude(all),
            _ => magnitude(1.0),
        };
        self.number_or("attention_factor", usual)
    }

    fn longrope(&self, rotary: &mut Rotary, pairs: usize, max_context: usize) -> Result<()> {
        let list = |key: &str| {
            let values = self.find(key).and_then(Value::as_array).into_iter().flatten();
            let values = values.map(|it| it.as_f64().filter(|&it| it > 0.0).map(|it| it as f32));
            match values.collect::<Option<Vec<f32>>>() {
                Some(divisors) if divisors.len() == pairs => Ok(Divisors::Listed(divisors)),
                _ => {
                    Err(unsupported(format!("longrope without {pairs} positive numbers in {key}")))
                }
            }
        };
        let (short, long, trained) =
            (list("short_factor")?, list("long_factor")?, self.number(TRAINED)?);
        let factor = self.number_or("factor", max_context as f64 / trained)?;
        let usual = (1.0 + factor.max(1.0).ln() / trained.ln()).sqrt();
        rotary.magnitude = self.number_or("attention_factor", usual)?;
        (rotary.divisors, rotary.long) = (Some(short), Some((trained as usize, long)));
        Ok(())
    }

    fn find(&self, key: &str) -> Option<&Value> {
        self.0.iter().map(|place| &place[key]).find(|value| !value.is_null())
    }

    fn number(&self, key: &str) -> Result<f64> {
        let number = self.find(key).and_then(Value::as_f64).filter(|&number| number > 0.0);
        number.ok_or_else(|| unsupported(format!("RoPE without a positive {key}")))
    }

    fn number_or(&self, key: &str, default: f64) -> Result<f64> {
        self.find(key).map_or(Ok(default), |_| self.number(key))
    }
}
