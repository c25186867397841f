//! Turns a primitive operation, its operands' layouts and a target into kernel launches.
//!
//! Nothing here touches a driver. This crate is a part of `zelith`, and any release may change it.
//!
//! ```
//! use zelith_ir::Target;
//! use zelith_ops::{Call, DType, Expr, Gemm, Layout, Op};
//!
//! let matrix = Layout::contiguous(DType::F16, &[512, 512]);
//! let op = Op::Gemm(Gemm::new(Expr::computed()));
//! let call = Call { op, inputs: vec![matrix.clone(); 2], outputs: vec![matrix] };
//! let target = Target::named("bmg")?;
//! let best = &zelith_kernels::candidates(&call, &target)[0];
//! assert!(best.uses_matrix_engines());
//! assert_eq!(best.generate(&call, &target)?.launches.len(), 1);
//! # Ok::<(), zelith_ir::Error>(())
//! ```

#![forbid(unsafe_code)]

mod append;
mod axes;
mod candidate;
mod constants;
mod epilogue_probe;
mod formula;
mod generator;
mod map;
mod matrix;
mod probe;
mod program;
mod recorder;
mod rows;
mod scalar;
mod scatter;
mod storage;
mod tensor;
mod transpose;
mod unfuse;

pub use candidate::{Candidate, candidates, tuning_key};
pub use epilogue_probe::with_epilogue_of;
pub use matrix::decode::MAX_HEAD_SIZE;
pub use matrix::fused_rows;
#[doc(hidden)]
pub use program::Bindings;
pub use program::{Argument, Buffer, Launch, Program};
pub use unfuse::unfused;
