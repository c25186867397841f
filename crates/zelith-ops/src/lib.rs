//! The primitive operations that every zelith graph comes down to.
//!
//! The graph compiler produces `Call`s. The CPU executor and the GPU kernel generators both
//! consume them, so the documentation here is the contract between the two.
//!
//! Use this crate through `zelith`. Its hidden items may change in any release.

#![forbid(unsafe_code)]

mod append;
mod blocks;
mod dtype;
mod error;
mod expr;
mod fused;
mod gelu;
mod gemm;
mod identity;
mod layout;
mod normalize;
mod op;
mod operand;
mod terms;
mod validate;

pub use dtype::DType;
pub use error::InvalidCall;
pub use expr::{BinaryOp, UnaryOp};
pub use layout::{MAX_ELEMENTS, MAX_RANK};
pub use op::Combine;
#[doc(hidden)]
pub use {
    append::{Append, AppendInputs, HeadInputs, HeadNorm},
    blocks::{Blocks, CodeValues, Factor, Format, SideTable, TableType},
    dtype::Scalar,
    expr::{Expr, Term, TermId, varying_axes},
    fused::Stage,
    gelu::{gelu, is_gelu_coefficient},
    gemm::{Fusion, Gemm, Others},
    layout::{Layout, element_count},
    normalize::{Normalization, Normalize},
    op::{Attention, Call, Conv, ConvAxis, Op, Reduce, Reduction, Role},
    operand::{Content, Encoding, Indexing, Operand, OperandInputs, Part},
    terms::Terms,
    validate::check_shape,
};
