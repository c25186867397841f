//! A Level Zero driver for machines with no Intel GPU.
//!
//! Intel's loader loads it through `ZE_ENABLE_ALT_DRIVERS`. It poses as the GPUs that
//! `ZELITH_BRIDGE` lists, refuses what they refuse, and runs their SPIR-V on an [`engine`].
//! See `docs/bridge.md`.
//!
//! It imitates these quirks of Intel's driver and hardware:
//!
//! - Offsets wrap at 4 GiB in a module built without `-ze-opt-greater-than-4GB-buffer-required`.
//! - A system call on shared memory that a discrete GPU used last gives `EFAULT`, until the host
//!   touches it. This does not apply on `cuda`.
//! - Memory that is advised both read-mostly and a preferred location stops moving, and each side
//!   keeps its own data.
//! - A wait holds back every queue of its engine, except on `native`. So waiting for a later
//!   command of the same engine never ends.
//! - On a discrete GPU, a small copy between pinned and device memory waits for all earlier
//!   commands, on an in-order immediate list that has had no barrier with an event.
//! - A work-group too large for `-ze-opt-large-register-file` is refused.
//! - An IPC handle starts with a file descriptor, which must be passed to the other process.
//!
//! The CPU engines fault on a stored pointer unless a kernel with indirect access is running, and
//! poison only 64 MiB at each end of a large allocation.
#![cfg(target_os = "linux")]

#[macro_use]
mod abi;
#[macro_use]
mod entry;
mod allocation;
mod api;
mod counters;
mod device;
pub mod engine;
mod faults;
mod metrics;
mod migration;
mod profile;
pub mod ptx;
mod queue;
mod sealed;
mod settings;
mod spirv;
mod sync;
mod sysman;
