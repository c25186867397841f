//! How a model is to be stored on its device.

use std::fmt;
use std::str::FromStr;

use zelith::Precision;

use crate::error::{invalid, require};
use crate::{Error, Result};

/// The most sessions of an engine.
pub const MAX_SESSIONS: usize = 32;
/// The most tokens of a cache, whose slots are `i32`.
const MAX_CACHE: usize = 1 << 30;

/// Small integers in place of a matrix's floats, with an `f16` scale for each 32 along a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Quantization {
    /// `int8`: 8.5 bits a weight.
    Int8,
    /// `int4`: 4.5 bits a weight in the layers. The embeddings and the output head, which suffer
    /// most, have 8.5.
    Int4,
}

impl Quantization {
    /// Every quantization.
    #[doc(hidden)]
    pub const ALL: [Self; 2] = [Self::Int8, Self::Int4];

    /// What it prints as, and is parsed from.
    #[doc(hidden)]
    pub fn name(self) -> &'static str {
        match self {
            Self::Int8 => "int8",
            Self::Int4 => "int4",
        }
    }
}

impl fmt::Display for Quantization {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl FromStr for Quantization {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let found = Self::ALL.into_iter().find(|it| it.name() == name);
        found.ok_or_else(|| invalid!("{name:?} is no quantization: use int8 or int4"))
    }
}

/// How a model is loaded.
///
/// ```
/// use zelith_llm::{LoadOptions, Quantization};
///
/// let options = LoadOptions::default().quantize(Quantization::Int4).context(16_384);
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct LoadOptions {
    pub(crate) precision: Option<Precision>,
    pub(crate) quantization: Option<Quantization>,
    pub(crate) context: usize,
    pub(crate) sessions: usize,
    pub(crate) cache: Option<usize>,
    pub(crate) quantizes_cache: bool,
}

impl Default for LoadOptions {
    fn default() -> Self {
        Self {
            precision: None,
            quantization: None,
            context: 4096,
            sessions: 1,
            cache: None,
            quantizes_cache: false,
        }
    }
}

impl LoadOptions {
    /// The type of the weights, the cache and matrix operands. The default, `None`, is the model's
    /// own. Sums, norms, the residual stream and the logits are always `f32`. Blocks of a GGUF file
    /// stay as they are, and unless this is `f32` the activations that they multiply may be quantized.
    pub fn precision(mut self, precision: impl Into<Option<Precision>>) -> Self {
        self.precision = precision.into();
        self
    }

    /// Quantizes the matrices as they are loaded. The default, `None`, keeps them as they are.
    pub fn quantize(mut self, quantization: impl Into<Option<Quantization>>) -> Self {
        self.quantization = quantization.into();
        self
    }

    /// How many tokens a session holds, prompt and answer together: 4,096 by default, at least 1,
    /// and never more than the model was made for.
    pub fn context(mut self, tokens: usize) -> Self {
        self.context = tokens.max(1);
        self
    }

    /// How many sessions an [`Engine`](crate::Engine) has open at once: 1 by default, and at most 32.
    pub fn sessions(mut self, count: usize) -> Self {
        self.sessions = count;
        self
    }

    /// How many tokens the KV cache holds for all sessions together, and at least one context. The
    /// default is a context for each, or as much of that as fits the device.
    pub fn cache(mut self, tokens: usize) -> Self {
        self.cache = Some(tokens.min(MAX_CACHE));
        self
    }

    /// Whether keys and values are stored in 8 bits, with an `f16` scale for each 32.
    pub fn quantize_cache(mut self, quantizes: bool) -> Self {
        self.quantizes_cache = quantizes;
        self
    }

    pub(crate) fn check(&self) -> Result<()> {
        let count = self.sessions;
        require!(
            (1..=MAX_SESSIONS).contains(&count),
            "there can be 1 to {MAX_SESSIONS} sessions, not {count}"
        );
        Ok(())
    }
}
