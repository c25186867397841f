//! `zelith info`: what is in a model's file, and whether zelith can load it.

mod gguf;
mod onnx;

use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;

use crate::console;
use crate::language_model::GgufSource;

/// A property may hold a whole vocabulary.
const SHOWN_CHARACTERS: usize = 100;

#[derive(clap::Args)]
pub struct Args {
    /// An ONNX or GGUF file, or a GGUF model on Hugging Face, as in ID:Q4_K_M
    #[arg(value_name = "MODEL")]
    model: PathBuf,
    /// Print JSON, with every text in full
    #[arg(long)]
    json: bool,
}

/// A model's description, in both forms.
struct Summary {
    /// Each heading with its lines.
    sections: Vec<(&'static str, Vec<String>)>,
    json: serde_json::Value,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let is_gguf = GgufSource::is_named_by(&self.model);
        let summary =
            if is_gguf { gguf::summary(&self.model) } else { onnx::summary(&self.model) }?;
        let mut out = console::stdout();
        if self.json {
            return Ok(writeln!(out, "{}", console::json(&summary.json, true)?)?);
        }
        for (heading, lines) in summary.sections {
            for (index, line) in lines.iter().filter(|line| !line.is_empty()).enumerate() {
                let heading = if index == 0 { heading } else { "" };
                writeln!(out, "{heading:<13}{}", console::printable(line))?;
            }
        }
        Ok(())
    }
}

fn or_nothing(unsupported: &[String]) -> Vec<String> {
    if unsupported.is_empty() { vec!["nothing".into()] } else { unsupported.to_vec() }
}

fn shortened(text: String) -> String {
    match text.char_indices().nth(SHOWN_CHARACTERS) {
        Some((end, _)) => format!("{}… ({} characters)", &text[..end], text.chars().count()),
        None => text,
    }
}
