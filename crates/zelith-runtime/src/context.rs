//! A context: one device, and everything that is created for it.

use std::{fmt, sync::Arc, time::Duration};

use zelith_sys::*;

use crate::{
    Device, Error, Result, Store,
    ffi::{Caller, fetch},
    handles::{Ownership, RawContext},
    memory::Memory,
};

/// The size past which the module cache drops its least recently used entries.
const MODULE_CACHE_BYTES: u64 = 1 << 30;

/// How a [`Context`] behaves.
#[derive(Clone, Debug)]
#[must_use]
pub struct ContextOptions {
    pub(crate) budget: Option<u64>,
    pub(crate) pool_limit: Option<u64>,
    pub(crate) large_buffers: bool,
    timeout: Option<Duration>,
    pub(crate) module_cache: Option<Store>,
}

impl Default for ContextOptions {
    fn default() -> Self {
        Self {
            budget: None,
            pool_limit: None,
            large_buffers: false,
            timeout: None,
            module_cache: Store::in_cache("modules", MODULE_CACHE_BYTES),
        }
    }
}

impl ContextOptions {
    /// The most device and shared memory that the context may hold. Drivers accept more than they
    /// have, and then crash, so the default follows the memory that is free: the host's for an
    /// integrated GPU, and otherwise the device's. `u64::MAX` lifts the limit.
    pub fn budget(mut self, bytes: u64) -> Self {
        self.budget = Some(bytes);
        self
    }

    /// The most freed memory that the pool keeps for reuse. The default is a quarter of the
    /// device's memory.
    pub fn pool_limit(mut self, bytes: u64) -> Self {
        self.pool_limit = Some(bytes);
        self
    }

    /// Allows buffers past the device's allocation limit (4 GiB on Arc A), and builds modules
    /// with the 64-bit offsets that such buffers need.
    ///
    /// A kernel that was built without them refuses such a buffer. The driver must have
    /// `ZE_experimental_relaxed_allocation_limits`.
    pub fn large_buffers(mut self, enabled: bool) -> Self {
        self.large_buffers = enabled;
        self
    }

    /// A deadline for every wait that is given none of its own. The default is to wait for as
    /// long as the device is alive.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = Some(timeout);
        self
    }

    /// Where compiled modules are kept, or `None` to keep none. The default is 1 GiB in the
    /// `modules` folder of [`cache_dir`](crate::cache_dir).
    pub fn module_cache(mut self, store: Option<Store>) -> Self {
        self.module_cache = store;
        self
    }
}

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
                let devices = &mut device.as_raw();
                fetch!(driver.api, zeContextCreateEx(driver.handle, &description, 1, devices))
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
