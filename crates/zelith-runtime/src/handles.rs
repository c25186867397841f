//! The driver's context, and the handles made in it, each destroyed exactly once.

use std::{
    collections::VecDeque,
    sync::{Arc, Mutex, OnceLock, atomic::AtomicBool},
    time::{Duration, Instant},
};

use zelith_error::lock;
use zelith_sys::*;

use crate::{
    Device, Error, Result,
    ffi::{Caller, call},
};

/// Asking for the device's status costs a system call for each of its engines.
const PROBE_INTERVAL: Duration = Duration::from_millis(100);
/// An error may be followed by others, from the destructors that run as it is returned.
const REMEMBERED_ERRORS: usize = 8;

/// Who destroys a Level Zero context, and which devices it covers.
pub(crate) enum Ownership {
    /// Ours, for one device.
    Alone,
    /// Ours, for several devices. The last of them to go destroys it.
    Shared(Arc<Peers>),
    /// Another library's, which may cover every device of the driver.
    Borrowed { driver_has_several: bool },
}

/// A Level Zero context. Every object made in it holds it, so it is destroyed last.
pub(crate) struct RawContext {
    pub handle: ze_context_handle_t,
    pub device: Device,
    /// The deadline of every wait that is given none.
    pub timeout: Option<Duration>,
    pub ownership: Ownership,
    lost: OnceLock<Error>,
    unreported: Mutex<Option<Error>>,
    /// The messages of the latest errors that the driver or the device gave.
    recent_errors: Mutex<VecDeque<String>>,
    last_probe: Mutex<Instant>,
    /// Set once host pages could not be mapped here, after which it is not tried again.
    pub refuses_pages: AtomicBool,
}

impl RawContext {
    pub fn new(
        device: Device,
        handle: ze_context_handle_t,
        ownership: Ownership,
        timeout: Option<Duration>,
    ) -> Self {
        Self {
            handle,
            device,
            timeout,
            ownership,
            lost: OnceLock::new(),
            unreported: Mutex::new(None),
            recent_errors: Mutex::default(),
            last_probe: Mutex::new(Instant::now()),
            refuses_pages: AtomicBool::new(false),
        }
    }

    pub fn is_alone(&self) -> bool {
        matches!(self.ownership, Ownership::Alone)
    }

    /// Whether other devices may be in the context. This never asks the driver about peer access,
    /// whose answer can change after the first allocation.
    pub fn spans_devices(&self) -> bool {
        matches!(
            self.ownership,
            Ownership::Shared(_) | Ownership::Borrowed { driver_has_several: true }
        )
    }

    /// Fails once any call has reported the device lost.
    #[inline]
    pub fn alive(&self) -> Result<()> {
        self.lost.get().map_or(Ok(()), |error| Err(error.clone()))
    }

    /// Asks the driver whether the device is still there. Intel's `zeContextGetStatus` would not
    /// notice a reset.
    pub fn probe(&self) -> Result<()> {
        self.alive()?;
        // SAFETY: devices live as long as the process.
        match unsafe { call!(self, zeDeviceGetStatus(self.device.as_raw())) } {
            Err(error) if error.is_absent_function() => Ok(()),
            status => status,
        }
    }

    /// As [`probe`](Self::probe), for callers that come often.
    pub fn probe_now_and_then(&self) -> Result<()> {
        let mut last_probe = lock(&self.last_probe);
        if last_probe.elapsed() < PROBE_INTERVAL {
            return self.alive();
        }
        *last_probe = Instant::now();
        drop(last_probe);
        self.probe()
    }

    pub fn is_source_of(&self, error: &Error) -> bool {
        lock(&self.recent_errors).contains(&error.to_string())
    }

    /// Keeps an error that a destructor cannot return.
    pub fn report_later(&self, result: Result<()>) {
        if let (Err(error), Ok(())) = (result, self.alive()) {
            tracing::warn!("while releasing a resource of {}: {error}", self.device);
            lock(&self.unreported).get_or_insert(error);
        }
    }

    /// Returns, once, the first error that a destructor met.
    pub fn take_unreported(&self) -> Result<()> {
        lock(&self.unreported).take().map_or(Ok(()), Err)
    }

    /// Refuses an object that was made in `owner`, unless that is this context.
    #[inline]
    pub fn accept(&self, what: &'static str, owner: &Self) -> Result<()> {
        if std::ptr::eq(self, owner) {
            return Ok(());
        }
        Err(Error::WrongContext {
            what,
            owner: owner.device.info().name.clone(),
            user: self.device.info().name.clone(),
        })
    }
}

impl Caller for RawContext {
    #[inline]
    fn api(&self) -> &Api {
        self.device.driver().api
    }

    fn fail(&self, error: Error) -> Error {
        let error = match error {
            Error::DeviceLost { .. } => self.lost.get_or_init(|| error).clone(),
            _ => error,
        };
        let (mut recent, message) = (lock(&self.recent_errors), error.to_string());
        recent.retain(|known| *known != message);
        recent.truncate(REMEMBERED_ERRORS - 1);
        recent.push_front(message);
        error
    }
}

impl Drop for RawContext {
    fn drop(&mut self) {
        if self.is_alone() {
            // SAFETY: everything made in the context held it, so is gone.
            self.report_later(unsafe { call!(self, zeContextDestroy(self.handle)) });
        }
    }
}

/// A Level Zero context of several devices, each of which has a [`Context`](crate::Context) of its own in it.
pub(crate) struct Peers {
    pub handle: ze_context_handle_t,
    pub devices: Vec<Device>,
    /// Each reader and owner whose probe passed.
    pub trusted: OnceLock<Vec<(Device, Device)>>,
}

impl Peers {
    pub fn create(devices: Vec<Device>) -> Result<Arc<Self>> {
        let mut handles: Vec<_> = devices.iter().map(Device::as_raw).collect();
        // SAFETY: the devices belong to the driver.
        let handle = unsafe { devices[0].driver().context_of(&mut handles) }?;
        Ok(Arc::new(Self { handle, devices, trusted: OnceLock::new() }))
    }

    pub fn trusts(&self, reader: &Device, owner: &Device) -> bool {
        self.trusted.get().into_iter().flatten().any(|pair| (&pair.0, &pair.1) == (reader, owner))
    }
}

impl Drop for Peers {
    fn drop(&mut self) {
        let api = self.devices[0].driver().api;
        // SAFETY: every member held the context, and everything made in it held a member.
        if let Err(error) = unsafe { call!(api, zeContextDestroy(self.handle)) } {
            tracing::warn!("while releasing a GPU resource: {error}");
        }
    }
}

/// A kind of handle that has a destroy function.
pub(crate) trait Handle: Copy {
    /// # Safety
    /// The handle is live, and neither the host nor the device will use it again.
    unsafe fn destroy(self, context: &RawContext) -> Result<()>;
}

macro_rules! handles {
    ($($handle:ty: $destroy:ident,)*) => {$(
        impl Handle for $handle {
            unsafe fn destroy(self, context: &RawContext) -> Result<()> {
                // SAFETY: the caller's promise is the function's rule.
                unsafe { call!(context, $destroy(self)) }
            }
        }
    )*};
}

handles! {
    ze_command_list_handle_t: zeCommandListDestroy,
    ze_command_queue_handle_t: zeCommandQueueDestroy,
    ze_event_handle_t: zeEventDestroy,
    ze_event_pool_handle_t: zeEventPoolDestroy,
    ze_fence_handle_t: zeFenceDestroy,
    ze_kernel_handle_t: zeKernelDestroy,
    ze_module_build_log_handle_t: zeModuleBuildLogDestroy,
    ze_module_handle_t: zeModuleDestroy,
}

/// A handle that is destroyed on drop.
pub(crate) struct Owned<H: Handle> {
    pub handle: H,
    pub context: Arc<RawContext>,
}

impl<H: Handle> Owned<H> {
    /// # Safety
    /// `handle` was made in `context`, and nothing else destroys it. The value is dropped only
    /// after the objects made from it, and when no queued work refers to it.
    pub unsafe fn new(context: &Arc<RawContext>, handle: H) -> Self {
        let context = Arc::clone(context);
        Self { handle, context }
    }
}

impl<H: Handle> Drop for Owned<H> {
    fn drop(&mut self) {
        // SAFETY: promised to `new`.
        let result = unsafe { self.handle.destroy(&self.context) };
        self.context.report_later(result);
    }
}
