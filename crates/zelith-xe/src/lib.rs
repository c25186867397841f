//! Decodes, executes and costs the machine code of Intel GPUs. It knows nothing of zelith's kernels.
//!
//! [`compile`] has Intel's compiler build SPIR-V, [`Binary`] reads the result, and [`Kernel::run`]
//! executes it. The bridge's engine `xe` is the only intended user: see `docs/bridge.md`.
//!
//! Registers, local memory and scratch memory start as `0xFF` bytes. These are refused:
//!
//! - An access outside local memory, scratch memory or the allocations that the arguments point
//!   into. With indirect access any allocation will do. Overruns among buffers that share an
//!   allocation, as in zelith's pool, go unseen.
//! - A register past the kernel's last, a misaligned access, or a broken rule of 2D block I/O.
//! - A barrier that never completes, and an unknown instruction once it is reached.
//! - `dpasw` without a fused pair, or a `jmpi` on which a pair disagrees.
//! - `printf`, function pointers, images and linking.
//!
//! Native binaries from other tools get the allowances that oneDNN needs on hardware. A 2D surface
//! under 64 bytes wide, a disputed `jmpi` and a read past a bound surface are only noted.
//!
//! No binary of oneDNN's vouches for `dpas` on integers or tf32, which follow Intel's vISA manual.
//! The erratum by which an idle fused thread runs instructions in nested branches is not modelled.
//! A kernel that never ends hangs, as on a card.
#![cfg(target_os = "linux")]

mod compiler;
pub mod cost;
mod disassembler;
mod dispatch;
mod execute;
mod gpu;
mod isa;
mod kernel;
mod kernel_info;
mod launch;
#[cfg(test)]
mod tests;
mod variables;
mod zebin;

pub use compiler::{compile, compiler_identity};
pub use execute::Outcome;
pub use gpu::Gpu;
pub use kernel::Kernel;
pub use kernel_info::{KernelInfo, Parameter};
pub use launch::{Allocation, Argument, Launch, Misreading, Options};
pub use zebin::Binary;

/// Why a module was not built, read or run.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// One of Intel's libraries is missing.
    #[error("{0} must be on the library path; it comes with Intel's graphics compiler: {1}")]
    Library(&'static str, String),
    /// Intel's compiler refused the module. Holds its log.
    #[error("{0}")]
    Build(String),
    /// The native binary cannot be used.
    #[error("the native binary {0}")]
    Binary(String),
    /// A kernel did what the hardware does not allow, or what is not modelled here.
    #[error("kernel {kernel}: {problem}")]
    Fault {
        /// The kernel's name.
        kernel: String,
        /// What went wrong, and at which instruction.
        problem: String,
    },
}

/// The result of a call into this crate.
pub type Result<T> = std::result::Result<T, Error>;

/// The result of a step that does not know its kernel or instruction; its caller adds them.
type Step<T = ()> = std::result::Result<T, String>;
