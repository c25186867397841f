//! The core API, one module for each kind of object. Each ends with its dispatch table.

mod append;
mod context;
mod device;
mod driver;
mod event;
mod kernel;
mod list;
mod memory;
mod migration;
mod module;
mod queue;

pub use context::Context;
pub use list::CommandList;
pub use memory::Allocation;
pub use migration::Migration;
