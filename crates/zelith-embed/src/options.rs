//! How a model is loaded.

use zelith::Precision;

use crate::Pooling;

/// How a model is loaded. By default everything is as its own files say.
#[derive(Clone, Debug)]
#[must_use]
pub struct LoadOptions {
    pub(crate) precision: Option<Precision>,
    pub(crate) max_length: Option<usize>,
    pub(crate) pooling: Option<Pooling>,
    pub(crate) weights: Option<String>,
    pub(crate) normalize: bool,
}

impl Default for LoadOptions {
    fn default() -> Self {
        Self { precision: None, max_length: None, pooling: None, weights: None, normalize: true }
    }
}

impl LoadOptions {
    /// The type of the encoder's weights and matrix operands. The default is the type that they
    /// are stored in, but the CPU runs safetensors in `f32`.
    pub fn precision(self, precision: impl Into<Option<Precision>>) -> Self {
        Self { precision: precision.into(), ..self }
    }

    /// The most tokens of a text that count, special ones included. It may exceed the model's own
    /// limit, but not its number of positions.
    pub fn max_length(self, tokens: impl Into<Option<usize>>) -> Self {
        Self { max_length: tokens.into(), ..self }
    }

    /// Replaces an embedder's own pooling.
    pub fn pooling(self, pooling: impl Into<Option<Pooling>>) -> Self {
        Self { pooling: pooling.into(), ..self }
    }

    /// The file to run: an ONNX file such as `onnx/model_O2.onnx`, or `model.safetensors`. The
    /// default is the first there is of `onnx/model.onnx`, `model.onnx` and the safetensors.
    pub fn weights(self, file: impl Into<String>) -> Self {
        Self { weights: Some(file.into()), ..self }
    }

    /// Whether embeddings are scaled to unit length even if the model itself does not do that. The
    /// default is yes.
    pub fn normalize(self, normalize: bool) -> Self {
        Self { normalize, ..self }
    }
}
