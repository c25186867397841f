//! The files beside a model that hold its weights.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};

use zelith_cpu::Bytes;
use zelith_error::leads_downward;

use super::proto;
use super::storage::{Access, read_range};
use crate::error::{Result, invalid, refuse, require};

fn unreadable(path: &Path) -> impl Fn(io::Error) -> zelith_graph::Error {
    move |cause| invalid!("cannot read {}: {cause}", path.display())
}

fn outside(location: &str) -> String {
    format!("its data {location:?} is not a file inside the model's folder")
}

/// Refuses a location whose very name leads out of the model's folder.
pub fn require_downward(location: &str) -> Result {
    require!(leads_downward(location), "{}", outside(location));
    Ok(())
}

/// The files of weights that belong to one model.
pub struct ExternalFiles<'a> {
    model: Option<&'a Path>,
    access: Access,
    mapped: HashMap<PathBuf, Bytes>,
    /// Tensors that are tied point at the same bytes, which are read once.
    copied: HashMap<(PathBuf, Range<usize>), Bytes>,
}

impl<'a> ExternalFiles<'a> {
    pub fn beside(model: Option<&'a Path>, access: Access) -> Self {
        Self { model, access, mapped: HashMap::new(), copied: HashMap::new() }
    }

    /// The `needed` bytes that a tensor's entries point at.
    pub fn read(&mut self, entries: &[proto::Entry], needed: usize) -> Result<Bytes> {
        let entry = |key| entries.iter().find(|entry| entry.key == key).map(|entry| &entry.value);
        let number = |key, default| match entry(key) {
            Some(text) => text.parse().map_err(|_| invalid!("its {key} {text:?} is not a size")),
            None => Ok(default),
        };
        let location =
            entry("location").ok_or_else(|| invalid!("it names no file for its data"))?;
        let (offset, length): (usize, usize) = (number("offset", 0)?, number("length", needed)?);
        let path = self.resolve(location)?;
        let size = path.metadata().map_err(unreadable(&path))?.len();
        let Some(end) = offset.checked_add(length).filter(|&end| end as u64 <= size) else {
            refuse!(
                "it needs {length} bytes from offset {offset} of {location:?}, which has only \
                 {size}; is that file truncated?"
            );
        };
        self.part(&path, offset..end).map_err(|cause| match cause.kind() {
            io::ErrorKind::OutOfMemory => zelith_cpu::Error::OutOfMemory { bytes: length }.into(),
            _ => unreadable(&path)(cause),
        })
    }

    /// No file stays open, since some models have one for each tensor.
    fn part(&mut self, path: &Path, range: Range<usize>) -> io::Result<Bytes> {
        if let Some(whole) = self.mapped.get(path) {
            return Ok(whole.slice(range));
        }
        let key = (path.to_owned(), range.clone());
        if let Some(bytes) = self.copied.get(&key) {
            return Ok(bytes.clone());
        }
        let file = File::open(path)?;
        if let Some(whole) = self.access.mapped(&file)? {
            return Ok(self.mapped.entry(key.0).or_insert(whole).slice(range));
        }
        Ok(self.copied.entry(key).or_insert(read_range(&file, range)?).clone())
    }

    fn resolve(&self, location: &str) -> Result<PathBuf> {
        let Some(model) = self.model else {
            refuse!("its data is in the file {location:?}: load the model from its path");
        };
        let real = |path: &Path| path.canonicalize().map_err(unreadable(path));
        require_downward(location)?;
        let folder = model.parent().filter(|folder| !folder.as_os_str().is_empty());
        let folder = folder.unwrap_or(Path::new("."));
        let file = real(&folder.join(location))?;
        // In Hugging Face's cache the model and its data are both links into one folder of blobs.
        let inside = file.starts_with(real(folder)?) || file.parent() == real(model)?.parent();
        require!(inside && file.is_file(), "{}", outside(location));
        Ok(file)
    }
}
