//! Reads ONNX models into zelith's tensor graph.
//!
//! [`Model::load`] maps a file and checks it. [`Model::graph`] then specialises the model to the
//! shapes of its inputs, as often as they change; the weights are never copied.
//!
//! ```no_run
//! use zelith_graph::{Array, CpuExecutor, DType, PlanOptions};
//! use zelith_onnx::Model;
//!
//! let model = Model::load("classifier.onnx")?;
//! let inputs = [Array::zeros(DType::F32, &[1, 3, 224, 224])?];
//! let given = [("pixel_values", DType::F32, inputs[0].shape())];
//! let specialized = model.graph(&given, |input| Some(inputs[input].clone()))?;
//! let plan = specialized.graph.plan(&PlanOptions::default())?;
//! let logits = CpuExecutor::new().run(&plan, &inputs)?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod error;
mod file;
mod import;
mod model;
mod node;
mod operators;
mod port;

pub use error::Error;
pub use model::{Model, Specialized};
pub use port::{Dim, Port};

/// The newest version of the standard operators that a model may ask for.
pub const NEWEST_OPSET: i64 = 29;

/// How deeply subgraphs and function calls may nest.
pub const MAX_NESTING: usize = 24;

/// The most nodes in a model, once its functions are expanded and its loops unrolled.
pub const MAX_NODES: usize = 1_000_000;
