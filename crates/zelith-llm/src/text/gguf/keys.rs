//! A file's metadata, with errors that name the file and the key.

use std::fmt::Display;
use std::path::Path;

use zelith_gguf::{Header, Value};

use crate::{Error, Result};

pub struct Keys<'a> {
    pub header: &'a Header,
    pub path: &'a Path,
}

impl<'a> Keys<'a> {
    /// The value of `tokenizer.ggml.NAME`, if there is one.
    pub fn get<T>(
        &self,
        name: &str,
        what: &str,
        read: impl Fn(&'a Value) -> Option<T>,
    ) -> Result<Option<T>> {
        self.whole_key(&format!("tokenizer.ggml.{name}"), what, read)
    }

    pub fn whole_key<T>(
        &self,
        key: &str,
        what: &str,
        read: impl Fn(&'a Value) -> Option<T>,
    ) -> Result<Option<T>> {
        let read = |value| read(value).ok_or_else(|| self.error(format!("{key} must be {what}")));
        self.header.get(key).map(read).transpose()
    }

    pub fn strings(&self, name: &str) -> Result<Vec<&'a str>> {
        let strings = self.get(name, "an array of strings", |it| Some(it.strings()?.collect()))?;
        strings.ok_or_else(|| self.error(format!("it lacks tokenizer.ggml.{name}")))
    }

    /// One number for each of `count` tokens.
    pub fn numbers(&self, name: &str, count: usize) -> Result<Option<Vec<f64>>> {
        let what = format!("an array of {count} numbers");
        self.get(name, &what, |value| value.numbers().filter(|numbers| numbers.len() >= count))
    }

    pub fn error(&self, problem: impl Display) -> Error {
        zelith_files::Error::new(self.path, problem).into()
    }
}
