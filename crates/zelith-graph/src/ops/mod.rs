//! The operation library: methods of [`Graph`](crate::Graph), in a file for each family.

mod append;
mod attention;
mod block_format;
mod convolution;
mod elementwise;
mod index;
mod map;
mod matrix;
mod normalize;
mod operand;
mod quantize;
mod reduce;
mod resize;
mod rope;
mod shape;

#[doc(hidden)]
pub use append::{CacheWrite, NewHeads, NewTokens};
pub use attention::AttentionOptions;
pub use block_format::BlockFormat;
pub use convolution::Window;
pub use elementwise::broadcast_shape;
pub use index::PadMode;
pub(crate) use normalize::normalize_op;
pub use operand::Operand;
pub use quantize::QuantizedWeights;
pub(crate) use reduce::reduce_op;
pub use resize::Interpolation;
