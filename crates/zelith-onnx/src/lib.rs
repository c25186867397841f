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

mod cut;
mod error;
mod file;
mod form;
mod held;
mod import;
mod metadata;
mod model;
mod node;
mod operators;
mod port;
#[doc(hidden)]
pub mod random_key;
#[doc(hidden)]
pub mod stage;

pub use error::Error;
#[doc(hidden)]
pub use file::{DeclaredPort, Description, describe, external_files, proto};
#[doc(hidden)]
pub use held::HeldType;
pub use metadata::Metadata;
pub use model::Model;
#[doc(hidden)]
pub use model::{Imported, Specialized};
pub use port::{Dim, Port};
pub use zelith_error::ErrorKind;

/// The newest version of the standard operators that a model may ask for.
pub const NEWEST_OPSET: i64 = 29;

/// How deeply subgraphs and function calls may nest.
pub const MAX_NESTING: usize = 24;

/// The most nodes in a model, once its functions are expanded and its loops unrolled.
pub const MAX_NODES: usize = 1_000_000;
