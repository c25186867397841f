//! How likely the model found a token, and its alternatives.

use super::scores::{Scores, likeliest_first};
use crate::Result;
use crate::error::invalid;

/// Natural logarithms of the model's own probabilities, before any penalty or temperature.
///
/// ```
/// let found = zelith_llm::LogProbabilities::new(&[0.0, 0.0], 1, 1)?;
/// assert_eq!((found.chosen, found.top[0].0), (0.5f32.ln(), 0));
/// # Ok::<(), zelith_llm::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct LogProbabilities {
    /// That of the token which was chosen.
    pub chosen: f32,
    /// The likeliest tokens with theirs, in order.
    pub top: Vec<(u32, f32)>,
}

impl LogProbabilities {
    /// Those of `token` and of the `top` likeliest tokens.
    pub fn new(logits: &[f32], token: u32, top: usize) -> Result<Self> {
        let absent = || invalid!("there is no logit for token {token}");
        let chosen = *logits.get(token as usize).ok_or_else(absent)?;
        let scores = Scores::new(logits)?;
        let log_total = scores.weigh(f32::MIN, 1.0).total.ln() as f32;
        let normalized = |logit: f32| logit - scores.highest - log_total;
        let mut top = scores.top(top);
        top.sort_unstable_by(likeliest_first);
        top.iter_mut().for_each(|(_, logit)| *logit = normalized(*logit));
        Ok(Self { chosen: normalized(chosen), top })
    }
}
