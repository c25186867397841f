//! The loader's drivers, and what they say about themselves.

use std::sync::Arc;

use zelith_sys::*;

use crate::{
    Error, Result,
    ffi::{Caller, call, enumerate, fetch},
};

/// Intel's driver reports its build number plus this.
const FIRST_VERSION: u32 = 0x0103_0000;
/// The first build of Intel's driver whose in-order lists Intel's own SYCL runtime trusts.
const IN_ORDER_BUILD: u32 = 32149;

/// A driver's version and extensions.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DriverInfo {
    /// The driver's own number, which rises with each release.
    pub version: u32,
    /// The Level Zero version that it implements, as major and minor.
    pub api_version: (u16, u16),
    /// The names of its Level Zero extensions.
    pub extensions: Vec<String>,
}

impl DriverInfo {
    /// Whether the driver has a Level Zero extension, such as `ZE_extension_float_atomics`.
    pub fn has_extension(&self, name: &str) -> bool {
        self.extensions.iter().any(|extension| extension == name)
    }

    /// The build number of Intel's driver: 33578 for release 25.18.33578. `None` for a driver that
    /// was compiled without one.
    pub fn build(&self) -> Option<u32> {
        self.version.checked_sub(FIRST_VERSION).filter(|build| (10_000..1_000_000).contains(build))
    }

    /// Whether it is known to be as new as a `build` from before 25.40. That release was the first
    /// to report Level Zero 1.7 or later, which so dates a driver that has no build number.
    pub(crate) fn is_at_least(&self, build: u32) -> bool {
        self.build().map_or(self.api_version >= (1, 7), |own| own >= build)
    }

    pub(crate) fn describe_build(&self) -> String {
        self.build().map_or("of unknown build".into(), |build| format!("build {build}"))
    }

    /// # Safety
    /// `driver` is a driver of `api`.
    unsafe fn query(api: &Api, driver: ze_driver_handle_t) -> Result<Self> {
        // SAFETY: the handle is valid, and each output has its tag and room for what is asked.
        unsafe {
            let properties: ze_driver_properties_t = fetch!(api, zeDriverGetProperties(driver))?;
            let version: ze_api_version_t = fetch!(api, zeDriverGetApiVersion(driver))?;
            let extensions = enumerate("zeDriverGetExtensionProperties", |count, items| {
                api.zeDriverGetExtensionProperties(driver, count, items)
            })?;
            Ok(Self {
                version: properties.driverVersion,
                api_version: (version.major(), version.minor()),
                extensions: extensions.iter().map(|extension| text(&extension.name)).collect(),
            })
        }
    }
}

pub(crate) fn load() -> Result<&'static Api> {
    Api::get().map_err(|error| match error {
        LoadError::UnsupportedPlatform => Error::UnsupportedPlatform,
        _ => Error::Invalid(error.to_string()),
    })
}

pub(crate) fn driver_handles(api: &Api) -> Result<Vec<ze_driver_handle_t>> {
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
    pub unsafe fn new(api: &'static Api, handle: ze_driver_handle_t) -> Result<Arc<Self>> {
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

    /// Creates a context that covers only `devices`.
    ///
    /// # Safety
    /// They belong to this driver.
    pub unsafe fn context_of(
        &self,
        devices: &mut [ze_device_handle_t],
    ) -> Result<ze_context_handle_t> {
        let description = ze_context_desc_t::default();
        let (count, devices) = (devices.len() as u32, devices.as_mut_ptr());
        // SAFETY: the caller vouches for the devices, and the pointers outlive the call.
        unsafe { fetch!(self.api, zeContextCreateEx(self.handle, &description, count, devices)) }
    }

    /// Whether lists can be created in order.
    pub fn has_in_order_lists(&self) -> bool {
        self.in_order_remedy().is_none()
    }

    /// What to install for in-order lists, if they are missing. Level Zero 1.7 added the flags,
    /// but Intel's driver honoured them for most of a year while it still reported 1.6. The
    /// validation layer of an older loader refuses them whatever the driver says.
    pub fn in_order_remedy(&self) -> Option<&'static str> {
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
