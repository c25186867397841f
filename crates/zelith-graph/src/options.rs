//! What the passes and the memory plan are told.

use crate::Precision;

/// Every arena slot starts on a multiple of this many bytes.
pub const ARENA_ALIGNMENT: usize = 256;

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
