//! The texts that `embed` and `rerank` are given.

use std::path::PathBuf;

use anyhow::Result;
use clap::ArgGroup;
use encoding_rs::Encoding;

use super::text_file;
use crate::{console, in_use};

/// How much of a text a table shows, in characters.
const LABEL_LENGTH: usize = 60;

#[derive(clap::Args)]
#[command(group = ArgGroup::new("texts").args(["text", "file"]).multiple(true).required(true))]
pub struct TextOptions {
    /// The texts
    text: Vec<String>,
    /// A file with one text a line, or - for standard input; blank lines are skipped
    #[arg(long, short)]
    file: Option<PathBuf>,
    /// The file's encoding, if it is not Unicode: windows-1252, shift_jis and so on
    #[arg(long, value_name = "NAME", requires = "file", value_parser = text_file::encoding_named)]
    encoding: Option<&'static Encoding>,
}

pub struct Text {
    /// Where it came from, for messages.
    pub place: String,
    pub content: String,
}

impl TextOptions {
    /// Keeps any output from replacing the file.
    pub fn claim(&self) -> Result<()> {
        match &self.file {
            Some(path) if path == "-" => in_use::reads_standard_input(),
            Some(path) => in_use::reads(path),
            None => Ok(()),
        }
    }

    /// The arguments, then the lines of the file: at least one in all.
    pub fn read(&self) -> Result<Vec<Text>> {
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

impl Text {
    /// Its start, for a table.
    pub fn label(&self) -> String {
        let start: String = self.content.chars().take(LABEL_LENGTH).collect();
        let more = if start.len() < self.content.len() { "..." } else { "" };
        console::printable(&start) + more
    }
}

impl AsRef<str> for Text {
    fn as_ref(&self) -> &str {
        &self.content
    }
}
