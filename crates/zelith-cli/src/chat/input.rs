//! What the user types, with line editing and history.

use std::io::{self, ErrorKind, IsTerminal};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rustyline::error::ReadlineError;
use rustyline::{Config, DefaultEditor};

use crate::{console, in_use};

const HELP: &str = "End a line with \\ to go on in the next. Ctrl-C stops an answer.
/clear forgets the conversation, and /exit or Ctrl-D ends it.";
const HISTORY_ENTRIES: usize = 1000;

pub enum Entry {
    Message(String),
    Clear,
}

pub struct Input {
    editor: DefaultEditor,
    history: Option<PathBuf>,
    is_terminal: bool,
}

impl Input {
    pub fn new(history: Option<&Path>) -> Result<Self> {
        let config = Config::builder().max_history_size(HISTORY_ENTRIES)?.build();
        let mut editor = DefaultEditor::with_config(config)?;
        if let Some(path) = history {
            let mut load = || {
                in_use::writes(path)?;
                match editor.load_history(path) {
                    Err(ReadlineError::Io(error)) if error.kind() == ErrorKind::NotFound => {
                        Ok(crate::output::check_folder_of(path)?)
                    }
                    loaded => anyhow::Ok(loaded?),
                }
            };
            load().with_context(|| format!("cannot keep the history in {}", path.display()))?;
        }
        Ok(Self {
            editor,
            history: history.map(Path::to_owned),
            is_terminal: io::stdin().is_terminal(),
        })
    }

    pub fn greet(&self) {
        if self.is_terminal {
            console::line(HELP);
        }
    }

    /// `None` ends the chat.
    pub fn read(&mut self) -> Result<Option<Entry>> {
        loop {
            let text = match self.lines() {
                Err(ReadlineError::Eof) => return Ok(None),
                Err(ReadlineError::Interrupted) => {
                    console::note("/exit or Ctrl-D ends the chat");
                    continue;
                }
                Err(ReadlineError::Io(error)) if error.kind() == ErrorKind::InvalidData => {
                    console::warning("that line is not UTF-8, and is left out");
                    continue;
                }
                other => other?,
            };
            match text.trim() {
                "" => {}
                "/exit" | "/quit" | "/bye" => return Ok(None),
                "/clear" => return Ok(Some(Entry::Clear)),
                "/help" | "/?" => console::line(HELP),
                _ => {
                    self.remember(&text);
                    return Ok(Some(Entry::Message(text)));
                }
            }
        }
    }

    /// One line, and those that a backslash joins to it.
    fn lines(&mut self) -> rustyline::Result<String> {
        let [first, further] = if self.is_terminal { ["> ", ". "] } else { ["", ""] };
        let line = self.editor.readline(first)?;
        let mut text = line.trim_start_matches('\u{feff}').to_owned();
        while text.ends_with('\\') {
            text.pop();
            match self.editor.readline(further) {
                Err(ReadlineError::Eof) => break,
                line => text.extend(["\n", &line?]),
            }
        }
        Ok(text)
    }

    /// The file is written at once, since a signal may end the chat. Losing it does not.
    fn remember(&mut self, text: &str) {
        let mut kept = self.editor.add_history_entry(text).map(drop);
        if let Some(path) = &self.history {
            kept = kept.and_then(|()| self.editor.append_history(path));
        }
        if let Err(error) = kept {
            console::warning(format_args!("cannot keep the history: {error}"));
            self.history = None;
        }
    }
}
