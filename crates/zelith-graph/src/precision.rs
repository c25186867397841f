//! The type that a user asks for in matrix products, and what it does to weights.

use std::fmt;
use std::str::FromStr;

use zelith_cpu::{bf16, f16};
use zelith_ops::DType;

use crate::error::invalid;
use crate::{Error, Result};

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
    /// Every precision.
    #[doc(hidden)]
    pub const ALL: [Self; 3] = [Self::F32, Self::F16, Self::BF16];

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
        let found = Self::ALL.into_iter().find(|p| p.dtype().name() == name);
        found.ok_or_else(|| invalid!("'{name}' is not a precision: use f32, f16 or bf16"))
    }
}

/// Whether a [`Precision`] changes matrix operands of this type.
pub(crate) fn is_convertible(dtype: DType) -> bool {
    matches!(dtype, DType::F32 | DType::F16 | DType::BF16)
}

/// The type that a matrix operand of `dtype` gets.
pub(crate) fn operand_type(precision: Option<Precision>, dtype: DType) -> DType {
    precision.filter(|_| is_convertible(dtype)).map_or(dtype, Precision::dtype)
}
