//! Order, asynchrony and time.

use std::ptr::null_mut;

use zelith_rigs::Rig;
use zelith_sys::*;

use crate::client::{Gpu, NO_EVENT, SECOND, counter, launch, pointer, prepare, set_faults};
use crate::spirv::samples;

/// Records "add 1, then triple" on a value of 1, and runs the list twice.
fn add_then_triple(flags: u32, barrier: bool) -> i32 {
    let gpu = Gpu::open(0);
    let (module, value) =
        (gpu.try_module(&samples(), Default::default()).unwrap(), gpu.upload(&[1]));
    let (add, triple) = (gpu.kernel_of(module, "add"), gpu.kernel_of(module, "triple"));
    let list = get!(zeCommandListCreate(
        gpu.context,
        gpu.device,
        &ze_command_list_desc_t { flags, ..Default::default() }
    ));
    prepare(add, 1, &[pointer(value), 1i32.to_ne_bytes().into()]);
    prepare(triple, 1, &[pointer(value)]);
    assert_eq!(launch(list, add, NO_EVENT, &[]), ZE_RESULT_SUCCESS);
    if barrier {
        ok!(zeCommandListAppendBarrier(list, NO_EVENT, 0, null_mut()));
    }
    assert_eq!(launch(list, triple, NO_EVENT, &[]), ZE_RESULT_SUCCESS);
    // The list has captured the arguments.
    prepare(add, 1, &[pointer(value), 1000i32.to_ne_bytes().into()]);

    let queue = get!(zeCommandQueueCreate(gpu.context, gpu.device, &Default::default()));
    let fence = get!(zeFenceCreate(queue, &Default::default()));
    assert_eq!(
        ze!(zeCommandQueueExecuteCommandLists(queue, 1, &mut { list }, fence)),
        ZE_RESULT_ERROR_INVALID_ARGUMENT
    );
    ok!(zeCommandListClose(list));
    for _ in 0..2 {
        assert_eq!(ze!(zeFenceQueryStatus(fence)), ZE_RESULT_NOT_READY);
        ok!(zeCommandQueueExecuteCommandLists(queue, 1, &mut { list }, fence));
        ok!(zeFenceHostSynchronize(fence, u64::MAX));
        ok!(zeFenceReset(fence));
    }
    ok!(zeCommandQueueSynchronize(queue, u64::MAX));
    ok!(zeFenceDestroy(fence));
    ok!(zeCommandQueueDestroy(queue));
    ok!(zeCommandListDestroy(list));
    gpu.download(value, 1)[0]
}

#[test]
fn commands_keep_their_order_only_when_asked_to() {
    const IN_ORDER: i32 = ((1 + 1) * 3 + 1) * 3;
    Rig::bridge("bmg").run(|| {
        assert_eq!(add_then_triple(ZE_COMMAND_LIST_FLAG_IN_ORDER, false), IN_ORDER);
        assert_eq!(add_then_triple(0, true), IN_ORDER);
        assert_ne!(add_then_triple(0, false), IN_ORDER);
    });
    Rig::bridge("bmg").old_loader().run(|| assert_eq!(add_then_triple(0, true), IN_ORDER));
    Rig::bridge("bmg").env("ZELITH_BRIDGE_OPTIONS", "api=1.3").run(|| {
        assert_eq!(add_then_triple(0, true), IN_ORDER);
        assert_ne!(add_then_triple(ZE_COMMAND_LIST_FLAG_IN_ORDER, false), IN_ORDER);
    });
}

#[test]
fn a_copy_engine_runs_beside_a_waiting_kernel() {
    Rig::bridge("acm-g10").run(|| {
        let gpu = Gpu::open(0);
        let (copier, values, kernel) =
            (gpu.immediate(1, 0), gpu.upload(&[1, 2]), gpu.kernel(&samples(), "triple"));
        let (gate, computed, copied) = (gpu.event(), gpu.event(), gpu.event());
        prepare(kernel, 2, &[pointer(values)]);
        assert_eq!(launch(copier, kernel, NO_EVENT, &[]), ZE_RESULT_ERROR_INVALID_ARGUMENT);
        assert_eq!(launch(gpu.list, kernel, computed, &[gate]), ZE_RESULT_SUCCESS);

        let (mut early, mut late) = ([0; 2], [0; 2]);
        ok!(zeCommandListAppendMemoryCopy(
            copier,
            early.as_mut_ptr().cast(),
            values,
            8,
            copied,
            0,
            null_mut()
        ));
        ok!(zeEventHostSynchronize(copied, 60 * SECOND));
        ok!(zeCommandListAppendMemoryCopy(
            copier,
            late.as_mut_ptr().cast(),
            values,
            8,
            NO_EVENT,
            1,
            &mut { computed }
        ));
        assert_eq!(ze!(zeCommandListHostSynchronize(copier, SECOND / 100)), ZE_RESULT_NOT_READY);
        assert_eq!(ze!(zeEventQueryStatus(computed)), ZE_RESULT_NOT_READY);
        ok!(zeEventHostSignal(gate));
        ok!(zeCommandListHostSynchronize(copier, u64::MAX));
        assert_eq!((early, late, counter("copy_engine_commands")), ([1, 2], [3, 6], 2));

        ok!(zeCommandListAppendEventReset(copier, gate));
        ok!(zeCommandListHostSynchronize(copier, u64::MAX));
        assert_eq!(ze!(zeEventQueryStatus(gate)), ZE_RESULT_NOT_READY);
    });
}

#[test]
fn timestamps_measure_a_slowed_kernel_across_a_wrap() {
    for (profile, start, bits) in [("acm-g10", 0xFFFF_FFF0, 32), ("bmg", u64::MAX - 15, 64)] {
        Rig::bridge(profile).env("ZELITH_BRIDGE_OPTIONS", format!("timestamp-start={start}")).run(
            || {
                let gpu = Gpu::open(0);
                let mut properties = ze_device_properties_t {
                    stype: ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES_1_2,
                    ..Default::default()
                };
                ok!(zeDeviceGetProperties(gpu.device, &mut properties));
                assert_eq!(properties.kernelTimestampValidBits, bits);
                let (kernel, done, on_device) =
                    (gpu.kernel(&samples(), "triple"), gpu.event(), gpu.allocate(32));
                prepare(kernel, 1, &[pointer(gpu.upload(&[1]))]);
                set_faults("slow-kernel=trip");
                let began = std::time::Instant::now();
                assert_eq!(launch(gpu.list, kernel, done, &[]), ZE_RESULT_SUCCESS);
                ok!(zeCommandListAppendQueryKernelTimestamps(
                    gpu.list,
                    1,
                    &mut { done },
                    on_device,
                    std::ptr::null(),
                    NO_EVENT,
                    0,
                    null_mut()
                ));
                assert_eq!(gpu.finish(), ZE_RESULT_SUCCESS);

                let ze_kernel_timestamp_result_t { global, .. } =
                    get!(zeEventQueryKernelTimestamp(done));
                assert!(global.kernelStart == start && global.kernelEnd < start);
                let seconds = (global.kernelEnd + 16) as f64 / properties.timerResolution as f64;
                assert!((0.049..=began.elapsed().as_secs_f64()).contains(&seconds), "{seconds}");
                assert_eq!(
                    gpu.download::<u64>(on_device, 2),
                    [global.kernelStart, global.kernelEnd]
                );
            },
        );
    }
}

#[test]
fn a_hung_device_is_never_ready_and_a_lost_one_says_so_only_to_finite_waits() {
    Rig::bridge("bmg,bmg").run(|| {
        let (gpu, other) = (Gpu::on_its_own(0), Gpu::on_its_own(1));
        let (kernel, done) = (gpu.kernel(&samples(), "triple"), gpu.event());
        prepare(kernel, 1, &[pointer(gpu.upload(&[1]))]);
        set_faults("hang-kernel=triple");
        assert_eq!(launch(gpu.list, kernel, done, &[]), ZE_RESULT_SUCCESS);
        assert_eq!(ze!(zeEventHostSynchronize(done, SECOND / 20)), ZE_RESULT_NOT_READY);
        ok!(zeContextGetStatus(gpu.context));

        let endless = std::thread::spawn(move || ze!(zeEventHostSynchronize(done, u64::MAX)));
        set_faults("zeEventQueryStatus#2=lose:0");
        assert_eq!(
            [(); 2].map(|()| ze!(zeEventQueryStatus(done))),
            [ZE_RESULT_NOT_READY, ZE_RESULT_ERROR_DEVICE_LOST]
        );
        assert_eq!(ze!(zeEventHostSynchronize(done, 60 * SECOND)), ZE_RESULT_ERROR_DEVICE_LOST);
        assert_eq!(launch(gpu.list, kernel, NO_EVENT, &[]), ZE_RESULT_ERROR_DEVICE_LOST);
        assert_eq!(ze!(zeDeviceGetStatus(gpu.device)), ZE_RESULT_ERROR_DEVICE_LOST);
        assert_eq!(other.download::<i32>(other.upload(&[5]), 1), [5]);
        assert!(!endless.is_finished());
        ok!(zeEventHostSignal(done));
        endless.join().unwrap();
    });
}
