//! A model's open files, safetensors or GGUF, read a few rows at a time.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use zelith::graph::BlockFormat;
use zelith::{Array, DType, Precision};
use zelith_files::{Checkpoint, Dtype};
use zelith_gguf::{Gguf, is_gguf};

use crate::weights::{Entry, Inventory, MXFP4_CODES, Part, Stored};
use crate::{Config, Result};

const EMBEDDINGS: &str = "model.embed_tokens.weight";
const HEAD: &str = "lm_head.weight";
/// Models that also see images keep their text model under the first names of these pairs.
const PREFIXES: [(&str, &str); 2] = [("model.language_model.", "model."), ("language_model.", "")];
/// Ends the name of the tensor that goes with one of [`MXFP4_CODES`].
const EXPONENTS: &str = "_scales";

/// The names of the files that hold a model's weights: `model.safetensors`, or in its absence
/// those that `model.safetensors.index.json` lists. They need not be in the folder yet.
pub fn weight_files(folder: impl AsRef<Path>) -> Result<Vec<String>> {
    Ok(zelith_files::weight_files(folder)?)
}

pub(crate) struct Source {
    files: Files,
    /// Its inventory lists what these files hold.
    pub config: Config,
}

enum Files {
    Safetensors(Checkpoint),
    Gguf(Gguf),
}

impl Source {
    /// Reads the configuration and the files' headers, and none of the weights.
    pub fn open(path: &Path) -> Result<Self> {
        if is_gguf(path) {
            let file = Gguf::open(path)?;
            return Ok(Self {
                config: Config::of_gguf(file.header(), path)?,
                files: Files::Gguf(file),
            });
        }
        let mut config = Config::read(path)?;
        let mut checkpoint = Checkpoint::open(path)?;
        for name in checkpoint.names() {
            for (prefix, usual) in PREFIXES {
                if let Some(rest) = name.strip_prefix(prefix) {
                    checkpoint.alias(&format!("{usual}{rest}"), &name);
                }
            }
        }
        // As in transformers, a tied table may be saved under either name, and the files overrule a
        // configuration that ties two different tables.
        if config.sizes.tied && checkpoint.contains(HEAD) {
            checkpoint.alias(EMBEDDINGS, HEAD);
            let shape = [config.sizes.vocabulary, config.sizes.hidden];
            config.sizes.tied = are_equal(&checkpoint, [EMBEDDINGS, HEAD], &shape)?;
        }
        let mut tensors = BTreeMap::new();
        for name in checkpoint.names() {
            tensors.insert(name.clone(), entry(&checkpoint, &name)?);
        }
        let inventory = Inventory { is_gguf: false, is_complete: true, path: path.into(), tensors };
        config.inventory = Arc::new(inventory);
        Ok(Self { files: Files::Safetensors(checkpoint), config })
    }

    /// The type in which the embeddings are saved.
    pub fn precision(&self) -> Precision {
        match self.config.inventory.get(EMBEDDINGS) {
            Some(Entry { stored: Stored::Floats(precision), .. }) => *precision,
            _ => Precision::BF16,
        }
    }

    /// How a part is stored, once a graph has found it.
    pub fn stored(&self, part: &Part) -> &Stored {
        &self.config.inventory.tensors[&part.tensor].stored
    }

    /// What a row of `part` takes in its file.
    pub fn row_bytes(&self, part: &Part) -> usize {
        let in_gguf = match &self.files {
            Files::Gguf(file) => file.tensor(&part.tensor).map(|tensor| tensor.kind),
            Files::Safetensors(_) => None,
        };
        match (in_gguf, self.stored(part)) {
            (Some(kind), _) => part.row_len() / kind.block_len() * kind.block_bytes(),
            (None, Stored::Floats(precision)) => part.row_len() * precision.dtype().size(),
            (None, _) => part.row_len() / 2 + part.row_len() / 32,
        }
    }

    /// These rows of the part's whole tensor: their floats, or the parts of their block format.
    pub fn read(&self, part: &Part, rows: Range<usize>) -> Result<Vec<Array>> {
        let (name, shape) = (&part.tensor, [rows.len(), part.row_len()]);
        match (self.stored(part), &self.files) {
            (Stored::Floats(precision), _) => {
                let bytes = match part.is_transposed {
                    true => self.columns(part, rows, precision.dtype().size())?,
                    false => self.bytes(name, rows, self.row_bytes(part))?,
                };
                Ok(vec![array(precision.dtype(), &shape, bytes)?])
            }
            (Stored::Blocks(format), Files::Gguf(_)) => {
                Ok(format.repack(&self.bytes(name, rows, self.row_bytes(part))?, &shape)?)
            }
            // The two tensors are already the parts of MXFP4.
            _ => {
                let plane = |name: &str, len| {
                    array(DType::U8, &[shape[0], len], self.bytes(name, rows.clone(), len)?)
                };
                let exponents = name.replace(MXFP4_CODES, EXPONENTS);
                Ok(vec![plane(name, shape[1] / 2)?, plane(&exponents, shape[1] / 32)?])
            }
        }
    }

    fn bytes(&self, name: &str, rows: Range<usize>, row_bytes: usize) -> Result<Vec<u8>> {
        let range = rows.start * row_bytes..rows.end * row_bytes;
        let lacks = || self.config.inventory.error(format!("its weights lack {name}"));
        match &self.files {
            Files::Gguf(file) => Ok(file.read(file.tensor(name).ok_or_else(lacks)?, range)?),
            Files::Safetensors(files) => {
                Ok(files.find_raw(name, files.shape(name).ok_or_else(lacks)?)?.read(range)?)
            }
        }
    }

    /// Rows that the file has as the columns of its matrices, whose elements take `size` bytes.
    fn columns(&self, part: &Part, rows: Range<usize>, size: usize) -> Result<Vec<u8>> {
        let width = part.shape[part.shape.len() - 2];
        let mut bytes = Vec::new();
        for matrix in rows.start / width..rows.end.div_ceil(width) {
            let stored =
                self.bytes(&part.tensor, matrix..matrix + 1, width * self.row_bytes(part))?;
            for row in rows.clone().filter(|row| row / width == matrix) {
                bytes.extend(stored.chunks(size).skip(row % width).step_by(width).flatten());
            }
        }
        Ok(bytes)
    }
}

fn array(dtype: DType, shape: &[usize], bytes: Vec<u8>) -> Result<Array> {
    Ok(Array::from_bytes(dtype, shape, bytes).map_err(zelith::Error::from)?)
}

fn entry(checkpoint: &Checkpoint, name: &str) -> Result<Entry> {
    let shape = checkpoint.shape(name).unwrap_or_default();
    let raw = checkpoint.find_raw(name, shape)?;
    let stored = match (raw.dtype(), shape) {
        (Dtype::U8, &[experts, rows, groups, 16]) if name.ends_with(MXFP4_CODES) => {
            let exponents =
                checkpoint.find_raw(&name.replace(MXFP4_CODES, EXPONENTS), &shape[..3])?;
            if let (Dtype::U8, Some(format)) = (exponents.dtype(), BlockFormat::of_gguf("MXFP4")) {
                let shape = vec![experts, rows, 32 * groups];
                return Ok(Entry { shape, stored: Stored::Blocks(format) });
            }
            return Err(exponents.error("the exponents of MXFP4 must be U8").into());
        }
        (other, _) => {
            raw.precision().map_or_else(|| Stored::Other(other.to_string()), Stored::Floats)
        }
    };
    Ok(Entry { shape: shape.to_vec(), stored })
}

fn are_equal(checkpoint: &Checkpoint, [a, b]: [&str; 2], shape: &[usize]) -> Result<bool> {
    let (a, b) = (checkpoint.find(a, shape)?, checkpoint.find(b, shape)?);
    for rows in a.pieces() {
        if a.read(rows.clone())?.bytes() != b.read(rows)?.bytes() {
            return Ok(false);
        }
    }
    Ok(a.precision == b.precision)
}
