//! Times the greedy tokens of an ONNX decoder on the CPU, for `benchmarks/cpu.py`.
//!
//! Usage: `time_decoder MODEL OUTPUT COUNT PROMPT...`, where the prompt is token ids. It saves the
//! first `COUNT` tokens as a line of text. Then it makes one token for each line of standard input,
//! and answers with the milliseconds that it took. After `COUNT`, it goes back to the prompt's end.

use std::error::Error;
use std::time::Instant;

use zelith::{Array, Decoder, Device, Model, Options};

/// Gives the decoder these tokens, and returns the likeliest next one.
pub fn next_token(decoder: &mut Decoder, tokens: &[i64]) -> zelith::Result<i64> {
    let (past, total) = (decoder.tokens(), decoder.tokens() + tokens.len());
    let row = |values: Vec<i64>| Array::from_vec(&[1, values.len()], values);
    let mut inputs = vec![
        ("input_ids", row(tokens.to_vec())?),
        ("attention_mask", row(vec![1; total])?),
        ("position_ids", row((past as i64..total as i64).collect())?),
    ];
    inputs.retain(|(name, _)| decoder.executable().inputs().iter().any(|it| it.name == *name));
    let logits = decoder.run(&inputs)?["logits"].to_vec::<f32>()?;
    let last = &logits[logits.len() - logits.len() / tokens.len()..];
    Ok((0..last.len()).max_by(|&a, &b| last[a].total_cmp(&last[b])).unwrap_or(0) as i64)
}

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [model, output, count, prompt @ ..] = &arguments[..] else {
        return Err("usage: time_decoder MODEL OUTPUT COUNT PROMPT...".into());
    };
    let count: usize = count.parse()?;
    let prompt = prompt.iter().map(|id| id.parse()).collect::<Result<Vec<i64>, _>>()?;
    if prompt.is_empty() || count < 2 {
        return Err("give a prompt, and a count of 2 or more".into());
    }
    let executable = Device::cpu().compile(Model::load(model)?, &Options::default())?;
    let mut decoder = Decoder::new(executable)?;

    let mut tokens = vec![next_token(&mut decoder, &prompt)?];
    while tokens.len() < count {
        tokens.push(next_token(&mut decoder, &tokens[tokens.len() - 1..])?);
    }
    if let Some(reason) = decoder.why_not_replayed() {
        eprintln!("each token takes a plan of its own: {reason}");
    }
    std::fs::write(output, Vec::from_iter(tokens.iter().map(i64::to_string)).join(" "))?;

    for (request, place) in std::io::stdin().lines().zip((0..count - 1).cycle()) {
        request?;
        decoder.truncate(prompt.len() + place);
        let start = Instant::now();
        next_token(&mut decoder, &[tokens[place]])?;
        println!("{}", start.elapsed().as_secs_f64() * 1e3);
    }
    Ok(())
}
