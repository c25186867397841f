//! Queues: streams that run commands at once, and lists that are recorded and replayed.

mod commands;
mod event;
mod launch;
mod recorded;
mod stream;
mod timing;

pub use commands::{Advice, Commands};
pub use event::Event;
pub use launch::{Arg, BufferTable, Grid};
pub use recorded::{CommandList, Recorder};
pub use stream::{Route, Stream};
pub use timing::KernelTime;
