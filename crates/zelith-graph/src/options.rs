//! What the passes and the memory plan are told.

use std::fmt;
use std::str::FromStr;

use zelith_cpu::{bf16, f16};
use zelith_ops::DType;

use crate::error::invalid;
use crate::{Error, Result};

/// Every arena slot starts on a multiple of this many bytes.
pub const ARENA_ALIGNMENT: usize = 256;

/// The type of weights and matrix operands. Sums, masks and statistics stay `f32`, and a graph's
/// inputs and outputs keep their types.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Precision {
    /// Single precision, even where the graph says `f16` or `bf16`.
    F32,
    /// IEEE half precision.
    F16,
    /// The range of `f32`, with 8 bits of mantissa.
    BF16,
}

impl Precision {
    /// The element type of this name.
    pub fn dtype(self) -> DType {
        match self {
            Self::F32 => DType::F32,
            Self::F16 => DType::F16,
            Self::BF16 => DType::BF16,
        }
    }

    /// Whether some finite value of `dtype` is infinite in this precision.
    #[doc(hidden)]
    pub fn narrows(self, dtype: DType) -> bool {
        matches!((self, dtype), (Self::F16, DType::F32 | DType::BF16) | (Self::BF16, DType::F32))
    }

    /// The precisions to advise where this one has too little range.
    #[doc(hidden)]
    pub fn wider(self) -> &'static str {
        if self == Self::F16 { "bf16 or f32" } else { "f32" }
    }

    /// How this precision spoils weights whose largest finite magnitude is `largest`, if it does
    /// more than round them. The words follow the weights' name, and end in advice.
    #[doc(hidden)]
    pub fn spoils(self, largest: f64) -> Option<String> {
        // Below this, even the largest weight keeps fewer bits in `f16` than in `bf16`.
        const FAINT_IN_F16: f64 = 1.0 / 131_072.0;
        let overflows = match self {
            Self::F32 => false,
            Self::F16 => f16::from_f64(largest).is_infinite(),
            Self::BF16 => bf16::from_f64(largest).is_infinite(),
        };
        let harm = if overflows {
            format!("reach {largest:.2e}, which overflows to infinity in {self}")
        } else if self == Self::F16 && largest > 0.0 && largest < FAINT_IN_F16 {
            format!("are all {largest:.2e} or less, which underflows in {self}")
        } else {
            return None;
        };
        Some(format!("{harm}: use the precision {}", self.wider()))
    }
}

impl fmt::Display for Precision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.dtype().fmt(f)
    }
}

impl FromStr for Precision {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let found =
            [Self::F32, Self::F16, Self::BF16].into_iter().find(|p| p.dtype().name() == name);
        found.ok_or_else(|| invalid!("'{name}' is not a precision: use f32, f16 or bf16"))
    }
}

/// How [`Graph::plan`](crate::Graph::plan) compiles. The default suits the CPU.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct PlanOptions {
    /// The type of weights and matrix operands; `None` keeps the graph's own types.
    pub precision: Option<Precision>,
    /// Whether products of `f32` matrices may cut their operands to 10 bits of mantissa.
    pub tf32: bool,
    /// Whether patterns are recognised and operations fused.
    pub fuse: bool,
    /// Whether products of one left operand with constant weights become one product.
    pub merge_products: bool,
    /// Up to this many rows, a product takes on its norm and its gate, and stacked weights stay one
    /// step.
    pub fused_rows: usize,
    /// Whether constant right operands of products are stored as row-major `[k, n]`.
    pub row_major_weights: bool,
    /// Whether convolutions and the steps between them store their images channels-last.
    pub channels_last: bool,
    /// The most bytes in one arena.
    pub max_allocation: usize,
}

impl Default for PlanOptions {
    fn default() -> Self {
        Self {
            precision: None,
            tf32: false,
            fuse: true,
            merge_products: false,
            fused_rows: 0,
            row_major_weights: false,
            channels_last: false,
            max_allocation: usize::MAX,
        }
    }
}

impl PlanOptions {
    /// What suits a GPU whose allocations are limited to `max_allocation` bytes.
    pub fn for_gpu(max_allocation: usize) -> Self {
        Self {
            merge_products: true,
            fused_rows: 1,
            row_major_weights: true,
            channels_last: true,
            max_allocation,
            ..Self::default()
        }
    }
}
