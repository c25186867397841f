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
mod expr;
mod fused;
mod gelu;
mod layout;
mod op;
mod operand;
mod validate;

pub use dtype::DType;
pub use expr::{BinaryOp, UnaryOp};
pub use layout::{MAX_ELEMENTS, MAX_RANK};
pub use op::Combine;
pub use validate::InvalidCall;
#[doc(hidden)]
pub use {
    append::{Append, AppendInputs, HeadInputs, HeadNorm},
    blocks::{Blocks, CodeValues, Factor, Format, SideTable, TableType},
    dtype::Scalar,
    expr::{Expr, Term, TermId},
    fused::{Fusion, Others, Stage},
    gelu::{gelu, is_gelu_coefficient},
    layout::Layout,
    op::{
        Attention, Call, Conv, ConvAxis, Gemm, Normalization, Normalize, Op, Reduce, Reduction,
        Role,
    },
    operand::{Content, Encoding, Indexing, Operand, OperandInputs, Part},
};
