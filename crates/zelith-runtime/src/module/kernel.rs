//! A module's entry points.

use std::{
    ffi::CString,
    fmt,
    sync::{Arc, Mutex, MutexGuard},
};

use zelith_error::lock;
use zelith_sys::*;

use super::{Module, Parameter};
use crate::{
    Result,
    error::invalid,
    ffi::{Caller, call, fetch},
    handles::{Owned, RawContext},
};

/// What the compiler made of a kernel.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct KernelInfo {
    /// The work-group size that it was written for, if it declares one.
    pub required_group_size: Option<[u32; 3]>,
    /// The most work-items in one of its work-groups. A large register file lowers it.
    pub max_group_size: u32,
    /// The size of its sub-groups.
    pub sub_group_size: u32,
    /// The local memory that it declares, without that passed as arguments.
    pub local_memory_bytes: u32,
    /// Memory for values that did not fit its registers.
    pub spill_bytes: u32,
}

/// What the driver's kernel object was last told.
#[derive(Default)]
pub(crate) struct Settings {
    pub group_size: [u32; 3],
    pub indirect: bool,
}

/// A function that [`Commands::launch`](crate::Commands::launch) runs. Cheap to clone.
///
/// Threads may share one, and take turns to launch it. To avoid that, give each its own.
#[derive(Clone)]
pub struct Kernel(Arc<KernelInner>);

struct KernelInner {
    // Declared before the module, so destroyed before it.
    kernel: Owned<ze_kernel_handle_t>,
    module: Module,
    entry_point: usize,
    info: KernelInfo,
    settings: Mutex<Settings>,
}

impl Module {
    /// The kernel whose entry point is called `name`.
    pub fn kernel(&self, name: &str) -> Result<Kernel> {
        let _span = tracing::debug_span!("kernel", name).entered();
        let found =
            self.kernel_names().position(|known| known == name).zip(CString::new(name).ok());
        let Some((entry_point, c_name)) = found else {
            let names: Vec<_> = self.kernel_names().collect();
            return Err(invalid!("the module has no kernel {name:?}, only {names:?}"));
        };
        let context = &self.0.module.context;
        context.alive()?;
        let description = ze_kernel_desc_t { pKernelName: c_name.as_ptr(), ..Default::default() };
        // SAFETY: the name outlives the call. The kernel holds its module, and queues hold the
        // kernels that they run.
        let kernel = unsafe {
            Owned::new(context, fetch!(context, zeKernelCreate(self.as_raw(), &description))?)
        };
        Ok(Kernel(Arc::new(KernelInner {
            info: query(&kernel)?,
            kernel,
            module: self.clone(),
            entry_point,
            settings: Mutex::default(),
        })))
    }
}

fn query(Owned { handle, context }: &Owned<ze_kernel_handle_t>) -> Result<KernelInfo> {
    let mut limit = ze_kernel_max_group_size_properties_ext_t::default();
    let mut properties = ze_kernel_properties_t::default();
    if context.device.driver_info().has_extension(ZE_KERNEL_MAX_GROUP_SIZE_PROPERTIES_EXT_NAME) {
        properties.pNext = (&raw mut limit).cast();
    }
    // SAFETY: the kernel is alive, and the chained structure outlives the call.
    unsafe { call!(context, zeKernelGetProperties(*handle, &mut properties)) }?;
    let required = [
        properties.requiredGroupSizeX,
        properties.requiredGroupSizeY,
        properties.requiredGroupSizeZ,
    ];
    let device_limit = context.device.info().max_group_size;
    Ok(KernelInfo {
        required_group_size: (!required.contains(&0)).then_some(required),
        max_group_size: match limit.maxGroupSize {
            0 => device_limit,
            own => own.min(device_limit),
        },
        sub_group_size: properties.maxSubgroupSize,
        local_memory_bytes: properties.localMemSize,
        spill_bytes: properties.spillMemSize,
    })
}

impl Kernel {
    /// The name of its entry point.
    pub fn name(&self) -> &str {
        &self.0.module.0.entry_points[self.0.entry_point].name
    }

    /// What the compiler made of it.
    pub fn info(&self) -> &KernelInfo {
        &self.0.info
    }

    /// The Level Zero handle, valid while this kernel lives. A launch here assumes that nothing
    /// else has changed its group size, so give other libraries a kernel of their own.
    pub fn as_raw(&self) -> ze_kernel_handle_t {
        self.0.kernel.handle
    }

    pub(crate) fn context(&self) -> &RawContext {
        &self.0.kernel.context
    }

    pub(crate) fn parameters(&self) -> &[Option<Parameter>] {
        &self.0.module.0.entry_points[self.0.entry_point].parameters
    }

    pub(crate) fn takes_large_buffers(&self) -> bool {
        self.0.module.0.large_buffers
    }

    /// Level Zero forbids two threads to set up one kernel at once.
    pub(crate) fn settings(&self) -> MutexGuard<'_, Settings> {
        lock(&self.0.settings)
    }
}

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Kernel").field(&self.name()).finish()
    }
}
