//! The small files of a model's folder.
//!
//! Each is UTF-8, or UTF-16 with a byte order mark, has any line breaks, and is under 256 MiB.

use std::fs::File;
use std::io::{ErrorKind, Read};
use std::path::Path;

use serde::de::DeserializeOwned;

use crate::{Error, Result};

const MAX_BYTES: u64 = 256 << 20;
/// No template or JSON holds a zero byte, or the mark with which DOS ended a file.
const NOT_TEXT: [char; 2] = ['\0', '\x1a'];

/// UTF-8 text, or what a byte order mark announces. `None` if there is no such file.
pub fn read_text(path: &Path) -> Result<Option<String>> {
    let mut bytes = Vec::new();
    match File::open(path).and_then(|file| file.take(MAX_BYTES).read_to_end(&mut bytes)) {
        Ok(len) if len as u64 == MAX_BYTES => Err(Error::new(path, "it is 256 MiB or larger")),
        Ok(_) => decode(&bytes).map(Some).map_err(|problem| Error::new(path, problem)),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) => Err(Error::new(path, error)),
    }
}

fn decode(bytes: &[u8]) -> Result<String, String> {
    let (text, encoding, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    let fault = text.find(|character| {
        NOT_TEXT.contains(&character) || (is_malformed && character == char::REPLACEMENT_CHARACTER)
    });
    match fault {
        None => Ok(text.trim_start_matches('\u{feff}').to_owned()),
        Some(at) => Err(format!(
            "line {} is not plain {} text: save the file as UTF-8",
            text[..at].split('\n').count(),
            encoding.name()
        )),
    }
}

/// `None` if there is no such file.
pub fn read_json<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    let parse = |text: String| {
        serde_json::from_str(&text).map_err(|error| match error.is_data() {
            true => Error::new(path, error),
            false => Error::new(path, format!("it is not valid JSON: {error}")),
        })
    };
    read_text(path)?.map(parse).transpose()
}

/// The error for a file that must be there.
pub(crate) fn missing(path: &Path) -> Error {
    Error::new(path, "there is no such file")
}
