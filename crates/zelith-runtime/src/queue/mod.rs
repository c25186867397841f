//! Queues: streams that run commands at once, and lists that are recorded and replayed.

mod across;
mod commands;
mod launch;
mod list;
mod recorded;
mod relay;
mod signal;
mod stream;
mod timeline;
mod timing;
mod transfer;
mod wait;

pub use across::Route;
pub use commands::{Advice, Commands};
pub use launch::{Arg, BufferTable, Grid};
pub use recorded::{CommandList, Recorder};
pub use stream::{Event, Stream};
pub(crate) use timeline::{Point, Timeline};
pub use timing::KernelTime;
