//! What the bridge shows of itself.

use zelith_rigs::Rig;
use zelith_sys::*;

use crate::client::devices;

fn properties(device: ze_device_handle_t) -> (ze_device_properties_t, u32) {
    let mut ip = ze_device_ip_version_ext_t::default();
    let mut properties =
        ze_device_properties_t { pNext: (&raw mut ip).cast(), ..Default::default() };
    ok!(zeDeviceGetProperties(device, &mut properties));
    (properties, ip.ipVersion)
}

/// What does not depend on the number of execution units or the size of memory.
fn traits() -> String {
    let (_, device) = devices()[0];
    let (general, ip) = properties(device);
    let compute: ze_device_compute_properties_t = get!(zeDeviceGetComputeProperties(device));
    let module: ze_device_module_properties_t = get!(zeDeviceGetModuleProperties(device));
    let groups: Vec<ze_command_queue_group_properties_t> =
        list!(zeDeviceGetCommandQueueGroupProperties(device));
    let copy_engines: Vec<_> = groups
        .iter()
        .filter(|group| group.flags & ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COMPUTE == 0)
        .map(|group| (group.flags, group.numQueues, group.maxMemoryFillPatternSize))
        .collect();
    format!(
        "{:?}",
        (
            (ip, general.vendorId, general.flags & ZE_DEVICE_PROPERTY_FLAG_INTEGRATED),
            (general.numThreadsPerEU, general.physicalEUSimdWidth),
            (general.timestampValidBits, general.kernelTimestampValidBits),
            (compute.maxSharedLocalMemory, compute.subGroupSizes),
            (module.spirvVersionSupported, module.flags, module.fp32flags, module.fp64flags),
            copy_engines,
        )
    )
}

#[test]
fn profiles_agree_with_intels_driver() {
    for profile in ["tgllp", "mtl", "acm-g10", "lnl-m", "bmg", "pvc", "cri"] {
        let record = tempfile::NamedTempFile::new().unwrap();
        let path = || std::env::var_os("RECORD").unwrap();
        Rig::simulated(profile)
            .env("RECORD", record.path())
            .run(|| std::fs::write(path(), traits()).unwrap());
        Rig::bridge(profile)
            .env("RECORD", record.path())
            .run(|| assert_eq!(traits(), std::fs::read_to_string(path()).unwrap()));
    }
}

#[test]
fn each_family_has_a_driver_of_its_own() {
    let rig = Rig::bridge("tgllp,bmg,npu,bmg,native");
    for rig in [rig.clone(), rig.old_loader()] {
        rig.run(|| {
            let found = devices();
            let mut kinds: Vec<_> = found
                .iter()
                .map(|&(_, device)| properties(device).0)
                .map(|p| (p.deviceId, p.r#type))
                .collect();
            kinds.sort();
            let gpu = ZE_DEVICE_TYPE_GPU;
            assert_eq!(
                kinds,
                [
                    (0, gpu),
                    (0x7D1D, ZE_DEVICE_TYPE_VPU),
                    (0x9A49, gpu),
                    (0xE20B, gpu),
                    (0xE20B, gpu)
                ]
            );
            assert_eq!(found.chunk_by(|one, other| one.0 == other.0).count(), 4);
        });
    }
}

#[test]
fn tiles_follow_the_hierarchy_and_the_mask() {
    // For each device: its card's bus, its tile counted from 1, its execution units and sub-devices.
    for (hierarchy, mask, expected) in [
        ("FLAT", "", &[(3, 1, 512, 0), (3, 2, 512, 0), (4, 1, 512, 0), (4, 2, 512, 0)][..]),
        ("FLAT", "1,2", &[(3, 2, 512, 0), (4, 1, 512, 0)]),
        ("COMPOSITE", "", &[(3, 0, 1024, 2), (4, 0, 1024, 2)]),
        ("COMPOSITE", "0.1,1", &[(3, 2, 512, 0), (4, 0, 1024, 2)]),
    ] {
        Rig::bridge("pvc,pvc")
            .env("ZE_FLAT_DEVICE_HIERARCHY", hierarchy)
            .env("ZE_AFFINITY_MASK", mask)
            .run(|| {
                let describe = |(_, device)| {
                    let (general, pci): (_, ze_pci_ext_properties_t) =
                        (properties(device).0, get!(zeDevicePciGetPropertiesExt(device)));
                    let tiles: Vec<ze_device_handle_t> = list!(zeDeviceGetSubDevices(device));
                    assert!(
                        (0..)
                            .zip(&tiles)
                            .all(|(index, &tile)| properties(tile).0.subdeviceId == index)
                    );
                    let units = general.numSlices
                        * general.numSubslicesPerSlice
                        * general.numEUsPerSubslice;
                    (pci.address.bus, general.uuid.id[15], units, tiles.len())
                };
                assert_eq!(devices().into_iter().map(describe).collect::<Vec<_>>(), expected);
            });
    }
}

#[test]
fn options_change_the_limits_and_the_age() {
    Rig::bridge("bmg")
        .env("ZELITH_BRIDGE_OPTIONS", "api=1.3, max-group-size=256, driver-version=0x77")
        .run(|| {
            let (driver, device) = devices()[0];
            let (compute, about): (ze_device_compute_properties_t, ze_driver_properties_t) =
                (get!(zeDeviceGetComputeProperties(device)), get!(zeDriverGetProperties(driver)));
            assert_eq!(
                (compute.maxTotalGroupSize, about.driverVersion, properties(device).1),
                (256, 0x77, 0)
            );
            assert_eq!(ze_api_version_t::new(1, 3), get!(zeDriverGetApiVersion(driver)));
            assert_ne!(
                ze!(zeDriverGetLastErrorDescription(driver, &mut std::ptr::null())),
                ZE_RESULT_SUCCESS
            );
        });
}

#[test]
fn the_first_init_flags_can_stick() {
    Rig::bridge("bmg,npu").env("ZELITH_BRIDGE_OPTIONS", "sticky-init").run(|| {
        ok!(zeInit(ZE_INIT_FLAG_VPU_ONLY));
        let kinds: Vec<_> =
            devices().into_iter().map(|(_, device)| properties(device).0.r#type).collect();
        assert_eq!(kinds, [ZE_DEVICE_TYPE_VPU]);
        let (mut count, mut desc) = (
            0,
            ze_init_driver_type_desc_t {
                flags: ZE_INIT_DRIVER_TYPE_FLAG_GPU,
                ..Default::default()
            },
        );
        ok!(zeInitDrivers(&mut count, std::ptr::null_mut(), &mut desc));
        assert_eq!(count, 1);
    });
}
