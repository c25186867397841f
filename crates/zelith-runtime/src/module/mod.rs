//! Modules, their kernels, and the checks that come before the driver's compiler.

mod build;
mod kernel;
mod spirv;

pub use build::{Module, ModuleOptions, modules_compiled};
pub use kernel::{Kernel, KernelInfo};
pub(crate) use spirv::Parameter;
