//! AllReduce, AllGather and Broadcast across processes and machines, on zelith's tensors and
//! buffers.
//!
//! Intel's oneCCL (`libccl.so.2`) carries the data, and is loaded at run time. Start one process
//! for each rank, with `mpirun` or with rank variables: see [`Communicator::from_env`].
//!
//! ```no_run
//! use std::time::Duration;
//!
//! use zelith::{Device, Tensor};
//! use zelith_ccl::{Combine, Communicator};
//!
//! let mut world = Communicator::from_env(Duration::from_secs(60))?;
//! let device = Device::gpu(world.local_rank().unwrap_or(0))?;
//! let own = Tensor::from_slice(&device, &[2], &[1.0f32, world.rank() as f32])?;
//! let sum = world.all_reduce(&own, Combine::Sum)?;
//! assert_eq!(sum.to_vec::<f32>()?[0], world.ranks() as f32);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! Among the devices of one process, use [`zelith::collectives`], which needs no oneCCL.

mod abi;
mod agreement;
mod collectives;
mod communicator;
mod error;
mod launch;
mod library;
mod mpi;
mod rendezvous;
mod session;
mod survival;
mod worker;

pub use communicator::Communicator;
pub use error::{Error, Result};
pub use zelith::collectives::Combine;
pub use zelith_error::ErrorKind;
