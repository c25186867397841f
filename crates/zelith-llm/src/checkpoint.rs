//! A model's safetensors files.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs::File;
use std::io::ErrorKind;
use std::ops::Range;
use std::path::{Path, PathBuf};

use memmap2::{Mmap, MmapOptions};
use safetensors::tensor::TensorInfo;
use safetensors::{Dtype, SafeTensorError, SafeTensors};
use serde::Deserialize;
use zelith::{Array, Bytes, Precision};

use crate::files::read_json;
use crate::{Error, Result};

pub(crate) const EMBEDDINGS: &str = "model.embed_tokens.weight";
const HEAD: &str = "lm_head.weight";
const WHOLE: &str = "model.safetensors";
const INDEX: &str = "model.safetensors.index.json";
/// About how much of a file is mapped at once.
const PIECE_BYTES: usize = 8 << 20;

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
    start: usize,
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
            let whole = map(&path, &file, &MmapOptions::new())?;
            let (len, header) = SafeTensors::read_metadata(&whole).map_err(|error| {
                let cause = match error {
                    SafeTensorError::MetadataIncompleteBuffer => "it has the wrong length".into(),
                    _ if whole.starts_with(b"version https:") => "it is a Git LFS pointer".into(),
                    error => error.to_string(),
                };
                Error::file(&path, format!("it is damaged ({cause}): download it again"))
            })?;
            let listed = header.tensors().into_iter();
            tensors.extend(listed.map(|(name, info)| (name, (shards.len(), info.clone()))));
            shards.push(Shard { path, file, start: size_of::<u64>() + len });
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

    /// Its rows, as many at a time as should be mapped.
    pub fn pieces(&self) -> impl Iterator<Item = Range<usize>> + use<> {
        let (rows, step) = (self.rows(), (PIECE_BYTES / self.row_bytes()).max(1));
        (0..rows).step_by(step).map(move |start| start..rows.min(start + step))
    }

    /// Maps these rows alone, so that their pages leave the process with the array.
    pub fn read(&self, rows: Range<usize>) -> Result<Array> {
        let Shard { path, file, start } = self.shard;
        let offset = start + self.info.data_offsets.0 + rows.start * self.row_bytes();
        let mut options = MmapOptions::new();
        options.offset(offset as u64).len(rows.len() * self.row_bytes()).populate();
        let data = Bytes::from_owner(map(path, file, &options)?);
        let shape = [&[rows.len()], &self.info.shape[1..]].concat();
        Ok(Array::from_bytes(self.precision.dtype(), &shape, data).map_err(zelith::Error::from)?)
    }
}

fn map(path: &Path, file: &File, options: &MmapOptions) -> Result<Mmap> {
    // SAFETY: the mapping is only read, as plain bytes, and `LanguageModel::load` tells its callers
    // that the files must not change while it runs.
    unsafe { options.map(file) }.map_err(|error| Error::file(path, error))
}
