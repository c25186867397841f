//! Draws against the probabilities that transformers' logits processors give.

use std::fmt::Debug;

use serde::Deserialize;
use serde_json::json;
use zelith_llm::{Config, Sampler, Sampling};
use zelith_rigs::assert_refused;

use crate::reference::read;
use crate::tiny::Tiny;

#[derive(Deserialize)]
struct Reference {
    logits: Vec<f32>,
    cases: Vec<Case>,
}

#[derive(Deserialize)]
struct Case {
    temperature: f32,
    top_k: usize,
    top_p: f32,
    probabilities: Vec<f64>,
}

fn draws(sampling: &Sampling, logits: &[f32], count: usize) -> Vec<u32> {
    let mut sampler = Sampler::new(sampling).unwrap();
    (0..count).map(|_| sampler.sample(logits).unwrap()).collect()
}

/// Each token must have been `drawn` about as often as its probability says.
#[track_caller]
pub fn assert_follow(drawn: &[u32], probabilities: &[f64], settings: &dyn Debug) {
    let mut counts = vec![0.0; probabilities.len()];
    drawn.iter().for_each(|&token| counts[token as usize] += 1.0);
    for (token, (count, probability)) in counts.into_iter().zip(probabilities).enumerate() {
        // Four standard deviations, which is none where a token is ruled out or certain.
        let expected = probability * drawn.len() as f64;
        let allowed = 4.0 * (expected * (1.0 - probability)).sqrt();
        assert!((count - expected).abs() <= allowed, "{count} of {token} by {settings:?}");
    }
}

#[test]
fn draws_follow_the_probabilities_of_transformers() {
    const DRAWS: usize = 6000;
    let Reference { logits, cases } = read("sampling");
    for Case { temperature, top_k, top_p, probabilities } in cases {
        let sampling =
            Sampling::default().temperature(temperature).top_k(top_k).top_p(top_p).seed(1);
        assert_follow(&draws(&sampling, &logits, DRAWS), &probabilities, &sampling);
    }
}

#[test]
fn a_seed_repeats_the_draws_and_nothing_else_does() {
    let run =
        |seed: Option<u64>| draws(&Sampling::default().temperature(1.0).seed(seed), &[0.0; 99], 20);
    assert_eq!(run(Some(7)), run(Some(7)));
    assert_ne!(run(Some(7)), run(Some(8)));
    assert_ne!(run(None), run(None));
}

#[test]
fn extreme_logits_and_settings_are_served_or_refused() {
    let warm = Sampling::default().temperature(1.0).seed(1);
    assert_eq!(draws(&Sampling::default(), &[1.0, 3.0, 3.0], 1), [1]);
    assert_eq!(draws(&warm, &[f32::NEG_INFINITY, -3e38, f32::NEG_INFINITY], 50), [1; 50]);
    assert_eq!(draws(&warm.clone().temperature(1e-44), &[1.0, 3e38, 2.0], 50), [1; 50]);
    assert_eq!(draws(&warm.clone().top_p(0.0).top_k(9), &[1.0, 1.1, 1.0], 50), [1; 50]);
    for logits in [&[][..], &[1.0, f32::NAN], &[f32::INFINITY], &[f32::NEG_INFINITY]] {
        assert_refused(Sampler::new(&warm).unwrap().sample(logits), &["infinite"]);
    }
    assert_refused(Sampler::new(&warm.clone().temperature(f32::NAN)), &["temperature"]);
    assert_refused(Sampler::new(&warm.top_p(1.5)), &["top-p", "1.5"]);
}

#[test]
fn a_model_recommends_its_sampling_only_if_it_samples() {
    let tiny = Tiny::new("qwen3");
    let recommended = |samples: bool| {
        let settings =
            json!({"do_sample": samples, "temperature": 0.6, "top_k": 20, "top_p": 0.95});
        tiny.write("generation_config.json", &settings);
        Config::read(tiny.path()).unwrap().sampling()
    };
    assert_eq!(recommended(true), Sampling::default().temperature(0.6).top_k(20).top_p(0.95));
    assert_eq!(recommended(false), Sampling::default());
}
