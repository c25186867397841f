//! A model's files, from a folder or from a Hugging Face hub.

mod cache;
mod checksum;
mod client;
mod download;
mod http;
mod listing;
mod preview;
mod repository;
mod retry;
mod variables;

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use zelith_files::Settings;

use crate::{console, in_use};
use repository::{Lookup, Repository};

/// Where a model's files come from. No output may replace one that is asked for.
pub struct ModelFiles {
    name: String,
    source: Source,
}

enum Source {
    Folder(PathBuf),
    Hub(Box<Repository>),
}

impl ModelFiles {
    /// Takes `model` as a folder if there is one of that name, else as an id such as `OWNER/NAME`.
    pub fn locate(model: &Path) -> Result<Self> {
        let name = model.display().to_string();
        ensure!(!model.is_file(), "{name} is a file: give --model the folder of the whole model");
        let source = if model.is_dir() {
            Source::Folder(model.to_owned())
        } else if name.split('/').count() <= 2 && name.split('/').all(is_plain_name) {
            Source::Hub(Repository::new(&name)?.into())
        } else {
            bail!("there is no folder {name}, and that is not a model id such as OWNER/NAME");
        };
        Ok(Self { name, source })
    }

    /// The path of a file of the model, downloaded if need be. `None` if it has no such file.
    pub fn find(&self, file: &str) -> Result<Option<PathBuf>> {
        match self.look_up(file)? {
            Lookup::Found(path) => Ok(Some(path)),
            Lookup::Absent => Ok(None),
            Lookup::Unknown(why) => Err(anyhow!(why).context(self.cannot_fetch(file))),
        }
    }

    /// The path of the first of `files` that the model has, or that is cached.
    pub fn require(&self, files: &[&str]) -> Result<PathBuf> {
        let cached = match &self.source {
            Source::Hub(repository) => files.iter().find(|file| repository.is_cached(file)),
            Source::Folder(_) => None,
        };
        let mut failure = None;
        for file in cached.into_iter().chain(files) {
            match self.look_up(file)? {
                Lookup::Found(path) => return Ok(path),
                Lookup::Absent => {}
                Lookup::Unknown(why) => {
                    failure.get_or_insert_with(|| anyhow!(why).context(self.cannot_fetch(file)));
                }
            }
        }
        let absent = || anyhow!("the model {} has no {}", self.name, files.join(" or "));
        Err(failure.unwrap_or_else(absent))
    }

    /// As [`require`](Self::require), for an ONNX model with the files of weights that it names.
    pub fn require_onnx(&self, files: &[&str]) -> Result<PathBuf> {
        let path = self.require(files)?;
        let file = files.iter().find(|file| path.ends_with(file)).context("it has no name")?;
        let folder = file.rsplit_once('/').map_or("", |(folder, _)| folder);
        for location in zelith::onnx::external_files(&path)? {
            let parts = folder.split('/').chain(location.split(std::path::is_separator));
            let parts: Vec<_> = parts.filter(|part| !["", "."].contains(part)).collect();
            self.require(&[&parts.join("/")])?;
        }
        Ok(path)
    }

    /// The path of a file that not every model has. A hub that fails is an error, because the file
    /// may change the result. Only where there is no hub to tell does the command go on without it.
    pub fn optional(&self, file: &str) -> Result<Option<PathBuf>> {
        match self.look_up(file)? {
            Lookup::Found(path) => Ok(Some(path)),
            Lookup::Absent => Ok(None),
            Lookup::Unknown(why) => {
                console::warning(format_args!("going on without {file}: {why}"));
                Ok(None)
            }
        }
    }

    /// An [optional](Self::optional) JSON file. An absent one states nothing.
    pub fn optional_settings(&self, file: &str) -> Result<Settings> {
        let Some(path) = self.optional(file)? else { return Ok(Settings::default()) };
        Ok(Settings::read(&path)?.unwrap_or_default())
    }

    /// Fetches the safetensors whose index lies in `folder` under `prefix`. A shard that the model
    /// lacks is left for loading to refuse.
    pub fn find_shards(&self, folder: &Path, prefix: &str) -> Result<()> {
        for shard in zelith_files::weight_files(folder.join(prefix))? {
            self.find(&format!("{prefix}{shard}"))?;
        }
        Ok(())
    }

    /// The folder or id, as it was given.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The sorted names of the files that need no download.
    pub fn at_hand(&self) -> Vec<String> {
        match &self.source {
            Source::Folder(folder) => listing::names_under(folder),
            Source::Hub(repository) => repository.cached_names(),
        }
    }

    /// The sorted names of all files. Where there is no hub to tell, they are those of the cached ones.
    pub fn list(&self) -> Result<Vec<String>> {
        match &self.source {
            Source::Folder(folder) => Ok(listing::names_under(folder)),
            Source::Hub(repository) => {
                repository.list().with_context(|| format!("cannot list the files of {}", self.name))
            }
        }
    }

    /// Gives `read` a file and its length, without downloading more of it than `read` takes.
    pub fn read_start<T>(&self, file: &str, read: impl Fn(&mut dyn Read, u64) -> T) -> Result<T> {
        self.check_name(file)?;
        if let Source::Hub(repository) = &self.source
            && !repository.is_cached(file)
        {
            return repository.read_start(file, read);
        }
        let mut file = File::open(self.require(&[file])?)?;
        let len = file.metadata()?.len();
        Ok(read(&mut file, len))
    }

    /// Once all files are there, removes what is left of earlier downloads.
    pub fn tidy(&self) {
        if let Source::Hub(repository) = &self.source {
            repository.cache.remove_leftovers();
        }
    }

    fn look_up(&self, file: &str) -> Result<Lookup> {
        self.check_name(file)?;
        match &self.source {
            Source::Folder(folder) => {
                let path = folder.join(file);
                in_use::reads(&path)?;
                Ok(if path.is_file() { Lookup::Found(path) } else { Lookup::Absent })
            }
            Source::Hub(repository) => {
                let lookup = repository.fetch(file).with_context(|| self.cannot_fetch(file))?;
                if let Some(path) = repository.place_of(file) {
                    in_use::reads(&path)?;
                }
                Ok(lookup)
            }
        }
    }

    fn check_name(&self, file: &str) -> Result<()> {
        ensure!(file.split('/').all(is_file_name), "`{file}` is not a file inside {}", self.name);
        Ok(())
    }

    fn cannot_fetch(&self, file: &str) -> String {
        format!("cannot fetch {file} of {} (--model also takes a folder)", self.name)
    }
}

/// Whether `name` leads to something inside a folder, and nowhere else.
///
/// It is stricter than `leads_downward`, because a hub's name is also part of an address and of a
/// path that is written: it cannot be empty or `.`, nor on Windows hold a backslash or name a stream.
fn is_file_name(name: &str) -> bool {
    Path::new(name).file_name() == Some(name.as_ref()) && !(cfg!(windows) && name.contains(':'))
}

/// Whether `name` is safe as one part of both a path and an address.
fn is_plain_name(name: &str) -> bool {
    let allowed = |character: char| character.is_ascii_alphanumeric() || "._-".contains(character);
    !name.is_empty() && !name.starts_with('.') && name.chars().all(allowed)
}
