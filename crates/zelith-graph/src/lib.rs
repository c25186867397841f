//! Tensor graphs: the operation library, the compiler, the memory plan and the CPU executor.
//!
//! A [`Graph`] is built by calling operations on it, with concrete shapes. [`Graph::plan`] compiles
//! it to a [`Plan`]: primitive calls in order, each operand with its place in memory. A
//! [`CpuExecutor`] runs plans on the host. Nothing here touches a driver.
//!
//! ```
//! use zelith_graph::{Array, CpuExecutor, DType, Graph, PlanOptions};
//!
//! let g = Graph::new();
//! let x = g.input("x", DType::F32, &[1, 2])?;
//! let weights = g.constant(Array::from_vec(&[2, 2], vec![1f32, -1., 2., -2.])?)?;
//! g.output("y", &g.relu(&g.matmul(&x, &weights)?)?)?;
//!
//! let plan = g.plan(&PlanOptions::default())?;
//! let x = Array::from_vec(&[1, 2], vec![3f32, 4.])?;
//! assert_eq!(CpuExecutor::new().run(&plan, &[x])?[0].to_vec::<f32>()?, [11., 0.]);
//! # Ok::<(), zelith_graph::Error>(())
//! ```

mod constant;
mod error;
mod evaluator;
mod executor;
mod formula;
mod graph;
mod ops;
mod passes;
mod plan;
mod point;
mod program;
mod value;

pub use constant::{Constant, ConstantId};
pub use error::{Error, Result};
pub use evaluator::Evaluator;
pub use executor::{Binding, CpuExecutor};
pub use graph::Graph;
pub use ops::*;
pub use plan::{ARENA_ALIGNMENT, Buffer, Plan, PlanOptions, Port, Precision, Step};
pub use point::{IntoVar, Point, Var};
pub use value::Value;
pub use zelith_cpu::{Array, Bytes, Element, bf16, f16};
pub use zelith_ops::{BinaryOp, Combine, DType, UnaryOp};
