//! A GPU, and the list of those that the drivers offer.

use std::{fmt, sync::Arc};

use zelith_sys::*;

use crate::{
    DeviceInfo, DriverInfo, Error, Finding, Problem, Result,
    compiler::Compiler,
    driver::{Driver, driver_handles, load},
    error::invalid,
    ffi::enumerate,
};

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

    /// Adopts a device that another library found.
    ///
    /// # Safety
    /// Both handles come from the Level Zero loader of this process, and `device` belongs to
    /// `driver`.
    pub unsafe fn from_raw(driver: ze_driver_handle_t, device: ze_device_handle_t) -> Result<Self> {
        // SAFETY: the caller vouches for both handles.
        unsafe { Self::new(&Driver::new(load()?, driver)?, device) }?
            .ok_or_else(|| invalid!("this Level Zero device is not a GPU"))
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
    /// [`devices`](crate::devices) lists each tile by itself.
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

/// The name, with the PCI address and the tile where the driver gives them.
impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let info = self.info();
        f.write_str(&info.name)?;
        if let Some(address) = &info.pci_address {
            write!(f, " at {address}")?;
        }
        info.sub_device_id.map_or(Ok(()), |tile| write!(f, ", tile {tile}"))
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Device").field(&self.info().name).finish()
    }
}

/// As [`devices`](crate::devices), but finding none is an empty list.
pub(crate) fn list_gpus() -> Result<Vec<Device>> {
    let _span = tracing::debug_span!("devices").entered();
    let api = load()?;
    let mut found = Vec::new();
    let mut failures = Vec::new();
    for handle in driver_handles(api)? {
        // SAFETY: the loader has just returned the handle.
        match unsafe { Driver::new(api, handle) }.and_then(|driver| devices_of(&driver)) {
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

fn devices_of(driver: &Arc<Driver>) -> Result<Vec<Result<Option<Device>>>> {
    let handles = driver.device_handles()?;
    // SAFETY: the driver has just returned each handle.
    let describe = |handle| unsafe { Device::new(driver, handle) };
    Ok(handles.into_iter().map(describe).collect())
}
