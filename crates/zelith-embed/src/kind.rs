//! What a model is for.

use std::path::Path;

use crate::Result;
use crate::config::{self, Config, MODEL, PIPELINE};
use crate::encoder::Family;
use crate::modules::Modules;

/// What a model is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ModelKind {
    /// It gives a vector for a text: load it as an [`Embedder`](crate::Embedder).
    Embedder,
    /// It scores a text against a query: load it as a [`Reranker`](crate::Reranker).
    Reranker,
}

impl ModelKind {
    /// The files that tell.
    #[doc(hidden)]
    pub const FILES: [&str; 3] = [MODEL, Modules::FILE, PIPELINE];

    /// Tells from the settings in a folder, before its weights are there. `None` for any other
    /// model, such as one that generates text. Loading may still find it unsupported.
    pub fn of(folder: impl AsRef<Path>) -> Result<Option<Self>> {
        let folder = folder.as_ref();
        let model = config::optional(&folder.join(MODEL))?;
        let pipeline = config::optional(&folder.join(PIPELINE))?;
        let has = |file: &str| folder.join(file).is_file();
        let is_any = |ends: &[&str]| ends.iter().any(|end| config::class_of(&model).ends_with(end));
        Ok(if pipeline.text("model_type")? == Some("CrossEncoder") {
            Some(Self::Reranker)
        } else if has(Modules::FILE) {
            Some(Self::Embedder)
        } else if is_any(&["ForSequenceClassification"]) {
            Some(Self::Reranker)
        } else if is_any(&["ForCausalLM", "LMHeadModel", "ForConditionalGeneration"]) {
            None
        } else {
            let is_encoder = is_any(&["Model", "ForMaskedLM"])
                || model.text("model_type")?.and_then(Family::named).is_some()
                || Config::ONNX_FILES.into_iter().any(has);
            is_encoder.then_some(Self::Embedder)
        })
    }
}
