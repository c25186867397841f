//! `modules.json`: the steps that sentence-transformers takes from a text to its vector.

use std::path::{Component, Path};

use serde::Deserialize;
use zelith_error::leads_downward;
use zelith_files::read_json;

use crate::{Error, Result};

#[derive(Deserialize)]
#[serde(expecting = "a module with a type and a path")]
struct Listed {
    #[serde(rename = "type")]
    class: String,
    path: String,
}

/// A module that follows the pooling.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Class {
    Dense,
    LayerNorm,
    Normalize,
}

/// A model's modules. Each folder is relative to the model's own, and is empty or ends in `/`.
#[derive(Debug, Default)]
pub struct Modules {
    /// The folder of the encoder and its tokenizer.
    pub transformer: String,
    pub(crate) pooling: Option<String>,
    pub(crate) after_pooling: Vec<(Class, String)>,
}

impl Modules {
    /// The file that lists them.
    pub const FILE: &str = "modules.json";

    /// A model that lists none is a transformer alone.
    pub fn read(folder: &Path) -> Result<Self> {
        let (path, mut modules) = (folder.join(Self::FILE), Self::default());
        let listed: Vec<Listed> = read_json(&path)?.unwrap_or_default();
        for (place, Listed { class, path: subfolder }) in listed.iter().enumerate() {
            let Some(subfolder) = as_prefix(subfolder) else {
                let problem = format!("the path {subfolder:?} is not a folder inside the model");
                return Err(zelith_files::Error::new(&path, problem).into());
            };
            // The classes move between packages from one release to the next.
            let own = class.strip_prefix("sentence_transformers.");
            let is_pooled = modules.pooling.is_some();
            match own.and_then(|name| name.rsplit('.').next()) {
                Some("Transformer") if place == 0 => modules.transformer = subfolder,
                Some("Pooling") if place > 0 && !is_pooled => modules.pooling = Some(subfolder),
                Some("Dense") if is_pooled => modules.after_pooling.push((Class::Dense, subfolder)),
                Some("LayerNorm") if is_pooled => {
                    modules.after_pooling.push((Class::LayerNorm, subfolder));
                }
                Some("Normalize") if is_pooled => {
                    modules.after_pooling.push((Class::Normalize, subfolder));
                }
                Some("Dropout") if place > 0 => {}
                _ => {
                    return Err(Error::unsupported(
                        &format!("the module {class}, number {place} in {},", path.display()),
                        "use a model with a Transformer, a Pooling, and then only Dense, \
                         LayerNorm, Dropout and Normalize",
                    ));
                }
            }
        }
        Ok(modules)
    }

    /// The folders of the modules that have weights of their own.
    pub fn with_weights(&self) -> impl Iterator<Item = &str> {
        let weighted = self.after_pooling.iter().filter(|(class, _)| *class != Class::Normalize);
        weighted.map(|(_, folder)| folder.as_str())
    }
}

/// `None` if `folder` could lead out of the model.
fn as_prefix(folder: &str) -> Option<String> {
    let names = Path::new(folder).components().filter(|&part| part != Component::CurDir);
    leads_downward(folder)
        .then(|| names.map(|it| format!("{}/", it.as_os_str().display())).collect())
}
