//! Choosing a token from its scores.

use crate::{Error, Result};

/// How many of the likeliest tokens are sorted first, since the nucleus is mostly among them.
const FIRST_SORTED: usize = 64;

/// How the next token is chosen. The default is greedy: always the likeliest.
///
/// As in transformers, the temperature applies first, then top-k, then top-p.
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
    seed: Option<u64>,
}

impl Default for Sampling {
    fn default() -> Self {
        Self { temperature: 0.0, top_k: 0, top_p: 1.0, seed: None }
    }
}

impl Sampling {
    /// Divides the logits. 0 is greedy, and then nothing else matters.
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

    /// Makes the draws repeatable. By default they differ each time.
    pub fn seed(mut self, seed: impl Into<Option<u64>>) -> Self {
        self.seed = seed.into();
        self
    }
}

/// Draws tokens as a [`Sampling`] says.
///
/// ```
/// use zelith_llm::{Sampler, Sampling};
///
/// assert_eq!(Sampler::new(&Sampling::default())?.sample(&[0.5, 3.0, -1.0])?, 1);
/// # Ok::<(), zelith_llm::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Sampler {
    sampling: Sampling,
    random: fastrand::Rng,
    /// Tokens with their logits, and then with their weights.
    candidates: Vec<(u32, f32)>,
}

impl Sampler {
    /// Refuses a negative temperature, and a top-p outside 0 to 1.
    pub fn new(sampling: &Sampling) -> Result<Self> {
        let &Sampling { temperature, top_p, seed, .. } = sampling;
        if !(0.0..f32::INFINITY).contains(&temperature) {
            return Err(Error::Invalid(format!("a temperature is 0 or more, not {temperature}")));
        }
        if !(0.0..=1.0).contains(&top_p) {
            return Err(Error::Invalid(format!("top-p lies from 0 to 1, not at {top_p}")));
        }
        let random = seed.map_or_else(fastrand::Rng::new, fastrand::Rng::with_seed);
        Ok(Self { sampling: sampling.clone(), random, candidates: Vec::new() })
    }

    /// The place of the chosen logit. One of −∞ is never chosen; NaN and +∞ are errors.
    pub fn sample(&mut self, logits: &[f32]) -> Result<u32> {
        let (best, highest) = highest(logits).ok_or(Error::NotFinite)?;
        let Sampling { temperature, top_k, top_p, .. } = self.sampling;
        if temperature == 0.0 {
            return Ok(best);
        }
        let candidates = &mut self.candidates;
        candidates.clear();
        candidates.extend((0..).zip(logits.iter().copied()));
        if top_k > 0 {
            sort_front(candidates, top_k);
            candidates.truncate(top_k);
        }
        for (_, score) in candidates.iter_mut() {
            *score = ((*score - highest) / temperature).exp();
        }
        if top_p < 1.0 {
            let nucleus = nucleus(candidates, top_p);
            candidates.truncate(nucleus);
        }
        let drawn = self.random.f64() * total(candidates);
        Ok(running_sums(candidates).position(|sum| sum > drawn).map_or(best, |at| candidates[at].0))
    }
}

/// The first of the highest logits, if that is finite and none is NaN.
fn highest(logits: &[f32]) -> Option<(u32, f32)> {
    const BLOCK: usize = 64;
    let mut best = (0, f32::NEG_INFINITY);
    for (first, block) in (0..).step_by(BLOCK).zip(logits.chunks(BLOCK)) {
        // This test has no branch, so it vectorises, and few blocks fail it.
        if block.iter().fold(true, |all, &logit| all & (logit <= best.1)) {
            continue;
        }
        for (token, &logit) in (first..).zip(block) {
            if logit > best.1 {
                best = (token, logit);
            } else if logit.is_nan() {
                return None;
            }
        }
    }
    best.1.is_finite().then_some(best)
}

fn running_sums(candidates: &[(u32, f32)]) -> impl Iterator<Item = f64> {
    candidates.iter().scan(0.0, |sum, &(_, weight)| {
        *sum += f64::from(weight);
        Some(*sum)
    })
}

fn total(candidates: &[(u32, f32)]) -> f64 {
    running_sums(candidates).last().unwrap_or(0.0)
}

/// Puts the `count` highest first, in order.
fn sort_front(candidates: &mut [(u32, f32)], count: usize) {
    let order = |a: &(u32, f32), b: &(u32, f32)| b.1.total_cmp(&a.1).then(a.0.cmp(&b.0));
    let count = count.min(candidates.len());
    if count < candidates.len() {
        candidates.select_nth_unstable_by(count, order);
    }
    candidates[..count].sort_unstable_by(order);
}

/// Puts first the fewest candidates that have this share of the weight, and returns their number.
fn nucleus(candidates: &mut [(u32, f32)], share: f32) -> usize {
    let (wanted, mut sorted) = (f64::from(share) * total(candidates), 0);
    while sorted < candidates.len() {
        let more = (8 * sorted).max(FIRST_SORTED).min(candidates.len() - sorted);
        sort_front(&mut candidates[sorted..], more);
        sorted += more;
        if let Some(last) = running_sums(&candidates[..sorted]).position(|sum| sum >= wanted) {
            return last + 1;
        }
    }
    sorted
}
