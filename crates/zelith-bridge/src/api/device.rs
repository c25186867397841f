//! Devices and their properties.

use std::sync::Arc;
use std::time::Instant;

use zelith_sys::*;

use super::driver::has_extension;
use crate::abi::{Slots, Status, ensure, set_text, update_extension};
use crate::device::{Device, Driver};
use crate::settings::SETTINGS;

/// Release 23.09 was the first to report an IP version.
const IP_VERSION_BUILD: u32 = 25812;

fn flag_if(condition: bool, flags: u32) -> u32 {
    if condition { flags } else { 0 }
}

fn get(driver: Arc<Driver>, count: &mut u32, devices: Slots<ze_device_handle_t>) -> Status {
    devices.fill(count, driver.devices.iter().copied())
}

fn sub_devices(device: Arc<Device>, count: &mut u32, devices: Slots<ze_device_handle_t>) -> Status {
    devices.fill(count, device.sub_devices.iter().copied())
}

fn properties(device: Arc<Device>, properties: &mut ze_device_properties_t) -> Status {
    let profile = device.profile();
    let [slices, subslices, units] = profile.topology;
    let slices = slices * device.tile_count();
    let wants_frequency = properties.stype == ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES_1_2;
    properties.r#type = device.card.device_type();
    *properties = ze_device_properties_t {
        vendorId: profile.vendor_id,
        deviceId: profile.pci_id,
        flags: flag_if(profile.is_integrated, ZE_DEVICE_PROPERTY_FLAG_INTEGRATED)
            | flag_if(device.is_sub_device, ZE_DEVICE_PROPERTY_FLAG_SUBDEVICE),
        subdeviceId: device.tile.filter(|_| device.is_sub_device).unwrap_or(0),
        coreClockRate: profile.clock_mhz,
        maxMemAllocSize: profile.max_allocation,
        maxHardwareContexts: 1 << 16,
        maxCommandQueuePriority: 0,
        numThreadsPerEU: profile.threads_per_unit,
        physicalEUSimdWidth: profile.simd_width,
        numEUsPerSubslice: units,
        numSubslicesPerSlice: subslices,
        numSlices: slices,
        timerResolution: if wants_frequency {
            profile.timer_hz
        } else {
            1_000_000_000 / profile.timer_hz
        },
        timestampValidBits: profile.timestamp_bits.0,
        kernelTimestampValidBits: profile.timestamp_bits.1,
        uuid: ze_device_uuid_t { id: device.card.uuid(device.tile) },
        ..*properties
    };
    set_text(
        &mut properties.name,
        &format!("{} (bridge, {})", profile.name, device.card.engine_name),
    );
    // SAFETY: this is the client's chain of properties to fill.
    unsafe {
        if has_extension(ZE_DEVICE_IP_VERSION_EXT_NAME) && !SETTINGS.predates(IP_VERSION_BUILD) {
            update_extension(properties.pNext, |ip: &mut ze_device_ip_version_ext_t| {
                ip.ipVersion = profile.ip_version
            });
        }
        if has_extension(ZE_DEVICE_USABLEMEM_SIZE_PROPERTIES_EXT_NAME) {
            update_extension(
                properties.pNext,
                |usable: &mut ze_device_usablemem_size_ext_properties_t| {
                    usable.currUsableMemSize = device.free_bytes()
                },
            );
        }
        if has_extension(ZE_EU_COUNT_EXT_NAME) {
            update_extension(properties.pNext, |count: &mut ze_eu_count_ext_t| {
                count.numTotalEUs = slices * subslices * units
            });
        }
    }
    Ok(())
}

fn compute_properties(
    device: Arc<Device>,
    properties: &mut ze_device_compute_properties_t,
) -> Status {
    let abilities = &device.profile().abilities;
    let (size, sizes) = (abilities.max_group_size, &abilities.subgroup_sizes);
    *properties = ze_device_compute_properties_t {
        maxTotalGroupSize: size,
        maxGroupSizeX: size,
        maxGroupSizeY: size,
        maxGroupSizeZ: size,
        maxGroupCountX: u32::MAX,
        maxGroupCountY: u32::MAX,
        maxGroupCountZ: u32::MAX,
        maxSharedLocalMemory: abilities.local_memory_bytes,
        numSubGroupSizes: sizes.len() as u32,
        subGroupSizes: std::array::from_fn(|index| sizes.get(index).copied().unwrap_or(0)),
        ..*properties
    };
    Ok(())
}

fn module_properties(
    device: Arc<Device>,
    properties: &mut ze_device_module_properties_t,
) -> Status {
    const IEEE: u32 = ZE_DEVICE_FP_FLAG_DENORM
        | ZE_DEVICE_FP_FLAG_INF_NAN
        | ZE_DEVICE_FP_FLAG_ROUND_TO_NEAREST
        | ZE_DEVICE_FP_FLAG_ROUND_TO_ZERO
        | ZE_DEVICE_FP_FLAG_ROUND_TO_INF
        | ZE_DEVICE_FP_FLAG_FMA;
    const ATOMICS: u32 = ZE_DEVICE_FP_ATOMIC_EXT_FLAG_GLOBAL_LOAD_STORE
        | ZE_DEVICE_FP_ATOMIC_EXT_FLAG_GLOBAL_ADD
        | ZE_DEVICE_FP_ATOMIC_EXT_FLAG_GLOBAL_MIN_MAX
        | ZE_DEVICE_FP_ATOMIC_EXT_FLAG_LOCAL_LOAD_STORE
        | ZE_DEVICE_FP_ATOMIC_EXT_FLAG_LOCAL_ADD
        | ZE_DEVICE_FP_ATOMIC_EXT_FLAG_LOCAL_MIN_MAX;
    let fp64 = device.profile().abilities.fp64;
    *properties = ze_device_module_properties_t {
        spirvVersionSupported: flag_if(!device.profile().is_npu(), ze_api_version_t::new(1, 5).0),
        flags: ZE_DEVICE_MODULE_FLAG_FP16
            | ZE_DEVICE_MODULE_FLAG_INT64_ATOMICS
            | ZE_DEVICE_MODULE_FLAG_DP4A
            | flag_if(fp64, ZE_DEVICE_MODULE_FLAG_FP64),
        fp16flags: IEEE,
        fp32flags: IEEE | flag_if(fp64, ZE_DEVICE_FP_FLAG_ROUNDED_DIVIDE_SQRT),
        fp64flags: flag_if(fp64, IEEE | ZE_DEVICE_FP_FLAG_ROUNDED_DIVIDE_SQRT),
        maxArgumentsSize: 2048,
        printfBufferSize: 4 << 20,
        nativeKernelSupported: ze_native_kernel_uuid_t::default(),
        ..*properties
    };
    // SAFETY: this is the client's chain of properties to fill.
    unsafe {
        update_extension(properties.pNext, |atomics: &mut ze_float_atomic_ext_properties_t| {
            (atomics.fp16Flags, atomics.fp32Flags, atomics.fp64Flags) =
                (0, ATOMICS, flag_if(fp64, ATOMICS));
        });
    }
    Ok(())
}

fn queue_groups(
    device: Arc<Device>,
    count: &mut u32,
    groups: Slots<ze_command_queue_group_properties_t>,
) -> Status {
    groups.fill_with(count, device.profile().queue_groups, |slot, group| {
        slot.flags = ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COPY
            | flag_if(group.computes, ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COMPUTE);
        slot.maxMemoryFillPatternSize = group.max_fill_pattern;
        slot.numQueues = group.queues;
    })
}

fn memory_properties(
    device: Arc<Device>,
    count: &mut u32,
    memories: Slots<ze_device_memory_properties_t>,
) -> Status {
    memories.fill_with(count, [device.profile()], |slot, profile| {
        (slot.maxClockRate, slot.maxBusWidth) =
            (profile.memory_bus.0, profile.memory_bus.1 * device.tile_count());
        (slot.flags, slot.totalSize) = (0, device.memory_bytes());
        set_text(&mut slot.name, if profile.tiles > 1 { "HBM" } else { "DDR" });
        if has_extension(ZE_DEVICE_MEMORY_PROPERTIES_EXT_NAME) {
            let gigabytes_per_second = slot.maxClockRate * (slot.maxBusWidth / 8) / 1000;
            // SAFETY: this is the client's chain of properties to fill.
            unsafe {
                update_extension(slot.pNext, |more: &mut ze_device_memory_ext_properties_t| {
                    more.physicalSize = device.memory_bytes();
                    more.readBandwidth = gigabytes_per_second;
                    more.writeBandwidth = gigabytes_per_second;
                    more.bandwidthUnit = ZE_BANDWIDTH_UNIT_BYTES_PER_NANOSEC;
                });
            }
        }
    })
}

fn memory_access(_: Arc<Device>, properties: &mut ze_device_memory_access_properties_t) -> Status {
    const ACCESS: u32 = ZE_MEMORY_ACCESS_CAP_FLAG_RW | ZE_MEMORY_ACCESS_CAP_FLAG_ATOMIC;
    properties.hostAllocCapabilities = ACCESS;
    properties.deviceAllocCapabilities = ACCESS;
    properties.sharedSingleDeviceAllocCapabilities = ACCESS;
    properties.sharedCrossDeviceAllocCapabilities = 0;
    properties.sharedSystemAllocCapabilities = 0;
    Ok(())
}

fn caches(
    device: Arc<Device>,
    count: &mut u32,
    caches: Slots<ze_device_cache_properties_t>,
) -> Status {
    caches.fill_with(count, [device.profile().cache_bytes], |slot, bytes| {
        (slot.flags, slot.cacheSize) = (0, bytes as usize * device.tile_count() as usize);
    })
}

fn peer_properties(
    device: Arc<Device>,
    peer: Arc<Device>,
    properties: &mut ze_device_p2p_properties_t,
) -> Status {
    properties.flags = flag_if(device.card.is_like(&peer.card), ZE_DEVICE_P2P_PROPERTY_FLAG_ACCESS);
    Ok(())
}

fn can_access_peer(device: Arc<Device>, peer: Arc<Device>, answer: &mut ze_bool_t) -> Status {
    *answer = device.card.is_like(&peer.card).into();
    Ok(())
}

fn status(device: Arc<Device>) -> Status {
    device.card.check()
}

fn global_timestamps(device: Arc<Device>, host: &mut u64, ticks: &mut u64) -> Status {
    let mut now = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `now` is valid for writes.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC_RAW, &mut now) };
    *host = now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64;
    *ticks = device.card.timestamp(Instant::now());
    device.card.check()
}

fn pci_properties(device: Arc<Device>, properties: &mut ze_pci_ext_properties_t) -> Status {
    ensure(has_extension(ZE_PCI_PROPERTIES_EXT_NAME), ZE_RESULT_ERROR_UNSUPPORTED_FEATURE)?;
    properties.address =
        ze_pci_address_ext_t { domain: 0, bus: device.card.pci_bus, device: 0, function: 0 };
    properties.maxSpeed = ze_pci_speed_ext_t { genVersion: -1, width: -1, maxBandwidth: -1 };
    Ok(())
}

table! {
    zeGetDeviceProcAddrTable: ze_device_dditable_t {
        pfnGet: zeDeviceGet = get,
        pfnGetSubDevices: zeDeviceGetSubDevices = sub_devices,
        pfnGetProperties: zeDeviceGetProperties = properties,
        pfnGetComputeProperties: zeDeviceGetComputeProperties = compute_properties,
        pfnGetModuleProperties: zeDeviceGetModuleProperties = module_properties,
        pfnGetCommandQueueGroupProperties: zeDeviceGetCommandQueueGroupProperties = queue_groups,
        pfnGetMemoryProperties: zeDeviceGetMemoryProperties = memory_properties,
        pfnGetMemoryAccessProperties: zeDeviceGetMemoryAccessProperties = memory_access,
        pfnGetCacheProperties: zeDeviceGetCacheProperties = caches,
        pfnGetP2PProperties: zeDeviceGetP2PProperties = peer_properties,
        pfnCanAccessPeer: zeDeviceCanAccessPeer = can_access_peer,
        pfnGetStatus: zeDeviceGetStatus = status,
        pfnGetGlobalTimestamps: zeDeviceGetGlobalTimestamps since 1 = global_timestamps,
        pfnPciGetPropertiesExt: zeDevicePciGetPropertiesExt since 3 = pci_properties,
    }
}
