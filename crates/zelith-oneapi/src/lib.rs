//! Intel's oneDNN and oneMKL on zelith's tensors and buffers, and as candidates in its tuning.
//!
//! Both are optional and loaded at run time: this crate builds, and its programs start, without
//! them. They need Linux and Intel's own GPU driver.
//!
//! ```no_run
//! use zelith_oneapi::{Installation, Matmul, OneDnn};
//! use zelith_runtime::{Context, Device};
//!
//! let installation = Installation::find();
//! if installation.shim().is_none() {
//!     installation.build_shim()?;
//! }
//! let stream = Context::new(&Device::preferred()?)?.stream()?;
//! let mut onednn = OneDnn::new(&installation, &stream)?;
//!
//! let a = stream.to_device(&[1.0f32, 2.0, 3.0, 4.0])?;
//! let product = stream.alloc::<f32>(4)?;
//! onednn.matmul(Matmul::new(2, 2, 2), &a, &a, &product)?;
//! assert_eq!(stream.to_vec(&product)?, [7.0, 10.0, 15.0, 22.0]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! | To | Use |
//! |---|---|
//! | find the libraries, and build the C++ shim that reaches them | [`Installation`] |
//! | queue a product, or a convolution with bias and ReLU | [`OneDnn`] |
//! | multiply with oneMKL's GEMM | [`OneMkl`] |
//! | run a [`zelith::Gemm`] on tensors | [`OneDnn::gemm`], [`OneMkl::gemm`] |
//! | let tuning choose them where they are fastest | [`OneDnn::add_to`], [`OneMkl::add_to`] |
//! | give the sizes | [`Matmul`], [`Convolution`] |

#[macro_use]
mod ffi;

mod dnnl;
mod error;
mod installation;
mod library;
mod mkl;
mod problem;
mod shim;
#[cfg(all(test, target_os = "linux"))]
mod tests;

pub use dnnl::OneDnn;
pub use error::{Error, Result};
pub use installation::Installation;
pub use mkl::OneMkl;
pub use problem::{Convolution, Element, Matmul};
pub use zelith_error::ErrorKind;
