//! Kernels in which a team of work-items takes a row: reductions, norms, scans and sorting.

mod normalize;
mod reduce;
mod scan;
mod team;
mod top_k;

pub(crate) use normalize::normalize;
pub(crate) use reduce::{Reducing, reduce};
pub(crate) use scan::scan;
pub(crate) use top_k::top_k;
