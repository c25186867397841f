//! `zelith rerank`: texts in the order of how well they answer a query.

use std::io::{self, BufWriter, Write};
use std::num::NonZero;
use std::path::PathBuf;

use anyhow::{Context, Result};
use serde::Serialize;
use zelith_embed::{Reranker, Score};

use super::print_json;
use super::running::EncoderOptions;
use super::texts::{Text, TextOptions};
use crate::console;
use crate::output::Staged;

#[derive(clap::Args)]
// By itself, clap would put the texts before the query.
#[command(override_usage = "zelith rerank [OPTIONS] <QUERY> <TEXT...|--file <FILE>>")]
pub struct Args {
    /// What the texts should answer
    query: String,
    #[command(flatten)]
    texts: TextOptions,
    /// A cross-encoder on Hugging Face, or its folder
    #[arg(
        long,
        short,
        value_name = "ID|DIR",
        default_value = "cross-encoder/ms-marco-MiniLM-L6-v2"
    )]
    model: PathBuf,
    /// Print only the best so many
    #[arg(long, value_name = "N")]
    top: Option<NonZero<usize>>,
    /// Print the ranking as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    encoder: EncoderOptions,
}

#[derive(Serialize)]
struct Ranked<'a> {
    index: usize,
    text: &'a str,
    tokens: usize,
    cut: bool,
    score: f32,
}

impl Args {
    pub fn run(self) -> Result<()> {
        self.texts.claim()?;
        let report = self.encoder.running.report_destination()?;
        let texts = self.texts.read()?;
        let device = self.encoder.running.device()?;

        let (folder, options) = self.encoder.fetch(&self.model)?;
        let cannot_run = || format!("cannot run {}", self.model.display());
        let model = Reranker::load(folder, &device, &options).with_context(cannot_run)?;
        let job = model.job(&self.query, &texts);
        let score = self
            .encoder
            .run(job, &texts, report.as_ref(), |job, progress| Reranker::scores(job, progress));
        let (scores, report) = score.with_context(cannot_run)?;
        report.into_iter().try_for_each(Staged::commit)?;

        let ranked = |(index, Score { score, tokens, cut, .. }): (usize, Score)| Ranked {
            index,
            text: &texts[index].content,
            tokens,
            cut: cut.is_some(),
            score,
        };
        let mut ranking: Vec<_> = scores.into_iter().enumerate().map(ranked).collect();
        ranking.sort_by(|a, b| b.score.total_cmp(&a.score));
        ranking.truncate(self.top.map_or(usize::MAX, NonZero::get));
        Ok(if self.json { print_json("results", &ranking) } else { print_table(&texts, &ranking) }?)
    }
}

/// Each text's score, its number and its start.
fn print_table(texts: &[Text], ranking: &[Ranked<'_>]) -> io::Result<()> {
    let mut out = BufWriter::new(console::stdout());
    let width = texts.len().to_string().len();
    for &Ranked { index, score, .. } in ranking {
        writeln!(out, "{score:8.4}  {:width$}  {}", index + 1, texts[index].label())?;
    }
    out.flush()
}
