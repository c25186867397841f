//! A Level Zero driver for machines with no Intel GPU.
//!
//! Intel's loader loads it through `ZE_ENABLE_ALT_DRIVERS`. It poses as the GPUs that
//! `ZELITH_BRIDGE` lists, refuses what they refuse, and runs their SPIR-V on an [`engine`].
//! See `docs/bridge.md`.
#![cfg(target_os = "linux")]

#[macro_use]
mod abi;
mod api;
mod device;
pub mod engine;
mod faults;
mod metrics;
mod profile;
pub mod ptx;
mod queue;
mod sealed;
mod settings;
mod spirv;
mod sync;
mod sysman;
