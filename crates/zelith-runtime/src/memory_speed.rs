//! The size of a device's cache, and the bandwidth of its memory.
//!
//! Both only steer the choice of kernels, so a driver that fails to give them is no error.

use zelith_sys::*;

use crate::{driver::Driver, ffi::enumerate};

/// The size of the largest cache, or 0.
///
/// # Safety
/// `device` is a device of `driver`.
pub(crate) unsafe fn cache_bytes(driver: &Driver, device: ze_device_handle_t) -> u64 {
    // SAFETY: the handle is valid, and each output has its tag.
    let caches = enumerate("zeDeviceGetCacheProperties", |count, items| unsafe {
        driver.api.zeDeviceGetCacheProperties(device, count, items)
    });
    caches.unwrap_or_default().iter().map(|cache| cache.cacheSize as u64).max().unwrap_or(0)
}

/// The peak rate of reading the first memory, or 0.
///
/// The memory's basic properties cannot give it: Intel's driver puts the width of an address
/// where that of the bus belongs.
///
/// # Safety
/// `device` is a device of `driver`.
pub(crate) unsafe fn gigabytes_per_second(driver: &Driver, device: ze_device_handle_t) -> u32 {
    if !driver.info.has_extension(ZE_DEVICE_MEMORY_PROPERTIES_EXT_NAME) {
        return 0;
    }
    let mut extended = ze_device_memory_ext_properties_t::default();
    let mut basic =
        ze_device_memory_properties_t { pNext: (&raw mut extended).cast(), ..Default::default() };
    // SAFETY: the handle is valid, there is room for one memory, and the chain outlives the call.
    let result = unsafe { driver.api.zeDeviceGetMemoryProperties(device, &mut 1, &mut basic) };
    let is_given = result == ZE_RESULT_SUCCESS
        && extended.bandwidthUnit == ZE_BANDWIDTH_UNIT_BYTES_PER_NANOSEC;
    if is_given { extended.readBandwidth } else { 0 }
}
