//! A model's safetensors files.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs::File;
use std::io::ErrorKind;
use std::ops::Range;
use std::path::{Path, PathBuf};

use safetensors::Dtype;
use safetensors::tensor::{Metadata, TensorInfo};
use serde::Deserialize;
use zelith_cpu::Array;
use zelith_error::read_range;
use zelith_graph::Precision;

use crate::text::read_json;
use crate::{Error, Result, mismatch, names};

const WHOLE: &str = "model.safetensors";
const INDEX: &str = "model.safetensors.index.json";
/// The file of weights, and the list of shards that may stand in its place.
pub const SAFETENSORS: [&str; 2] = [WHOLE, INDEX];
/// About how much of a file is read at once.
pub const PIECE_BYTES: usize = 8 << 20;
/// The format's own limit.
const MAX_HEADER_BYTES: u64 = 100_000_000;

#[derive(Deserialize)]
struct Index {
    weight_map: BTreeMap<String, String>,
}

/// The names of the files that hold a model's weights: `model.safetensors`, or in its absence
/// those that `model.safetensors.index.json` lists. They need not be in the folder yet.
pub fn weight_files(folder: impl AsRef<Path>) -> Result<Vec<String>> {
    let (whole, path) = (folder.as_ref().join(WHOLE), folder.as_ref().join(INDEX));
    let index: Option<Index> = if whole.is_file() { None } else { read_json(&path)? };
    let Some(index) = index else { return Ok(vec![WHOLE.to_owned()]) };
    let names: BTreeSet<String> = index.weight_map.into_values().collect();
    match names.iter().find(|&name| Path::new(name).file_name() != Some(name.as_ref())) {
        Some(name) => Err(Error::new(&path, format!("{name:?} is not a file beside it"))),
        None => Ok(names.into_iter().collect()),
    }
}

struct Shard {
    path: PathBuf,
    file: File,
    /// Where the data starts, after the header.
    start: u64,
}

/// The open files of a model. Only their headers have been read.
pub struct Checkpoint {
    folder: PathBuf,
    shards: Vec<Shard>,
    /// Each tensor's shard, and its place there.
    tensors: HashMap<String, (usize, TensorInfo)>,
}

/// A tensor of any type in a file.
#[derive(Clone, Copy)]
pub struct Raw<'a> {
    shard: &'a Shard,
    info: &'a TensorInfo,
}

/// A tensor of floats in a file.
#[derive(Clone, Copy)]
pub struct Saved<'a> {
    raw: Raw<'a>,
    /// Its type.
    pub precision: Precision,
}

impl Checkpoint {
    /// Opens the [`weight_files`] of a folder.
    pub fn open(folder: &Path) -> Result<Self> {
        let (mut shards, mut tensors) = (Vec::new(), HashMap::new());
        for name in weight_files(folder)? {
            let path = folder.join(name);
            let file = File::open(&path).map_err(|error| match error.kind() {
                ErrorKind::NotFound => Error::new(&path, "it is missing: download it"),
                _ => Error::new(&path, error),
            })?;
            let (start, header) = read_header(&path, &file)?;
            let listed = header.tensors().into_iter();
            tensors.extend(listed.map(|(name, info)| (name, (shards.len(), info.clone()))));
            shards.push(Shard { path, file, start });
        }
        Ok(Self { folder: folder.to_owned(), shards, tensors })
    }

    /// Whether there is a tensor of this name.
    pub fn contains(&self, name: &str) -> bool {
        self.tensors.contains_key(name)
    }

    /// The shape of the tensor of this name, if there is one.
    pub fn shape(&self, name: &str) -> Option<&[usize]> {
        self.tensors.get(name).map(|(_, info)| &info.shape[..])
    }

    /// If there is no tensor called `name`, lets the one that was `saved_as` stand for it.
    pub fn alias(&mut self, name: &str, saved_as: &str) {
        if let Some(tensor) = self.tensors.get(saved_as).cloned() {
            self.tensors.entry(name.to_owned()).or_insert(tensor);
        }
    }

    /// The names of all tensors, in no order.
    pub fn names(&self) -> Vec<String> {
        self.tensors.keys().cloned().collect()
    }

    /// The tensor of this name, which must have this shape.
    pub fn find_raw(&self, name: &str, shape: &[usize]) -> Result<Raw<'_>> {
        let Some((shard, info)) = self.tensors.get(name) else {
            return Err(Error::new(&self.folder, mismatch::absent(name, names::CONFIG)));
        };
        let (raw, found) = (Raw { shard: &self.shards[*shard], info }, &info.shape);
        if found != shape {
            return Err(raw.error(&mismatch::wrong_shape(name, found, names::CONFIG, shape)));
        }
        Ok(raw)
    }

    /// The tensor of this name, which must have this shape and hold floats.
    pub fn find(&self, name: &str, shape: &[usize]) -> Result<Saved<'_>> {
        let raw = self.find_raw(name, shape)?;
        let Some(precision) = raw.precision() else {
            return Err(raw.error(&mismatch::wrong_type(name, raw.dtype())));
        };
        Ok(Saved { raw, precision })
    }
}

impl Raw<'_> {
    /// Its type, if it holds floats that can be read.
    pub fn precision(&self) -> Option<Precision> {
        match self.dtype() {
            Dtype::F32 => Some(Precision::F32),
            Dtype::F16 => Some(Precision::F16),
            Dtype::BF16 => Some(Precision::BF16),
            _ => None,
        }
    }

    /// The type of its elements.
    pub fn dtype(&self) -> Dtype {
        self.info.dtype
    }

    /// Copies these of its bytes out of the file. A mapping would end the process if the file
    /// shrank.
    pub fn read(&self, bytes: Range<usize>) -> Result<Vec<u8>> {
        let (Shard { path, file, start }, (first, end)) = (self.shard, self.info.data_offsets);
        if bytes.end > end - first {
            return Err(self.error(&format!("a tensor of {} bytes has no {bytes:?}", end - first)));
        }
        read_at(path, file, start + (first + bytes.start) as u64, bytes.len())
    }

    /// An error in its file.
    pub fn error(&self, problem: &str) -> Error {
        Error::new(&self.shard.path, problem)
    }
}

impl Saved<'_> {
    /// Its shape.
    pub fn shape(&self) -> &[usize] {
        &self.raw.info.shape
    }

    /// The length of its first axis.
    pub fn rows(&self) -> usize {
        self.shape()[0]
    }

    /// The size of a row in the file.
    pub fn row_bytes(&self) -> usize {
        self.shape()[1..].iter().product::<usize>() * self.precision.dtype().size()
    }

    /// Its rows, as many at a time as should be read.
    pub fn pieces(&self) -> impl Iterator<Item = Range<usize>> + use<> {
        zelith_cpu::pieces(self.rows(), (PIECE_BYTES / self.row_bytes()).max(1))
    }

    /// Copies these rows out of the file.
    pub fn read(&self, rows: Range<usize>) -> Result<Array> {
        let data = self.raw.read(rows.start * self.row_bytes()..rows.end * self.row_bytes())?;
        let shape = [&[rows.len()], &self.shape()[1..]].concat();
        Array::from_bytes(self.precision.dtype(), &shape, data)
            .map_err(|error| self.raw.error(&error.to_string()))
    }
}

/// Where a file's data starts, and the header that describes it.
fn read_header(path: &Path, file: &File) -> Result<(u64, Metadata)> {
    const PREFIX: usize = size_of::<u64>();
    let damaged =
        |cause: &str| Error::new(path, format!("it is damaged ({cause}): download it again"));
    let size = file.metadata().map_err(|error| Error::new(path, error))?.len();
    if size < PREFIX as u64 {
        return Err(damaged("it has no header"));
    }
    let prefix = read_at(path, file, 0, PREFIX)?;
    if prefix == b"version " {
        return Err(damaged("it is a Git LFS pointer"));
    }
    let len = u64::from_le_bytes(std::array::from_fn(|byte| prefix[byte]));
    if len > MAX_HEADER_BYTES.min(size - PREFIX as u64) {
        return Err(damaged("its header is too long, or cut short"));
    }
    let header: Metadata =
        serde_json::from_slice(&read_at(path, file, PREFIX as u64, len as usize)?)
            .map_err(|error| damaged(&format!("invalid JSON in its header: {error}")))?;
    let start = PREFIX as u64 + len;
    if header.data_len() as u64 != size - start {
        return Err(damaged("it has the wrong length"));
    }
    Ok((start, header))
}

fn read_at(path: &Path, file: &File, offset: u64, len: usize) -> Result<Vec<u8>> {
    match read_range(file, offset, len) {
        Ok(Some(bytes)) => Ok(bytes),
        Ok(None) => Err(Error::new(path, "it was truncated while it was being read")),
        Err(error) => Err(Error::new(path, error)),
    }
}
