//! Compiled graphs: replay, memory, state, threads and the host's part.

use std::ops::{Add, Mul, Sub};

use rayon::prelude::*;
use zelith::DType::{F32, F64, I64};
use zelith::graph::Combine::Sum;
use zelith::{Array, Device, ErrorKind, Executable, Graph, Model, Options, Tensor};
use zelith_rigs::{python, succeeds};

use crate::support::{
    OPTIONS, assert_refused, bridge, counting_calls, gpu, matmul, on_cpu_and, random,
    relative_error, softmax, tensor, values, vector,
};

const BOTH_KINDS: [&str; 2] = ["tgllp", "bmg"];

fn compile(device: &Device, build: impl FnOnce(&Graph) -> zelith::graph::Result<()>) -> Executable {
    let graph = Graph::new();
    build(&graph).unwrap();
    device.compile(graph, &Options::default()).unwrap()
}

/// The running totals of `x · weights`, taken twice, so that there is a result between nodes.
fn totals(device: &Device, weights: &Array) -> Executable {
    compile(device, |g| {
        let scaled = g.mul(&g.input("x", F32, weights.shape())?, &g.constant(weights.clone())?)?;
        let once = g.scan(Sum, &scaled, 0, false)?;
        g.output("y", &g.scan(Sum, &once, 0, false)?)
    })
}

#[test]
fn a_replay_is_one_submission_and_records_nothing() {
    for (profile, copies) in [("tgllp", 0), ("bmg", 2)] {
        counting_calls(profile, |count| {
            let executable = totals(&gpu(), &vector::<f32>(&[1.0, 2.0, 3.0]));
            let run = |x| executable.run(&[("x", vector::<f32>(&[x; 3]))]).unwrap()[0].to_f64_vec();
            assert_eq!(run(1.0), [1.0, 4.0, 10.0]);
            // A discrete GPU has one more, for the weights.
            assert_eq!(count("zeCommandListAppendMemoryCopy"), copies + copies / 2);
            let calls = ["zeCommandQueueExecuteCommandLists", "zeCommandListAppend", "zeMemAlloc"];
            let before = calls.map(count);
            assert_eq!(run(2.0), [2.0, 8.0, 20.0]);
            assert_eq!(calls.map(count), [before[0] + 1, before[1], before[2]]);

            let report = executable.report();
            assert_eq!((report.runs, report.weight_bytes, report.shares.len()), (2, 12, 1));
            assert!(report.launches >= 2 && report.arena_bytes > 0 && report.median_ms > 0.0);
        });
    }
}

#[test]
fn meteor_lake_keeps_weights_and_the_arena_in_device_memory() {
    // The inputs and the outputs have a shared block each, and so may the weights and the arena.
    for (profile, [shared, own]) in [("mtl", [2, 2]), ("lnl-m", [4, 0])] {
        counting_calls(profile, |count| {
            let executable = totals(&gpu(), &vector::<f32>(&[1.0, 2.0, 3.0]));
            let y = executable.run(&[("x", vector::<f32>(&[2.0; 3]))]).unwrap();
            assert_eq!(y[0].to_f64_vec(), [2.0, 8.0, 20.0]);
            assert_eq!(["zeMemAllocShared", "zeMemAllocDevice"].map(count), [shared, own]);
        });
    }
}

#[test]
fn memory_is_split_under_the_allocation_limit() {
    bridge("bmg").env(OPTIONS, "max-allocation=65536").run(|| {
        let arrays: Vec<_> = (0..4).map(|seed| random(seed, F32, &[100, 100])).collect();
        let run = |device: &Device| {
            let executable = compile(device, |g| {
                let [x, y] = ["x", "y"].map(|name| g.input(name, F32, &[100, 100]).unwrap());
                let a = g.softmax(&g.add(&x, &g.constant(arrays[2].clone())?)?, 0)?;
                let b = g.softmax(&g.add(&y, &g.constant(arrays[3].clone())?)?, 1)?;
                let c = g.softmax(&g.mul(&x, &y)?, 1)?;
                g.output("p", &g.concat(&[&g.sum(&g.mul(&a, &b)?, &[0])?, &g.add(&b, &c)?], 0)?)?;
                g.output("q", &g.sub(&a, &c)?)
            });
            let outputs = executable.run(&[("y", arrays[1].clone()), ("x", arrays[0].clone())]);
            assert!(executable.report().arena_bytes > 65536);
            outputs.unwrap().iter().flat_map(|(_, array)| array.to_f64_vec()).collect::<Vec<_>>()
        };
        let got = run(&gpu());
        assert!(relative_error(&got, &run(&Device::cpu())) < 1e-6);

        let pairwise = |x: &[f64], y: &[f64], op: fn(f64, f64) -> f64| -> Vec<f64> {
            x.iter().zip(y).map(|(&x, &y)| op(x, y)).collect()
        };
        let [x, y, for_x, for_y] = [0, 1, 2, 3].map(|at| arrays[at].to_f64_vec());
        let a = softmax(&pairwise(&x, &for_x, f64::add), 100, 0);
        let b = softmax(&pairwise(&y, &for_y, f64::add), 100, 1);
        let c = softmax(&pairwise(&x, &y, f64::mul), 100, 1);
        let sums = matmul(&[1.0; 100], &pairwise(&a, &b, f64::mul), [1, 100, 100]);
        let want = [sums, pairwise(&b, &c, f64::add), pairwise(&a, &c, f64::sub)].concat();
        assert!(relative_error(&got, &want) < 1e-5);
    });
}

#[test]
fn a_host_operation_runs_between_the_gpus_and_is_named() {
    for profile in ["tgllp", "acm-g10"] {
        // Work that starts late shows a missing wait.
        bridge(profile).env(OPTIONS, "delay-ms=20").run(|| {
            let executable = compile(&gpu(), |g| {
                let sum = |x| g.scan(Sum, x, 0, false);
                let before = sum(&g.input("x", F32, &[3])?)?;
                g.label("in doubles");
                let weights = g.constant(Array::from_vec(&[3], vec![1f64, 2.0, 3.0])?)?;
                let scaled = g.cast(&g.mul(&g.cast(&before, F64)?, &weights)?, F32)?;
                g.label("after");
                g.output("y", &g.scan(Sum, &scaled, 0, false)?)
            });
            let inputs = |x| [("x", vector::<f32>(&[x; 3]))];
            assert_eq!(executable.run(&inputs(1.0)).unwrap()[0].to_f64_vec(), [1.0, 5.0, 14.0]);
            assert_eq!(executable.run(&inputs(2.0)).unwrap()[0].to_f64_vec(), [2.0, 10.0, 28.0]);
            let x = tensor(executable.device(), &inputs(3.0)[0].1);
            assert_eq!(
                values(&executable.run_on_device(&[("x", &x)]).unwrap()[0]),
                [3.0, 15.0, 42.0]
            );
            assert_eq!(executable.report().host_ops, ["in doubles (map)"]);

            let nodes = executable.profile(&inputs(1.0)).unwrap();
            assert!(
                nodes.iter().all(|node| node.on_host == (node.name == "in doubles")),
                "{nodes:?}"
            );
            assert!(nodes.iter().all(|node| node.milliseconds > 0.0), "{nodes:?}");
            assert_eq!(nodes.last().unwrap().name, "after");
        });
    }
}

#[test]
fn state_stays_on_the_device_and_is_updated_in_place() {
    on_cpu_and(&BOTH_KINDS, |device| {
        let executable = compile(device, |g| {
            let cache = g.input("cache", F32, &[4])?;
            let (place, value) = (g.input("place", I64, &[1])?, g.input("value", F32, &[1])?);
            let grown = g.scatter(&cache, &place, &value, 0, None)?;
            g.update(&cache, &grown)?;
            g.output("total", &g.sum(&grown, &[0])?)
        });
        let empty = Tensor::zeros(device, F32, &[4]).unwrap();
        let mut state = [("cache", empty.clone())];
        let inputs =
            |place, value| [("place", vector::<i64>(&[place])), ("value", vector::<f32>(&[value]))];
        let allocations = || {
            device.stream().map(|stream| {
                let stats = stream.context().memory_stats();
                stats.pool_hits + stats.driver_allocations
            })
        };
        let mut step = |place, value| {
            executable
                .run_with_state(&inputs(place, value), &mut state)
                .map(|outputs| outputs[0].to_f64_vec()[0])
        };
        assert_eq!(step(0, 1.0).unwrap(), 1.0);
        let before = allocations();
        assert_eq!((step(1, 2.0).unwrap(), step(3, 4.0).unwrap()), (3.0, 7.0));
        assert_eq!(allocations(), before);
        assert_eq!((values(&state[0].1), values(&empty)), (vec![1.0, 2.0, 0.0, 4.0], vec![0.0; 4]));

        let mut other = [("cache", empty)];
        assert_eq!(
            executable.run_with_state(&inputs(2, 5.0), &mut other).unwrap()[0].to_f64_vec(),
            [5.0]
        );
        assert_refused(executable.run_with_state(&inputs(4, 5.0), &mut other), &["out of range"]);
        let as_array = [&inputs(0, 1.0)[..], &[("cache", vector::<f32>(&[0.0; 4]))]].concat();
        assert_refused(executable.run(&as_array), &["updates its input \"cache\""]);
        assert!(!executable.profile(&as_array).unwrap().is_empty());
    });
}

#[test]
fn a_thread_pool_shares_one_executable_and_executables_share_weights() {
    on_cpu_and(&BOTH_KINDS, |device| {
        let weights = vector::<f32>(&vec![1.0; 100_000]);
        let executables = [(); 2].map(|()| totals(device, &weights));
        let pool = rayon::ThreadPoolBuilder::new().num_threads(4).build().unwrap();
        pool.install(|| {
            (0..32u8).into_par_iter().for_each(|round| {
                let x = vector::<f32>(&vec![f32::from(round); 100_000]);
                let y =
                    executables[usize::from(round % 2)].run(&[("x", x)]).unwrap()[0].to_f64_vec();
                assert_eq!(y[..3], [1.0, 3.0, 6.0].map(|factor| factor * f64::from(round)));
            });
        });
        if let Some(stream) = device.stream() {
            let held = || stream.context().memory_stats().device_bytes;
            let (x, before) = (tensor(device, &weights), held());
            let third = totals(device, &weights);
            drop((third.run_on_device(&[("x", &x)]).unwrap(), x));
            assert!(held() <= before, "the weights were uploaded again");
        }
    });
}

#[test]
fn a_graph_refuses_inputs_that_it_does_not_take() {
    let executable = totals(&Device::cpu(), &vector::<f32>(&[1.0; 3]));
    let x = || vector::<f32>(&[1.0; 3]);
    assert_refused(executable.run(&[]), &["missing input: x: f32[3]"]);
    assert_refused(executable.run(&[("z", x())]), &["no input z", "takes x: f32[3]"]);
    assert_refused(executable.run(&[("x", x()), ("x", x())]), &["twice"]);
    assert_refused(
        executable.run(&[("x", vector::<f32>(&[1.0; 4]))]),
        &["x: f32[4]", "takes x: f32[3]"],
    );
}

#[test]
fn empty_inputs_and_outputs_run() {
    on_cpu_and(&BOTH_KINDS, |device| {
        let executable = compile(device, |g| {
            let x = g.input("x", F32, &[0, 2])?;
            g.output("same", &g.relu(&x)?)?;
            g.output("sums", &g.sum(&x, &[0])?)
        });
        let outputs = executable.run(&[("x", Array::zeros(F32, &[0, 2]).unwrap())]).unwrap();
        assert_eq!(
            (outputs["same"].shape(), outputs["sums"].to_f64_vec()),
            (&[0, 2][..], vec![0.0; 2])
        );
    });
}

#[test]
fn plans_follow_the_values_that_decide_shapes() {
    const SCRIPT: &str = "import sys, onnx.parser
text = '''<ir_version: 8, opset_import: [\"\": 17]>
g (float[6] x, int64[2] shape) => (float[a, b] y) { y = Reshape(x, shape) }'''
sys.stdout.buffer.write(onnx.parser.parse_model(text).SerializeToString())";
    on_cpu_and(&["bmg"], |device| {
        let model = Model::from_bytes(succeeds(python().args(["-c", SCRIPT])).stdout);
        let executable = device.compile(model.unwrap(), &Options::default()).unwrap();
        for shape in [[2, 3], [3, 2], [2, 3]] {
            let inputs = [("x", vector::<f32>(&[1.0; 6])), ("shape", vector::<i64>(&shape))];
            assert_eq!(executable.run(&inputs).unwrap()[0].shape(), shape.map(|len| len as usize));
        }
    });
}

#[test]
fn a_tuned_executable_times_like_products_once_and_stays_right() {
    bridge("tgllp").run(|| {
        let (x, weights) = (random(1, F32, &[96, 96]), random(2, F32, &[96, 96]));
        let executable = compile(&gpu(), |g| {
            let (x, weights) = (g.input("x", F32, &[96, 96])?, g.constant(weights.clone())?);
            g.label("square");
            g.output("y", &g.matmul(&g.matmul(&x, &weights)?, &weights)?)
        });
        let run = || executable.run(&[("x", x.clone())]).unwrap()[0].to_f64_vec();
        let (before, mut progress) = (run(), Vec::new());
        let tunings = executable.tune(&[], |done, total| progress.push((done, total))).unwrap();
        assert_eq!(progress, [(0, 1), (1, 1)], "the two products share a result");
        assert!(tunings[0].name == "square" && tunings[0].candidates.len() > 1);
        assert!(relative_error(&run(), &before) < 1e-6);
        let times_weights = |x: &[f64]| matmul(x, &weights.to_f64_vec(), [96; 3]);
        assert!(relative_error(&before, &times_weights(&times_weights(&x.to_f64_vec()))) < 1e-5);
    });
}

#[test]
fn an_executable_lists_its_inputs_and_outputs() {
    let shown =
        |ports: &[zelith::onnx::Port]| Vec::from_iter(ports.iter().map(|it| it.to_string()));
    let g = Graph::new();
    let x = g.input("x", F32, &[2, 3]).unwrap();
    g.output("best", &g.max(&x, &[1]).unwrap()).unwrap();
    let executable = Device::cpu().compile(g, &Options::default()).unwrap();
    assert_eq!(shown(executable.inputs()), ["x: f32[2, 3]"]);
    assert_eq!(shown(executable.outputs()), ["best: f32[2, 1]"]);

    let executable = crate::minilm::compile(&Device::cpu(), None);
    assert_eq!(shown(executable.inputs())[0], "input_ids: i64[batch_size, sequence_length]");
    let states = "last_hidden_state: f32[batch_size, sequence_length, 384]";
    assert_eq!(shown(executable.outputs()), [states]);
}

#[test]
fn a_plan_larger_than_the_hosts_memory_is_refused_before_it_runs() {
    // Each output is 4 GiB, which the system would grant, and together they are 4 TiB.
    let g = Graph::new();
    let wide = g.broadcast(&g.input("x", F64, &[]).unwrap(), &[1 << 29]).unwrap();
    (0..1 << 10).for_each(|output| g.output(&output.to_string(), &wide).unwrap());
    let executable = Device::cpu().compile(g, &Options::default()).unwrap();
    let error = executable.run(&[("x", Array::zeros(F64, &[]).unwrap())]).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::LimitExceeded, "{error}");
}
