//! The names, shapes and types of a model's tensors, as far as they are known.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use zelith::Precision;
use zelith::graph::BlockFormat;
use zelith_files::{mismatch, names};
use zelith_gguf::Header;

use super::{Part, Residents};
use crate::{Error, Result};

/// GGUF's name for floats of this precision.
fn gguf_name(precision: Precision) -> String {
    precision.to_string().to_uppercase()
}

/// The supported types in words, with the K-quants as a range.
fn gguf_types() -> String {
    let blocks: Vec<_> = BlockFormat::gguf_names().collect();
    let mut types = Precision::ALL.map(gguf_name).to_vec();
    for run in blocks.chunk_by(|a, b| a.ends_with("_K") && b.ends_with("_K")) {
        types.push(match run {
            [first, .., last] => format!("{first} to {last}"),
            one => one.concat(),
        });
    }
    let last = types.pop().unwrap_or_default();
    format!("{} or {last}", types.join(", "))
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Stored {
    Floats(Precision),
    Blocks(BlockFormat),
    /// A type of safetensors that no weight may have, by its name.
    Other(String),
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Entry {
    pub shape: Vec<usize>,
    pub stored: Stored,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Inventory {
    pub is_gguf: bool,
    /// Whether it lists all tensors. If not, as before a download, any that is asked for is
    /// taken to exist.
    pub is_complete: bool,
    pub path: PathBuf,
    pub tensors: BTreeMap<String, Entry>,
}

impl Inventory {
    /// Refuses a tensor of a type that is not supported.
    pub fn of_gguf(header: &Header, path: &Path) -> Result<Self> {
        let mut tensors = BTreeMap::new();
        for tensor in header.tensors() {
            let kind = tensor.kind.name();
            let stored = match Precision::ALL.into_iter().find(|&it| gguf_name(it) == kind) {
                Some(precision) => Stored::Floats(precision),
                None => Stored::Blocks(BlockFormat::of_gguf(kind).ok_or_else(|| {
                    let what = format!("the type {kind} of {}", tensor.name);
                    Error::unsupported(&what, &format!("use a file of {}", gguf_types()))
                })?),
            };
            tensors.insert(tensor.name.clone(), Entry { shape: tensor.shape.to_vec(), stored });
        }
        // The first of several files counts the tensors of them all.
        let total = header.get("split.tensors.count").and_then(|count| count.as_u64());
        let is_complete = total.is_none_or(|total| total <= tensors.len() as u64);
        Ok(Self { is_gguf: true, is_complete, path: path.to_owned(), tensors })
    }

    pub fn get(&self, name: &str) -> Option<&Entry> {
        self.tensors.get(name)
    }

    pub fn has_blocks(&self) -> bool {
        self.tensors.values().any(|entry| matches!(entry.stored, Stored::Blocks(_)))
    }

    /// How the tensor of `part` is stored, if that is known. It must have the part's shape.
    pub fn find(&self, part: &Part) -> Result<Option<&Stored>> {
        let (name, wanted) = (&part.tensor, part.shape_in_file());
        let settings = if self.is_gguf { "its metadata" } else { names::CONFIG };
        // GGUF files drop axes of length 1.
        let fits = |shape: &[usize]| {
            shape.iter().filter(|&&len| len != 1).eq(wanted.iter().filter(|&&len| len != 1))
        };
        match self.get(name) {
            None if !self.is_complete => Ok(None),
            None => Err(self.error(mismatch::absent(name, settings))),
            Some(Entry { shape, .. }) if !fits(shape) => {
                Err(self.error(mismatch::wrong_shape(name, shape, settings, &wanted)))
            }
            Some(Entry { stored: Stored::Other(kind), .. }) => {
                Err(self.error(mismatch::wrong_type(name, kind)))
            }
            Some(Entry { stored, .. }) => Ok(Some(stored)),
        }
    }

    /// Refuses a GGUF file with a tensor that the model of `layers` layers does not read: it is a
    /// variant of the architecture, and would give wrong answers. Later layers only draft tokens.
    pub fn check_all_used(&self, model: &Residents, layers: usize) -> Result<()> {
        let parts = model.weights.iter().flat_map(|weight| &weight.parts);
        let used: HashSet<&String> = parts.map(|part| &part.tensor).chain(&model.ignored).collect();
        let layer = |name: &str| name.strip_prefix("blk.")?.split('.').next()?.parse().ok();
        let is_needless = |name: &str| {
            name.starts_with("rope_factors_") || layer(name).is_some_and(|it: usize| it >= layers)
        };
        match self.tensors.keys().find(|name| !used.contains(name) && !is_needless(name)) {
            Some(name) if self.is_gguf && self.is_complete => Err(Error::unsupported(
                "this variant of the architecture",
                &format!("it has the tensor {name}"),
            )),
            _ => Ok(()),
        }
    }

    pub fn error(&self, problem: String) -> Error {
        zelith_files::Error::new(&self.path, problem).into()
    }
}

#[test]
fn the_advice_names_the_supported_types() {
    assert_eq!(
        gguf_types(),
        "F32, F16, BF16, Q4_0, Q4_1, Q5_0, Q5_1, Q8_0, Q2_K to Q6_K, IQ4_NL, IQ4_XS or MXFP4"
    );
}
