//! Allocations: what guards them, their limits, and sharing them.

use std::ffi::c_void;
use std::os::unix::process::ExitStatusExt;
use std::ptr::{from_ref, null, null_mut};

use zelith_rigs::Rig;
use zelith_sys::*;

use crate::client::{
    Gpu, NO_EVENT, SECOND, counter, devices, launch, on_each_engine, pointer, prepare, set_faults,
    standard_error,
};
use crate::spirv::samples;

/// Runs `child` in a copy of this process, and gives how that ended.
fn in_another_process(child: impl FnOnce() -> bool) -> std::process::ExitStatus {
    let mut status = 0;
    // SAFETY: the caller's other threads are idle and hold no lock; the copy never returns.
    unsafe {
        match libc::fork() {
            0 => libc::_exit((!child()).into()),
            process => libc::waitpid(process, &mut status, 0),
        };
    }
    ExitStatusExt::from_raw(status)
}

#[test]
fn device_memory_starts_poisoned_and_faults_on_the_host() {
    Rig::bridge("bmg@cpu").run(|| {
        let gpu = Gpu::open(0);
        let memory = gpu.allocate(4000);
        assert!(gpu.download::<f32>(memory, 1000).iter().all(|value| value.is_nan()));
        // SAFETY: the read is meant to fault, in a process that exists for that.
        let ending = in_another_process(|| unsafe { memory.cast::<u8>().read_volatile() } == 0xFF);
        assert_eq!(ending.signal(), Some(libc::SIGSEGV));
    });
}

#[test]
fn copies_and_fills_touch_just_their_bytes() {
    Rig::bridge("bmg").run(|| {
        let gpu = Gpu::open(0);
        let (memory, source) = (gpu.upload(&[0u8; 24]), Vec::from_iter(1..=16u8));
        let region = |x, y| ze_copy_region_t {
            originX: x,
            originY: y,
            originZ: 0,
            width: 2,
            height: 2,
            depth: 0,
        };
        ok!(zeCommandListAppendMemoryCopyRegion(
            gpu.list,
            memory,
            &region(1, 0),
            8,
            0,
            source.as_ptr().cast(),
            &region(2, 1),
            4,
            0,
            NO_EVENT,
            0,
            null_mut()
        ));
        let fill = |list, size| {
            ze!(zeCommandListAppendMemoryFill(
                list,
                memory.wrapping_byte_add(18),
                source.as_ptr().cast(),
                2,
                size,
                NO_EVENT,
                0,
                null_mut()
            ))
        };
        assert_eq!([fill(gpu.list, 4), gpu.finish()], [ZE_RESULT_SUCCESS; 2]);
        assert_eq!(
            gpu.download::<u8>(memory, 24),
            [[0, 7, 8, 0, 0, 0, 0, 0], [0, 11, 12, 0, 0, 0, 0, 0], [0, 0, 1, 2, 1, 2, 0, 0]]
                .concat()
        );
        assert_eq!(fill(gpu.list, 8), ZE_RESULT_ERROR_INVALID_ARGUMENT);
        assert_eq!(fill(gpu.immediate(1, 0), 4), ZE_RESULT_ERROR_INVALID_SIZE);
    });
}

#[test]
fn another_contexts_memory_and_events_are_refused() {
    Rig::bridge("bmg").run(|| {
        let (gpu, other) = (Gpu::open(0), Gpu::open(0));
        let (own, foreign, kernel) =
            (gpu.allocate(4), other.allocate(4), gpu.kernel(&samples(), "triple"));
        assert_eq!(gpu.start_copy(own, foreign, 4), ZE_RESULT_ERROR_INVALID_ARGUMENT);
        assert_eq!(gpu.run(kernel, 1, &[pointer(foreign)]), ZE_RESULT_ERROR_INVALID_ARGUMENT);
        prepare(kernel, 1, &[pointer(own)]);
        assert_eq!(launch(gpu.list, kernel, other.event(), &[]), ZE_RESULT_ERROR_INVALID_ARGUMENT);
        assert_eq!(
            launch(gpu.list, kernel, Default::default(), &[other.event()]),
            ZE_RESULT_ERROR_INVALID_ARGUMENT
        );
        assert_eq!(
            launch(other.list, kernel, Default::default(), &[]),
            ZE_RESULT_ERROR_INVALID_ARGUMENT
        );
        drop((gpu, other));
        assert_eq!((counter("live_objects"), counter("device_bytes")), (0, 0));
    });
}

#[test]
fn freeing_what_queued_work_uses_loses_the_device() {
    Rig::bridge("bmg").run(|| {
        let (gpu, mut target) = (Gpu::open(0), 0u32);
        let (memory, gate) = (
            get!(zeMemAllocDevice(gpu.context, &Default::default(), 4, 0, gpu.device)),
            gpu.event(),
        );
        ok!(zeCommandListAppendMemoryCopy(
            gpu.list,
            (&raw mut target).cast(),
            memory,
            4,
            Default::default(),
            1,
            &mut { gate }
        ));
        ok!(zeMemFree(gpu.context, memory));
        let printed = standard_error(|| {
            ok!(zeEventHostSignal(gate));
            assert_eq!(
                ze!(zeCommandListHostSynchronize(gpu.list, 60 * SECOND)),
                ZE_RESULT_ERROR_DEVICE_LOST
            );
        });
        assert!(printed.contains("freed while queued work used them"), "{printed}");
    });
}

#[test]
fn memory_runs_out_at_allocation_or_when_overcommitted_at_submission() {
    Rig::bridge("bmg").env("ZELITH_BRIDGE_OPTIONS", "memory=1000").run(|| {
        let gpu = Gpu::open(0);
        gpu.allocate(600);
        assert_eq!(gpu.try_allocate(600, null()), Err(ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY));
    });
    Rig::bridge("bmg").env("ZELITH_BRIDGE_OPTIONS", "memory=1000,overcommit").run(|| {
        let gpu = Gpu::open(0);
        assert_eq!(
            gpu.start_copy(gpu.allocate(600), gpu.allocate(600), 600),
            ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY
        );
    });
}

#[test]
fn past_4_gib_needs_the_descriptor_and_the_build_flag() {
    const FAR: usize = (1 << 30) + 3;
    on_each_engine("acm-g10", || {
        let gpu = Gpu::open(0);
        let relaxed = ze_relaxed_allocation_limits_exp_desc_t {
            flags: ZE_RELAXED_ALLOCATION_LIMITS_EXP_FLAG_MAX_SIZE,
            ..Default::default()
        };
        assert_eq!(gpu.try_allocate(5 << 30, null()), Err(ZE_RESULT_ERROR_UNSUPPORTED_SIZE));
        let memory = gpu.try_allocate(5 << 30, from_ref(&relaxed).cast()).unwrap();
        let places = [3, FAR].map(|index| memory.wrapping_byte_add(index * 4));
        for (flags, expected) in
            [(c"", [7, 0]), (c"-ze-opt-greater-than-4GB-buffer-required", [0, 7])]
        {
            places.iter().for_each(|&place| gpu.copy(place, from_ref(&0i32).cast(), 4));
            let module = gpu.module(&samples(), flags);
            assert_eq!(
                gpu.run(
                    gpu.kernel_of(module, "poke"),
                    1,
                    &[pointer(memory), FAR.to_ne_bytes().into()]
                ),
                ZE_RESULT_SUCCESS
            );
            assert_eq!(places.map(|place| gpu.download::<i32>(place, 1)[0]), expected);
        }
    });
}

#[test]
fn kernels_with_indirect_access_follow_pointers() {
    on_each_engine("bmg", || {
        let gpu = Gpu::open(0);
        let addresses = [10, 20].map(|value: i32| gpu.upload(&[value]) as u64);
        let kernel = gpu.kernel(&samples(), "gather");
        ok!(zeKernelSetIndirectAccess(kernel, ZE_KERNEL_INDIRECT_ACCESS_FLAG_DEVICE));
        assert_eq!(
            gpu.results::<i32>(
                kernel,
                2,
                &[pointer(gpu.allocate(8)), pointer(gpu.upload(&addresses))],
                2
            ),
            [10, 20]
        );
    });
}

#[test]
fn an_ipc_handle_shares_memory_with_another_process() {
    Rig::bridge("bmg@cpu").run(|| {
        let gpu = Gpu::open(0);
        let memory = gpu.upload(&[1u32, 2]);
        let handle: ze_ipc_mem_handle_t = get!(zeMemGetIpcHandle(gpu.context, memory));
        let mut stale = handle;
        stale.data[..4].fill(0);
        assert_eq!(
            ze!(zeMemOpenIpcHandle(gpu.context, gpu.device, stale, 0, &mut null_mut())),
            ZE_RESULT_ERROR_INVALID_ARGUMENT
        );
        let ending = in_another_process(|| {
            let gpu = Gpu::open(0);
            let opened: *mut c_void = get!(zeMemOpenIpcHandle(gpu.context, gpu.device, handle, 0));
            let was_shared = opened != memory && gpu.download::<u32>(opened, 2) == [1, 2];
            gpu.copy(opened, [3u32, 4].as_ptr().cast(), 8);
            was_shared && ze!(zeMemCloseIpcHandle(gpu.context, opened)) == ZE_RESULT_SUCCESS
        });
        assert!(ending.success());
        assert_eq!(gpu.download::<u32>(memory, 2), [3, 4]);
    });
}

#[test]
fn one_region_of_host_memory_maps_into_two_contexts() {
    #[repr(align(4096))]
    struct Page([u8; 4096]);
    Rig::bridge("bmg,acm-g10").run(|| {
        let (gpus, mut page) = ([0, 1].map(Gpu::open), Box::new(Page([0; 4096])));
        let address = page.0.as_mut_ptr().cast();
        let pages = ze_external_memmap_sysmem_ext_desc_t {
            pSystemMemory: address,
            size: 4096,
            ..Default::default()
        };
        let desc =
            ze_host_mem_alloc_desc_t { pNext: from_ref(&pages).cast(), ..Default::default() };
        gpus.iter()
            .for_each(|gpu| assert_eq!(address, get!(zeMemAllocHost(gpu.context, &desc, 4096, 0))));
        gpus[0].copy(address, gpus[0].upload(&[5]), 4);
        assert_eq!(
            gpus[1].results::<i32>(gpus[1].kernel(&samples(), "triple"), 1, &[pointer(address)], 1),
            [15]
        );
        gpus.iter().for_each(|gpu| ok!(zeMemFree(gpu.context, address)));
        assert_eq!(page.0[0], 15);
    });
}

/// Has the second card of a new two-card context read that context's first and second allocation,
/// and says which reads were right.
fn peer_reads(size: usize, chain: *const c_void) -> [bool; 2] {
    let (gpu, data) = (Gpu::open(0), vec![0u8; size]);
    let buffers = [(); 2].map(|()| gpu.try_allocate(size, chain).unwrap());
    let peer = get!(zeCommandListCreateImmediate(gpu.context, devices()[1].1, &Default::default()));
    gpu.later(move || ok!(zeCommandListDestroy(peer)));
    buffers.map(|buffer| {
        let mut read = vec![1u8; size];
        gpu.copy(buffer, data.as_ptr().cast(), size);
        ze!(zeCommandListAppendMemoryCopy(
            peer,
            read.as_mut_ptr().cast(),
            buffer,
            size,
            Default::default(),
            0,
            null_mut()
        ));
        ze!(zeCommandListHostSynchronize(peer, 60 * SECOND)) == ZE_RESULT_SUCCESS && read == data
    })
}

#[test]
fn peer_copies_go_wrong_in_three_ways_and_peers_cost_host_memory() {
    Rig::bridge("bmg,bmg").run(|| {
        Gpu::on_its_own(0).allocate(64);
        assert_eq!(counter("peer_resident_bytes"), 0);
        assert_eq!(peer_reads(64, null()), [true, true]);
        assert_eq!((counter("peer_resident_bytes"), counter("peer_accesses")), (128, 2));

        let hint = ze_memory_compression_hints_ext_desc_t {
            flags: ZE_MEMORY_COMPRESSION_HINTS_EXT_FLAG_UNCOMPRESSED,
            ..Default::default()
        };
        let uncompressed = from_ref(&hint).cast();
        for (fault, size, chain, expected) in [
            ("peer=first", 64, null(), [false, true]),
            ("peer=first", 64, uncompressed, [true, true]),
            ("peer=large", 64, null(), [true, true]),
            ("peer=large", 1 << 20, uncompressed, [false, false]),
            ("peer=lost", 64, uncompressed, [false, false]),
        ] {
            set_faults(fault);
            assert_eq!(peer_reads(size, chain), expected, "{fault}, {size} bytes");
        }
        let statuses: Vec<_> =
            devices().into_iter().map(|(_, device)| ze!(zeDeviceGetStatus(device))).collect();
        assert_eq!(statuses, [ZE_RESULT_SUCCESS, ZE_RESULT_ERROR_DEVICE_LOST]);
    });
}
