//! A context: one device, and everything that is created for it.

use std::{fmt, sync::Arc, time::Duration};

use zelith_sys::*;

use crate::{
    ContextOptions, Device, Error, Module, ModuleOptions, Result,
    ffi::{Caller, fetch},
    handles::{Ownership, RawContext},
    pool::Memory,
};

/// One device's memory, modules and queues. Cheap to clone; what it created keeps it alive.
///
/// Objects of one context are refused by another, even on the same device.
///
/// ```no_run
/// use std::time::Duration;
///
/// use zelith_runtime::{Context, ContextOptions, Device, Error};
///
/// let options = ContextOptions::default().budget(1 << 30).timeout(Duration::from_secs(10));
/// let context = Context::with_options(&Device::preferred()?, options)?;
/// let held = context.alloc_device::<u8>(768 << 20)?;
/// assert!(matches!(context.alloc_device::<u8>(held.len()), Err(Error::OverBudget { .. })));
/// # Ok::<(), zelith_runtime::Error>(())
/// ```
#[derive(Clone)]
pub struct Context(pub(crate) Arc<ContextInner>);

pub(crate) struct ContextInner {
    pub memory: Memory,
    pub raw: Arc<RawContext>,
    pub options: ContextOptions,
}

impl Context {
    /// Creates a context with the default options.
    pub fn new(device: &Device) -> Result<Self> {
        Self::with_options(device, ContextOptions::default())
    }

    /// Creates a context.
    pub fn with_options(device: &Device, options: ContextOptions) -> Result<Self> {
        let _span = tracing::debug_span!("context", device = device.info().name).entered();
        let driver = device.driver();
        let description = ze_context_desc_t::default();
        // A plain context spans every device of the driver, and then memory on one card can cost as
        // much again on the host. With one device it is the same, and the only kind that the
        // loader's leak checker counts.
        let must_narrow =
            driver.info.api_version >= (1, 1) && driver.device_handles()? != [device.as_raw()];
        // SAFETY: the device belongs to the driver, and the pointers outlive the call.
        let handle = unsafe {
            if must_narrow {
                driver.context_of(&mut [device.as_raw()])
            } else {
                fetch!(driver.api, zeContextCreate(driver.handle, &description))
            }
        }?;
        Self::around(device, handle, Ownership::Alone, options)
    }

    /// Works inside a context that another library owns. It is not destroyed here.
    ///
    /// Such a context may hold other GPUs, so where the driver has several, memory is allocated in
    /// it without compression.
    ///
    /// # Safety
    /// `handle` is a context that covers `device`, and outlives the result and everything
    /// created from it.
    pub unsafe fn from_raw(
        device: &Device,
        handle: ze_context_handle_t,
        options: ContextOptions,
    ) -> Result<Self> {
        let driver_has_several = device.driver().device_handles()?.len() > 1;
        Self::around(device, handle, Ownership::Borrowed { driver_has_several }, options)
    }

    pub(crate) fn around(
        device: &Device,
        handle: ze_context_handle_t,
        ownership: Ownership,
        options: ContextOptions,
    ) -> Result<Self> {
        let raw = RawContext::new(device.clone(), handle, ownership, options.timeout);
        let driver = raw.device.driver_info();
        let relaxed =
            [ZE_RELAXED_ALLOCATION_LIMITS_EXP_NAME, ZE_RELAXED_ALLOCATION_LIMITS_EXT_NAME];
        if options.large_buffers && !relaxed.iter().any(|name| driver.has_extension(name)) {
            return Err(raw.device.lacks(format!("large buffers ({})", relaxed[0])));
        }
        let raw = Arc::new(raw);
        let memory = Memory::new(&raw, &options);
        Ok(Self(Arc::new(ContextInner { memory, raw, options })))
    }

    /// The device.
    pub fn device(&self) -> &Device {
        &self.0.raw.device
    }

    /// The deadline of [`ContextOptions::timeout`], if it was given one.
    pub fn timeout(&self) -> Option<Duration> {
        self.0.raw.timeout
    }

    /// Builds a module from a SPIR-V binary, with the default options.
    ///
    /// **The SPIR-V is trusted.** This and [`module_with`](Self::module_with) are the one safe way
    /// to undefined behaviour in this crate: the driver's compiler runs inside this process, and
    /// an invalid module can crash it or corrupt its memory. Give it only what you would run as
    /// code, and check a doubtful module with `spirv-val` first.
    pub fn module(&self, spirv: &[u8]) -> Result<Module> {
        self.module_with(spirv, &ModuleOptions::default())
    }

    /// Builds a module from a SPIR-V binary, or loads the last such build from the disk cache.
    ///
    /// A module that needs what the device lacks is refused with [`Error::Unsupported`] before
    /// the driver sees it. Beyond that the module is [trusted](Self::module) to be valid, and so
    /// are the build flags and the binaries in the cache folder.
    pub fn module_with(&self, spirv: &[u8], options: &ModuleOptions) -> Result<Module> {
        Module::build(&self.0.raw, &self.0.options, spirv, options)
    }

    /// Fails if the device was lost, or, once, if releasing a resource failed in a destructor.
    pub fn status(&self) -> Result<()> {
        self.0.raw.probe()?;
        self.0.raw.take_unreported()
    }

    /// Whether `error` is one that this context's driver, budget or deadline has lately given. Among
    /// several GPUs, that tells which one an error is about.
    #[doc(hidden)]
    pub fn is_source_of(&self, error: &Error) -> bool {
        self.0.raw.is_source_of(error)
    }

    /// The Level Zero handle, valid while this context or anything made from it lives.
    pub fn as_raw(&self) -> ze_context_handle_t {
        self.0.raw.handle
    }
}

impl PartialEq for Context {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Context {}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Context").field(self.device()).finish()
    }
}
