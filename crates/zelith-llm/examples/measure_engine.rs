//! Times prompts and greedy decoding: zelith's side of `benchmarks/engine.py`.
//!
//! It takes a [`Request`] in JSON as its argument, and prints a line of JSON for each measurement.

use std::error::Error;
use std::path::PathBuf;
use std::time::Instant;

use rayon::prelude::*;
use serde::Deserialize;
use serde_json::json;
use zelith::Device;
use zelith_llm::{Engine, LanguageModel, LoadOptions, Sampler, Sampling, Session};
use zelith_rigs::{ModelShape, median_seconds};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Request {
    model: PathBuf,
    /// First writes the model, with random weights in the shape of this name.
    random: Option<String>,
    /// Cuts that shape short.
    layers: Option<usize>,
    /// As `--device`.
    device: Option<String>,
    /// The tokens of a session, and of the whole cache.
    context: usize,
    quantize_cache: bool,
    /// The lengths of the prompts to time.
    prompts: Vec<usize>,
    /// The sequences and the position of each batch to time.
    decodes: Vec<[usize; 2]>,
    steps: usize,
    /// The position at which to time each node of a step.
    profile: Option<usize>,
}

/// Different tokens each time, so that none is found in the cache.
fn random_tokens(vocabulary: usize, len: usize) -> Vec<u32> {
    (0..len).map(|_| fastrand::u32(..vocabulary as u32)).collect()
}

/// Sessions that have each read a prompt of `len` tokens.
fn prefill(engine: &mut Engine, count: usize, len: usize) -> Result<Vec<Session>> {
    let sessions = (0..count).map(|_| engine.open()).collect::<zelith_llm::Result<Vec<_>>>()?;
    for &session in &sessions {
        engine.prompt(session, &random_tokens(engine.config().vocabulary_size(), len))?;
    }
    while !engine.is_idle() {
        engine.step()?;
    }
    Ok(sessions)
}

/// The median seconds of `work`, less its first run, which builds kernels.
fn warm_seconds(runs: usize, mut work: impl FnMut() -> Result<()>) -> Result<f64> {
    work()?;
    median_seconds(runs.max(1), work)
}

fn measure(request: &Request, engine: &mut Engine) -> Result<()> {
    for &len in &request.prompts {
        let seconds = warm_seconds(3, || {
            prefill(engine, 1, len)?.into_iter().for_each(|session| engine.close(session));
            Ok(())
        })?;
        println!(
            "{}",
            json!({ "prompt": len, "milliseconds": seconds * 1e3, "tokens_per_second": len as f64 / seconds })
        );
    }
    for &[count, position] in &request.decodes {
        let sessions = prefill(engine, count, position)?;
        sessions.iter().try_for_each(|&session| engine.append(session, &[0]))?;
        let mut sampling = 0.0;
        let seconds = warm_seconds(request.steps, || {
            let (step, start) = (engine.step()?, Instant::now());
            // As in the server, sessions are sampled side by side.
            let rows = Vec::from_iter(step.iter());
            let draw = |(_, logits)| Sampler::new(&Sampling::default())?.sample(logits);
            let tokens: zelith_llm::Result<Vec<u32>> = rows.par_iter().copied().map(draw).collect();
            for ((session, _), token) in step.iter().zip(tokens?) {
                engine.append(session, &[token])?;
            }
            sampling = start.elapsed().as_secs_f64();
            Ok(())
        })?;
        sessions.into_iter().for_each(|session| engine.close(session));
        let line = json!({
            "sequences": count, "position": position, "milliseconds": seconds * 1e3,
            "sampling_ms": sampling * 1e3, "tokens_per_second": count as f64 / seconds,
        });
        println!("{line}");
    }
    println!("{}", json!({ "report": engine.report() }));
    Ok(())
}

fn main() -> Result<()> {
    let request: Request = serde_json::from_str(&std::env::args().nth(1).ok_or("no request")?)?;
    if let Some(name) = &request.random {
        let shape = ModelShape::named(name).ok_or("the shapes are 3B, 30B-A3B and tiny")?;
        let layers = request.layers.unwrap_or(shape.layers);
        ModelShape { layers, ..shape }.write_q4_k_m(&request.model)?;
    }
    let device = Device::open(request.device.as_deref().unwrap_or("gpu").parse()?)?;
    let options = LoadOptions::default().context(request.context).cache(request.context);
    let options = options.quantize_cache(request.quantize_cache);
    if !(request.prompts.is_empty() && request.decodes.is_empty()) {
        let sessions = request.decodes.iter().map(|[count, _]| *count).max().unwrap_or(1);
        let mut engine =
            Engine::load(&request.model, &device, &options.clone().sessions(sessions))?;
        measure(&request, &mut engine)?;
    }
    if let Some(position) = request.profile {
        let mut model = LanguageModel::load(&request.model, &device, &options)?;
        model.feed(&random_tokens(model.config().vocabulary_size(), position))?;
        println!("{}", json!({ "profile": model.profile()? }));
    }
    Ok(())
}
