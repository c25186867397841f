//! The small files of a model's folder.

use std::fs::File;
use std::io::{ErrorKind, Read};
use std::path::Path;

use serde::de::DeserializeOwned;

use crate::{Error, Result};

const MAX_BYTES: u64 = 256 << 20;

/// `None` if there is no such file.
pub(crate) fn read_text(path: &Path) -> Result<Option<String>> {
    let mut text = String::new();
    match File::open(path).and_then(|file| file.take(MAX_BYTES).read_to_string(&mut text)) {
        Ok(len) if len as u64 == MAX_BYTES => Err(Error::file(path, "it is 256 MiB or larger")),
        Ok(_) => Ok(Some(text)),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) => Err(Error::file(path, error)),
    }
}

/// `None` if there is no such file.
pub(crate) fn read_json<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    let parse = |text: String| serde_json::from_str(&text).map_err(|it| Error::file(path, it));
    read_text(path)?.map(parse).transpose()
}

pub(crate) fn missing(path: &Path) -> Error {
    Error::file(path, "there is no such file")
}
