//! Times greedy decoding in f16 on a GPU: zelith's side of `benchmarks/decode.py`.
//!
//! It takes a [`Request`] in JSON as its argument, and prints the answer in JSON.

use std::error::Error;
use std::path::PathBuf;
use std::time::Instant;

use serde::Deserialize;
use serde_json::json;
use zelith::{Device, Precision};
use zelith_llm::{LanguageModel, LoadOptions, Quantization, Sampler, Sampling};
use zelith_rigs::median;

#[derive(Deserialize)]
struct Request {
    folder: PathBuf,
    quantize: Option<String>,
    context: usize,
    prompt: Vec<u32>,
    steps: usize,
    tune: bool,
    /// The file that gets the logits after the prompt, as raw `f32`.
    logits: PathBuf,
}

fn main() -> Result<(), Box<dyn Error>> {
    let request: Request = serde_json::from_str(&std::env::args().nth(1).ok_or("no request")?)?;
    let quantization = request.quantize.as_deref().map(str::parse::<Quantization>).transpose()?;
    let options = LoadOptions::default().precision(Precision::F16).context(request.context);
    let device = Device::gpu(0)?;
    let mut model = LanguageModel::load(&request.folder, &device, &options.quantize(quantization))?;
    let tuning = if request.tune { model.tune(|_, _| {})? } else { Vec::new() };

    // The last token goes alone, so that the logits check the decode step too.
    let (last, head) = request.prompt.split_last().ok_or("the prompt is empty")?;
    // Other tokens build the kernels, since the same would be found in the cache.
    model.feed(&vec![0; head.len()])?;
    model.truncate(0);
    let start = Instant::now();
    model.feed(head)?;
    let prefill_ms = start.elapsed().as_secs_f64() * 1e3;
    let mut logits = model.feed(&[*last])?;
    let bytes: Vec<u8> = logits.iter().flat_map(|logit| logit.to_ne_bytes()).collect();
    std::fs::write(&request.logits, bytes)?;

    let (mut sampler, mut times) = (Sampler::new(&Sampling::default())?, Vec::new());
    for _ in 0..request.steps {
        let start = Instant::now();
        logits = model.feed(&[sampler.sample(&logits)?])?;
        times.push(start.elapsed().as_secs_f64() * 1e3);
    }
    let answer = json!({
        "milliseconds": (request.steps > 0).then(|| median(times)),
        "prefill_ms": prefill_ms,
        "peak_resident_kib": peak_resident_kib(),
        "report": model.report(),
        "profile": model.profile()?,
        "tuning": tuning,
    });
    println!("{answer}");
    Ok(())
}

fn peak_resident_kib() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    status.split_once("VmHWM:")?.1.split_whitespace().next()?.parse().ok()
}
