//! Safe Level Zero for Intel GPUs: devices, memory, queues, modules and their cache.
//!
//! The driver is loaded at run time. Without one, [`devices`] returns an error that says what is
//! missing.
//!
//! ```no_run
//! use zelith_runtime::{Arg, Commands, Context, Device, Grid};
//!
//! let context = Context::new(&Device::preferred()?)?;
//! let stream = context.stream()?;
//! let scale = context.module(&std::fs::read("scale.spv")?)?.kernel("scale")?;
//!
//! let values = stream.to_device(&[1.0f32; 1024])?;
//! // SAFETY: each work-item of `scale` touches one element, and there are as many of both.
//! unsafe { stream.launch(&scale, Grid::linear(1024, 256), &[Arg::write(&values), 3.0f32.into()]) }?;
//! assert_eq!(stream.to_vec(&values)?, [3.0; 1024]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! | Here | Level Zero | CUDA |
//! |---|---|---|
//! | [`Device`] | driver and device | device |
//! | [`Context`] | context | context and memory pool |
//! | [`DeviceBuffer`], [`HostBuffer`], [`SharedBuffer`] | device, host and shared allocations | device, pinned and managed memory |
//! | [`Stream`] | immediate command list | stream |
//! | [`Recorder`], [`CommandList`] | command list and queue | graph |
//! | [`Event`] | event or fence | event |
//! | [`Module`], [`Kernel`] | module, kernel | module, function |
//! | [`Grid`] | group count and group size | grid and block |
//!
//! # Safety model
//!
//! Each allocation knows which queued work uses it. The host's views wait for that work, other
//! queues are ordered after it, and a dropped buffer is not reused before it ends. The record is
//! made when work is queued and depends on no destructor, so [`std::mem::forget`] can only leak.
//! What a kernel does with its pointers cannot be checked, so [`Commands::launch`] is `unsafe`.

mod bytes;
#[doc(hidden)]
pub mod compiler;
mod context;
mod device;
mod diagnose;
mod discover;
mod driver;
mod error;
mod extensions;
mod ffi;
mod finding;
#[cfg(doctest)]
mod guarantees;
mod handles;
mod info;
mod ip_version;
pub mod kind;
mod memory;
mod memory_speed;
mod module;
mod options;
mod peers;
mod pool;
mod queue;
mod store;
mod timeline;
#[doc(hidden)]
pub mod user_timeout;

#[doc(hidden)]
pub use bytes::Bytes;
pub use context::Context;
pub use device::Device;
pub use diagnose::diagnose;
pub use discover::{devices, is_available};
pub use driver::DriverInfo;
pub use error::{Error, Result};
pub use finding::{Finding, Problem};
pub use info::{DeviceInfo, QueueGroup};
pub use ip_version::IpVersion;
pub use memory::{
    Buffer, DeviceBuffer, HostBuffer, HostView, HostViewMut, PitchedBuffer, SharedBuffer,
};
pub use module::{Kernel, KernelInfo, Module, ModuleOptions, modules_compiled};
pub use options::ContextOptions;
pub use pool::MemoryStats;
#[doc(hidden)]
pub use pool::host_memory::host_memory_with_swap;
pub use queue::{
    Advice, Arg, BufferTable, CommandList, Commands, Event, Grid, KernelTime, Recorder, Route,
    Stream,
};
pub use store::{Store, cache_dir};
pub use zelith_error::ErrorKind;
/// The raw bindings, for the handles of `as_raw` and `from_raw`.
pub use zelith_sys as sys;

/// The `tracing` target under which each launch of a finished replay is reported, with its time
/// on the device. Lists that are recorded while it is enabled time their launches.
///
/// The events have the fields `kernel`, `global_size`, `device`, `context`, `start_unix_ns` and
/// `duration_ns`.
pub const DEVICE_TRACE_TARGET: &str = "zelith_device";
