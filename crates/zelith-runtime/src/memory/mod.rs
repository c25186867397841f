//! Buffers, the pool that they come from, and the record of who is using them.

mod block;
mod budget;
mod buffer;
mod host_memory;
#[cfg(target_os = "linux")]
mod ipc;
mod ledger;
mod pages;
mod pitched;
mod pool;
mod view;

pub(crate) use buffer::{Allocation, Region};
pub use buffer::{Buffer, DeviceBuffer, HostBuffer, SharedBuffer, kind};
pub(crate) use ledger::Access;
pub(crate) use pages::{MappedPages, Pages};
pub use pitched::PitchedBuffer;
pub(crate) use pool::Memory;
pub use pool::MemoryStats;
pub use view::{HostView, HostViewMut};
