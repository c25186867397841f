//! Tensor graphs: the operation library, the compiler, the memory plan and the CPU executor.
//!
//! A [`Graph`] is built by calling operations on it, with concrete shapes. `zelith::Device::compile`
//! runs it. Nothing here touches a driver. The hidden items, the plan among them, may change in any
//! release.
//!
//! ```
//! use zelith_graph::{Array, DType, Graph};
//!
//! let g = Graph::new();
//! let x = g.input("x", DType::F32, &[8, 2])?;
//! let weights = g.constant(Array::from_vec(&[2, 3], vec![1f32, -1., 2., -2., 3., -3.])?)?;
//! let y = g.relu(&g.matmul(&x, &weights)?)?;
//! assert_eq!(y.shape(), [8, 3]);
//! g.output("y", &y)?;
//! # Ok::<(), zelith_graph::Error>(())
//! ```

#![forbid(unsafe_code)]

mod axes;
mod constant;
mod decoding;
mod error;
mod evaluator;
mod executor;
mod formula;
mod graph;
mod narrowing;
mod ops;
mod options;
mod passes;
mod plan;
mod point;
mod port;
mod precision;
mod program;
mod rows;
mod slots;
mod value;
mod view;

pub use error::{Error, Result};
pub use graph::Graph;
pub use ops::*;
pub use point::{IntoVar, Point, Var};
pub use port::Port;
pub use precision::Precision;
pub use value::Value;
pub use zelith_cpu::{Array, Bytes, Element, bf16, f16};
pub use zelith_error::ErrorKind;
pub use zelith_ops::{BinaryOp, Combine, DType, UnaryOp};
#[doc(hidden)]
pub use {
    axes::axis_of,
    constant::{Constant, ConstantId},
    decoding::{Feedback, Padding, TokenGraph},
    evaluator::Evaluator,
    executor::{Binding, CpuExecutor},
    narrowing::Narrowing,
    options::{ARENA_ALIGNMENT, PlanOptions},
    plan::{Buffer, Plan, Step},
    rows::{Rows, shares_axis},
    slots::Slots,
};
