//! Streams, events and recorded lists.

use std::{
    thread,
    time::{Duration, Instant},
};

use zelith_rigs::{CountingHeap, Rig, resident_bytes};
use zelith_runtime::*;

use crate::support::*;

#[global_allocator]
static HEAP: CountingHeap = CountingHeap::new();

pub const SCENARIOS: &[Scenario] = &[
    a_stream_runs_in_order,
    a_list_replays_with_new_inputs,
    buffers_order_streams_and_lists,
    events_form_a_graph,
    a_copy_engine_takes_no_kernels,
];

fn a_stream_runs_in_order(gpu: &Gpu) {
    let mut want = random(77);
    let buffer = gpu.stream.to_device(&want).unwrap();
    for factor in 0..20 {
        affine(&gpu.stream, &gpu.affine, (&buffer, &buffer), 2 * factor + 1).unwrap();
        want = affine_of(&want, 2 * factor + 1);
    }
    gpu.assert_holds(&buffer, &want);
}

fn a_list_replays_with_new_inputs(gpu: &Gpu) {
    let context = &gpu.context;
    let (input, output) = (context.alloc_host(50).unwrap(), context.alloc_host(50).unwrap());
    let recorder = context.record().unwrap();
    {
        // The list must keep both of these alive by itself.
        let scratch = context.alloc_device(50).unwrap();
        let kernel = context.module(&affine_spirv()).unwrap().kernel("affine").unwrap();
        recorder.copy(&scratch, &input).unwrap();
        affine(&recorder, &kernel, (&scratch, &scratch), 3).unwrap();
        affine(&recorder, &kernel, (&scratch, &scratch), 5).unwrap();
        recorder.copy(&output, &scratch).unwrap();
    }
    let mut list = recorder.finish().unwrap();
    assert_eq!(context.trim().unwrap(), 0);
    for round in 0..6 {
        input.write().unwrap().fill(round);
        match round % 2 {
            0 => list.run().unwrap(),
            _ => drop(list.submit().unwrap()),
        }
        gpu.assert_computed(&output.read().unwrap(), &[(round * 3 + 1) * 5 + 1; 50]);
    }
    let fence = list.submit().unwrap();
    drop(list);
    assert!(fence.is_complete().unwrap());
}

fn buffers_order_streams_and_lists(gpu: &Gpu) {
    let (copies, second) = (gpu.context.copy_stream().unwrap(), gpu.context.stream().unwrap());
    let (x, y) = (gpu.context.alloc_device(64).unwrap(), gpu.context.alloc_device(64).unwrap());
    let recorder = gpu.context.record().unwrap();
    affine(&recorder, &gpu.affine, (&y, &y), 7).unwrap();
    let mut list = recorder.finish().unwrap();
    for round in 0..4 {
        copies.upload(&x, &[round; 64]).unwrap();
        affine(&gpu.stream, &gpu.affine, (&x, &y), 3).unwrap();
        // This write must wait for that read.
        copies.upload(&x, &[99; 64]).unwrap();
        list.submit().unwrap();
        affine(&second, &gpu.affine, (&y, &y), 5).unwrap();
        gpu.assert_computed(&copies.to_vec(&y).unwrap(), &[((round * 3 + 1) * 7 + 1) * 5 + 1; 64]);
    }
}

fn events_form_a_graph(gpu: &Gpu) {
    let [left, right, join] = [(); 3].map(|()| gpu.context.stream().unwrap());
    let [a, b, c, d] = [(); 4].map(|()| gpu.context.alloc_device::<u32>(64).unwrap());
    gpu.stream.fill(&a, 1).unwrap();
    let root = gpu.stream.event().unwrap();
    let branches = [(&left, &b), (&right, &c)].map(|(stream, buffer)| {
        stream.wait_for(&root).unwrap();
        for _ in 0..3 {
            stream.fill(buffer, 2).unwrap();
        }
        stream.event().unwrap()
    });
    branches.iter().for_each(|branch| join.wait_for(branch).unwrap());
    join.fill(&d, 3).unwrap();
    join.event().unwrap().wait_timeout(Duration::from_secs(60)).unwrap();
    // The streams share no buffer, so only the events order them.
    assert!(branches.iter().chain([&root]).all(|event| event.is_complete().unwrap()));
}

fn a_copy_engine_takes_no_kernels(gpu: &Gpu) {
    let groups = &gpu.context.device().info().queue_groups;
    let copies = gpu.context.copy_stream().unwrap();
    let buffer = gpu.context.alloc_device(1).unwrap();
    let launched = affine(&copies, &gpu.affine, (&buffer, &buffer), 1);
    assert_eq!(launched.is_err(), groups.iter().any(|group| !group.compute));
    assert_says(gpu.context.stream_on(groups.len() as u32, 0), &["queue group"]);
    assert_says(gpu.context.stream_on(0, 999), &["engines"]);
}

#[test]
fn copies_go_to_a_copy_engine_and_pass_running_kernels() {
    // Each launch takes 50 ms longer.
    with_fault("bmg", "slow-kernel=affine").run(|| {
        let gpu = Gpu::open();
        let copies = gpu.context.copy_stream().unwrap();
        let (weights, output) =
            (gpu.stream.to_device(&[5; 64]).unwrap(), gpu.stream.alloc(64).unwrap());
        (0..40).for_each(|_| affine(&gpu.stream, &gpu.affine, (&weights, &output), 1).unwrap());
        let kernels = gpu.stream.event().unwrap();
        // Both streams only read the weights, so neither waits for the other.
        assert_eq!(copies.to_vec(&weights).unwrap(), [5; 64]);
        assert!(!kernels.is_complete().unwrap() && counter("copy_engine_commands") > 0);
        kernels.wait().unwrap();
    });
}

#[test]
fn a_replay_is_three_driver_calls() {
    Rig::bridge("bmg").run(|| {
        let gpu = Gpu::open();
        let (buffer, recorder) =
            (gpu.context.alloc_device(32).unwrap(), gpu.context.record().unwrap());
        (0..50).for_each(|_| affine(&recorder, &gpu.affine, (&buffer, &buffer), 1).unwrap());
        let mut list = recorder.finish().unwrap();
        list.run().unwrap();
        let waits = || counter("zeFenceHostSynchronize") + counter("zeDeviceGetStatus");
        let before = counter("*") - waits();
        list.run().unwrap();
        assert_eq!(
            counter("*") - waits() - before,
            2,
            "one reset and one execution, besides the wait"
        );
    });
}

#[test]
fn kernel_times_survive_a_wrapping_clock() {
    // So narrow a clock wraps during the replay, wherever it starts.
    bridge("bmg", "timestamp-bits=16").run(|| {
        let gpu = Gpu::open();
        let (buffer, recorder) =
            (gpu.context.alloc_device(64).unwrap(), gpu.context.record_timed().unwrap());
        (0..2000).for_each(|_| affine(&recorder, &gpu.affine, (&buffer, &buffer), 1).unwrap());
        let mut list = recorder.finish().unwrap();
        assert_says(list.kernel_times(), &["run the list"]);
        let submitted = Instant::now();
        list.run().unwrap();
        let (wall, times) = (submitted.elapsed(), list.kernel_times().unwrap());

        assert_eq!((times.len(), &*times[0].name), (2000, "affine"));
        assert!(times.iter().all(|time| !time.duration.is_zero()));
        let ends: Vec<_> = times.iter().map(|time| time.start + time.duration).collect();
        let rounding = Duration::from_micros(1);
        let period = f64::from(1 << 16) * gpu.context.device().info().nanoseconds_per_tick;
        let period = Duration::from_nanos(period as u64);
        assert!(times.iter().all(|time| time.duration <= period + rounding));
        // Launches seem to overlap only where the host stalled, and the clock lost a whole lap.
        let overlaps =
            |(end, next): &(&Duration, &zelith_runtime::KernelTime)| **end > next.start + rounding;
        let lost_laps = ends.iter().zip(&times[1..]).filter(overlaps).count() as u32;
        assert!(ends[1999] >= period && ends[1999] + lost_laps * period <= wall);
    });
}

#[test]
fn eight_threads_launch_a_hundred_thousand_times_in_flat_memory() {
    const LAUNCHES_PER_THREAD: u32 = 12_500;
    for rig in [Rig::bridge("bmg"), Rig::simulated("bmg")] {
        rig.run(|| {
            let gpu = Gpu::open();
            let total = gpu.stream.to_device(&[0; 32]).unwrap();
            // Half of the threads share a stream, and all share the kernel, the pool and `total`.
            let work = |thread: u32, launches: u32| {
                let own = thread.is_multiple_of(2).then(|| gpu.context.stream().unwrap());
                let stream = own.as_ref().unwrap_or(&gpu.stream);
                let mut value = stream.to_device(&[thread; 32]).unwrap();
                for launch in 1..=launches {
                    let next = stream.alloc(32).unwrap();
                    affine(stream, &gpu.affine, (&value, &next), 1).unwrap();
                    value = next;
                    if launch.is_multiple_of(100) {
                        affine(stream, &gpu.affine, (&total, &total), 1).unwrap();
                    }
                }
                gpu.assert_computed(&stream.to_vec(&value).unwrap(), &[thread + launches; 32]);
            };
            let round = || {
                thread::scope(|scope| {
                    for thread in 0..8 {
                        scope.spawn(move || work(thread, LAUNCHES_PER_THREAD / 5));
                    }
                });
                (HEAP.live_bytes(), resident_bytes())
            };
            let [_, early, _, _, late] = [(); 5].map(|()| round());
            gpu.assert_holds(&total, &[8 * LAUNCHES_PER_THREAD / 100; 32]);
            let stats = gpu.context.memory_stats();
            assert!(stats.device_bytes + stats.pooled_bytes < 64 << 10, "{stats:?}");
            // 60,000 launches lie between the two, so even one byte for each would show.
            assert!(late.0 < early.0 + 60_000, "the heap grew from {early:?} to {late:?}");
            assert!(late.1 < early.1 + (32 << 20), "the process grew from {early:?} to {late:?}");
        });
    }
}

#[test]
fn a_launch_allocates_nothing() {
    Rig::simulated("bmg").run(|| {
        let gpu = Gpu::open();
        let buffer = gpu.context.alloc_device(32).unwrap();
        let launch = |_| affine(&gpu.stream, &gpu.affine, (&buffer, &buffer), 1).unwrap();
        // The stream makes its few events during the first checkpoints.
        (0..8_000).for_each(launch);
        let before = HEAP.allocations();
        (0..8_000).for_each(launch);
        assert_eq!(HEAP.allocations(), before);
    });
}
