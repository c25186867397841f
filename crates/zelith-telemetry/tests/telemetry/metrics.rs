//! Hardware counters around launches, and over time.

use std::time::Duration;

use zelith_ir::{Kernel, Target};
use zelith_rigs::{Rig, assert_refused, assert_says};
use zelith_runtime::{Arg, Commands, Context, Device, Grid, Stream, devices};
use zelith_telemetry::ErrorKind;
use zelith_telemetry::metrics::{Profiler, Sample, Value};

use crate::sysman::{calls, scripted};

/// Adds 1 to each of 16 floats.
fn counting_kernel(context: &Context) -> zelith_runtime::Kernel {
    let k = Kernel::new("count", &Target::named("bmg").unwrap(), [16, 1, 1], 16);
    let (x, i) = (k.output::<f32>(), k.global_id(0));
    x.at(i).store(x.at(i).load() + 1.0);
    context.module(k.finish().unwrap().spirv()).unwrap().kernel("count").unwrap()
}

/// Launches once before measuring and `launches` times during it.
fn measure(launches: u32) -> Vec<(u32, String, Value)> {
    let device = Device::preferred().unwrap();
    let mut profiler = Profiler::new(&device).unwrap();
    let context = Context::new(&device).unwrap();
    let kernel = counting_kernel(&context);
    let stream = context.stream().unwrap();
    let x = stream.to_device(&[0.0_f32; 16]).unwrap();
    // SAFETY: each work-item touches one element, and there are as many of both.
    let launch =
        |_| unsafe { stream.launch(&kernel, Grid::linear(16, 16), &[Arg::write(&x)]) }.unwrap();
    launch(0);
    let ((), counters) =
        profiler.measure("ComputeBasic", &stream, || (0..launches).for_each(launch)).unwrap();
    assert_eq!(stream.to_vec(&x).unwrap(), [launches as f32 + 1.0; 16]);
    counters.into_iter().map(|counter| (counter.tile, counter.metric.name, counter.value)).collect()
}

#[test]
fn groups_are_listed_once_and_only_the_work_inside_is_counted() {
    Rig::bridge("bmg").env("ZELITH_BRIDGE_OPTIONS", "delay-ms=20").run(|| {
        let profiler = Profiler::new(&Device::preferred().unwrap()).unwrap();
        let groups: Vec<_> =
            profiler.groups().iter().map(|g| (&*g.name, g.measurable, g.metrics.len())).collect();
        assert_eq!(groups, [("ComputeBasic", true, 4), ("EuStallSampling", false, 1)]);
        let values: Vec<_> = measure(3).into_iter().map(|counter| counter.2).collect();
        assert_eq!(
            values,
            [
                Value::Integer(15_000_000_000),
                Value::Integer(3),
                Value::Float(62.5),
                Value::Flag(false)
            ]
        );
    });
}

#[test]
fn a_device_of_two_tiles_gives_each_tiles_counters() {
    Rig::bridge("pvc").env("ZE_FLAT_DEVICE_HIERARCHY", "COMPOSITE").run(|| {
        let launches = measure(2).into_iter().filter(|counter| counter.1 == "Launches");
        assert_eq!(
            launches.map(|(tile, _, value)| (tile, value)).collect::<Vec<_>>(),
            [(0, Value::Integer(2)), (1, Value::Integer(0))]
        );
    });
}

#[test]
fn a_driver_without_the_enabling_call_needs_the_variable_and_says_so() {
    let old = Rig::bridge("bmg").env("ZELITH_BRIDGE_OPTIONS", "api=1.1");
    old.run(|| {
        assert_refused(Profiler::new(&Device::preferred().unwrap()), &["ZET_ENABLE_METRICS=1"]);
    });
    old.env("ZET_ENABLE_METRICS", "1").run(|| assert_eq!(measure(1)[1].2, Value::Integer(1)));
}

#[test]
fn mistakes_and_failures_are_explained_and_leave_nothing_behind() {
    scripted("bmg,bmg", "", "zetMetricQueryGetData#1=count,zetMetricQueryCreate#2=fail")
        .run_logged(|| {
            let devices = devices().unwrap();
            let mut profiler = Profiler::new(&devices[0]).unwrap();
            let [own, other] =
                [0, 1].map(|index| Context::new(&devices[index]).unwrap().stream().unwrap());
            for (group, stream, advice) in [
                ("Typo", &own, "ComputeBasic, EuStallSampling"),
                ("EuStallSampling", &own, "over time"),
                ("ComputeBasic", &other, "another device"),
                ("ComputeBasic", &own, "bytes of counter data"),
                ("ComputeBasic", &own, "zetMetricQueryCreate"),
            ] {
                assert_refused(profiler.measure(group, stream, || ()), &[advice]);
            }
            let panicking = std::panic::AssertUnwindSafe(|| {
                profiler.measure("ComputeBasic", &own, || panic!("the job failed"))
            });
            assert!(std::panic::catch_unwind(panicking).is_err());
            let released = [
                "zetMetricQueryDestroy",
                "zetMetricQueryPoolDestroy",
                "zetContextActivateMetricGroups",
            ];
            assert_eq!(released.map(calls), [2, 3, 6]);
        });
}

#[test]
fn a_second_profiler_cannot_take_the_counters_from_a_running_one() {
    // A query on a lost device is left in place.
    Rig::bridge("bmg").leaky().run(|| {
        let device = Device::preferred().unwrap();
        let [mut outer, mut inner] = [(); 2].map(|()| Profiler::new(&device).unwrap());
        let context = Context::new(&device).unwrap();
        let (stream, copies) = (context.stream().unwrap(), context.copy_stream().unwrap());
        let nested = || inner.measure("ComputeBasic", &stream, || ());
        let refusal = assert_says(
            outer.measure("ComputeBasic", &stream, nested).unwrap().0,
            &["another measurement"],
        );
        assert_eq!(refusal.kind(), ErrorKind::InvalidInput);
        inner.measure("ComputeBasic", &stream, || ()).unwrap();

        assert_refused(inner.measure("ComputeBasic", &copies, || ()), &["copy engine"]);
        zelith_rigs::set_faults("zeEventHostSynchronize=lose");
        let lost = inner.measure("ComputeBasic", &stream, || ()).unwrap_err();
        assert_eq!(lost.kind(), ErrorKind::DeviceLost);
    });
}

#[test]
fn a_streamer_gives_each_period_once_and_sees_the_launches_of_any_context() {
    let old_driver = Rig::interpreted("bmg").env("ZELITH_BRIDGE_OPTIONS", "api=1.1");
    let two_tiles = Rig::interpreted("pvc").env("ZE_FLAT_DEVICE_HIERARCHY", "COMPOSITE");
    for (rig, tiles) in [
        (Rig::interpreted("bmg"), 1),
        (old_driver.env("ZET_ENABLE_METRICS", "1"), 1),
        (two_tiles, 2),
    ] {
        rig.run(|| {
            let device = Device::preferred().unwrap();
            let (mut profiler, context) =
                (Profiler::new(&device).unwrap(), Context::new(&device).unwrap());
            let mut idle =
                profiler.stream("ComputeBasic", &context, Duration::from_secs(4)).unwrap();
            assert_eq!(idle.read().unwrap(), []);
            drop(idle);

            let mut streamer =
                profiler.stream("computebasic", &context, Duration::from_millis(3)).unwrap();
            let names: Vec<_> = streamer.metrics().iter().map(|metric| &metric.name).collect();
            assert_eq!(names, ["GpuTime", "QueryBeginTime", "Launches", "XveActive"]);
            // The bridge rounds down to a power of two.
            let period = 1 << 21;
            assert_eq!(streamer.period(), Duration::from_nanos(period));
            let (stream, mut samples) =
                (Context::new(&device).unwrap().stream().unwrap(), Vec::new());
            for launches in [2, 0, 3] {
                launch(&stream, launches);
                std::thread::sleep(Duration::from_millis(10));
                samples.extend(streamer.read().unwrap());
            }

            for tile in 0..tiles {
                let of_tile = || samples.iter().filter(|sample| sample.tile == tile);
                let begins: Vec<u64> = of_tile().map(|sample| integer(sample, 1)).collect();
                assert!(
                    begins.len() >= 12 && begins.iter().zip(1..).all(|(&at, n)| at == n * period)
                );
                let launches: u64 = of_tile().map(|sample| integer(sample, 2)).sum();
                assert_eq!(launches, if tile == 0 { 5 } else { 0 });
            }
            assert_eq!(streamer.overflows(), 0);
        });
    }
}

#[test]
fn a_streamer_that_is_read_too_seldom_says_so_and_keeps_the_rest() {
    Rig::interpreted("bmg").run(|| {
        let device = Device::preferred().unwrap();
        let (mut profiler, context) =
            (Profiler::new(&device).unwrap(), Context::new(&device).unwrap());
        let mut streamer =
            profiler.stream("EuStallSampling", &context, Duration::from_micros(9)).unwrap();
        std::thread::sleep(70_000 * streamer.period());
        assert!(streamer.read().unwrap().len() >= 65_536);
        assert_eq!(streamer.overflows(), 1);
    });
}

#[test]
fn a_streamer_has_the_counters_to_itself_and_gives_them_back() {
    let faults = "zetMetricStreamerOpen#1=fail,zetMetricStreamerReadData#1=count";
    Rig::interpreted("bmg,bmg").env("ZELITH_BRIDGE_FAULTS", faults).run(|| {
        let devices = devices().unwrap();
        let mut profiler = Profiler::new(&devices[0]).unwrap();
        let [own, other] = [0, 1].map(|index| Context::new(&devices[index]).unwrap());
        let (second, stream) = (Duration::from_secs(1), own.stream().unwrap());
        for (context, period, advice) in [
            (&other, second, "another device"),
            (&own, Duration::ZERO, "from 1 µs to 4 s"),
            (&own, 5 * second, "from 1 µs to 4 s"),
            (&own, second, "perf_stream_paranoid"),
        ] {
            assert_refused(profiler.stream("ComputeBasic", context, period), &[advice]);
        }
        let mut streamer = profiler.stream("ComputeBasic", &own, second).unwrap();
        assert_refused(streamer.read(), &["bytes of counter data"]);
        assert_refused(profiler.measure("ComputeBasic", &stream, || ()), &["another measurement"]);
        drop(streamer);
        assert_eq!(zelith_rigs::counter("active_metric_groups"), 0);
        profiler.measure("ComputeBasic", &stream, || ()).unwrap();
    });
}

fn integer(sample: &Sample, counter: usize) -> u64 {
    let Some(Value::Integer(value)) = sample.values[counter] else { panic!("{sample:?}") };
    value
}

/// Launches a kernel that many times, and waits for it.
fn launch(stream: &Stream, times: u32) {
    let (kernel, x) =
        (counting_kernel(stream.context()), stream.to_device(&[0.0_f32; 16]).unwrap());
    for _ in 0..times {
        // SAFETY: each work-item touches one element, and there are as many of both.
        unsafe { stream.launch(&kernel, Grid::linear(16, 16), &[Arg::write(&x)]) }.unwrap();
    }
    stream.synchronize().unwrap();
}
