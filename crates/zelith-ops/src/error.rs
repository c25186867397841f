//! The error of a call that is refused.

/// Why an operation cannot take its operands.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct InvalidCall(pub(crate) String);

pub(crate) type Result<T = ()> = std::result::Result<T, InvalidCall>;

pub(crate) use InvalidCall as Invalid;
pub(crate) use zelith_error::{invalid, require};
