//! What is asked of a Sysman device itself.

use std::sync::Arc;

use zelith_sys::*;

use super::{DEVICES, SysmanDevice, SysmanDriver};
use crate::abi::{Slots, Status, ensure, set_text};

type Device = Arc<SysmanDevice>;

const LINK: zes_pci_speed_t = zes_pci_speed_t { r#gen: 4, width: 8, maxBandwidth: 15_753_846_153 };
const NO_LINK: zes_pci_speed_t = zes_pci_speed_t { r#gen: -1, width: -1, maxBandwidth: -1 };

impl SysmanDevice {
    fn link(&self) -> zes_pci_speed_t {
        if self.card.profile.is_integrated { NO_LINK } else { LINK }
    }
}

fn devices(_: Arc<SysmanDriver>, count: &mut u32, devices: Slots<zes_device_handle_t>) -> Status {
    devices.fill(count, DEVICES.iter().map(|(handle, _)| *handle))
}

fn properties(device: Device, properties: &mut zes_device_properties_t) -> Status {
    let profile = &device.card.profile;
    let core = &mut properties.core;
    core.r#type = device.card.device_type();
    (core.vendorId, core.deviceId) = (profile.vendor_id, profile.pci_id);
    core.flags = if profile.is_integrated { ZE_DEVICE_PROPERTY_FLAG_INTEGRATED } else { 0 };
    core.uuid.id = device.card.uuid(None);
    set_text(&mut core.name, &format!("{} (scripted)", profile.name));
    properties.numSubdevices = if profile.tiles > 1 { profile.tiles } else { 0 };
    set_text(&mut properties.driverVersion, "bridge");
    Ok(())
}

fn tiles(device: Device, count: &mut u32, tiles: Slots<zes_subdevice_exp_properties_t>) -> Status {
    let all = device.card.profile.tiles;
    tiles.fill_with(count, (0..all).filter(|_| all > 1), |slot, tile| {
        (slot.subdeviceId, slot.uuid.id) = (tile, device.card.uuid(Some(tile)));
    })
}

fn pci_properties(device: Device, properties: &mut zes_pci_properties_t) -> Status {
    properties.address =
        zes_pci_address_t { domain: 0, bus: device.card.pci_bus, device: 0, function: 0 };
    properties.maxSpeed = device.link();
    let counts = (!device.card.profile.is_integrated).into();
    (properties.haveBandwidthCounters, properties.haveReplayCounters) = (counts, counts);
    Ok(())
}

fn pci_state(device: Device, state: &mut zes_pci_state_t) -> Status {
    (state.status, state.speed) = (ZES_PCI_LINK_STATUS_GOOD, device.link());
    device.card.check()
}

fn pci_stats(device: Device, stats: &mut zes_pci_stats_t) -> Status {
    let read = device.pcie_reads.next();
    *stats = zes_pci_stats_t {
        timestamp: read.micros("pcie"),
        speed: device.link(),
        ..Default::default()
    };
    if !device.card.profile.is_integrated {
        stats.rxCounter = read.counter("pcie", 2_000_000_000);
        stats.txCounter = read.counter("pcie", 500_000_000);
        stats.replayCounter = 3;
    }
    device.card.check()
}

fn processes(device: Device, count: &mut u32, processes: Slots<zes_process_state_t>) -> Status {
    device.card.check()?;
    processes.fill_with(count, [(4100, 2 << 30), (977, 64 << 20)], |slot, (pid, bytes)| {
        (slot.processId, slot.memSize, slot.engines) = (pid, bytes, ZES_ENGINE_TYPE_FLAG_COMPUTE);
    })
}

fn ecc(device: Device, ecc: &mut zes_device_ecc_properties_t) -> Status {
    ensure(device.card.profile.tiles > 1, ZE_RESULT_ERROR_UNSUPPORTED_FEATURE)?;
    (ecc.currentState, ecc.pendingState) =
        (ZES_DEVICE_ECC_STATE_ENABLED, ZES_DEVICE_ECC_STATE_ENABLED);
    Ok(())
}

/// The call that enumerates one of a device's lists of handles.
macro_rules! list {
    ($($field:ident).+) => {
        |device: Device, count: &mut u32, slots: Slots<_>| slots.fill(count, device.$($field).+.iter().copied())
    };
}

table! {
    zesGetDeviceProcAddrTable: zes_device_dditable_t {
        pfnGetProperties: zesDeviceGetProperties = properties,
        pfnProcessesGetState: zesDeviceProcessesGetState = processes,
        pfnPciGetProperties: zesDevicePciGetProperties = pci_properties,
        pfnPciGetState: zesDevicePciGetState = pci_state,
        pfnPciGetStats: zesDevicePciGetStats = pci_stats,
        pfnEnumEngineGroups: zesDeviceEnumEngineGroups = list!(activity.engines),
        pfnEnumMemoryModules: zesDeviceEnumMemoryModules = list!(activity.memories),
        pfnEnumRasErrorSets: zesDeviceEnumRasErrorSets = list!(activity.error_sets),
        pfnEnumFans: zesDeviceEnumFans = list!(sensors.fans),
        pfnEnumFrequencyDomains: zesDeviceEnumFrequencyDomains = list!(sensors.clocks),
        pfnEnumPerformanceFactorDomains: zesDeviceEnumPerformanceFactorDomains = list!(sensors.factors),
        pfnEnumPowerDomains: zesDeviceEnumPowerDomains = list!(sensors.power),
        pfnEnumTemperatureSensors: zesDeviceEnumTemperatureSensors = list!(sensors.temperatures),
        pfnGetEccState: zesDeviceGetEccState since 4 = ecc,
        pfnGet: zesDeviceGet since 5 = devices,
    }
}

table! {
    zesGetDeviceExpProcAddrTable: zes_device_exp_dditable_t {
        pfnGetSubDevicePropertiesExp: zesDeviceGetSubDevicePropertiesExp since 9 = tiles,
    }
}
