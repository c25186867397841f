//! Devices with less to give than a program asks for.

use zelith_rigs::Rig;
use zelith_runtime::*;

use crate::support::*;

fn large_buffers_need_both_opt_ins() {
    let plain = Gpu::open();
    let words = ["5.0 GiB", "4.0 GiB", "4294959104", "large buffers"];
    let error = assert_says(plain.context.alloc_device::<u8>(5 * GIB), &words);
    assert!(matches!(error, Error::AllocationTooLarge { .. }));

    let gpu = Gpu::with(ContextOptions::default().large_buffers(true).budget(u64::MAX));
    let large = gpu.context.alloc_device::<u32>(5 * GIB / 4).unwrap();
    let tail = large.slice(large.len() - 64..).unwrap();
    let narrow =
        gpu.context.module_with(&affine_spirv(), &ModuleOptions::default().large_buffers(false));
    let narrow = narrow.unwrap().kernel("affine").unwrap();
    assert_says(affine(&gpu.stream, &narrow, (&tail, &tail), 1), &["5.0 GiB", "wrap"]);

    // The flag is part of the cache's key, so this shows that it went to the compiler.
    assert_eq!(modules_compiled(), 2);
    let flagged = ModuleOptions::default().flags("-ze-opt-greater-than-4GB-buffer-required");
    assert!(plain.context.module_with(&affine_spirv(), &flagged).unwrap().is_from_cache());
    if gpu.executes {
        gpu.stream.fill(&tail, 2).unwrap();
        affine(&gpu.stream, &gpu.affine, (&tail, &tail), 10).unwrap();
        gpu.assert_holds(&tail, &[21; 64]);
    }
}

#[test]
fn five_gibibytes_on_an_a770() {
    Rig::bridge("acm-g10").run(large_buffers_need_both_opt_ins);
    Rig::simulated("acm-g10").run(large_buffers_need_both_opt_ins);
    bridge("acm-g10", "hide-extension=ZE_experimental_relaxed_allocation_limits").run(|| {
        let options = ContextOptions::default().large_buffers(true);
        assert_says(
            Context::with_options(&Device::preferred().unwrap(), options),
            &["large buffers"],
        );
    });
}

#[test]
fn the_budget_stops_an_overcommit_that_the_driver_would_accept() {
    bridge("bmg", &format!("overcommit,memory={},max-allocation={}", 26 * MIB, 26 * MIB)).run(
        || {
            let gpu = Gpu::open();
            let first = gpu.context.alloc_device::<u8>(20 * MIB).unwrap();
            let error =
                assert_says(gpu.context.alloc_device::<u8>(20 * MIB), &["20.0 MiB", "26.0 MiB"]);
            assert!(matches!(error, Error::OverBudget { .. }));
            // Freed memory makes room, even while it is in use and of another size, to the last byte.
            gpu.stream.fill(&first, 0).unwrap();
            drop(first);
            let all =
                (gpu.context.alloc_device::<u8>(MIB), gpu.context.alloc_device::<u8>(25 * MIB));
            drop((all.0.unwrap(), all.1.unwrap(), gpu));

            let gpu = Gpu::with(ContextOptions::default().budget(u64::MAX));
            let buffers = [(); 3].map(|()| gpu.context.alloc_device::<u8>(20 * MIB).unwrap());
            let late = gpu.stream.fill(&buffers[2], 0).and_then(|()| gpu.stream.synchronize());
            assert!(matches!(late, Err(Error::OutOfMemory { .. })), "{late:?}");
        },
    );
}

#[test]
fn the_pool_gives_way_when_the_driver_runs_out() {
    bridge("bmg", "memory=3000000").run(|| {
        let gpu = Gpu::with(ContextOptions::default().budget(u64::MAX).pool_limit(u64::MAX));
        gpu.context.alloc_device::<u8>(2_000_000).unwrap();
        let _held = gpu.context.alloc_device::<u8>(1_500_000).unwrap();
        let error = assert_says(gpu.context.alloc_device::<u8>(2_000_000), &["zeMemAllocDevice"]);
        assert!(matches!(error, Error::OutOfMemory { .. }));
    });
}

#[test]
fn an_oversize_work_group_names_the_limit() {
    for limit in [512, 256] {
        bridge("tgllp", &format!("max-group-size={limit}")).run(|| {
            let gpu = Gpu::open();
            let kernel = gpu.context.module(&empty_kernel("", "")).unwrap().kernel("k").unwrap();
            // SAFETY: the kernel touches nothing.
            let launch = |size| unsafe { gpu.stream.launch(&kernel, Grid::new([1; 3], size), &[]) };
            launch([limit, 1, 1]).unwrap();
            assert_says(launch([32, 32, 1]), &[&format!("1 to {limit} work-items")]);
            assert_says(launch([1 << 16, 1 << 16, 1]), &[&format!("1 to {limit} work-items")]);
        });
    }
}

#[test]
fn the_budget_leaves_out_what_others_hold_of_the_device() {
    bridge("bmg", &format!("overcommit,memory={}", 26 * MIB)).run(|| {
        let [own, other] = [(); 2].map(|()| bare_context());
        let held = other.alloc_device::<u8>(20 * MIB).unwrap();
        assert_eq!(own.memory_available(), 6 * MIB as u64);
        let error = assert_says(own.alloc_device::<u8>(8 * MIB), &["8.0 MiB", "6.0 MiB"]);
        assert!(matches!(error, Error::OverBudget { .. }));
        assert!(own.is_source_of(&error) && !other.is_source_of(&error));
        drop((held, other));
        own.alloc_device::<u8>(26 * MIB).unwrap();
    });
}

#[test]
fn an_integrated_gpu_gets_no_more_than_the_host_has_free() {
    let table = std::fs::read_to_string("/proc/meminfo").unwrap();
    let installed = table.split_whitespace().nth(1).unwrap().parse::<usize>().unwrap() << 10;
    bridge("tgllp", &format!("memory={0},max-allocation={0}", 2 * installed)).run(|| {
        let context = bare_context();
        assert!((1..installed as u64).contains(&context.memory_available()));
        // No piece is touched, so the system's own figure does not fall.
        let piece = |_| context.alloc_shared::<u8>(installed / 16);
        let pieces: Result<Vec<_>> = (0..16).map(piece).collect();
        assert!(matches!(pieces, Err(Error::OverBudget { .. })), "{pieces:?}");
    });
}
