//! A configuration with the options decided: the formats of the weights, and the size of the cache.

use std::sync::Arc;

use zelith::graph::BlockFormat;
use zelith::{DType, Precision};

use super::{Format, GROUP, Inventory, MXFP4_CODES, Part, Stored};
use crate::{Config, Error, LoadOptions, Quantization, Result};

/// The tokens of one page of the KV cache.
pub(crate) const PAGE: usize = 64;

/// What a weight is for, which decides how far it may be narrowed.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Role {
    /// Norms, biases and routers, which are kept as `f32`.
    Small,
    Layer,
    /// Embeddings and the head, which suffer most from few bits.
    Table,
}

#[derive(Clone)]
pub(crate) struct Storage {
    pub config: Config,
    pub inventory: Arc<Inventory>,
    pub is_gpu: bool,
    /// The type of matrix operands and of the cache.
    pub dtype: DType,
    /// The most tokens of one session.
    pub context: usize,
    pub sessions: usize,
    /// The pages of the KV cache.
    pub pages: usize,
    /// The slots for recurrent state: one for each session, and as many for snapshots.
    pub states: usize,
    pub quantizes_cache: bool,
    pub quantizes_activations: bool,
    quantization: Option<Quantization>,
}

impl Storage {
    /// `saved` is the type of the files, for a configuration that states none.
    pub fn new(config: &Config, options: &LoadOptions, saved: Precision, is_gpu: bool) -> Self {
        let precision = options.precision.or(config.precision).unwrap_or(saved);
        let (context, sessions) = (options.context.min(config.max_context()), options.sessions);
        let least = context.div_ceil(PAGE);
        let pages = options.cache.map_or(sessions * least, |tokens| tokens.div_ceil(PAGE));
        Self {
            config: config.clone(),
            inventory: Arc::clone(&config.inventory),
            is_gpu,
            dtype: precision.dtype(),
            context,
            sessions,
            pages: pages.max(least),
            states: 2 * sessions,
            quantizes_cache: options.quantizes_cache,
            quantizes_activations: config.inventory.is_gguf && precision != Precision::F32,
            quantization: options.quantization,
        }
    }

    /// How the device stores `part`, which must be in the files.
    pub fn format_of(&self, part: &Part, role: Role) -> Result<Format> {
        // Before a download only its name tells that a tensor is quantized.
        let named = BlockFormat::of_gguf("MXFP4").filter(|_| part.tensor.ends_with(MXFP4_CODES));
        let named = named.map(Stored::Blocks);
        let format = match (self.inventory.find(part)?.or(named.as_ref()), role, self.quantization)
        {
            (Some(Stored::Blocks(_)), ..) if part.row_len() == 1 => {
                return Err(self.inventory.error(format!("{} must hold floats", part.tensor)));
            }
            (_, Role::Small, _) => return Ok(Format::Floats(DType::F32)),
            (Some(Stored::Blocks(format)), ..) => *format,
            (.., None) => return Ok(Format::Floats(self.dtype)),
            (_, Role::Layer, Some(Quantization::Int4)) => BlockFormat::int4(GROUP),
            (.., Some(_)) => BlockFormat::int8(GROUP),
        };
        match part.row_len() {
            len if len.is_multiple_of(GROUP) => Ok(Format::Blocks(format)),
            len => Err(Error::Unsupported(format!(
                "this model cannot be quantized: it has rows of {len}, and a group is {GROUP}"
            ))),
        }
    }
}
