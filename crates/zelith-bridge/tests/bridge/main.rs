//! The bridge as a client sees it, through Intel's loader.
#![cfg(target_os = "linux")]

#[macro_use]
mod client;
mod barriers;
mod block_alignment;
mod block_io;
mod devices;
mod example;
mod faults;
mod habits;
mod kernels;
mod machine_code;
mod matrices;
mod memory;
mod modules;
mod queues;
mod spirv;
