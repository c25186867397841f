//! Maps a model's file, and the files beside it that hold its weights.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io;
use std::path::{Component, Path, PathBuf};

use memmap2::Mmap;
use zelith_cpu::Bytes;

use super::proto;
use crate::error::{Result, invalid, refuse, require};

/// The contents of a file, mapped unless it is something like a pipe.
pub fn map(path: &Path) -> io::Result<Bytes> {
    if !fs::metadata(path)?.is_file() {
        return read_stream(path);
    }
    // SAFETY: the mapping is only read, as plain bytes. `Model::load` tells its callers
    // that the files must not change while the model is in use.
    unsafe { Mmap::map(&File::open(path)?) }.map(Bytes::from_owner)
}

fn read_stream(path: &Path) -> io::Result<Bytes> {
    const LARGEST_MESSAGE: u64 = i32::MAX as u64;
    let mut contents = Vec::new();
    io::copy(&mut io::Read::take(File::open(path)?, LARGEST_MESSAGE), &mut contents)?;
    Ok(contents.into())
}

fn unreadable(path: &Path) -> impl Fn(io::Error) -> zelith_graph::Error {
    move |cause| invalid!("cannot read {}: {cause}", path.display())
}

fn outside(location: &str) -> String {
    format!("its data {location:?} is not a file inside the model's folder")
}

/// Refuses a location whose very name leads out of the model's folder.
pub fn require_downward(location: &str) -> Result {
    let downward = |part| matches!(part, Component::Normal(_) | Component::CurDir);
    require!(Path::new(location).components().all(downward), "{}", outside(location));
    Ok(())
}

/// The files of weights that belong to one model, each mapped once.
pub struct ExternalFiles<'a> {
    model: Option<&'a Path>,
    mapped: HashMap<String, Bytes>,
}

impl<'a> ExternalFiles<'a> {
    pub fn beside(model: Option<&'a Path>) -> Self {
        Self { model, mapped: HashMap::new() }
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
        if !self.mapped.contains_key(location) {
            let path = self.resolve(location)?;
            self.mapped.insert(location.clone(), map(&path).map_err(unreadable(&path))?);
        }
        let file = &self.mapped[location];
        match offset.checked_add(length).filter(|&end| end <= file.len()) {
            Some(end) => Ok(file.slice(offset..end)),
            None => refuse!(
                "it needs {length} bytes from offset {offset} of {location:?}, which has only {}; \
                 is that file truncated?",
                file.len()
            ),
        }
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
