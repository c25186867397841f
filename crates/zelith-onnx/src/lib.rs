//! Reads ONNX models into zelith's tensor graph.
//!
//! [`Model::load`] reads a file and checks it. `zelith::Device::compile` then specialises the model
//! to the shapes of its inputs, as often as they change; the weights are never copied.
//!
//! ```no_run
//! let model = zelith_onnx::Model::load("classifier.onnx")?;
//! for input in model.inputs() {
//!     println!("{}: {} {:?}", input.name, input.dtype, input.shape);
//! }
//! # Ok::<(), zelith_onnx::Error>(())
//! ```
//!
//! # Limits
//!
//! Subgraphs and function calls nest 24 deep. A model has at most 1,000,000 nodes once its
//! functions and loops are expanded, and a sequence at most 65,536 tensors. Links to external data
//! are followed only within the model's folder, or into the folder that the model's own link leads
//! to, as in Hugging Face's cache.
//!
//! Integers of 2 or 4 bits and the `fnuz` floats may be inputs, outputs, and results of `Cast`,
//! `CastLike` or `QuantizeLinear`. The integers may be initializers too, but a `Constant` node may
//! have none of these types. An input is an array of bytes or of `f32`, converted as by `Cast`: an
//! integer keeps its low bits, and a float is rounded and saturates.
//!
//! `Attention` and `QAttention` of `com.microsoft` refuse `do_rotary`, `past_present_share_buffer`
//! and a mask of four axes. `MultiHeadAttention` refuses `past_sequence_length`,
//! `cache_indirection`, and `unidirectional` for several queries with another number of new keys.
//! `GroupQueryAttention` refuses a quantized cache, `sliding_window_cache`, `query_seqlens`, and
//! another number of new keys than of queries. `MatMulNBits` takes codes of 2, 4 or 8 bits and
//! refuses `weight_prepacked`, and `MatMulBnb4` refuses `transB = 0`. These refusals come at the
//! first run.
//!
//! # Where zelith follows onnxruntime
//!
//! With `ceil_mode` and `count_include_pad`, `AveragePool` does not count the part of a window
//! beyond the padding. `Resize` and `Upsample` work out sizes in `f32`, so 0.7 of 10 pixels is 7,
//! where ONNX's reference gives 6.
//!
//! Some things that the specification forbids are accepted: an `STFT` of rank 2, an axis named
//! twice, `Squeeze` with an empty list of axes, a backward `Slice` that ends at the largest
//! integer, an empty operand of `Concat` with another shape, and the operators that opset 10
//! withdrew.
//!
//! # Where it differs from onnxruntime 1.32
//!
//! `Bernoulli` gives 1 with the chance that it is given, as ONNX's text says. A float that does not
//! fit an integer of 2 or 4 bits gives 0, as in ONNX's reference. `MatMulNBits` with `g_idx`
//! applies packed zero points, which onnxruntime ignores. `DynamicQuantizeLSTM` with
//! `sequence_lens` agrees within 1e-2. The result for a query that is padding in
//! `GroupQueryAttention`, or whose keys are all masked, means nothing in either.

mod body;
mod checked;
mod cut;
mod error;
mod file;
mod form;
mod held;
mod import;
mod importer;
mod metadata;
mod model;
mod narrow;
mod node;
mod operators;
mod packed;
mod port;
mod quantized;
#[doc(hidden)]
pub mod random_key;
mod scope;
#[doc(hidden)]
pub mod stage;
mod traced;

pub use error::Error;
#[doc(hidden)]
pub use file::{DeclaredPort, Description, describe, external_files, proto};
#[doc(hidden)]
pub use held::HeldType;
pub use metadata::Metadata;
pub use model::Model;
#[doc(hidden)]
pub use model::{Imported, Specialized};
#[doc(hidden)]
pub use port::match_inputs;
pub use port::{Dim, Port};
pub use zelith_error::ErrorKind;

/// The newest version of the standard operators that a model may ask for.
pub const NEWEST_OPSET: i64 = 29;

/// How deeply subgraphs and function calls may nest.
pub const MAX_NESTING: usize = 24;

/// The most nodes in a model, once its functions are expanded and its loops unrolled.
pub const MAX_NODES: usize = 1_000_000;
