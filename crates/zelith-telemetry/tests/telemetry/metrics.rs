//! Hardware counters around launches.

use zelith_ir::{Kernel, Target};
use zelith_rigs::Rig;
use zelith_runtime::{Arg, Commands, Context, Device, Grid, devices};
use zelith_telemetry::ErrorKind;
use zelith_telemetry::metrics::{Profiler, Value};

use crate::sysman::{calls, run_logged, scripted};

/// Launches once before measuring and `launches` times during it.
fn measure(launches: u32) -> Vec<(u32, String, Value)> {
    let k = Kernel::new("count", &Target::named("bmg").unwrap(), [16, 1, 1], 16);
    let (x, i) = (k.output::<f32>(), k.global_id(0));
    x.at(i).store(x.at(i).load() + 1.0);
    let device = Device::preferred().unwrap();
    let mut profiler = Profiler::new(&device).unwrap();
    let context = Context::new(&device).unwrap();
    let kernel = context.module(k.finish().unwrap().spirv()).unwrap().kernel("count").unwrap();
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
        let error = Profiler::new(&Device::preferred().unwrap()).err().unwrap().to_string();
        assert!(error.contains("ZET_ENABLE_METRICS=1"), "{error}");
    });
    old.env("ZET_ENABLE_METRICS", "1").run(|| assert_eq!(measure(1)[1].2, Value::Integer(1)));
}

#[test]
fn mistakes_and_failures_are_explained_and_leave_nothing_behind() {
    run_logged(
        scripted("bmg,bmg", "", "zetMetricQueryGetData#1=count,zetMetricQueryCreate#2=fail"),
        || {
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
                let error = profiler.measure(group, stream, || ()).unwrap_err().to_string();
                assert!(error.contains(advice), "{error}");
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
        },
    );
}

#[test]
fn a_second_profiler_cannot_take_the_counters_from_a_running_one() {
    // A query on a lost device is left in place.
    Rig::bridge("bmg").env("ZEL_ENABLE_BASIC_LEAK_CHECKER", "0").run(|| {
        let device = Device::preferred().unwrap();
        let [mut outer, mut inner] = [(); 2].map(|()| Profiler::new(&device).unwrap());
        let context = Context::new(&device).unwrap();
        let (stream, copies) = (context.stream().unwrap(), context.copy_stream().unwrap());
        let nested = || inner.measure("ComputeBasic", &stream, || ());
        let refusal = outer.measure("ComputeBasic", &stream, nested).unwrap().0.unwrap_err();
        assert!(refusal.to_string().contains("another measurement"), "{refusal}");
        assert_eq!(refusal.kind(), ErrorKind::InvalidInput);
        inner.measure("ComputeBasic", &stream, || ()).unwrap();

        let refusal = inner.measure("ComputeBasic", &copies, || ()).unwrap_err();
        assert!(refusal.to_string().contains("copy engine"), "{refusal}");
        zelith_rigs::set_faults("zeEventHostSynchronize=lose");
        let lost = inner.measure("ComputeBasic", &stream, || ()).unwrap_err();
        assert_eq!(lost.kind(), ErrorKind::DeviceLost);
    });
}
