//! The library's two exports, and the factory that offers a device and makes providers.

use std::ffi::{CStr, c_char};
use std::ptr;

use crate::api::{self, call, check, ep_api, filled};
use crate::boundary::{boundary, catching, release};
use crate::error::Error;
use crate::provider::{NAME, Provider};
use crate::sys::{
    ORT_API_VERSION, OrtAllocator, OrtApiBase, OrtDataTransferImpl, OrtEp, OrtEpDevice,
    OrtEpFactory, OrtHardwareDevice, OrtHardwareDeviceType_CPU, OrtHardwareDeviceType_GPU,
    OrtKeyValuePairs, OrtLogger, OrtMemoryInfo, OrtSessionOptions, OrtStatus,
};
use crate::{log, pin};

const VENDOR: &CStr = c"zelith";
const VERSION: &str = concat!(env!("CARGO_PKG_VERSION"), "\0");

/// # Safety
/// Only onnxruntime calls this and the functions below, each as `onnxruntime_ep_c_api.h` says.
#[unsafe(no_mangle)]
unsafe extern "C" fn CreateEpFactories(
    _registered_name: *const c_char,
    base: *const OrtApiBase,
    default_logger: *const OrtLogger,
    factories: *mut *mut OrtEpFactory,
    max_factories: usize,
    count: *mut usize,
) -> *mut OrtStatus {
    // SAFETY: the table is static.
    let base = unsafe { &*base };
    let created = catching(|| {
        api::connect(base)?;
        if max_factories == 0 {
            return Err(Error::invalid("onnxruntime has no room for a factory"));
        }
        pin::pin_library();
        // SAFETY: the logger is the environment's, which outlives its sessions. There is room.
        unsafe {
            log::forward_warnings(default_logger);
            factories.write(Box::into_raw(Box::new(factory())));
            count.write(1);
        }
        Ok(())
    });
    let Err(error) = created else { return ptr::null_mut() };
    // SAFETY: every release has version 1. Its table may be short, so only one field is read.
    unsafe {
        let create_status = (*filled(base.GetApi)(1)).CreateStatus;
        filled(create_status)(error.code, error.to_c_string().as_ptr())
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ReleaseEpFactory(factory: *mut OrtEpFactory) -> *mut OrtStatus {
    // SAFETY: `CreateEpFactories` made it.
    unsafe { release(factory) };
    ptr::null_mut()
}

fn factory() -> OrtEpFactory {
    OrtEpFactory {
        ort_version_supported: ORT_API_VERSION,
        GetName: Some(name),
        GetVendor: Some(vendor),
        GetVendorId: Some(vendor_id),
        GetVersion: Some(version),
        GetSupportedDevices: Some(offer_device),
        CreateEp: Some(create_provider),
        ReleaseEp: Some(release_provider),
        CreateAllocator: Some(no_allocator),
        CreateDataTransfer: Some(no_data_transfer),
        IsStreamAware: Some(is_stream_aware),
        ..OrtEpFactory::default()
    }
}

extern "system" fn name(_: *const OrtEpFactory) -> *const c_char {
    NAME.as_ptr()
}

extern "system" fn vendor(_: *const OrtEpFactory) -> *const c_char {
    VENDOR.as_ptr()
}

/// The PCI vendor of the provider's maker, which has none.
extern "system" fn vendor_id(_: *const OrtEpFactory) -> u32 {
    0
}

extern "system" fn version(_: *const OrtEpFactory) -> *const c_char {
    VERSION.as_ptr().cast()
}

/// Offers an Intel GPU that onnxruntime has found, or else the CPU. The option `device` decides
/// where work runs, so one entry is enough, and registering the library wakes no card.
unsafe extern "system" fn offer_device(
    factory: *mut OrtEpFactory,
    devices: *const *const OrtHardwareDevice,
    device_count: usize,
    offers: *mut *mut OrtEpDevice,
    max_offers: usize,
    offer_count: *mut usize,
) -> *mut OrtStatus {
    // SAFETY: the arrays have the lengths that are given.
    boundary(|| unsafe {
        let devices = api::slice(devices, device_count);
        let kind = |device| call!(HardwareDevice_Type(device));
        let gpu = devices.iter().find(|&&device| {
            kind(device) == OrtHardwareDeviceType_GPU
                && call!(HardwareDevice_VendorId(device))
                    == u32::from(zelith_hardware::INTEL_VENDOR)
        });
        let cpu = devices.iter().find(|&&device| kind(device) == OrtHardwareDeviceType_CPU);
        offer_count.write(0);
        if let Some(&device) = gpu.or(cpu).filter(|_| max_offers > 0) {
            let create = filled(ep_api().CreateEpDevice);
            check(create(factory, device, ptr::null(), ptr::null(), offers))?;
            offer_count.write(1);
        }
        Ok(())
    })
}

unsafe extern "system" fn create_provider(
    _: *mut OrtEpFactory,
    _devices: *const *const OrtHardwareDevice,
    _metadata: *const *const OrtKeyValuePairs,
    _device_count: usize,
    options: *const OrtSessionOptions,
    logger: *const OrtLogger,
    provider: *mut *mut OrtEp,
) -> *mut OrtStatus {
    // SAFETY: the logger is the session's, which outlives its providers.
    boundary(|| unsafe {
        let created = Provider::new(&*options, &*logger)?;
        provider.write(Box::into_raw(Box::new(created)).cast());
        Ok(())
    })
}

unsafe extern "system" fn release_provider(_: *mut OrtEpFactory, provider: *mut OrtEp) {
    // SAFETY: `create_provider` made it.
    unsafe { release(provider.cast::<Provider>()) }
}

/// onnxruntime keeps its tensors on the host, with its own allocator.
unsafe extern "system" fn no_allocator(
    _: *mut OrtEpFactory,
    _: *const OrtMemoryInfo,
    _: *const OrtKeyValuePairs,
    allocator: *mut *mut OrtAllocator,
) -> *mut OrtStatus {
    // SAFETY: it is the result's place.
    unsafe { allocator.write(ptr::null_mut()) };
    ptr::null_mut()
}

unsafe extern "system" fn no_data_transfer(
    _: *mut OrtEpFactory,
    transfer: *mut *mut OrtDataTransferImpl,
) -> *mut OrtStatus {
    // SAFETY: it is the result's place.
    unsafe { transfer.write(ptr::null_mut()) };
    ptr::null_mut()
}

extern "system" fn is_stream_aware(_: *const OrtEpFactory) -> bool {
    false
}

#[cfg(test)]
mod tests {
    use std::ffi::CString;
    use std::sync::LazyLock;

    use super::*;
    use crate::sys::{OrtApi, OrtErrorCode};

    /// A status that is only its message.
    unsafe extern "system" fn create_status(
        _: OrtErrorCode,
        text: *const c_char,
    ) -> *mut OrtStatus {
        // SAFETY: the message ends in a NUL.
        CString::from(unsafe { CStr::from_ptr(text) }).into_raw().cast()
    }

    /// A table with holes, so that any real work panics.
    extern "system" fn broken_api(_: u32) -> *const OrtApi {
        static TABLE: LazyLock<OrtApi> =
            LazyLock::new(|| OrtApi { CreateStatus: Some(create_status), ..OrtApi::default() });
        &*TABLE
    }

    #[test]
    fn a_panic_comes_back_as_a_status() {
        let base = OrtApiBase { GetApi: Some(broken_api), GetVersionString: None };
        let (mut factory, mut count, mut provider) = (ptr::null_mut(), 0, ptr::null_mut());
        let (options, logger) = (ptr::dangling(), ptr::dangling());
        // SAFETY: the panic comes before anything looks into the options or the logger.
        let message = unsafe {
            let status =
                CreateEpFactories(c"".as_ptr(), &base, ptr::null(), &mut factory, 1, &mut count);
            assert!(status.is_null() && count == 1);
            let create = (*factory).CreateEp.unwrap();
            let status =
                create(factory, ptr::null(), ptr::null(), 0, options, logger, &mut provider);
            assert!(!status.is_null() && ReleaseEpFactory(factory).is_null());
            CString::from_raw(status.cast()).into_string().unwrap()
        };
        assert!(message.starts_with("zelith: an internal error"), "{message}");
        assert!(message.ends_with("onnxruntime fills its tables"), "{message}");
    }
}
