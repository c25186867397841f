//! Prints a text's tokens, and then its perplexity on the CPU as `llama-perplexity` defines it:
//! `cargo run --example chunked_perplexity -- MODEL TEXT_FILE [CHUNKS]`.
//!
//! Each chunk of 512 tokens is read afresh, and only its second half is scored.

use zelith::Device;
use zelith_llm::{LanguageModel, LoadOptions, Tokenizer};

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

    let mut model =
        LanguageModel::load(path, &Device::cpu(), &LoadOptions::default().context(CHUNK))?;
    let (start, mut surprises) = (tokenizer.encode("")?, Vec::new());
    for chunk in tokens.as_chunks_mut::<CHUNK>().0.iter_mut().take(chunks.parse()?) {
        chunk[..start.len()].copy_from_slice(&start);
        model.truncate(0);
        model.feed(&chunk[..CHUNK / 2])?;
        for pair in chunk[CHUNK / 2..].windows(2) {
            let logits = model.feed(&pair[..1])?;
            let next = logits[pair[1] as usize];
            surprises.push(logits.iter().map(|it| f64::from(it - next).exp()).sum::<f64>().ln());
        }
    }
    if surprises.is_empty() {
        return Err(format!("there is no whole chunk of {CHUNK} tokens to score").into());
    }
    println!("{:.4}", (surprises.iter().sum::<f64>() / surprises.len() as f64).exp());
    Ok(())
}
