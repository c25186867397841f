//! A model's files, from a folder or from a Hugging Face hub.

mod cache;
mod download;
mod variables;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_json::Value;

use crate::console;
use crate::interrupt::Interrupted;
use cache::Repository;
use variables::is_on;

/// Where a model's files come from.
pub struct ModelFiles {
    name: String,
    source: Source,
}

enum Source {
    Folder(PathBuf),
    Hub(Repository),
}

impl ModelFiles {
    /// Takes `model` as a folder if there is one of that name, else as an id such as `OWNER/NAME`.
    pub fn locate(model: &Path) -> Result<Self> {
        let name = model.display().to_string();
        ensure!(!model.is_file(), "{name} is a file: give --model the folder of the whole model");
        let source = if model.is_dir() {
            Source::Folder(model.to_owned())
        } else if name.split('/').count() <= 2 && name.split('/').all(is_plain_name) {
            Source::Hub(Repository::new(&name)?)
        } else {
            bail!("there is no folder {name}, and that is not a model id such as OWNER/NAME");
        };
        Ok(Self { name, source })
    }

    /// The path of a file of the model, downloaded if need be. `None` if it has no such file.
    pub fn find(&self, file: &str) -> Result<Option<PathBuf>> {
        ensure!(file.split('/').all(is_plain_name), "`{file}` is not a file inside {}", self.name);
        match &self.source {
            Source::Folder(folder) => Ok(Some(folder.join(file)).filter(|path| path.is_file())),
            Source::Hub(repository) => repository.fetch(file).with_context(|| {
                format!("cannot fetch {file} of {} (--model also takes a folder)", self.name)
            }),
        }
    }

    /// The path of the first of `files` that the model has.
    pub fn require(&self, files: &[&str]) -> Result<PathBuf> {
        // With no network, a later one may be cached although an earlier one cannot be asked for.
        let mut failure = None;
        for file in files {
            match self.find(file) {
                Ok(Some(path)) => return Ok(path),
                Err(error) if error.is::<Interrupted>() => return Err(error),
                other => failure = failure.or(other.err()),
            }
        }
        let absent = || anyhow!("the model {} has no {}", self.name, files.join(" or "));
        Err(failure.unwrap_or_else(absent))
    }

    /// The path of a file that the model can do without: `None` if it is absent or cannot be
    /// fetched.
    pub fn optional(&self, file: &str) -> Result<Option<PathBuf>> {
        match self.find(file) {
            Err(error) if !error.is::<Interrupted>() => {
                if !is_on("HF_HUB_OFFLINE") {
                    console::note(format_args!("going on without {file}: {}", error.root_cause()));
                }
                Ok(None)
            }
            found => found,
        }
    }

    /// An [optional](Self::optional) JSON file, or `Null`.
    pub fn optional_settings(&self, file: &str) -> Result<Value> {
        let Some(path) = self.optional(file)? else { return Ok(Value::Null) };
        let parse = || anyhow::Ok(serde_json::from_slice(&fs::read(&path)?)?);
        parse().with_context(|| format!("cannot read {}", path.display()))
    }
}

/// Whether `name` is safe as one part of both a path and an address.
fn is_plain_name(name: &str) -> bool {
    let allowed = |character: char| character.is_ascii_alphanumeric() || "._-".contains(character);
    !name.is_empty() && !name.starts_with('.') && name.chars().all(allowed)
}
