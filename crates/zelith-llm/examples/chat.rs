//! A conversation, one line of standard input a turn: `cargo run --example chat -- FOLDER`.

use std::io::{self, Write};

use zelith::Device;
use zelith_llm::{LanguageModel, LoadOptions, Message, Tokenizer};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let folder = std::env::args().nth(1).ok_or("name the folder of a model")?;
    let tokenizer = Tokenizer::load(&folder)?;
    let mut model = LanguageModel::load(&folder, &Device::auto(), &LoadOptions::default())?;
    let (sampling, mut messages) = (model.config().sampling(), Vec::new());
    for line in io::stdin().lines() {
        messages.push(Message::user(line?));
        // The earlier turns are still in the cache, so only the new one is read.
        let tokens = model.generate(&tokenizer.encode_chat(&messages)?, &sampling)?;
        let mut answer = String::new();
        for piece in tokenizer.stream(tokens.limit(500))? {
            let piece = piece?;
            print!("{piece}");
            io::stdout().flush()?;
            answer += &piece;
        }
        println!();
        messages.push(Message::assistant(answer));
    }
    Ok(())
}
