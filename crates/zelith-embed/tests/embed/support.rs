//! The recorded references, and copies of the tiny models that a test may change.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::Value;
use tempfile::TempDir;
use zelith::Device;
use zelith_embed::{Embedder, Embedding, LoadOptions, Reranker};
use zelith_rigs::{relative_error, tiny_encoders};

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Reference {
    pub texts: Vec<String>,
    /// With the default prompt's.
    pub tokens: Vec<Vec<u32>>,
    /// As the model gives them, which need not be of unit length.
    pub vectors: Vec<Vec<f32>>,
    /// The first text's vector, after the prompt of that name.
    pub document: Vec<f32>,
    /// By query.
    pub scores: BTreeMap<String, Vec<f32>>,
}

impl Reference {
    pub fn of(name: &str) -> Self {
        let mut all: BTreeMap<String, Self> =
            serde_json::from_str(include_str!("references.json")).unwrap();
        all.remove(name).unwrap()
    }

    /// Checks an embedder or a reranker, whichever this is of.
    #[track_caller]
    pub fn check(&self, folder: &Path, device: &Device, options: LoadOptions, limit: f64) {
        let name = folder.display();
        if self.scores.is_empty() {
            let model = Embedder::load(folder, device, &options.normalize(false)).unwrap();
            let got = model.embed(&self.texts).unwrap();
            let counts: Vec<_> = got.iter().map(|it| it.tokens).collect();
            assert_eq!(counts, self.tokens.iter().map(Vec::len).collect::<Vec<_>>(), "{name}");
            let error = worst_error(&got, &self.vectors);
            return assert!(error < limit, "{error} for {name}");
        }
        let model = Reranker::load(folder, device, &options).unwrap();
        for (query, want) in &self.scores {
            let got: Vec<_> =
                model.score(query, &self.texts).unwrap().iter().map(|it| it.score).collect();
            assert!(relative_error(&got, want) < limit, "{got:?}, not {want:?}, for {name}");
        }
    }
}

#[track_caller]
pub fn worst_error(got: &[Embedding], want: &[Vec<f32>]) -> f64 {
    assert_eq!(got.len(), want.len());
    let errors = got.iter().zip(want).map(|(got, want)| relative_error(&got.vector, want));
    errors.max_by(f64::total_cmp).unwrap()
}

pub fn tiny(name: &str) -> PathBuf {
    tiny_encoders().join(name)
}

/// A tiny model on the CPU, whose vectors keep their own length.
pub fn embedder(name: &str, options: LoadOptions) -> Embedder {
    Embedder::load(tiny(name), &Device::cpu(), &options.normalize(false)).unwrap()
}

pub struct Changed(TempDir);

impl Changed {
    pub fn copy_of(name: &str) -> Self {
        let changed = Self(TempDir::new().unwrap());
        copy(&tiny(name), changed.path());
        changed
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    /// Sets what a JSON pointer such as `/1/type` leads to. Its last key may be new.
    pub fn set(self, file: &str, pointer: &str, value: Value) -> Self {
        let path = self.path().join(file);
        let mut json: Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
        let (parent, key) = pointer.rsplit_once('/').unwrap();
        json.pointer_mut(parent).unwrap()[key] = value;
        fs::write(path, json.to_string()).unwrap();
        self
    }
}

fn copy(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        let (from, to) = (entry.path(), to.join(entry.file_name()));
        if from.is_dir() {
            copy(&from, &to);
        } else {
            fs::copy(from, to).unwrap();
        }
    }
}
