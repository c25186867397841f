//! Finds drivers and their GPUs.

use std::{fmt, path::Path, sync::Arc};

use zelith_sys::*;

use crate::{
    DeviceInfo, DriverInfo, Error, Finding, Problem, Result,
    compiler::Compiler,
    diagnose,
    ffi::{Caller, call, enumerate},
};

/// The first build of Intel's driver whose in-order lists Intel's own SYCL runtime trusts.
const IN_ORDER_BUILD: u32 = 32149;

/// Whether a GPU can be used. [`devices`] says why not.
pub fn is_available() -> bool {
    devices().is_ok()
}

/// Every GPU of every driver, discrete ones first. The list is never empty.
///
/// Listing creates no context and leaves the environment alone. A driver or a device that fails
/// to answer is skipped with a warning, unless that leaves none.
///
/// ```no_run
/// for device in zelith_runtime::devices()? {
///     println!("{}: {} EUs", device.info().name, device.info().eu_count);
/// }
/// # Ok::<(), zelith_runtime::Error>(())
/// ```
pub fn devices() -> Result<Vec<Device>> {
    let devices = list_gpus();
    match &devices {
        Ok(found) if !found.is_empty() => devices,
        Err(Error::UnsupportedPlatform) => devices,
        Err(error) if error.call().is_some() => devices,
        _ => Err(Error::NoGpu(diagnose(Path::new("/")))),
    }
}

/// As [`devices`], but finding none is an empty list.
pub(crate) fn list_gpus() -> Result<Vec<Device>> {
    let _span = tracing::debug_span!("devices").entered();
    let api = load()?;
    let mut found = Vec::new();
    let mut failures = Vec::new();
    for handle in driver_handles(api)? {
        // SAFETY: the loader has just returned the handle.
        match unsafe { Driver::new(api, handle) }.and_then(|driver| driver.devices()) {
            Ok(devices) => {
                for device in devices {
                    match device {
                        Ok(device) => found.extend(device),
                        Err(error) => failures.push(error),
                    }
                }
            }
            Err(error) => failures.push(error),
        }
    }
    if found.is_empty() && !failures.is_empty() {
        return Err(failures.swap_remove(0));
    }
    for error in failures {
        tracing::warn!("a driver or a device was skipped: {error}");
    }
    found.sort_by_key(|device| device.info().integrated);
    Ok(found)
}

fn load() -> Result<&'static Api> {
    Api::get().map_err(|error| match error {
        LoadError::UnsupportedPlatform => Error::UnsupportedPlatform,
        _ => Error::Invalid(error.to_string()),
    })
}

fn driver_handles(api: &Api) -> Result<Vec<ze_driver_handle_t>> {
    let modern = enumerate("zeInitDrivers", |count, handles| {
        let mut wanted = ze_init_driver_type_desc_t {
            flags: ZE_INIT_DRIVER_TYPE_FLAG_GPU,
            ..Default::default()
        };
        // SAFETY: `handles` is null or has room for `count`.
        unsafe { api.zeInitDrivers(count, handles, &mut wanted) }
    });
    match modern {
        Ok(handles) if !handles.is_empty() => return Ok(handles),
        Err(error) if !error.is_absent_function() => return Err(error),
        _ => {}
    }
    // The first `zeInit` of a process decides for every library in it, so ask for all kinds:
    // `GPU_ONLY` would hide the NPU from the others.
    // SAFETY: `zeInit` takes no pointers, and may be called again.
    let legacy = unsafe { call!(api, zeInit(0)) }.and_then(|()| {
        // SAFETY: `handles` is null or has room for `count`.
        enumerate("zeDriverGet", |count, handles| unsafe { api.zeDriverGet(count, handles) })
    });
    match legacy {
        Err(error) if error.is_absent_function() => Ok(Vec::new()),
        other => other,
    }
}

pub(crate) struct Driver {
    pub api: &'static Api,
    pub handle: ze_driver_handle_t,
    pub info: DriverInfo,
}

impl Driver {
    /// # Safety
    /// `handle` is a driver of `api`.
    unsafe fn new(api: &'static Api, handle: ze_driver_handle_t) -> Result<Arc<Self>> {
        // SAFETY: the caller vouches for the handle.
        let info = unsafe { DriverInfo::query(api, handle) }?;
        Ok(Arc::new(Self { api, handle, info }))
    }

    pub fn device_handles(&self) -> Result<Vec<ze_device_handle_t>> {
        // SAFETY: drivers live as long as the process; `handles` is null or has room for `count`.
        enumerate("zeDeviceGet", |count, handles| unsafe {
            self.api.zeDeviceGet(self.handle, count, handles)
        })
    }

    fn devices(self: Arc<Self>) -> Result<Vec<Result<Option<Device>>>> {
        let handles = self.device_handles()?;
        // SAFETY: this driver has just returned each handle.
        let describe = |handle| unsafe { Device::new(&self, handle) };
        Ok(handles.into_iter().map(describe).collect())
    }

    /// Whether lists can be created in order.
    pub fn has_in_order_lists(&self) -> bool {
        self.in_order_remedy().is_none()
    }

    /// What to install for in-order lists, if they are missing. Level Zero 1.7 added the flags,
    /// but Intel's driver honoured them for most of a year while it still reported 1.6. The
    /// validation layer of an older loader refuses them whatever the driver says.
    fn in_order_remedy(&self) -> Option<&'static str> {
        let api_version = self.info.api_version;
        let driver_has_them =
            api_version >= (1, 7) || api_version == (1, 6) && self.info.is_at_least(IN_ORDER_BUILD);
        match (driver_has_them, self.api.zeCommandListIsImmediate.is_some()) {
            (true, true) => None,
            (true, false) => Some("a Level Zero loader for API 1.9 or later"),
            (false, true) => Some("Intel's compute runtime 24.52 or later"),
            (false, false) => Some(
                "Intel's compute runtime 24.52 or later, and a Level Zero loader for API 1.9 or later",
            ),
        }
    }
}

/// A GPU, or one tile of it. Cheap to clone.
#[derive(Clone)]
pub struct Device(Arc<DeviceInner>);

struct DeviceInner {
    driver: Arc<Driver>,
    handle: ze_device_handle_t,
    info: DeviceInfo,
    compiler: Compiler,
}

impl Device {
    /// Returns `None` for a device that is no GPU.
    ///
    /// # Safety
    /// `handle` is a device of `driver`.
    unsafe fn new(driver: &Arc<Driver>, handle: ze_device_handle_t) -> Result<Option<Self>> {
        // SAFETY: the caller vouches for the handle.
        let Some(mut info) = (unsafe { DeviceInfo::query(driver, handle) })? else {
            return Ok(None);
        };
        let compiler = Compiler::new(&info, &driver.info);
        info.spirv_extensions.retain(|extension| !compiler.withholds(extension));
        let driver = Arc::clone(driver);
        Ok(Some(Self(Arc::new(DeviceInner { driver, handle, info, compiler }))))
    }

    /// The GPU to use when the user has named none: the first of [`devices`].
    pub fn preferred() -> Result<Self> {
        Ok(devices()?.swap_remove(0))
    }

    /// Adopts a device that another library found.
    ///
    /// # Safety
    /// Both handles come from the Level Zero loader of this process, and `device` belongs to
    /// `driver`.
    pub unsafe fn from_raw(driver: ze_driver_handle_t, device: ze_device_handle_t) -> Result<Self> {
        // SAFETY: the caller vouches for both handles.
        unsafe { Self::new(&Driver::new(load()?, driver)?, device) }?
            .ok_or_else(|| Error::Invalid("this Level Zero device is not a GPU".into()))
    }

    /// What the device is and can do.
    pub fn info(&self) -> &DeviceInfo {
        &self.0.info
    }

    /// What its driver is and can do.
    pub fn driver_info(&self) -> &DriverInfo {
        &self.0.driver.info
    }

    /// What the device could do with other software, and how to get it. Each costs speed alone.
    ///
    /// ```no_run
    /// for lost in zelith_runtime::Device::preferred()?.limitations() {
    ///     eprintln!("the GPU {lost}");
    /// }
    /// # Ok::<(), zelith_runtime::Error>(())
    /// ```
    pub fn limitations(&self) -> Vec<Finding> {
        let mut findings = self.compiler().findings(self.driver_info());
        findings.extend(self.driver().in_order_remedy().map(|remedy| Finding {
            problem: Problem::LostFeature,
            summary:
                "runs without in-order command lists, so a barrier follows each command".into(),
            fix: format!("install {remedy}"),
        }));
        findings
    }

    /// What is known of the compiler that builds its kernels.
    #[doc(hidden)]
    pub fn compiler(&self) -> &Compiler {
        &self.0.compiler
    }

    /// The device's tiles. Empty for a single-tile card, and in the FLAT hierarchy, where
    /// [`devices`] lists each tile by itself.
    pub fn sub_devices(&self) -> Result<Vec<Self>> {
        let driver = self.driver();
        // SAFETY: devices live as long as the process; `handles` is null or has room for `count`.
        let handles = enumerate("zeDeviceGetSubDevices", |count, handles| unsafe {
            driver.api.zeDeviceGetSubDevices(self.as_raw(), count, handles)
        })?;
        // SAFETY: a sub-device belongs to the driver of its parent.
        let describe = |handle| unsafe { Self::new(driver, handle) }.transpose();
        handles.into_iter().filter_map(describe).collect()
    }

    /// The Level Zero handle, valid for the life of the process.
    pub fn as_raw(&self) -> ze_device_handle_t {
        self.0.handle
    }

    /// The Level Zero handle of its driver, valid for the life of the process.
    pub fn raw_driver(&self) -> ze_driver_handle_t {
        self.0.driver.handle
    }

    pub(crate) fn driver(&self) -> &Arc<Driver> {
        &self.0.driver
    }

    pub(crate) fn lacks(&self, feature: impl Into<String>) -> Error {
        Error::Unsupported { device: self.info().name.clone(), feature: feature.into() }
    }
}

impl PartialEq for Device {
    fn eq(&self, other: &Self) -> bool {
        self.as_raw() == other.as_raw()
    }
}

impl Eq for Device {}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Device").field(&self.info().name).finish()
    }
}
