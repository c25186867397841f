//! Many sessions on one engine, and the cache that they share.

use std::collections::HashMap;

use zelith::{Device, Precision};
use zelith_llm::{Engine, LanguageModel, LoadOptions, Session};
use zelith_rigs::{Rig, assert_refused, counter, relative_error};

use crate::reference::gpu;
use crate::tiny::Tiny;

const CONTEXT: usize = 256;

fn engine(tiny: &Tiny, device: &Device, sessions: usize, cache: usize) -> Engine {
    let options = tiny.options(Precision::F32).context(CONTEXT).sessions(sessions).cache(cache);
    Engine::load(tiny.path(), device, &options).unwrap()
}

/// The logits of each session that waits, once it has read everything.
fn finish(engine: &mut Engine) -> HashMap<Session, Vec<f32>> {
    let mut all = HashMap::new();
    while !engine.is_idle() {
        all.extend(engine.step().unwrap().iter().map(|(session, it)| (session, it.to_vec())));
    }
    all
}

fn start(engine: &mut Engine, prompt: &[u32]) -> (Session, usize) {
    let session = engine.open().unwrap();
    (session, engine.prompt(session, prompt).unwrap())
}

/// The logits after `tokens` from a model that has seen nothing else.
fn alone(tiny: &Tiny, tokens: &[u32]) -> Vec<f32> {
    let options = tiny.options(Precision::F32).context(CONTEXT);
    LanguageModel::load(tiny.path(), &Device::cpu(), &options).unwrap().feed(tokens).unwrap()
}

/// Sessions come, go and change their minds, over a cache that is far too small for them all.
fn churn(name: &str, device: &Device, steps: usize, checked: usize) {
    let (tiny, mut random) = (Tiny::new(name), fastrand::Rng::with_seed(17));
    let (mut engine, mut open) = (engine(&tiny, device, 6, 6 * 64), Vec::new());
    let mut draw = |len: usize| (0..len).map(|_| random.u32(..80)).collect::<Vec<_>>();
    let stems = [draw(200), draw(200)];
    let (mut answers, mut found, mut was_full, mut widest) = (Vec::new(), 0, false, 0);
    for _ in 0..steps {
        let mut prompt = stems[random.usize(..2)][..random.usize(1..200)].to_vec();
        prompt.extend((0..random.usize(..4)).map(|_| random.u32(..80)));
        match random.usize(..8) {
            0..3 if open.len() < 6 => {
                let (session, known) = start(&mut engine, &prompt);
                open.push(session);
                found += known;
            }
            3 if !open.is_empty() => engine.close(open.swap_remove(random.usize(..open.len()))),
            4 if !open.is_empty() => {
                _ = engine.prompt(open[random.usize(..open.len())], &prompt).unwrap()
            }
            _ => {}
        }
        let step = engine.step().unwrap();
        widest = widest.max(step.iter().count());
        was_full |= engine.cache_use().0 == engine.cache_use().1;
        for (session, logits) in step.iter() {
            answers.push((engine.history(session).to_vec(), logits.to_vec()));
            // One in eight is left idle, with its pages.
            if random.usize(..8) > 0 && engine.history(session).len() < CONTEXT {
                engine.append(session, &[random.u32(..80)]).unwrap();
            }
        }
    }
    assert!(was_full && found > 0 && widest >= 3, "{was_full}, {found}, {widest}");
    assert!(answers.len() >= checked, "{} answers", answers.len());
    for (tokens, logits) in answers.iter().step_by(answers.len() / checked) {
        let error = relative_error(logits, &alone(&tiny, tokens));
        assert!(error < 1e-4, "{error} after {} tokens of {name}", tokens.len());
    }
    open.into_iter().for_each(|session| engine.close(session));
    assert_eq!(engine.cache_use().0, 0);
}

#[test]
fn a_session_gets_what_it_gets_alone_on_the_cpu() {
    for name in ["mistral", "qwen3_5", "granite_moe"] {
        churn(name, &Device::cpu(), 80, 40);
    }
}

#[test]
fn a_session_gets_what_it_gets_alone_on_the_bridge() {
    Rig::bridge("bmg").run(|| churn("llama", &gpu(), 40, 20));
}

#[test]
fn a_full_batch_is_one_replay_and_agrees_with_transformers() {
    Rig::interpreted("bmg").run(|| {
        let tiny = Tiny::new("qwen2");
        let (mut engine, sequence) = (engine(&tiny, &gpu(), 32, 32 * 64), &tiny.run.tokens);
        let sessions: Vec<_> = (0..32).map(|_| start(&mut engine, &tiny.run.prompt).0).collect();
        assert_refused(engine.open(), &["all 32 sessions"]);
        for (index, tokens) in sequence[..3].iter().enumerate() {
            let replays = counter("zeCommandQueueExecuteCommandLists");
            let step = engine.step().unwrap();
            assert!(index == 0 || counter("zeCommandQueueExecuteCommandLists") == replays + 1);
            assert!(step.iter().map(|(session, _)| session).eq(sessions.iter().copied()));
            for (session, logits) in step.iter() {
                let best = (0..80).max_by(|&a, &b| logits[a].total_cmp(&logits[b])).unwrap();
                assert_eq!(best as u32, *tokens);
                engine.append(session, &[*tokens]).unwrap();
            }
        }
    });
}

#[test]
fn a_long_prompt_does_not_hold_up_those_that_decode() {
    let tiny = Tiny::new("llama");
    let mut engine = engine(&tiny, &Device::cpu(), 2, 2 * CONTEXT);
    let (decoding, reading) = (start(&mut engine, &[1]).0, start(&mut engine, &[2; CONTEXT]).0);
    let mut answered = || {
        let sessions: Vec<_> = engine.step().unwrap().iter().map(|(session, _)| session).collect();
        engine.append(decoding, &[3]).unwrap();
        sessions
    };
    assert_eq!([answered(), answered()], [vec![decoding], vec![decoding, reading]]);
}

#[test]
fn a_prefix_is_stored_once_and_outlives_its_sessions() {
    // The recurrent model keeps its state at the last page that ends 8 tokens before a prompt does.
    for (name, found_by_a_branch) in [("llama", 64), ("qwen3_5", 0)] {
        let (tiny, text) = (Tiny::new(name), (0..200).map(|i| i * i % 79).collect::<Vec<u32>>());
        let mut engine = engine(&tiny, &Device::cpu(), 3, 16 * 64);
        let together = [0; 3].map(|_| start(&mut engine, &text[..140]).0);
        finish(&mut engine);
        assert_eq!(engine.cache_use(), ((2 + 3) * 64, 16 * 64));
        together.into_iter().for_each(|session| engine.close(session));

        let branch = [&text[..100], &[7; 50]].concat();
        for (prompt, found) in [(&text, 128), (&branch, found_by_a_branch)] {
            let (session, known) = start(&mut engine, prompt);
            assert_eq!(known, found, "{name}");
            assert!(relative_error(&finish(&mut engine)[&session], &alone(&tiny, prompt)) < 1e-4);
        }
    }
}

#[test]
fn a_page_that_held_no_numbers_spoils_no_later_session() {
    let check = |name: &str, device: &Device, precision, limit| {
        let tiny = Tiny::new(name);
        // Token 0, which is also what pads a step, becomes NaN.
        tiny.set_first_weight("model.embed_tokens.weight", zelith::bf16::from_bits(0xffff));
        let options = tiny.options(precision).context(64).sessions(2).cache(64);
        let mut engine = Engine::load(tiny.path(), device, &options).unwrap();
        let (spoilt, _) = start(&mut engine, &[0; 60]);
        assert!(finish(&mut engine)[&spoilt].iter().all(|logit| logit.is_nan()));
        engine.close(spoilt);
        let (sound, _) = start(&mut engine, &[1, 2, 3]);
        finish(&mut engine);
        engine.append(sound, &[4]).unwrap();
        let error = relative_error(&finish(&mut engine)[&sound], &alone(&tiny, &[1, 2, 3, 4]));
        assert!(error < limit, "{error} for {name}");
    };
    for name in ["qwen3", "qwen3_5"] {
        check(name, &Device::cpu(), Precision::F32, 1e-4);
    }
    for profile in ["bmg", "acm-g10"] {
        Rig::interpreted(profile).run(|| {
            ["qwen3", "qwen3_5"].iter().for_each(|name| check(name, &gpu(), Precision::F16, 1e-2));
        });
    }
}

#[test]
fn a_session_that_is_closed_or_of_another_engine_is_refused() {
    let tiny = Tiny::new("llama");
    let [mut first, mut second] = [0; 2].map(|_| engine(&tiny, &Device::cpu(), 1, CONTEXT));
    let (closed, foreign) = (start(&mut first, &[1, 2]).0, start(&mut second, &[3]).0);
    first.close(closed);
    let (session, _) = start(&mut first, &[4]);
    for stale in [closed, foreign] {
        assert_refused(first.append(stale, &[5]), &["not open"]);
        assert!(first.history(stale).is_empty());
        first.close(stale);
    }
    assert_eq!(first.history(session), [4]);
    let too_many = Engine::load(tiny.path(), &Device::cpu(), &LoadOptions::default().sessions(33));
    assert_refused(too_many, &["1 to 32 sessions", "33"]);
}

#[test]
fn a_cache_of_8_bits_is_smaller_and_stays_close_to_transformers() {
    let check = |device: &Device, steps| {
        let tiny = Tiny::new("qwen3");
        let options = tiny.options(Precision::F16).quantize_cache(true);
        let error =
            tiny.run.error(&mut LanguageModel::load(tiny.path(), device, &options).unwrap(), steps);
        assert!((1e-3..2e-2).contains(&error), "{error}");
        // 2 layers · 2 heads · 32 values of 8.5 bits, for each token.
        assert_refused(
            LanguageModel::load(tiny.path(), device, &options.cache(1 << 24)),
            &["2.1 GiB of them"],
        );
    };
    Rig::interpreted("bmg")
        .env("ZELITH_BRIDGE_OPTIONS", "memory=0x4000000")
        .run(|| check(&gpu(), 2));
}
