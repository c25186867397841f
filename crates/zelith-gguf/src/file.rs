//! A model on disk.

use std::fs::{self, File};
use std::io::{self, Read};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use zelith_error::{lock, read_range};

use crate::header::MAGIC;
use crate::{Error, ErrorKind, Header, Result, TensorInfo};

/// Whether `path` is meant as GGUF: it is named so, or it is a file that begins so, as the
/// nameless ones in Ollama's store do. It need not exist or be sound.
pub fn is_gguf(path: impl AsRef<Path>) -> bool {
    let (path, mut start) = (path.as_ref(), [0; 4]);
    if path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("gguf")) {
        return !path.is_dir();
    }
    path.is_file()
        && File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok()
        && start == *MAGIC
}

/// An open model, in one file or several. Threads may share it.
#[derive(Debug)]
pub struct Gguf {
    header: Header,
    parts: Vec<(PathBuf, Mutex<File>)>,
}

impl Gguf {
    /// Opens a file and reads its header. For any part of a split model, it opens them all.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let mut parts = Vec::new();
        let header = Header::of_model(path.as_ref(), |path| {
            // Opening a named pipe would wait for a writer.
            if !fs::metadata(path)?.is_file() {
                return Err(Error::damaged("this is not a regular file"));
            }
            let file = File::open(path)?;
            let header = Header::read(&file, file.metadata()?.len())?;
            parts.push((path.to_owned(), Mutex::new(file)));
            Ok(header)
        })?;
        // The parts' names differ only in a padded number.
        parts.sort_by(|a, b| a.0.file_name().cmp(&b.0.file_name()));
        Ok(Self { header, parts })
    }

    /// The first file's metadata, and all parts' tensors.
    pub fn header(&self) -> &Header {
        &self.header
    }

    /// The path of each part, in order.
    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.parts.iter().map(|(path, _)| path.as_path())
    }

    /// The tensor of this name.
    pub fn tensor(&self, name: &str) -> Option<&TensorInfo> {
        self.header.tensor(name)
    }

    /// Reads a range of the bytes of one of this model's tensors.
    pub fn read(&self, tensor: &TensorInfo, bytes: Range<usize>) -> Result<Vec<u8>> {
        let name = &tensor.name;
        if self.tensor(name) != Some(tensor)
            || bytes.start > bytes.end
            || bytes.end > tensor.byte_len()
        {
            let reason = format!("this model has no bytes {bytes:?} of a tensor {name:?}");
            return Err(Error::new(ErrorKind::InvalidInput, reason));
        }
        let (path, file) = &self.parts[tensor.part];
        let blame = |error: Error| error.within(&format!("tensor {name:?}")).in_file(path);
        let start = self.header.data_starts[tensor.part] + tensor.offset + bytes.start as u64;
        match read_range(&lock(file), start, bytes.len()) {
            Ok(Some(data)) => Ok(data),
            Ok(None) => Err(blame(Error::damaged("the file was cut short after it was opened"))),
            Err(error) if error.kind() == io::ErrorKind::OutOfMemory => {
                let reason = format!("there is no memory for {} bytes", bytes.len());
                Err(blame(Error::new(ErrorKind::LimitExceeded, reason)))
            }
            Err(error) => Err(blame(error.into())),
        }
    }
}
