//! Matrix products, and what is built on their loops: convolution and attention.
//!
//! A [`Product`] reads two [`source::Source`]s and writes to a [`sink::Sink`]. One of five main
//! loops lies between: `staged` (through local memory, on any [`engine::Engine`]), `paired` (only one
//! operand through it, for Arc A), `streamed` (2D block loads straight into matrix instructions),
//! `mma` (codes straight into NVIDIA's, for a short batch) and `gemv` (for a few rows). `row` is a
//! kernel apart, for a few rows and all that is fused with them.

mod assignment;
mod attention;
mod cell;
mod choice;
mod conv;
mod digits;
mod engine;
mod gemv;
mod local;
mod mma;
mod paired;
mod product;
mod row;
mod sink;
mod source;
mod staged;
mod streamed;
mod stretch;

pub(crate) use attention::{Attending, AttentionTiling, LARGEST_TILE, decode};
pub(crate) use choice::{Method, methods};
pub(crate) use conv::{ConvMethod, Convolution};
pub(crate) use product::{FEW_ROWS, Product};
pub use row::fused_rows;
pub(crate) use row::{RowProduct, Teams};
