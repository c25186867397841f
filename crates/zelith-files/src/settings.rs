//! A model's JSON settings. A value of the wrong type is an error, and never counts as absent.

use std::path::{Path, PathBuf};

use serde_json::{Map, Value};

use crate::json::{one_or_many, whole_number};
use crate::text::{missing, read_json};
use crate::{Error, Result};

/// The largest size that a model may state. With this and [`MAX_COUNT`], no product of sizes
/// overflows.
pub const MAX_SIZE: usize = 1 << 24;
/// The most layers, heads or experts.
pub const MAX_COUNT: usize = 1024;

/// The object in a file such as `config.json`. A key that is null counts as absent.
#[derive(Debug, Default)]
pub struct Settings {
    /// The whole object.
    pub json: Value,
    path: PathBuf,
}

impl Settings {
    /// Settings that came from `path` in another form.
    pub fn new(json: Map<String, Value>, path: &Path) -> Self {
        Self { json: json.into(), path: path.to_owned() }
    }

    /// `None` if there is no such file.
    pub fn read(path: &Path) -> Result<Option<Self>> {
        match read_json::<Value>(path)? {
            Some(json) if !json.is_object() => {
                Err(Error::new(path, "it must hold one object, in braces"))
            }
            json => Ok(json.map(|json| Self { json, path: path.to_owned() })),
        }
    }

    /// A file that must be there.
    pub fn require(path: &Path) -> Result<Self> {
        Self::read(path)?.ok_or_else(|| missing(path))
    }

    /// A [`whole_number`].
    pub fn integer(&self, key: &str) -> Result<Option<i64>> {
        self.get(key, "a whole number", whole_number)
    }

    /// A string.
    pub fn text(&self, key: &str) -> Result<Option<&str>> {
        self.get(key, "text in quotes", Value::as_str)
    }

    /// Any number.
    pub fn number(&self, key: &str) -> Result<Option<f64>> {
        self.get(key, "a number", Value::as_f64)
    }

    /// A number from 1 to `most`. Without a `default` it must be there.
    pub fn size(&self, key: &str, most: usize, default: Option<usize>) -> Result<usize> {
        let size = match &self.json[key] {
            Value::Null => default,
            value => whole_number(value).and_then(|size| size.try_into().ok()),
        };
        let size = size.filter(|size| (1..=most).contains(size));
        size.ok_or_else(|| self.must_be(key, &format!("a number from 1 to {most}")))
    }

    /// A number from 0 to 1.
    pub fn fraction(&self, key: &str) -> Result<Option<f64>> {
        let read = |value: &Value| value.as_f64().filter(|number| (0.0..=1.0).contains(number));
        self.get(key, "a number from 0 to 1", read)
    }

    /// False unless it is set. As in Python, 0 and 1 serve too.
    pub fn flag(&self, key: &str) -> Result<bool> {
        let read = |value: &Value| match whole_number(value) {
            Some(number @ (0 | 1)) => Some(number == 1),
            _ => value.as_bool(),
        };
        Ok(self.get(key, "true or false", read)?.unwrap_or(false))
    }

    /// One token or a list of them. Some models write -1 for none.
    pub fn tokens(&self, key: &str) -> Result<Vec<u32>> {
        let read = |value: &Value| -> Option<Vec<i64>> {
            one_or_many(value).iter().filter(|value| !value.is_null()).map(whole_number).collect()
        };
        let numbers = self.get(key, "a whole number or a list of them", read)?.unwrap_or_default();
        Ok(numbers.into_iter().filter_map(|number| number.try_into().ok()).collect())
    }

    /// What `read` makes of a value, which must be what `wanted` describes.
    pub fn get<'a, T>(
        &'a self,
        key: &str,
        wanted: &str,
        read: impl FnOnce(&'a Value) -> Option<T>,
    ) -> Result<Option<T>> {
        match &self.json[key] {
            Value::Null => Ok(None),
            value => read(value).map(Some).ok_or_else(|| self.must_be(key, wanted)),
        }
    }

    /// The error for a value that is not what `wanted` describes.
    pub fn must_be(&self, key: &str, wanted: &str) -> Error {
        self.error(&format!("{key} must be {wanted}, not {}", self.json[key]))
    }

    /// An error in this file.
    pub fn error(&self, problem: &str) -> Error {
        Error::new(&self.path, problem)
    }
}
