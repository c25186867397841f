//! RoPE's frequencies: how fast each pair of a head rotates with the position.

use std::f64::consts::TAU;

use serde_json::{Value, json};

use crate::{Error, Result};

const DEFAULT_THETA: f64 = 10_000.0;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Rotary {
    theta: f64,
    scaling: Scaling,
}

#[derive(Clone, Debug, PartialEq)]
enum Scaling {
    None,
    Linear {
        factor: f64,
    },
    /// Slows the pairs that made fewer than `low` rotations over the `trained` length, keeps those that
    /// made more than `high`, and blends the rest.
    Llama3 {
        factor: f64,
        low: f64,
        high: f64,
        trained: f64,
    },
}

impl Rotary {
    /// Reads `rope_parameters`, or the older `rope_scaling` and `rope_theta`, of a configuration.
    pub fn of(config: &Value) -> Result<Self> {
        let places = [&config["rope_scaling"], &config["rope_parameters"], config];
        let find = |key: &str| places.iter().map(|place| &place[key]).find(|it| !it.is_null());
        let unsupported = |what: String| {
            Error::Unsupported(format!(
                "{what} is not supported: only the default, linear and llama3 kinds of RoPE are"
            ))
        };
        let number = |key: &str| {
            let number = find(key).and_then(Value::as_f64).filter(|&number| number > 0.0);
            number.ok_or_else(|| unsupported(format!("RoPE scaling without a positive {key}")))
        };
        if find("partial_rotary_factor").is_some_and(|factor| factor.as_f64() != Some(1.0)) {
            return Err(unsupported("RoPE on part of a head".to_owned()));
        }
        let kind = find("rope_type").or_else(|| find("type"));
        let scaling = match kind.map(|kind| (kind, kind.as_str())) {
            None if !places[0].is_null() && *places[0] != json!({}) => {
                return Err(unsupported(format!("the RoPE scaling {}", places[0])));
            }
            None | Some((_, Some("default"))) => Scaling::None,
            Some((_, Some("linear"))) => Scaling::Linear { factor: number("factor")? },
            Some((_, Some("llama3"))) => Scaling::Llama3 {
                factor: number("factor")?,
                low: number("low_freq_factor")?,
                high: number("high_freq_factor")?,
                trained: number("original_max_position_embeddings")?,
            },
            Some((kind, _)) => return Err(unsupported(format!("the RoPE scaling {kind}"))),
        };
        let theta = find("rope_theta").map_or(Ok(DEFAULT_THETA), |_| number("rope_theta"))?;
        Ok(Self { theta, scaling })
    }

    /// Radians for each position, of each pair.
    pub fn frequencies(&self, head_size: usize) -> Vec<f32> {
        let plain = |pair: usize| self.theta.powf(-2.0 * pair as f64 / head_size as f64);
        let scaled = |frequency: f64| match self.scaling {
            Scaling::None => frequency,
            Scaling::Linear { factor } => frequency / factor,
            Scaling::Llama3 { factor, low, high, trained } => {
                let kept = match trained * frequency / TAU {
                    rotations if rotations <= low => 0.0,
                    rotations if rotations >= high => 1.0,
                    rotations => (rotations - low) / (high - low),
                };
                frequency * (kept + (1.0 - kept) / factor)
            }
        };
        (0..head_size / 2).map(|pair| scaled(plain(pair)) as f32).collect()
    }
}
