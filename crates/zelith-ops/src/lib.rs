//! The primitive operations that every zelith graph comes down to.
//!
//! The graph compiler produces [`Call`]s. The CPU executor and the GPU kernel generators both
//! consume them, so the documentation here is the contract between the two.

mod dtype;
mod expr;
mod layout;
mod op;
mod validate;

pub use dtype::{DType, Scalar};
pub use expr::{BinaryOp, Expr, Term, TermId, UnaryOp};
pub use layout::{Layout, MAX_ELEMENTS, MAX_RANK};
pub use op::{
    Attention, Call, Combine, Conv, Gemm, Normalization, Normalize, Op, Reduce, Reduction, Weights,
};
pub use validate::InvalidCall;
