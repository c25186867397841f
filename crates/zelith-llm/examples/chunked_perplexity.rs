//! Prints a text's tokens, and then its perplexity on the CPU as `llama-perplexity` defines it:
//! `cargo run --example chunked_perplexity -- MODEL TEXT_FILE [CHUNKS]`.
//!
//! Each chunk of 512 tokens is read afresh, and only its second half is scored. The chunks, at most
//! 32, run side by side as the sessions of one engine.

use std::collections::HashMap;

use zelith::Device;
use zelith_llm::{Engine, LoadOptions, LogProbabilities, Tokenizer};

const CHUNK: usize = 512;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [path, text, chunks @ ..] = &arguments[..] else {
        return Err("name a model, a text file and any number of chunks".into());
    };
    let tokenizer = Tokenizer::load(path)?;
    let mut tokens = tokenizer.encode(&std::fs::read_to_string(text)?)?;
    println!("{tokens:?}");
    let Some(chunks) = chunks.first() else { return Ok(()) };

    let options = LoadOptions::default().context(CHUNK).sessions(chunks.parse()?);
    let mut engine = Engine::load(path, &Device::cpu(), &options)?;
    let (start, mut texts, mut surprises) = (tokenizer.encode("")?, HashMap::new(), Vec::new());
    for chunk in tokens.as_chunks_mut::<CHUNK>().0.iter_mut().take(chunks.parse()?) {
        chunk[..start.len()].copy_from_slice(&start);
        let session = engine.open()?;
        engine.prompt(session, &chunk[..=CHUNK / 2])?;
        texts.insert(session, &*chunk);
    }
    while !engine.is_idle() {
        for (session, logits) in engine.step()?.iter() {
            let position = engine.history(session).len();
            let token = texts[&session][position];
            surprises.push(-f64::from(LogProbabilities::new(logits, token, 0)?.chosen));
            if position + 1 < CHUNK {
                engine.append(session, &[token])?;
            }
        }
    }
    if surprises.is_empty() {
        return Err(format!("there is no whole chunk of {CHUNK} tokens to score").into());
    }
    println!("{:.4}", (surprises.iter().sum::<f64>() / surprises.len() as f64).exp());
    Ok(())
}
