//! A configuration with the options decided: the formats of the weights, and the size of the cache.

use std::sync::Arc;

use zelith::DType;
use zelith::graph::BlockFormat;

use super::Architecture;
use crate::settings::Sizes;
use crate::weights::{Format, GROUP, Inventory, MXFP4_CODES, Part, Role, Stored};
use crate::{Error, Quantization, Result};

/// The tokens of one page of the KV cache. Attention is fast only if a page holds whole tiles.
pub(crate) const PAGE: usize = 64;

#[derive(Clone)]
pub(crate) struct Storage {
    pub sizes: Sizes,
    pub architecture: Arc<dyn Architecture>,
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
    pub quantization: Option<Quantization>,
}

impl Storage {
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
