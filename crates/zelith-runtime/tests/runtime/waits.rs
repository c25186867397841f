//! Waiting for the device: what it costs, where it ends, and what the driver does in it.

use std::time::Duration;

use zelith_rigs::{Rig, resident_bytes};
use zelith_runtime::*;

use crate::support::*;

fn hanging(devices: &str) -> Rig {
    with_fault(devices, "hang-kernel=affine").leaky()
}

fn impatient() -> ContextOptions {
    ContextOptions::default().timeout(Duration::from_millis(200))
}

#[test]
fn a_long_wait_spins_only_at_first_and_polling_seldom_asks_for_the_status() {
    hanging("bmg").run(|| {
        let gpu = Gpu::with(impatient());
        let buffer = gpu.context.alloc_device(64).unwrap();
        affine(&gpu.stream, &gpu.affine, (&buffer, &buffer), 1).unwrap();
        let event = gpu.stream.event().unwrap();
        assert!(matches!(event.wait(), Err(Error::Timeout(_))));
        assert!(
            counter("spin_nanoseconds") <= 2_000_000 && counter("zeEventHostSynchronize") < 400
        );

        let before = counter("zeDeviceGetStatus");
        (0..1000).for_each(|_| assert!(!event.is_complete().unwrap()));
        assert!(counter("zeDeviceGetStatus") - before < 100);
    });
}

#[test]
fn a_new_streams_first_small_copy_keeps_the_timeout() {
    hanging("bmg").run(|| {
        let gpu = Gpu::with(impatient());
        let buffer = gpu.context.alloc_device(16).unwrap();
        affine(&gpu.stream, &gpu.affine, (&buffer, &buffer), 1).unwrap();
        assert!(matches!(gpu.stream.to_vec(&buffer), Err(Error::Timeout(_))));
    });
}

#[test]
fn a_wait_for_several_ends_with_the_first_and_knows_whose_timeout_passed() {
    hanging("bmg,bmg").run(|| {
        let [well, stuck] = [0, 1].map(|at| Gpu::on(&devices().unwrap()[at], impatient()).unwrap());
        let buffer = stuck.context.alloc_device(16).unwrap();
        affine(&stuck.stream, &stuck.affine, (&buffer, &buffer), 1).unwrap();
        well.stream.event().unwrap().wait_timeout(Duration::from_secs(60)).unwrap();
        let (never, soon) = (stuck.stream.event().unwrap(), well.stream.event().unwrap());
        assert_eq!(Event::wait_any([&never, &soon]).unwrap(), 1);
        let error = Event::wait_any([&never, &never]).unwrap_err();
        assert!(stuck.context.is_source_of(&error) && !well.context.is_source_of(&error));
        assert_says(Event::wait_any([]), &["no event"]);
    });
}

#[test]
fn the_driver_gets_to_release_fill_patterns_and_to_print() {
    Rig::bridge("bmg").run(|| {
        let gpu = Gpu::open();
        let buffer = gpu.context.alloc_device(64).unwrap();
        for value in 1..=5000u32 {
            gpu.stream.fill(&buffer, value << 8).unwrap();
            assert!(counter("held_fill_patterns") < 2000);
        }
        affine(&gpu.stream, &gpu.affine, (&buffer, &buffer), 1).unwrap();
        // On a busy machine the bridge's thread may be late for one try.
        let is_clean = |_| {
            gpu.stream.synchronize().unwrap();
            counter("held_fill_patterns") + counter("unflushed_launches") == 0
        };
        assert!((0..1000).any(is_clean));
    });
}

#[test]
fn fills_do_not_grow_intels_driver() {
    Rig::simulated("bmg").run(|| {
        let gpu = Gpu::open();
        let buffer = gpu.context.alloc_device::<u64>(64).unwrap();
        let round = || {
            (0..30_000).for_each(|_| gpu.stream.fill(&buffer, 0x0102).unwrap());
            resident_bytes()
        };
        let (early, late) = (round(), round());
        assert!(late < early + (1 << 20), "the process grew from {early} to {late}");
    });
}

#[test]
fn streams_that_wait_for_each_other_through_shared_rings_all_finish() {
    bridge("bmg", "delay-ms=1").run(|| {
        let gpu = Gpu::with(ContextOptions::default().timeout(Duration::from_secs(60)));
        let kernels = [(); 2].map(|()| gpu.context.stream().unwrap());
        let copies = [(); 2].map(|()| gpu.context.copy_stream().unwrap());
        let mut want = [[1; 32], [2; 32], [3; 32]].map(Vec::from);
        let buffers = want.each_ref().map(|values| gpu.stream.to_device(values).unwrap());
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let (from, queue) = (random.usize(..3), random.usize(..2));
            let to = (from + random.usize(1..3)) % 3;
            if random.bool() {
                affine(&kernels[queue], &gpu.affine, (&buffers[from], &buffers[to]), 3).unwrap();
                want[to] = affine_of(&want[from], 3);
            } else {
                copies[queue].copy(&buffers[to], &buffers[from]).unwrap();
                want[to] = want[from].clone();
            }
        }
        buffers.iter().zip(&want).for_each(|(buffer, want)| gpu.assert_holds(buffer, want));
    });
}
