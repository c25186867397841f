//! A model's safetensors files.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs::File;
use std::io::{self, ErrorKind, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::{Path, PathBuf};

use safetensors::Dtype;
use safetensors::tensor::{Metadata, TensorInfo};
use serde::Deserialize;
use zelith::{Array, Precision};

use crate::files::read_json;
use crate::{Error, Result};

pub(crate) const EMBEDDINGS: &str = "model.embed_tokens.weight";
const HEAD: &str = "lm_head.weight";
const WHOLE: &str = "model.safetensors";
const INDEX: &str = "model.safetensors.index.json";
/// About how much of a file is read at once.
const PIECE_BYTES: usize = 8 << 20;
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
        Some(name) => Err(Error::file(&path, format!("{name:?} is not a file beside it"))),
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
pub(crate) struct Checkpoint {
    folder: PathBuf,
    shards: Vec<Shard>,
    /// Each tensor's shard, and its place there.
    tensors: HashMap<String, (usize, TensorInfo)>,
}

/// A tensor of floats in a file.
pub(crate) struct Saved<'a> {
    shard: &'a Shard,
    info: &'a TensorInfo,
    pub precision: Precision,
}

impl Checkpoint {
    /// A table that is `tied` to the head may have been saved under either name.
    pub fn open(folder: &Path, tied: bool) -> Result<Self> {
        let (mut shards, mut tensors) = (Vec::new(), HashMap::new());
        for name in weight_files(folder)? {
            let path = folder.join(name);
            let file = File::open(&path).map_err(|error| match error.kind() {
                ErrorKind::NotFound => Error::file(&path, "it is missing: download it"),
                _ => Error::file(&path, error),
            })?;
            let (start, header) = read_header(&path, &file)?;
            let listed = header.tensors().into_iter();
            tensors.extend(listed.map(|(name, info)| (name, (shards.len(), info.clone()))));
            shards.push(Shard { path, file, start });
        }
        if tied && let Some(head) = tensors.get(HEAD).cloned() {
            tensors.entry(EMBEDDINGS.to_owned()).or_insert(head);
        }
        Ok(Self { folder: folder.to_owned(), shards, tensors })
    }

    /// Whether there is a head that is no copy of the embeddings, as after fine-tuning it alone.
    pub fn has_own_head(&self, table: &Saved<'_>) -> Result<bool> {
        if !self.tensors.contains_key(HEAD) {
            return Ok(false);
        }
        let head = self.find(HEAD, &table.info.shape)?;
        for rows in table.pieces() {
            if head.read(rows.clone())?.bytes() != table.read(rows)?.bytes() {
                return Ok(true);
            }
        }
        Ok(head.precision != table.precision)
    }

    /// The tensor of this name, which must have this shape.
    pub fn find(&self, name: &str, shape: &[usize]) -> Result<Saved<'_>> {
        let Some((shard, info)) = self.tensors.get(name) else {
            let problem = format!("its weights lack {name}, which config.json calls for");
            return Err(Error::file(&self.folder, problem));
        };
        let shard = &self.shards[*shard];
        let refusal = |problem| Err(Error::file(&shard.path, problem));
        if info.shape != shape {
            let found = &info.shape;
            return refusal(format!("{name} is {found:?}, but config.json calls for {shape:?}"));
        }
        let precision = match info.dtype {
            Dtype::F32 => Precision::F32,
            Dtype::F16 => Precision::F16,
            Dtype::BF16 => Precision::BF16,
            other => return refusal(format!("{name} is {other}, and must be F32, F16 or BF16")),
        };
        Ok(Saved { shard, info, precision })
    }
}

impl Saved<'_> {
    pub fn rows(&self) -> usize {
        self.info.shape[0]
    }

    pub fn row_bytes(&self) -> usize {
        self.info.shape[1..].iter().product::<usize>() * self.precision.dtype().size()
    }

    /// Its rows, as many at a time as should be read.
    pub fn pieces(&self) -> impl Iterator<Item = Range<usize>> + use<> {
        let (rows, step) = (self.rows(), (PIECE_BYTES / self.row_bytes()).max(1));
        (0..rows).step_by(step).map(move |start| start..rows.min(start + step))
    }

    /// Copies these rows out of the file. A mapping would end the process if the file shrank.
    pub fn read(&self, rows: Range<usize>) -> Result<Array> {
        let Shard { path, file, start } = self.shard;
        let offset = start + (self.info.data_offsets.0 + rows.start * self.row_bytes()) as u64;
        let data = read_at(path, file, offset, rows.len() * self.row_bytes())?;
        let shape = [&[rows.len()], &self.info.shape[1..]].concat();
        Ok(Array::from_bytes(self.precision.dtype(), &shape, data).map_err(zelith::Error::from)?)
    }
}

/// Where a file's data starts, and the header that describes it.
fn read_header(path: &Path, file: &File) -> Result<(u64, Metadata)> {
    const PREFIX: usize = size_of::<u64>();
    let damaged =
        |cause: &str| Error::file(path, format!("it is damaged ({cause}): download it again"));
    let size = file.metadata().map_err(|error| Error::file(path, error))?.len();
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

fn read_at(path: &Path, mut file: &File, offset: u64, len: usize) -> Result<Vec<u8>> {
    let mut read = || -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        bytes.try_reserve_exact(len)?;
        file.seek(SeekFrom::Start(offset))?;
        file.take(len as u64).read_to_end(&mut bytes)?;
        Ok(bytes)
    };
    match read() {
        Ok(bytes) if bytes.len() == len => Ok(bytes),
        Ok(_) => Err(Error::file(path, "it was truncated while it was being read")),
        Err(error) => Err(Error::file(path, error)),
    }
}
