//! The core API, one module for each kind of object. Each ends with its dispatch table.

mod context;
mod device;
mod driver;
mod event;
mod kernel;
mod list;
mod memory;
mod module;
mod queue;

pub use context::Context;
pub use list::CommandList;
