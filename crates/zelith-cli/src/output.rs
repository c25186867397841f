//! Files that appear whole or not at all.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use serde::Serialize;
use tempfile::NamedTempFile;

use crate::in_use::{self, folder_of, resolve};

pub const TEMPORARY_PREFIX: &str = ".zelith-";

/// A place that a file will be written to.
pub struct Destination {
    path: PathBuf,
    /// The file that `path` leads to, or `None` for a pipe or device, which must not be replaced.
    file: Option<PathBuf>,
}

/// A file that is written, but not yet in its place. Dropping it deletes it.
#[must_use]
pub struct Staged<'a> {
    destination: &'a Destination,
    contents: NamedTempFile,
}

impl Destination {
    /// Checks, before any work is spent, that `path` can be written and is not [in use](in_use).
    pub fn new(path: &Path) -> Result<Self> {
        let check = || {
            let file = match fs::metadata(path) {
                Ok(found) if found.is_dir() => bail!("it is a folder; name a file"),
                Ok(found) if !found.is_file() => return Ok(None),
                _ => resolve(path)?,
            };
            in_use::writes(path)?;
            check_folder_of(&file)?;
            Ok(Some(file))
        };
        Ok(Self { path: path.to_owned(), file: check().with_context(|| cannot_write(path))? })
    }

    /// Writes the contents to a temporary file.
    pub fn stage(
        &self,
        write: impl FnOnce(&mut BufWriter<&File>) -> Result<()>,
    ) -> Result<Staged<'_>> {
        let stage = || {
            let contents = match &self.file {
                Some(file) => temporary_beside(file)?,
                None => NamedTempFile::new()?,
            };
            let mut writer = BufWriter::new(contents.as_file());
            write(&mut writer)?;
            writer.into_inner().map_err(io::IntoInnerError::into_error)?.sync_data()?;
            anyhow::Ok(Staged { destination: self, contents })
        };
        stage().with_context(|| cannot_write(&self.path))
    }

    /// Stages `value` as indented JSON.
    pub fn stage_json(&self, value: &impl Serialize) -> Result<Staged<'_>> {
        self.stage(|file| Ok(writeln!(file, "{}", serde_json::to_string_pretty(value)?)?))
    }
}

impl Staged<'_> {
    /// Puts the file in its place.
    pub fn commit(self) -> Result<()> {
        let Destination { path, file } = self.destination;
        let commit = || match file {
            Some(file) => self.contents.persist(file).map(drop).map_err(io::Error::from),
            None => io::copy(&mut self.contents.reopen()?, &mut File::create(path)?).map(drop),
        };
        commit().with_context(|| cannot_write(path))
    }
}

/// A temporary file that can be renamed to `file`, with the permissions that `file` has or would get.
pub fn temporary_beside(file: &Path) -> io::Result<NamedTempFile> {
    let create = |path: &Path| File::create_new(path);
    let temporary =
        tempfile::Builder::new().prefix(TEMPORARY_PREFIX).make_in(folder_of(file), create)?;
    if let Ok(existing) = fs::metadata(file) {
        temporary.as_file().set_permissions(existing.permissions())?;
    }
    Ok(temporary)
}

/// Fails unless a file can be made where `file` is to be.
pub fn check_folder_of(file: &Path) -> io::Result<()> {
    tempfile::tempfile_in(folder_of(file)).map(drop)
}

pub fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}
