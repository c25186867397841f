//! Decodes, executes and costs the machine code of Intel GPUs. It knows nothing of zelith's kernels.
//!
//! [`compile`] has Intel's compiler build SPIR-V, [`Binary`] reads the result, and [`Kernel::run`]
//! executes it. The bridge's engine `xe` is the only intended user: see `docs/machine-code.md`.
#![cfg(target_os = "linux")]

mod compiler;
pub mod cost;
mod disassembler;
mod execute;
mod gpu;
mod isa;
mod kernel;
#[cfg(test)]
mod tests;
mod variables;
mod zebin;

pub use compiler::{compile, compiler_identity};
pub use execute::{Allocation, Argument, Launch, Misreading, Options, Outcome};
pub use gpu::Gpu;
pub use kernel::{Kernel, Parameter};
pub use zebin::{Binary, KernelInfo};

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
