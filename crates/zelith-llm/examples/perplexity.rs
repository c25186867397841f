//! How well a model predicts the start of a text, on the CPU:
//! `cargo run --example perplexity -- FOLDER TEXT_FILE f32|f16|bf16 [int8|int4]`.

use zelith::{Device, Precision};
use zelith_llm::{LanguageModel, LoadOptions, LogProbabilities, Quantization, Tokenizer};

const PREDICTED: usize = 1024;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [folder, text, precision, rest @ ..] = &arguments[..] else {
        return Err("name a model's folder, a text file, a precision and any quantization".into());
    };
    let quantization: Option<Quantization> = rest.first().map(|name| name.parse()).transpose()?;
    let options = LoadOptions::default().precision(precision.parse::<Precision>()?);
    let mut model = LanguageModel::load(folder, &Device::cpu(), &options.quantize(quantization))?;
    let mut tokens = Tokenizer::load(folder)?.encode(&std::fs::read_to_string(text)?)?;
    tokens.truncate(PREDICTED + 1);

    let mut surprise = 0.0;
    for pair in tokens.windows(2) {
        let logits = model.feed(&pair[..1])?;
        surprise -= f64::from(LogProbabilities::new(&logits, pair[1], 0)?.chosen);
    }
    println!("{:.4}", (surprise / model.history().len() as f64).exp());
    Ok(())
}
