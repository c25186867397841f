//! The draw. Top-k, top-p and min-p each keep the tokens above some floor, so nothing is sorted.

use super::Sampling;
use super::penalties::History;
use super::scores::Scores;
use crate::Result;

/// Draws the tokens of one answer as a [`Sampling`] says.
///
/// ```
/// use zelith_llm::{Sampler, Sampling};
///
/// assert_eq!(Sampler::new(&Sampling::default())?.sample(&[0.5, 3.0, -1.0])?, 1);
/// # Ok::<(), zelith_llm::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Sampler {
    pub(crate) sampling: Sampling,
    random: fastrand::Rng,
    history: History,
    /// The logits with their penalties, if there are any.
    adjusted: Vec<f32>,
}

impl Sampler {
    /// Refuses a setting that is out of its range, such as a negative temperature.
    pub fn new(sampling: &Sampling) -> Result<Self> {
        sampling.check()?;
        Ok(Self {
            sampling: sampling.clone(),
            random: sampling.seed.map_or_else(fastrand::Rng::new, fastrand::Rng::with_seed),
            history: History::default(),
            adjusted: Vec::new(),
        })
    }

    /// Starts an answer to `prompt`, which the repeat penalty covers. The tokens that were drawn
    /// before are forgotten.
    pub fn start(&mut self, prompt: &[u32]) {
        self.history = History::of_prompt(prompt, &self.sampling);
    }

    /// The place of the chosen logit. One of −∞ is never chosen; NaN and +∞ are errors.
    pub fn sample(&mut self, logits: &[f32]) -> Result<u32> {
        self.choose(logits, None)
    }

    /// As [`sample`](Self::sample), among the tokens whose bits are set in `allowed`. If the
    /// settings rule out all of those, the mask wins.
    #[doc(hidden)]
    pub fn sample_among(&mut self, logits: &[f32], allowed: &[u32]) -> Result<u32> {
        self.choose(logits, Some(allowed))
    }

    fn choose(&mut self, logits: &[f32], allowed: Option<&[u32]>) -> Result<u32> {
        let mut scores = logits;
        if allowed.is_some() || self.sampling.adjusts_logits() {
            self.adjust(logits, allowed);
            scores = &self.adjusted;
        }
        let token = draw(&Scores::new(scores)?, &self.sampling, &mut self.random);
        self.history.push(token, &self.sampling);
        Ok(token)
    }

    fn adjust(&mut self, logits: &[f32], allowed: Option<&[u32]>) {
        logits.clone_into(&mut self.adjusted);
        self.history.adjust(&mut self.adjusted, &self.sampling);
        let Some(allowed) = allowed else { return };
        mask(&mut self.adjusted, allowed);
        if self.adjusted.iter().all(|&logit| logit == f32::NEG_INFINITY) {
            self.adjusted.copy_from_slice(logits);
            mask(&mut self.adjusted, allowed);
        }
    }
}

fn mask(logits: &mut [f32], allowed: &[u32]) {
    for (index, logits) in logits.chunks_mut(32).enumerate() {
        match allowed.get(index).copied().unwrap_or(0) {
            0 => logits.fill(f32::NEG_INFINITY),
            u32::MAX => {}
            word => {
                for (bit, logit) in logits.iter_mut().enumerate() {
                    *logit = if word >> bit & 1 == 1 { *logit } else { f32::NEG_INFINITY };
                }
            }
        }
    }
}

fn draw(scores: &Scores<'_>, sampling: &Sampling, random: &mut fastrand::Rng) -> u32 {
    let &Sampling { temperature, top_k, top_p, min_p, .. } = sampling;
    if temperature == 0.0 || top_k == 1 || top_p == 0.0 {
        return scores.best();
    }
    let of_top_k = scores.top(top_k).iter().map(|it| it.1).reduce(f32::min).unwrap_or(f32::MIN);
    let floor = of_top_k.max(scores.highest + temperature * min_p.ln());
    let mut weights = scores.weigh(floor, temperature);
    if top_p == 1.0 {
        return scores.draw(&weights, random.f64()).0;
    }
    // Top-p comes before min-p, so it is a share of all that top-k left.
    let total = match floor > of_top_k {
        true => scores.weigh(of_top_k, temperature).total,
        false => weights.total,
    };
    // A token is in the nucleus if the likelier ones do not fill it. If they do, the next draw is
    // among them, which halves the weight on average.
    loop {
        let (token, logit) = scores.draw(&weights, random.f64());
        weights = scores.weigh(logit.next_up(), temperature);
        if weights.total < f64::from(top_p) * total {
            return token;
        }
    }
}
