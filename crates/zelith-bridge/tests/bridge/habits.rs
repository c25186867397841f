//! The habits of Intel's driver that the specification does not warn of.

use std::ffi::c_void;
use std::io::{self, Write};
use std::ptr::null_mut;
use std::time::Duration;
use std::{slice, thread};

use zelith_rigs::Rig;
use zelith_sys::*;

use crate::client::{Gpu, NO_EVENT, SECOND, counter, set_faults};

fn fill(list: ze_command_list_handle_t, memory: *mut c_void, value: u32, done: ze_event_handle_t) {
    let pattern = (&raw const value).cast();
    ok!(zeCommandListAppendMemoryFill(list, memory, pattern, 4, 4, done, 0, null_mut()));
}

fn shared_word(gpu: &Gpu) -> *mut c_void {
    let (context, device) = (gpu.context, gpu.device);
    let memory =
        get!(zeMemAllocShared(context, &Default::default(), &Default::default(), 4, 4, device));
    gpu.later(move || ok!(zeMemFree(context, memory)));
    memory
}

fn touch(memory: *mut c_void) -> u32 {
    // SAFETY: the word is shared memory that no work is using.
    unsafe { memory.cast::<u32>().read_volatile() }
}

#[test]
fn a_system_call_fails_on_shared_memory_until_the_host_touches_it() {
    for (profile, migrates) in [("bmg@interpreter", true), ("tgllp@interpreter", false)] {
        Rig::bridge(profile).run(|| {
            let gpu = Gpu::open(0);
            let (shared, (_reader, mut writer)) = (shared_word(&gpu), io::pipe().unwrap());
            fill(gpu.list, shared, 7, NO_EVENT);
            assert_eq!(gpu.finish(), ZE_RESULT_SUCCESS);
            // SAFETY: the word is shared memory that no work is using.
            let bytes = unsafe { slice::from_raw_parts(shared.cast::<u8>(), 4) };
            assert_eq!(writer.write(bytes).is_err(), migrates);
            assert_eq!((touch(shared), writer.write(bytes).unwrap()), (7, 4));
        });
    }
}

#[test]
fn two_hints_together_stop_migration() {
    Rig::bridge("bmg@interpreter").run(|| {
        let gpu = Gpu::open(0);
        let shared = shared_word(&gpu);
        let hints = [ZE_MEMORY_ADVICE_SET_READ_MOSTLY, ZE_MEMORY_ADVICE_SET_PREFERRED_LOCATION];
        for (advice, value) in hints.into_iter().zip([7, 8]) {
            ok!(zeCommandListAppendMemAdvise(gpu.list, gpu.device, shared, 4, advice));
            fill(gpu.list, shared, value, NO_EVENT);
            assert_eq!((gpu.finish(), touch(shared)), (ZE_RESULT_SUCCESS, 7));
        }
        assert_eq!(gpu.download::<u32>(shared, 1), [8]);
    });
}

#[test]
fn only_a_wait_for_the_list_releases_a_fills_pattern() {
    Rig::bridge("bmg").run(|| {
        let gpu = Gpu::open(0);
        let done = gpu.event();
        fill(gpu.list, gpu.allocate(4), 7, done);
        ok!(zeEventHostSynchronize(done, u64::MAX));
        assert_eq!(counter("held_fill_patterns"), 1);
        ok!(zeCommandListHostSynchronize(gpu.list, u64::MAX));
        assert_eq!(counter("held_fill_patterns"), 0);
    });
}

#[test]
fn a_wait_holds_back_every_queue_of_its_engine() {
    Rig::bridge("bmg").run(|| {
        let gpu = Gpu::open(0);
        let (neighbour, copier) = (gpu.immediate(0, 0), gpu.immediate(1, 0));
        let (gate, passed, beside) = (gpu.event(), gpu.event(), gpu.event());
        ok!(zeCommandListAppendWaitOnEvents(gpu.list, 1, &mut { gate }));
        ok!(zeCommandListAppendSignalEvent(neighbour, passed));
        ok!(zeCommandListAppendSignalEvent(copier, beside));
        ok!(zeEventHostSynchronize(beside, 60 * SECOND));
        let spun = counter("spin_nanoseconds");
        assert_eq!(ze!(zeEventHostSynchronize(passed, SECOND / 20)), ZE_RESULT_NOT_READY);
        assert_eq!(counter("spin_nanoseconds") - spun, SECOND / 20);
        ok!(zeEventHostSignal(gate));
        ok!(zeEventHostSynchronize(passed, 60 * SECOND));
        assert_eq!(gpu.finish(), ZE_RESULT_SUCCESS);
    });
}

#[test]
fn a_small_copy_waits_in_its_call_until_the_list_has_had_a_barrier_with_an_event() {
    Rig::bridge("bmg").leaky().run(|| {
        let gpu = Gpu::open(0);
        let [fresh, primed] = [(); 2].map(|()| gpu.immediate(0, ZE_COMMAND_QUEUE_FLAG_IN_ORDER));
        let pinned: *mut c_void = get!(zeMemAllocHost(gpu.context, &Default::default(), 4, 4));
        let (to, from) = (pinned.expose_provenance(), gpu.allocate(4).expose_provenance());
        let copy = move |list| {
            let (to, from) = (to as *mut c_void, from as *mut c_void);
            ok!(zeCommandListAppendMemoryCopy(list, to, from, 4, NO_EVENT, 0, null_mut()));
        };
        set_faults("zeCommandListAppendBarrier=hang");
        ok!(zeCommandListAppendBarrier(fresh, NO_EVENT, 0, null_mut()));
        ok!(zeCommandListAppendBarrier(primed, gpu.event(), 0, null_mut()));
        fill(fresh, gpu.allocate(4), 7, NO_EVENT);
        copy(primed);
        let blocked = thread::spawn(move || copy(fresh));
        thread::sleep(Duration::from_millis(100));
        assert!(!blocked.is_finished());
        // The lists are still in use.
        std::mem::forget(gpu);
    });
}
