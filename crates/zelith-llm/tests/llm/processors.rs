//! Penalties, bans and filters against transformers (`processors.py`), and against their definitions.

use serde::Deserialize;
use serde_json::Value;
use zelith_llm::{Config, LogProbabilities, Sampler, Sampling, StopStrings};
use zelith_rigs::assert_refused;

use crate::reference::read;
use crate::sampling::assert_follow;
use crate::tiny::Tiny;

#[derive(Deserialize)]
struct Reference {
    logits: Vec<f32>,
    prompt: Vec<u32>,
    greedy: Vec<(Value, Vec<u32>)>,
    sampled: Vec<(Value, Vec<f64>)>,
}

fn sampler_of(tiny: &Tiny, settings: &Value) -> Sampler {
    tiny.write("generation_config.json", settings);
    Sampler::new(&Config::read(tiny.path()).unwrap().sampling().seed(1)).unwrap()
}

#[test]
fn a_generation_config_gives_the_tokens_of_transformers() {
    let (Reference { logits, prompt, greedy, .. }, tiny) = (read("processors"), Tiny::new("qwen3"));
    for (settings, want) in greedy {
        let mut sampler = sampler_of(&tiny, &settings);
        sampler.start(&prompt);
        let got: Vec<_> = want.iter().map(|_| sampler.sample(&logits).unwrap()).collect();
        assert_eq!(got, want, "{settings}");
    }
}

#[test]
fn a_generation_config_gives_the_probabilities_of_transformers() {
    const DRAWS: usize = 4000;
    let (Reference { logits, prompt, sampled, .. }, tiny) =
        (read("processors"), Tiny::new("qwen3"));
    for (settings, probabilities) in sampled {
        let mut sampler = sampler_of(&tiny, &settings);
        let draw = |_| {
            sampler.start(&prompt);
            sampler.sample(&logits).unwrap()
        };
        assert_follow(&Vec::from_iter((0..DRAWS).map(draw)), &probabilities, &settings);
    }
}

#[test]
fn openais_penalties_count_the_answer_and_not_the_prompt() {
    let run = |sampling: Sampling| -> Vec<u32> {
        let mut sampler = Sampler::new(&sampling).unwrap();
        sampler.start(&[0, 0]);
        (0..6).map(|_| sampler.sample(&[3.0, 2.25, 0.5]).unwrap()).collect()
    };
    assert_eq!(run(Sampling::default().presence_penalty(1.0)), [0, 1, 0, 0, 0, 0]);
    assert_eq!(run(Sampling::default().frequency_penalty(1.0)), [0, 1, 0, 1, 0, 2]);
    assert_eq!(run(Sampling::default().logit_bias(2, 2.75).logit_bias(99, 9.0)), [2; 6]);
    for (sampling, name) in [
        (Sampling::default().min_p(2.0), "min-p"),
        (Sampling::default().repeat_penalty(0.0), "repeat penalty"),
        (Sampling::default().presence_penalty(f32::NAN), "presence"),
        (Sampling::default().logit_bias(7, f32::INFINITY), "token 7"),
        (Sampling::default().stop(""), "stop string"),
    ] {
        assert_refused(Sampler::new(&sampling), &[name]);
    }
}

#[test]
fn a_mask_limits_the_choice_and_outranks_a_ban() {
    let logits: Vec<f32> = (0..70).map(|token| token as f32).collect();
    let mut sampler = Sampler::new(&Sampling::default().logit_bias(34, f32::NEG_INFINITY)).unwrap();
    assert_eq!(sampler.sample_among(&logits, &[u32::MAX, 0b110]).unwrap(), 33);
    assert_eq!(sampler.sample_among(&logits, &[0, 0b100]).unwrap(), 34);
}

#[test]
fn log_probabilities_are_those_of_a_softmax_in_f64() {
    let mut random = fastrand::Rng::with_seed(1);
    let logits: Vec<f32> = (0..5003).map(|_| 40.0 * random.f32() - 25.0).collect();
    let log_total = logits.iter().map(|&logit| f64::from(logit).exp()).sum::<f64>().ln();
    let mut order: Vec<u32> = (0..5003).collect();
    order.sort_by(|&a, &b| logits[b as usize].total_cmp(&logits[a as usize]));
    for count in [0, 20, 200] {
        let found = LogProbabilities::new(&logits, 5002, count).unwrap();
        assert_eq!(found.top.iter().map(|it| it.0).collect::<Vec<_>>(), order[..count]);
        for (token, got) in found.top.into_iter().chain([(5002, found.chosen)]) {
            let want = f64::from(logits[token as usize]) - log_total;
            assert!((f64::from(got) - want).abs() < 1e-5, "{got} for {want}");
        }
    }
}

#[test]
fn a_text_ends_before_its_first_stop_string_however_it_is_cut() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..2000 {
        let mut word = |lengths| -> String {
            (0..random.usize(lengths)).map(|_| ['a', 'b', 'é'][random.usize(..3)]).collect()
        };
        let (stops, pieces) = ([word(2..5), word(3..6)], [(); 5].map(|()| word(0..4)));
        let text = pieces.concat();
        let want = (0..=text.len()).filter_map(|end| text.get(..end)).find_map(|start| {
            stops.iter().filter_map(|stop| start.strip_suffix(stop)).min_by_key(|it| it.len())
        });
        let mut stop = StopStrings::new(&Sampling::default().stop(&stops[0]).stop(&stops[1]));
        let got = pieces.iter().map(|piece| stop.push(piece)).collect::<String>() + &stop.finish();
        assert_eq!((&*got, stop.is_found()), (want.unwrap_or(&text), want.is_some()), "{stops:?}");
    }
}
