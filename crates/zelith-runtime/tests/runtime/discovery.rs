//! Finding GPUs among drivers, families and tiles.

use std::{env, ptr};

use zelith_rigs::Rig;
use zelith_runtime::{sys::*, *};

use crate::support::*;

fn device_ids() -> Vec<u32> {
    devices().unwrap().iter().map(|device| device.info().device_id).collect()
}

#[test]
fn intels_driver_reports_the_published_limits() {
    for (target, ip, sub_groups, local_kib, fp64, integrated) in [
        ("tgllp", (12, 0), &[8, 16, 32][..], 64, false, true),
        ("acm-g10", (12, 55), &[8, 16, 32], 64, false, false),
        ("bmg", (20, 1), &[16, 32], 128, true, false),
        ("pvc", (12, 60), &[16, 32], 128, true, false),
    ] {
        Rig::simulated(target).run(|| {
            let device = Device::preferred().unwrap();
            let (info, version) = (device.info(), device.info().ip_version.unwrap());
            assert_eq!((version.architecture(), version.release()), ip);
            assert_eq!(info.sub_group_sizes, sub_groups);
            assert_eq!((info.local_memory_bytes >> 10, info.fp64), (local_kib, fp64));
            assert_eq!((info.vendor_id, info.integrated), (0x8086, integrated));
            assert_eq!(info.eu_count, if integrated { 96 } else { 160 });
            assert!(info.fp16 && info.spirv_version >= (1, 2));
        });
    }
}

#[test]
fn every_gpu_is_listed_with_discrete_ones_first_and_copies_cross_drivers() {
    for order in ["tgllp,npu,acm-g10", "npu,acm-g10,tgllp"] {
        Rig::bridge(order).run(|| {
            let environment: Vec<_> = env::vars_os().collect();
            assert_eq!(device_ids(), [0x56a0, 0x9a49]);
            let open = |device| Gpu::on(device, ContextOptions::default()).unwrap();
            let found = devices().unwrap();
            let (discrete, integrated) = (open(&found[0]), open(&found[1]));
            assert_ne!(found[0].raw_driver(), found[1].raw_driver());

            let values = random(1009).repeat(1100);
            let from = integrated.stream.to_device(&values).unwrap();
            let to = discrete.context.alloc_device(values.len()).unwrap();
            discrete.stream.copy_across(&to, &integrated.stream, &from).unwrap();
            discrete.assert_holds(&to, &values);
            assert_eq!(counter("peer_accesses"), 0);
            assert_eq!(env::vars_os().collect::<Vec<_>>(), environment);
        });
    }
}

#[test]
fn two_cards_work_alone_where_a_shared_context_fails() {
    let each_works = || {
        let found = devices().unwrap();
        assert_eq!(found.len(), 2);
        assert_ne!(found[0].info().uuid, found[1].info().uuid);
        for device in &found {
            Gpu::on(device, ContextOptions::default()).unwrap().round_trip().unwrap();
        }
    };
    with_fault("bmg,bmg", "multi-device-context").run(|| {
        assert!(is_available());
        assert_eq!(counter("zeContextCreate") + counter("zeContextCreateEx"), 0);
        each_works();
        assert_eq!(counter("peer_resident_bytes"), 0);
    });
    Rig::simulated("bmg").env("CreateMultipleRootDevices", "2").run(each_works);
}

#[test]
fn tiles_are_devices_in_flat_and_sub_devices_in_composite() {
    for rig in [Rig::bridge("pvc"), Rig::simulated("pvc").env("CreateMultipleSubDevices", "2")] {
        for (hierarchy, listed, below) in [("FLAT", 2, 0), ("COMPOSITE", 1, 2)] {
            rig.clone().env("ZE_FLAT_DEVICE_HIERARCHY", hierarchy).run(|| {
                let found = devices().unwrap();
                let tiles = found[0].sub_devices().unwrap();
                assert_eq!((found.len(), tiles.len()), (listed, below));
                assert!(
                    tiles.iter().zip(0..).all(|(tile, id)| tile.info().sub_device_id == Some(id))
                );
                for device in found.iter().chain(&tiles) {
                    Gpu::on(device, ContextOptions::default()).unwrap().round_trip().unwrap();
                }
            });
        }
    }
}

#[test]
fn one_broken_driver_does_not_hide_the_others() {
    with_fault("acm-g10,bmg", "zeDeviceGet#1=fail").run(|| {
        assert_eq!(device_ids().len(), 1);
    });
}

#[test]
fn an_earlier_npu_only_init_does_not_hide_the_gpu() {
    bridge("npu,bmg", "sticky-init").run(|| {
        // SAFETY: `zeInit` takes no pointers.
        ok(unsafe { Api::get().unwrap().zeInit(ZE_INIT_FLAG_VPU_ONLY) });
        assert_eq!(device_ids(), [0xe20b]);
    });
}

#[test]
fn the_fallback_init_does_not_hide_the_npu_from_others() {
    bridge("npu,bmg", "sticky-init").old_loader().run(|| {
        assert_eq!(device_ids(), [0xe20b]);
        let (api, mut drivers) = (Api::get().unwrap(), 0);
        // SAFETY: a null list asks for the count alone.
        unsafe {
            ok(api.zeInit(ZE_INIT_FLAG_VPU_ONLY));
            ok(api.zeDriverGet(&mut drivers, ptr::null_mut()));
        }
        assert_eq!(drivers, 2);
    });
}

#[test]
fn no_gpu_is_an_error_with_reasons() {
    for devices_of_bridge in ["none", "npu"] {
        Rig::bridge(devices_of_bridge).run(|| {
            assert!(!is_available());
            assert!(matches!(devices(), Err(Error::NoGpu(findings)) if !findings.is_empty()));
        });
    }
}
