//! The file that `--record` writes: a header line, then one snapshot to a line, all JSON.
//!
//! A line stands alone and is written at once, so a file that is cut off loses only its last.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use zelith_telemetry::Snapshot;

use crate::in_use;

const FORMAT: &str = "zelith-recording";
const VERSION: u64 = 1;
const MAX_LINE_BYTES: u64 = 16 << 20;

pub struct Recorder {
    file: File,
    path: PathBuf,
}

impl Recorder {
    pub fn create(path: &Path) -> Result<Self> {
        in_use::writes(path).with_context(|| format!("cannot record to {}", path.display()))?;
        let file = File::create_new(path).with_context(|| {
            format!("cannot record to {} (it must be a new file)", path.display())
        })?;
        let mut recorder = Self { file, path: path.to_owned() };
        recorder.append(&json!({ "format": FORMAT, "version": VERSION }))?;
        Ok(recorder)
    }

    pub fn append(&mut self, line: &impl serde::Serialize) -> Result<()> {
        let line = crate::console::json(line, false)? + "\n";
        self.file
            .write_all(line.as_bytes())
            .with_context(|| format!("cannot write to {}", self.path.display()))
    }
}

pub struct Replay {
    reader: BufReader<File>,
    path: PathBuf,
    /// Lines so far that were cut off, damaged or too long.
    pub skipped: usize,
}

impl Replay {
    pub fn open(path: &Path) -> Result<Self> {
        let name = path.display();
        let file = File::open(path).with_context(|| format!("cannot open {name}"))?;
        let mut replay = Self { reader: BufReader::new(file), path: path.to_owned(), skipped: 0 };
        let header: Value = serde_json::from_slice(&replay.line()?).unwrap_or_default();
        ensure!(
            header["format"] == FORMAT,
            "{name} is not a recording: make one with `zelith top --record`"
        );
        let version = &header["version"];
        ensure!(
            *version == VERSION,
            "{name} is a recording of version {version}, and this zelith reads {VERSION}: upgrade it"
        );
        Ok(replay)
    }

    fn line(&mut self) -> Result<Vec<u8>> {
        let mut line = Vec::new();
        let read = self.reader.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut line);
        read.map(|_| line).with_context(|| format!("cannot read {}", self.path.display()))
    }

    pub fn next(&mut self) -> Result<Option<Snapshot>> {
        loop {
            let line = self.line()?;
            if line.is_empty() {
                return Ok(None);
            }
            match serde_json::from_slice(&line) {
                Ok(snapshot) => return Ok(Some(snapshot)),
                Err(_) => self.skipped += 1,
            }
        }
    }
}
