//! A model run on a driver that fails, at every call in turn.

use std::collections::BTreeMap;
use std::fs;

use zelith::runtime::{self, Context, modules_compiled};
use zelith::{Array, DType, Device, Error, Graph, Options, Result};
use zelith_rigs::{Rig, counter, set_faults};

use crate::support::{FAULTS, OPTIONS, bridge_log, is_lost};

const WIDTH: usize = 8;

fn weight(row: usize, column: usize) -> f32 {
    ((row * 3 + column * 5) % 7) as f32 / 8.0
}

/// The softmax of a product with `WIDTH` × `WIDTH` weights.
fn model() -> Result<Graph> {
    let g = Graph::new();
    let weights = (0..WIDTH * WIDTH).map(|at| weight(at / WIDTH, at % WIDTH)).collect();
    let weights = g.constant(Array::from_vec::<f32>(&[WIDTH, WIDTH], weights)?)?;
    g.output("y", &g.softmax(&g.matmul(&g.input("x", DType::F32, &[2, WIDTH])?, &weights)?, 1)?)?;
    Ok(g)
}

/// Opens the GPU, runs the model twice and closes it all. Panics if it is handed a wrong result.
fn run_model() -> Result<()> {
    let context = Context::new(&runtime::Device::preferred()?)?;
    let executable = Device::from_context(&context)?.compile(model()?, &Options::default())?;
    for rows in [[0, 1], [5, 2]] {
        // Each input picks one row of the weights.
        let x = rows.iter().flat_map(|&row| (0..WIDTH).map(move |at| f32::from(at == row)));
        let y =
            executable.run(&[("x", Array::from_vec(&[2, WIDTH], x.collect())?)])?[0].to_f64_vec();
        for (row, got) in rows.into_iter().zip(y.chunks(WIDTH)) {
            let power = |column| f64::from(weight(row, column)).exp();
            let sum: f64 = (0..WIDTH).map(power).sum();
            assert!((0..WIDTH).all(|at| (got[at] - power(at) / sum).abs() < 1e-5), "{y:?}");
        }
    }
    drop(executable);
    context.trim()?;
    Ok(context.status()?)
}

/// As a first run on this machine: it compiles and checks its kernels.
fn run_model_cold() -> Result<()> {
    let cache = runtime::cache_dir().unwrap();
    fs::remove_dir_all(&cache).and_then(|()| fs::create_dir(&cache)).unwrap();
    run_model()
}

/// Each call that a cold run makes, as its name and its number among those of that name.
fn calls_of_a_run() -> Vec<(String, u32)> {
    // The loader makes calls of its own the first time.
    run_model().unwrap();
    let start = bridge_log().len();
    run_model_cold().unwrap();
    let mut seen = BTreeMap::<String, u32>::new();
    let number = |line: &str| {
        let (name, _) = line.split_once(" ZE_RESULT_SUCCESS")?;
        let count = seen.entry(name.into()).or_default();
        *count += 1;
        Some((name.into(), *count))
    };
    let calls: Vec<_> = bridge_log()[start..].lines().filter_map(number).collect();
    assert!(calls.len() > 100, "{calls:?}");
    calls
}

fn releases(call: &str) -> bool {
    call.ends_with("Destroy") || call == "zeMemFree"
}

/// The module cache is optional, the context's end has nobody to tell, and the device's cache size
/// and bandwidth only steer the choice of tiles.
fn may_fail_quietly(call: &str, number: u32) -> bool {
    ["zeModuleGetNativeBinary", "zeContextDestroy", "zeDeviceGetCacheProperties"].contains(&call)
        || (call, number) == ("zeDeviceGetMemoryProperties", 3)
}

fn fail_in_turn(calls: impl Iterator<Item = (String, u32)>) {
    let mut failed = 0;
    for (name, number) in calls {
        let (live, made) = (counter("live_objects"), counter(&name));
        set_faults(&format!("{name}#{number}=fail"));
        match run_model_cold() {
            Err(Error::Runtime(error)) => {
                assert_eq!(error.call(), Some(&*name), "{error}");
                assert!(error.to_string().contains(&name), "{error}");
                failed += 1;
            }
            Err(untyped) => panic!("{name} number {number} gave: {untyped}"),
            // How often the runtime waits, and so allocates, depends on how fast the device is.
            Ok(()) => assert!(
                may_fail_quietly(&name, number) || counter(&name) - made < number.into(),
                "{name} number {number} failed unnoticed"
            ),
        }
        assert!(releases(&name) || counter("live_objects") == live, "{name} number {number} leaks");
    }
    println!("{failed} calls failed with their names");
}

#[test]
fn each_failing_call_is_named_and_leaks_nothing() {
    let rig = Rig::bridge("bmg@interpreter");
    rig.clone().run_logged(|| {
        fail_in_turn(calls_of_a_run().into_iter().filter(|(name, _)| !releases(name)))
    });
    // What the driver refuses to release does leak.
    rig.leaky().run_logged(|| {
        fail_in_turn(calls_of_a_run().into_iter().filter(|(name, _)| releases(name)))
    });
}

#[test]
fn a_device_lost_at_any_stage_gives_no_result() {
    // A lost device stays lost, so each stage needs a process.
    for fault in [
        "zeMemAllocDevice#1=lose",
        "zeModuleCreate#2=lose",
        "zeCommandListAppendMemoryCopy#1=lose:0",
        "zeEventHostSynchronize#1=lose",
        "zeCommandQueueExecuteCommandLists#1=lose:0",
        "zeCommandQueueExecuteCommandLists#2=lose:0",
        "lose-kernel=softmax",
    ] {
        Rig::bridge("bmg@interpreter").env(FAULTS, fault).run(|| {
            let result = run_model();
            assert!(is_lost(&result), "{fault}: {result:?}");
            assert_eq!(counter("live_objects"), 0);
        });
    }
}

#[test]
fn kernels_fit_a_device_with_small_work_groups_and_no_fp64() {
    for limit in [512, 256] {
        let options = format!("max-group-size={limit}");
        Rig::bridge("tgllp@interpreter").env(OPTIONS, options).run(|| run_model().unwrap());
    }
}

#[test]
fn only_used_kernels_are_compiled_and_a_second_process_compiles_none() {
    let rig = Rig::bridge("bmg@interpreter").env("ZELITH_SELF_CHECK", "off");
    for kernels in [2, 0] {
        rig.run(|| {
            run_model().unwrap();
            assert_eq!((modules_compiled(), counter("compiles")), (kernels, kernels));
        });
    }
}
