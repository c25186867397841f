//! Injected faults, and the call log.

use std::ptr::null_mut;

use zelith_rigs::Rig;
use zelith_sys::*;

use crate::client::{Gpu, SECOND, counter, devices, pointer, set_faults};
use crate::spirv::samples;

#[test]
fn a_call_fails_by_name_or_by_position_and_is_logged() {
    let log = tempfile::NamedTempFile::new().unwrap();
    Rig::bridge("bmg")
        .env("ZELITH_BRIDGE_FAULTS", "zeDeviceGetStatus#2=fail:0x70000003")
        .env("ZELITH_BRIDGE_LOG", log.path())
        .run(|| {
            let (driver, device) = devices()[0];
            let statuses = || [(); 3].map(|()| ze!(zeDeviceGetStatus(device)));
            assert_eq!(
                statuses(),
                [ZE_RESULT_SUCCESS, ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY, ZE_RESULT_SUCCESS]
            );
            set_faults("*#3+=fail");
            ok!(zeDriverGetApiVersion(driver, &mut Default::default()));
            assert_eq!(
                statuses(),
                [ZE_RESULT_SUCCESS, ZE_RESULT_ERROR_UNKNOWN, ZE_RESULT_ERROR_UNKNOWN]
            );
            assert_eq!(counter("zeDeviceGetStatus"), 6);
            let logged =
                std::fs::read_to_string(std::env::var_os("ZELITH_BRIDGE_LOG").unwrap()).unwrap();
            assert!(
                logged.contains("\nzeDeviceGetStatus ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY\n"),
                "{logged}"
            );
            assert_eq!(logged.lines().count() as u64, counter("*"));
        });
}

#[test]
fn calls_can_miscount_refuse_two_cards_block_hang_and_lose_the_device() {
    Rig::bridge("bmg,bmg").run(|| {
        let (gpu, (driver, device), mut count) = (Gpu::on_its_own(0), devices()[0], 0);
        set_faults("zeDeviceGet=count, multi-device-context, zeDeviceGetStatus=block");
        ok!(zeDeviceGet(driver, &mut count, null_mut()));
        assert!(count > 1 << 30);
        assert_eq!(ze!(zeContextCreate(driver, &Default::default(), &mut Default::default())), ZE_RESULT_ERROR_UNKNOWN);
        let blocked = std::thread::spawn(move || ze!(zeDeviceGetStatus(device)));

        set_faults("zeDeviceGetStatus=block, zeCommandListAppendBarrier=hang, zeCommandListHostSynchronize#2=lose");
        ok!(zeCommandListAppendBarrier(gpu.list, gpu.event(), 0, null_mut()));
        let waits = [(); 3].map(|()| ze!(zeCommandListHostSynchronize(gpu.list, SECOND / 20)));
        assert_eq!(waits, [ZE_RESULT_NOT_READY, ZE_RESULT_ERROR_DEVICE_LOST, ZE_RESULT_ERROR_DEVICE_LOST]);
        assert!(!blocked.is_finished());
    });
}

#[test]
fn only_the_named_kernels_are_corrupted() {
    Rig::bridge("bmg").env("ZELITH_BRIDGE_FAULTS", "corrupt-kernel=hal").run(|| {
        let gpu = Gpu::open(0);
        let module = gpu.try_module(&samples(), Default::default()).unwrap();
        assert_ne!(
            gpu.results::<f32>(
                gpu.kernel_of(module, "halve"),
                1,
                &[pointer(gpu.upload(&[0f32]))],
                1
            ),
            [0.0]
        );
        assert_eq!(
            gpu.results::<i32>(gpu.kernel_of(module, "triple"), 1, &[pointer(gpu.upload(&[1]))], 1),
            [3]
        );
    });
}
