//! Modules, their kernels, and the checks that come before the driver's compiler.

mod build;
mod extensions;
mod kernel;
mod spirv;

pub use build::{Module, ModuleOptions, modules_compiled};
pub(crate) use extensions::spirv_extensions;
pub use kernel::{Kernel, KernelInfo};
pub(crate) use spirv::Parameter;
