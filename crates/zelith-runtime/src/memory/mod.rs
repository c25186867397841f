//! Buffers of each sort, and the host's views of them.

mod buffer;
#[cfg(target_os = "linux")]
mod ipc;
mod pages;
mod pitched;
mod view;

pub(crate) use buffer::{Allocation, Region};
pub use buffer::{Buffer, DeviceBuffer, HostBuffer, SharedBuffer};
pub(crate) use pages::{MappedPages, Pages};
pub use pitched::PitchedBuffer;
pub use view::{HostView, HostViewMut};
