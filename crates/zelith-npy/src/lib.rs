//! NumPy's `.npy` and `.npz` files, as [`Array`](zelith_cpu::Array)s.
//!
//! Arrays of booleans, integers and floats are read in either byte order, in C or Fortran order,
//! and from plain or compressed archives. Nothing is unpickled, and memory grows with the data
//! that a file really holds, whatever its header claims.
//!
//! ```
//! use zelith_cpu::Array;
//!
//! let array = Array::from_slice(&[2, 2], &[1.0f32, 2.0, 3.0, 4.0])?;
//! let mut file = Vec::new();
//! zelith_npy::write(&mut file, &array)?;
//! assert_eq!(zelith_npy::read(file.as_slice())?, array);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![forbid(unsafe_code)]

mod archive;
mod error;
mod header;
mod single;

pub use archive::{Archive, is_archive, write_archive};
pub use error::Error;
pub use single::{can_store, read, write};
pub use zelith_error::ErrorKind;
