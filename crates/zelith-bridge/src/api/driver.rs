//! Initialisation and drivers.

use std::ffi::{c_char, c_void};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use zelith_sys::*;

use crate::abi::{Slots, Status, ensure, explain, handles, set_text};
use crate::device::{Driver, MACHINE};
use crate::engine::cuda;
use crate::entry::LAST_EXPLANATION;
use crate::settings::SETTINGS;

/// Each extension, with the minor API version that brought it.
const EXTENSIONS: [(&str, u16); 11] = [
    (ZE_FLOAT_ATOMICS_EXT_NAME, 1),
    (ZE_RELAXED_ALLOCATION_LIMITS_EXP_NAME, 1),
    (ZE_EU_COUNT_EXT_NAME, 3),
    (ZE_PCI_PROPERTIES_EXT_NAME, 3),
    (ZE_MEMORY_COMPRESSION_HINTS_EXT_NAME, 3),
    (ZE_DEVICE_MEMORY_PROPERTIES_EXT_NAME, 4),
    (ZE_BFLOAT16_CONVERSIONS_EXT_NAME, 5),
    (ZE_DEVICE_IP_VERSION_EXT_NAME, 5),
    (ZE_KERNEL_MAX_GROUP_SIZE_PROPERTIES_EXT_NAME, 5),
    (ZE_EXTERNAL_MEMORY_MAPPING_EXT_NAME, 14),
    (ZE_DEVICE_USABLEMEM_SIZE_PROPERTIES_EXT_NAME, 15),
];

/// The kinds of driver that `zeInit` has been asked for. Its flags have the values of
/// `ze_init_driver_type_flags_t`.
static INITIALISED: AtomicU32 = AtomicU32::new(0);

pub fn has_extension(name: &str) -> bool {
    EXTENSIONS.iter().any(|&(known, minor)| known == name && SETTINGS.speaks(minor))
        && !SETTINGS.hidden_extensions.iter().any(|hidden| hidden == name)
}

fn drivers_of(kinds: u32) -> Status<Vec<ze_driver_handle_t>> {
    let machine =
        MACHINE.as_ref().map_err(|problem| explain(ZE_RESULT_ERROR_UNINITIALIZED, problem))?;
    let mut drivers = Vec::new();
    for &handle in &machine.drivers {
        let is_npu = handles::find::<Driver>(handle.0)?.first_card.profile.is_npu();
        let kind = if is_npu { ZE_INIT_DRIVER_TYPE_FLAG_NPU } else { ZE_INIT_DRIVER_TYPE_FLAG_GPU };
        drivers.extend((kinds & kind != 0).then_some(handle));
    }
    ensure(!drivers.is_empty(), ZE_RESULT_ERROR_UNINITIALIZED)?;
    Ok(drivers)
}

fn init(flags: u32) -> Status {
    let kinds = if flags == 0 { u32::MAX } else { flags };
    if !SETTINGS.sticky_init || INITIALISED.load(SeqCst) == 0 {
        INITIALISED.fetch_or(kinds, SeqCst);
    }
    drivers_of(INITIALISED.load(SeqCst)).map(drop)
}

fn init_drivers(
    count: &mut u32,
    drivers: Slots<ze_driver_handle_t>,
    desc: &mut ze_init_driver_type_desc_t,
) -> Status {
    drivers.fill(count, drivers_of(desc.flags)?)
}

fn get(count: &mut u32, drivers: Slots<ze_driver_handle_t>) -> Status {
    let kinds = INITIALISED.load(SeqCst);
    drivers.fill(count, drivers_of(if kinds == 0 { u32::MAX } else { kinds })?)
}

fn api_version(_: Arc<Driver>, version: &mut ze_api_version_t) -> Status {
    *version = SETTINGS.api;
    Ok(())
}

fn properties(driver: Arc<Driver>, properties: &mut ze_driver_properties_t) -> Status {
    properties.driverVersion = SETTINGS.driver_version;
    properties.uuid.id = driver.first_card.uuid(None);
    properties.uuid.id[4..8].copy_from_slice(&SETTINGS.driver_version.to_le_bytes());
    Ok(())
}

fn ipc_properties(driver: Arc<Driver>, properties: &mut ze_driver_ipc_properties_t) -> Status {
    properties.flags =
        if driver.first_card.engine_name != cuda::NAME { ZE_IPC_PROPERTY_FLAG_MEMORY } else { 0 };
    Ok(())
}

fn extensions(
    _: Arc<Driver>,
    count: &mut u32,
    extensions: Slots<ze_driver_extension_properties_t>,
) -> Status {
    extensions.fill_with(
        count,
        EXTENSIONS.iter().filter(|(name, _)| has_extension(name)),
        |slot, (name, _)| {
            set_text(&mut slot.name, name);
            slot.version = ze_api_version_t::new(1, 0).0;
        },
    )
}

fn extension_function(_: Arc<Driver>, _: *const c_char, _: *mut *mut c_void) -> Status {
    Err(ZE_RESULT_ERROR_INVALID_ARGUMENT.into())
}

fn last_error(_: Arc<Driver>, text: &mut *const c_char) -> Status {
    *text = LAST_EXPLANATION.with_borrow(|explanation| explanation.as_ptr());
    Ok(())
}

table! {
    zeGetGlobalProcAddrTable: ze_global_dditable_t {
        pfnInit: zeInit = init,
        pfnInitDrivers: zeInitDrivers since 10 = init_drivers,
    }
}

table! {
    zeGetDriverProcAddrTable: ze_driver_dditable_t {
        pfnGet: zeDriverGet = get,
        pfnGetApiVersion: zeDriverGetApiVersion = api_version,
        pfnGetProperties: zeDriverGetProperties = properties,
        pfnGetIpcProperties: zeDriverGetIpcProperties = ipc_properties,
        pfnGetExtensionProperties: zeDriverGetExtensionProperties = extensions,
        pfnGetExtensionFunctionAddress: zeDriverGetExtensionFunctionAddress since 1 = extension_function,
        pfnGetLastErrorDescription: zeDriverGetLastErrorDescription since 6 = last_error,
    }
}
