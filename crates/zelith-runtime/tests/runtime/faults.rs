//! Drivers that fail, hang, lose the device or talk nonsense.

use std::time::Duration;

use zelith_rigs::Rig;
use zelith_runtime::*;

use crate::support::*;

/// Uses most of the runtime, and fails with the first error that any part of it meets.
///
/// Returns the size of the cache and the bandwidth, which are 0 where their queries fail.
fn workload() -> Result<(u64, u32)> {
    let card = Device::preferred()?;
    let gpu = Gpu::on(&card, ContextOptions::default().module_cache(None))?;
    let context = gpu.context.clone();
    gpu.round_trip()?;
    let (copies, shared) = (context.copy_stream()?, context.alloc_shared(64)?);
    let (device, output) = (copies.to_device(&[2; 64])?, context.alloc_host(64)?);
    gpu.stream.prefetch(&shared)?;
    affine(&gpu.stream, &gpu.affine, (&device, &shared), 10)?;
    let recorder = context.record_timed()?;
    affine(&recorder, &gpu.affine, (&shared, &output), 2)?;
    let mut list = recorder.finish()?;
    for _ in 0..2 {
        list.run()?;
        assert_eq!(*output.read()?, [43; 64]);
    }
    list.kernel_times()?;
    drop((gpu, copies, shared, device, output, list));
    context.trim()?;
    context.status()?;
    Ok((card.info().cache_bytes, card.info().memory_gigabytes_per_second))
}

#[test]
fn each_call_may_fail_in_turn() {
    for api in ["1.13", "1.3"] {
        // The leak checker counts calls, so it cannot agree when a destroy call is made to fail.
        bridge("bmg", &format!("api={api}")).leaky().run(|| {
            workload().unwrap();
            let before = counter("*");
            let optional = workload().unwrap();
            let calls = counter("*") - before;
            // About a hundred, depending on how soon the work ends.
            assert!(calls > 50, "only {calls} calls were counted");
            for call in 1..=calls {
                let (live, made) = (counter("live_objects"), counter("*"));
                set_faults(&format!("*#{call}=fail"));
                let result = workload();
                set_faults("");
                let failed = result.as_ref().err().map(|error| error.call().expect("a named call"));
                // The last call destroys the context, and the number of waits varies from run to run.
                assert!(
                    result.as_ref().ok() != Some(&optional) || counter("*") - made <= call,
                    "call {call} failed unnoticed"
                );
                // What the driver refused to destroy stays, and so may its parents.
                let is_release =
                    failed.is_none_or(|call| call.ends_with("Destroy") || call == "zeMemFree");
                assert!(is_release || counter("live_objects") == live, "a leak after {result:?}");
            }
        });
    }
}

#[test]
fn a_lost_device_sticks_and_hands_out_nothing() {
    with_fault("bmg", "lose-kernel=affine").run(|| {
        let gpu = Gpu::open();
        let (output, earlier) =
            (gpu.context.alloc_host(64).unwrap(), gpu.stream.to_device(&[1; 64]).unwrap());
        let recorder = gpu.context.record().unwrap();
        affine(&recorder, &gpu.affine, (&earlier, &output), 1).unwrap();
        let mut list = recorder.finish().unwrap();
        let error = assert_says(list.run(), &["lost", "ZE_RESULT_ERROR_DEVICE_LOST"]);
        for result in [
            output.read().map(drop),
            gpu.stream.to_vec(&earlier).map(drop),
            gpu.stream.synchronize(),
            gpu.stream.fill(&earlier, 0),
            gpu.context.alloc_device::<u8>(1).map(drop),
            gpu.context.status(),
            list.run(),
        ] {
            assert_eq!(result.unwrap_err().to_string(), error.to_string());
        }
        drop((gpu, output, earlier, list));
        assert_eq!(counter("live_objects"), 0);
    });
}

#[test]
fn polling_and_dropping_also_notice_a_lost_device() {
    for poll in [true, false] {
        with_fault("bmg", "lose-kernel=affine").run(|| {
            let gpu = Gpu::open();
            let buffer = gpu.context.alloc_host(64).unwrap();
            affine(&gpu.stream, &gpu.affine, (&buffer, &buffer), 1).unwrap();
            while poll
                && let Ok(complete) = gpu.stream.event().and_then(|event| event.is_complete())
            {
                assert!(!complete);
                std::thread::sleep(Duration::from_millis(1));
            }
            drop(gpu);
            assert!(matches!(buffer.read().map(drop), Err(Error::DeviceLost { .. })));
        });
    }
}

#[test]
fn a_hang_times_out_and_its_memory_stays_reserved() {
    with_fault("bmg", "hang-kernel=affine").leaky().run(|| {
        let deadline = Duration::from_millis(50);
        let gpu = Gpu::with(ContextOptions::default().timeout(deadline).pool_limit(0));
        let timed_out =
            |result: Result<()>| matches!(result, Err(Error::Timeout(after)) if after == deadline);
        let buffer = gpu.context.alloc_host(64).unwrap();
        affine(&gpu.stream, &gpu.affine, (&buffer, &buffer), 1).unwrap();
        assert!(timed_out(gpu.stream.event().unwrap().wait_timeout(deadline)));
        assert!(timed_out(gpu.stream.synchronize()) && timed_out(buffer.read().map(drop)));

        let address = buffer.as_ptr();
        drop(buffer);
        assert!(timed_out(gpu.context.trim().map(drop)));
        assert_eq!(counter("zeMemFree"), 0);
        assert_ne!(gpu.context.alloc_host::<u32>(64).unwrap().as_ptr(), address);

        let destroyed = || {
            ["zeMemFree", "zeKernelDestroy", "zeCommandListDestroy", "zeContextDestroy"]
                .map(counter)
        };
        let before = destroyed();
        drop(gpu);
        assert_eq!(destroyed(), before);
    });
}

#[test]
fn a_reset_that_short_waits_miss_is_found_by_asking_the_device() {
    // On Intel's driver, a wait under half a second only ever says "not ready".
    Rig::bridge("bmg").run(|| {
        let gpu = Gpu::open();
        gpu.stream.fill(&gpu.stream.alloc::<u8>(1).unwrap(), 0).unwrap();
        set_faults("zeEventHostSynchronize=fail:0x1,zeDeviceGetStatus=lose");
        let waited = gpu.stream.event().unwrap().wait_timeout(Duration::from_millis(10));
        assert!(matches!(waited, Err(Error::DeviceLost { call: "zeDeviceGetStatus", .. })));
    });
}

#[test]
fn absurd_counts_are_refused() {
    for call in [
        "zeInitDrivers",
        "zeDeviceGet",
        "zeDriverGetExtensionProperties",
        "zeDeviceGetMemoryProperties",
        "zeDeviceGetCommandQueueGroupProperties",
    ] {
        with_fault("bmg", &format!("{call}=count")).run(|| {
            let error = assert_says(devices(), &[call, "256"]);
            assert!(matches!(error, Error::AbsurdCount { .. }));
        });
    }
}
