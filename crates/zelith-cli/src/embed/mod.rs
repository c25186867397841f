//! `zelith embed`: sentence embeddings.

mod encoder;
mod length;
mod text_file;
mod tokens;

use std::io::{self, BufWriter, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::ArgGroup;
use encoding_rs::Encoding;
use zelith::Array;

use crate::hub::ModelFiles;
use crate::options::RunOptions;
use crate::output::{Destination, Staged};
use crate::profile::Subject;
use crate::{console, in_use};
use encoder::Encoder;
use tokens::Tokenizer;

/// How much of a text the similarity table shows, in characters.
const LABEL_LENGTH: usize = 60;

#[derive(clap::Args)]
#[command(group = ArgGroup::new("texts").args(["text", "file"]).multiple(true).required(true))]
pub struct Args {
    /// The texts to embed
    text: Vec<String>,
    /// A file with one text a line, or - for standard input; blank lines are skipped
    #[arg(long, short)]
    file: Option<PathBuf>,
    /// The file's encoding, if it is not Unicode: windows-1252, shift_jis and so on
    #[arg(long, value_name = "NAME", requires = "file", value_parser = text_file::encoding_named)]
    encoding: Option<&'static Encoding>,
    /// A Hugging Face model, or a folder, with tokenizer.json and onnx/model.onnx or model.onnx
    #[arg(long, short, value_name = "ID|DIR", default_value = "Xenova/all-MiniLM-L6-v2")]
    model: PathBuf,
    /// Write the embeddings, one row a text [default: print their similarities]
    #[arg(long, short, value_name = "FILE.npy")]
    output: Option<PathBuf>,
    #[command(flatten)]
    running: RunOptions,
}

struct Text {
    /// Where it came from, for messages.
    place: String,
    content: String,
}

impl Args {
    pub fn run(self) -> Result<()> {
        match &self.file {
            Some(path) if path == "-" => in_use::reads_standard_input()?,
            Some(path) => in_use::reads(path)?,
            None => {}
        }
        let output = self.output.as_deref().map(Destination::new).transpose()?;
        let report = self.running.report_destination()?;
        let texts = self.texts()?;
        let device = self.running.device()?;

        let files = ModelFiles::locate(&self.model)?;
        let model = files.require_onnx(&["onnx/model.onnx", "model.onnx"])?;
        let tokenizer = Tokenizer::load(&files)?;
        files.tidy();
        let encoder = Encoder::load(&model, &device, &self.running.compile.options())?;
        let batches = tokenizer.batches(&texts)?;
        let cannot_run = || format!("cannot run {}", model.display());
        let largest = encoder.inputs(&batches[0]).with_context(cannot_run)?;
        let subject = Subject::Run(&encoder.executable, &largest);
        self.running.tuning.run(subject).with_context(cannot_run)?;
        let rows = encoder.embed(&batches).with_context(cannot_run)?;

        let report = self.running.review(subject, report.as_ref())?;
        let matrix = Array::from_vec(&[rows.len(), rows[0].len()], rows.concat())?;
        let saved =
            output.as_ref().map(|to| to.stage(|file| Ok(zelith_npy::write(file, &matrix)?)));
        saved.transpose()?.into_iter().chain(report).try_for_each(Staged::commit)?;
        if output.is_none() { Ok(print_similarities(&texts, &rows)?) } else { Ok(()) }
    }

    /// The arguments, then the lines of the file: at least one in all.
    fn texts(&self) -> Result<Vec<Text>> {
        let argument = |(number, content)| Text { place: format!("text {number}"), content };
        let mut texts: Vec<Text> = (1..).zip(self.text.iter().cloned()).map(argument).collect();
        if let Some(path) = &self.file {
            for (number, content) in text_file::read(path, self.encoding)? {
                texts.push(Text { place: format!("line {number} of {}", path.display()), content });
            }
        }
        Ok(texts)
    }
}

fn print_similarities(texts: &[Text], rows: &[Vec<f32>]) -> io::Result<()> {
    let mut out = BufWriter::new(console::stdout());
    let width = texts.len().to_string().len();
    write!(out, "{:width$}", "")?;
    (1..=texts.len()).try_for_each(|number| write!(out, " {number:6}"))?;
    writeln!(out)?;
    for (number, (text, row)) in (1..).zip(texts.iter().zip(rows)) {
        write!(out, "{number:width$}")?;
        for other in rows {
            write!(out, " {:6.3}", row.iter().zip(other).map(|(a, b)| a * b).sum::<f32>())?;
        }
        let label: String = text.content.chars().take(LABEL_LENGTH).collect();
        let more = if label.len() < text.content.len() { "..." } else { "" };
        writeln!(out, "  {}{more}", console::printable(&label))?;
    }
    out.flush()
}
