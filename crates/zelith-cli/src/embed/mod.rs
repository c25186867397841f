//! `zelith embed`: sentence embeddings.

pub mod fetch;
pub mod rerank;
mod running;
mod text_file;
mod texts;

use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::Serialize;
use zelith::Array;
use zelith_embed::{Embedder, Pooling};

use crate::console;
use crate::output::{Destination, Staged};
use running::EncoderOptions;
use texts::{Text, TextOptions};

const DEFAULT_MODEL: &str = "Xenova/all-MiniLM-L6-v2";

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    texts: TextOptions,
    /// A Hugging Face model, or a folder, with tokenizer.json and an ONNX file or safetensors
    #[arg(long, short, value_name = "ID|DIR", default_value = DEFAULT_MODEL)]
    model: PathBuf,
    /// Write the embeddings, one row a text [default: print their similarities]
    #[arg(long, short, value_name = "FILE.npy")]
    output: Option<PathBuf>,
    /// Print the embeddings as JSON
    #[arg(long)]
    json: bool,
    /// cls, max, mean, mean_sqrt_len_tokens, weightedmean or lasttoken [default: the model's own, or mean]
    #[arg(long, value_name = "MODE")]
    pooling: Option<Pooling>,
    /// The name of one of the model's prompts, or else the text to put before each text [default: the model's default prompt]
    #[arg(long, value_name = "NAME|TEXT")]
    prompt: Option<String>,
    /// Scale the embeddings to unit length only if the model itself does
    #[arg(long)]
    no_normalize: bool,
    #[command(flatten)]
    encoder: EncoderOptions,
}

#[derive(Serialize)]
struct Embedded<'a> {
    index: usize,
    text: &'a str,
    tokens: usize,
    cut: bool,
    embedding: Vec<f32>,
}

impl Args {
    pub fn run(self) -> Result<()> {
        self.texts.claim()?;
        let output = self.output.as_deref().map(Destination::new).transpose()?;
        let report = self.encoder.running.report_destination()?;
        let texts = self.texts.read()?;
        let device = self.encoder.running.device()?;

        let (folder, options) = self.encoder.fetch(&self.model)?;
        let options = options.pooling(self.pooling).normalize(!self.no_normalize);
        let cannot_run = || format!("cannot run {}", self.model.display());
        let model = Embedder::load(folder, &device, &options).with_context(cannot_run)?;
        note_assumed_pooling(&model, &self.model);
        let job = model.job(self.prompt_of(&model), &texts);
        let embed = self.encoder.run(job, &texts, report.as_ref(), |job, progress| {
            let results = job.run(progress)?.into_iter().zip(job.lengths()).enumerate();
            let rows = results.map(|(index, (embedding, (tokens, cut)))| Embedded {
                index,
                text: &texts[index].content,
                tokens,
                cut: cut.is_some(),
                embedding,
            });
            Ok(rows.collect::<Vec<_>>())
        });
        let (rows, report) = embed.with_context(cannot_run)?;

        let saved = output.as_ref().map(|to| {
            let values = rows.iter().flat_map(|row| &row.embedding).copied().collect();
            let matrix = Array::from_vec(&[rows.len(), rows[0].embedding.len()], values)?;
            to.stage(|file| Ok(zelith_npy::write(file, &matrix)?))
        });
        saved.transpose()?.into_iter().chain(report).try_for_each(Staged::commit)?;
        if self.json {
            print_json("embeddings", &rows)?;
        } else if output.is_none() {
            print_similarities(&texts, &rows)?;
        }
        Ok(())
    }

    fn prompt_of<'a>(&'a self, model: &'a Embedder) -> Option<&'a str> {
        let (given, prompts) = (self.prompt.as_deref()?, model.prompts());
        if let Some(named) = prompts.get(given) {
            return Some(named);
        }
        // A prompt's text ends in a space or a colon, so one word was most likely meant as a name.
        if given.ends_with(|last: char| last.is_alphanumeric()) && !given.contains(' ') {
            let names: Vec<&str> = prompts.keys().map(String::as_str).collect();
            let names = if names.is_empty() { "none".to_owned() } else { names.join(", ") };
            console::warning(format_args!(
                "the model has no prompt named {given} (it has {names}), so that word itself goes \
                 before each text"
            ));
        }
        Some(given)
    }
}

/// The default model states no pooling either, but is known to take the mean.
pub fn note_assumed_pooling(model: &Embedder, name: &Path) {
    if let Some(pooling) = model.assumed_pooling().filter(|_| name != Path::new(DEFAULT_MODEL)) {
        console::note(format_args!(
            "{} has no modules.json, so its pooling is taken to be {pooling}: check the model's card",
            name.display()
        ));
    }
}

/// One object, with the `rows` under `key`.
fn print_json(key: &str, rows: &[impl Serialize]) -> io::Result<()> {
    let mut out = BufWriter::new(console::stdout());
    write!(out, "{{\"{key}\":[")?;
    for (index, row) in rows.iter().enumerate() {
        write!(out, "{}{}", if index == 0 { "" } else { "," }, console::json(row, false)?)?;
    }
    writeln!(out, "]}}")?;
    out.flush()
}

fn print_similarities(texts: &[Text], rows: &[Embedded<'_>]) -> io::Result<()> {
    let dot = |a: &Embedded<'_>, b: &Embedded<'_>| -> f64 {
        a.embedding.iter().zip(&b.embedding).map(|(&a, &b)| f64::from(a) * f64::from(b)).sum()
    };
    let lengths: Vec<f64> = rows.iter().map(|row| dot(row, row).sqrt()).collect();
    let mut out = BufWriter::new(console::stdout());
    let width = texts.len().to_string().len();
    write!(out, "{:width$}", "")?;
    (1..=texts.len()).try_for_each(|number| write!(out, " {number:6}"))?;
    writeln!(out)?;
    for (text, row) in texts.iter().zip(rows) {
        write!(out, "{:width$}", row.index + 1)?;
        for other in rows {
            let scale = (lengths[row.index] * lengths[other.index]).max(f64::MIN_POSITIVE);
            write!(out, " {:6.3}", dot(row, other) / scale)?;
        }
        writeln!(out, "  {}", text.label())?;
    }
    out.flush()
}
