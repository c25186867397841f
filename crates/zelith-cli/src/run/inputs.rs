//! Matching the arrays in `--input` files to a model's inputs.

use std::fs::File;
use std::io::{BufRead, BufReader, Cursor, Read, Seek};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use zelith::{Array, Model};
use zelith_npy::Archive;

use super::convert;
use crate::{console, in_use};

/// One `--input`.
pub struct Source<'a> {
    name: Option<&'a str>,
    path: &'a Path,
}

impl<'a> Source<'a> {
    /// Splits `NAME=FILE`, unless the whole is the name of a file.
    fn parse(given: &'a Path) -> Self {
        match given.to_str().and_then(|text| text.split_once('=')) {
            Some((name, path)) if !given.exists() => Self { name: Some(name), path: path.as_ref() },
            _ => Self { name: None, path: given },
        }
    }
}

/// Parses each `--input`, and keeps any output from replacing its file.
pub fn claim(given: &[PathBuf]) -> Result<Vec<Source<'_>>> {
    let sources: Vec<Source> = given.iter().map(|given| Source::parse(given)).collect();
    sources.iter().try_for_each(|source| in_use::reads(source.path))?;
    Ok(sources)
}

/// The arrays that `sources` hold for the inputs of `model`, in the types that it takes.
pub fn read(sources: &[Source], model: &Model) -> Result<Vec<(String, Array)>> {
    let names = model.inputs().iter().map(|input| input.name.as_str()).collect();
    let mut found = Found { names, arrays: Vec::new(), unused: Vec::new() };
    for source in sources {
        found.read(source).with_context(|| format!("cannot use {}", source.path.display()))?;
    }
    let Found { names, mut arrays, unused } = found;

    let given = |name: &str| arrays.iter().any(|(given, _)| given == name);
    let missing: Vec<&str> = names.into_iter().filter(|name| !given(name)).collect();
    match (missing.is_empty(), unused.is_empty()) {
        (true, true) => {}
        (true, false) => console::note(format_args!("the model does not take {}", list(&unused))),
        (false, all_used) => bail!(
            "missing input {}: give each as an array of that name in --input IN.npz, or as \
             --input NAME=FILE.npy{}",
            list(&missing),
            if all_used { String::new() } else { format!("; found {} instead", list(&unused)) },
        ),
    }
    for input in model.inputs() {
        if let Some((name, array)) = arrays.iter_mut().find(|(name, _)| *name == input.name) {
            *array = convert::to_input_type(name, array, input.dtype)?;
        }
    }
    Ok(arrays)
}

/// What [`read`] gave, in the form that a run takes.
pub fn borrowed(arrays: &[(String, Array)]) -> Vec<(&str, Array)> {
    arrays.iter().map(|(name, array)| (name.as_str(), array.clone())).collect()
}

struct Found<'a> {
    /// The model's inputs.
    names: Vec<&'a str>,
    arrays: Vec<(String, Array)>,
    unused: Vec<String>,
}

impl Found<'_> {
    fn read(&mut self, source: &Source) -> Result<()> {
        let mut file = BufReader::new(File::open(source.path)?);
        if !zelith_npy::is_archive(file.fill_buf()?) {
            let array = zelith_npy::read(file)?;
            return match (source.name, self.names.as_slice()) {
                (Some(name), _) | (None, &[name]) => self.add(name, array),
                (None, names) => {
                    bail!("say which input it is, as NAME=FILE: the model takes {}", list(names))
                }
            };
        }
        if file.get_ref().metadata()?.is_file() {
            return self.read_archive(file, source.name);
        }
        // An archive is read from its end, which a pipe does not allow.
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes)?;
        self.read_archive(Cursor::new(bytes), source.name)
    }

    fn read_archive(&mut self, file: impl Read + Seek, chosen: Option<&str>) -> Result<()> {
        let mut archive = Archive::open(file)?;
        let stored = archive.names().to_vec();
        ensure!(!stored.is_empty() || self.names.is_empty(), "it holds no NumPy arrays");
        let mut read = |name: &str| archive.read(name).with_context(|| format!("array `{name}`"));
        match (chosen, stored.as_slice(), self.names.as_slice()) {
            (Some(name), [only], _) => self.add(name, read(only)?),
            (Some(name), _, _) => self.add(name, read(name)?),
            // `numpy.savez` names an array so when it is given no name.
            (None, [only], &[name]) if only == "arr_0" => self.add(name, read(only)?),
            (None, _, names) => {
                let (used, unused): (Vec<_>, _) =
                    stored.iter().cloned().partition(|name| names.contains(&name.as_str()));
                self.unused.extend(unused);
                used.iter().try_for_each(|name| self.add(name, read(name)?))
            }
        }
    }

    fn add(&mut self, name: &str, array: Array) -> Result<()> {
        let Self { names, arrays, .. } = self;
        ensure!(names.contains(&name), "the model has no input `{name}`: it takes {}", list(names));
        ensure!(arrays.iter().all(|(other, _)| other != name), "input `{name}` is given twice");
        arrays.push((name.to_owned(), array));
        Ok(())
    }
}

fn list(names: &[impl AsRef<str>]) -> String {
    let quoted: Vec<String> = names.iter().map(|name| format!("`{}`", name.as_ref())).collect();
    if quoted.is_empty() { "nothing".to_owned() } else { quoted.join(", ") }
}
