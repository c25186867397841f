//! Queues: streams that run commands at once, and lists that are recorded and replayed.

mod commands;
mod launch;
mod recorded;
mod stream;
mod timing;

pub use commands::{Advice, Commands};
pub use launch::{Arg, BufferTable, Grid};
pub use recorded::{CommandList, Recorder};
pub use stream::{Event, Route, Stream};
pub use timing::KernelTime;
