//! Whole graphs and models.

use std::time::Duration;

use DType::{F32, F64, I64};
use zelith::runtime::{self, Context, ContextOptions};
use zelith::{Array, DType, Device, Error, Executable, Graph, Options, Precision, Sharing, Split};
use zelith_rigs::{counter, set_faults};

use super::{HIERARCHY, simulated_pairs, split};
use crate::minilm;
use crate::support::{
    FAULTS, assert_refused, bridge, bridge_log, counting_calls, even_team, is_lost, matmul, random,
    relative_error, softmax, tensor,
};

pub const WIDTH: usize = 8;

fn weights() -> Array {
    random(7, F32, &[WIDTH, WIDTH])
}

/// The softmax of a product. Along axis 0 it mixes the rows.
pub fn layer(rows: usize, softmax_axis: isize) -> Graph {
    let g = Graph::new();
    let x = g.input("x", F32, &[rows, WIDTH]).unwrap();
    let product = g.matmul(&x, &g.constant(weights()).unwrap()).unwrap();
    g.output("y", &g.softmax(&product, softmax_axis).unwrap()).unwrap();
    g
}

fn layer_in_f64(x: &Array, softmax_axis: isize) -> Vec<f64> {
    let product = matmul(&x.to_f64_vec(), &weights().to_f64_vec(), [x.shape()[0], WIDTH, WIDTH]);
    softmax(&product, WIDTH, softmax_axis)
}

/// Runs [`layer`] on new data twice, and checks it against sums in `f64`.
#[track_caller]
fn run_layer(device: &Device, rows: usize, softmax_axis: isize) -> Executable {
    let executable = device.compile(layer(rows, softmax_axis), &Options::default()).unwrap();
    for seed in 0..2 {
        let x = random(seed, F32, &[rows, WIDTH]);
        let got = executable.run(&[("x", x.clone())]).unwrap()[0].clone();
        assert_eq!(got.shape(), [rows, WIDTH]);
        assert!(relative_error(&got.to_f64_vec(), &layer_in_f64(&x, softmax_axis)) < 1e-5);
    }
    executable
}

/// Each working member's place, and its share to two decimals.
pub fn fractions(executable: &Executable) -> Vec<(usize, f64)> {
    let shares = executable.report().shares;
    assert!(shares.iter().all(|share| share.busy_ms > 0.0), "{shares:?}");
    shares.iter().map(|share| (share.index, (100.0 * share.fraction).round() / 100.0)).collect()
}

#[test]
fn independent_rows_are_split_however_many_there_are() {
    for hierarchy in ["FLAT", "COMPOSITE"] {
        bridge("pvc,tgllp").env(HIERARCHY, hierarchy).env("ZELITH_SELF_CHECK", "off").run(|| {
            let device = Device::all_gpus().unwrap();
            for (how, rows, want) in [
                ("even", 10, &[(0, 0.4), (1, 0.3), (2, 0.3)][..]),
                ("even", 2, &[(0, 0.5), (1, 0.5)]),
                ("even", 1, &[(0, 1.0)]),
                ("rows:2", 10, &[(0, 0.2), (1, 0.2), (2, 0.6)]),
                ("rows:7", 10, &[(0, 0.7), (1, 0.3)]),
            ] {
                let executable = run_layer(&device.with_split(split(how)), rows, 1);
                assert_eq!(fractions(&executable), want, "{how} of {rows}");
                assert_eq!(executable.report().split == Sharing::Batch, rows > 1);
            }
        });
    }
}

#[test]
fn a_graph_that_mixes_rows_shares_only_its_large_products() {
    bridge("bmg,tgllp").run(|| {
        let device = even_team();
        let report = run_layer(&device, 5, 0).report();
        assert_eq!((report.split, report.shares.len()), (Sharing::Operations, 2));
        // Two rows of the five, of a product that is most of the arithmetic.
        assert!((0.3..0.4).contains(&report.shares[1].fraction), "{report:?}");

        let executable = run_layer(&device.with_split_threshold(1 << 20), 5, 0);
        assert_eq!(fractions(&executable), [(0, 1.0)]);
        let report = executable.report();
        assert_eq!(report.split, Sharing::None);
        assert!(report.not_by_batch.unwrap().contains("may mix rows"));
    });
}

#[test]
fn every_way_of_running_works_on_several_gpus() {
    bridge("bmg,bmg").env("ZELITH_SELF_CHECK", "off").run(|| {
        let (device, x) = (even_team(), [("x", random(0, F32, &[5, WIDTH]))]);
        for softmax_axis in [0, 1] {
            let executable = run_layer(&device, 5, softmax_axis);
            let want = executable.run(&x).unwrap()[0].to_f64_vec();
            let is_right = |got: &Array| relative_error(&got.to_f64_vec(), &want) < 1e-6;
            let allocations = counter("zeMemAllocDevice");
            std::thread::scope(|scope| {
                assert!(is_right(&executable.run(&x).unwrap()[0]));
                assert!(softmax_axis == 0 || counter("zeMemAllocDevice") == allocations);
                for _ in 0..3 {
                    scope.spawn(|| assert!(is_right(&executable.run(&x).unwrap()[0])));
                }
            });
            let on_device = executable.run_on_device(&[("x", &tensor(&device, &x[0].1))]).unwrap();
            assert!(is_right(&on_device[0].to_array().unwrap()));
            assert_eq!(executable.report().split, Sharing::Operations);
            let nodes = executable.profile(&x).unwrap();
            assert!(nodes[0].operation == "gemm" && nodes.iter().all(|it| it.milliseconds > 0.0));
            assert_eq!(executable.tune(&x, |_, _| {}).unwrap().len(), 2);
            assert!(is_right(&executable.run(&x).unwrap()[0]));
        }
    });
}

#[test]
fn a_computation_with_state_stays_on_the_first_gpu() {
    bridge("bmg,bmg").run(|| {
        let (device, g) = (even_team(), Graph::new());
        let [x, total] = ["x", "total"].map(|name| g.input(name, F32, &[2, 2]).unwrap());
        let sum = g.add(&total, &g.matmul(&x, &x).unwrap()).unwrap();
        g.update(&total, &sum).and_then(|()| g.output("y", &sum)).unwrap();
        let executable = device.compile(g, &Options::default()).unwrap();
        let x = [("x", Array::from_slice(&[2, 2], &[1.0f32, 2.0, 3.0, 4.0]).unwrap())];
        let mut state = [("total", zelith::Tensor::zeros(&device, F32, &[2, 2]).unwrap())];
        for _ in 0..2 {
            executable.run_with_state(&x, &mut state).unwrap();
        }
        assert_eq!(state[0].1.to_vec::<f32>().unwrap(), [14.0, 20.0, 30.0, 44.0]);
        assert_eq!(fractions(&executable), [(0, 1.0)]);
        assert_eq!(executable.report().not_by_batch.unwrap(), "it has state");
    });
}

#[test]
fn slabs_keep_their_place_in_every_output_and_report_bad_indices() {
    // The integrated GPU has no `f64`, so its slab has a step on the host between two lists.
    bridge("bmg,tgllp").run(|| {
        let graph = || -> zelith::graph::Result<Graph> {
            let g = Graph::new();
            let table = g.constant(random(3, F32, &[4, 3]))?;
            let rows = g.gather(&table, &g.input("ids", I64, &[5, 2])?, 0)?;
            g.output("batch last", &g.permute(&g.cast(&rows, DType::F16)?, &[2, 1, 0])?)?;
            g.output("wide", &g.softmax(&g.cast(&rows, F64)?, 2)?)?;
            g.output("no rows", &table)?;
            Ok(g)
        };
        let [on_all, on_cpu] = [even_team(), Device::cpu()]
            .map(|device| device.compile(graph().unwrap(), &Options::default()).unwrap());
        let ids = |last: i64| {
            [("ids", Array::from_slice(&[5, 2], &[0, 1, 2, 3, 3, 1, -1, 0, 2, last]).unwrap())]
        };
        assert_refused(on_all.run(&ids(4)), &["out of range", "ids"]);
        let [got, want] = [&on_all, &on_cpu].map(|executable| executable.run(&ids(1)).unwrap());
        for ((name, got), (_, want)) in got.iter().zip(want.iter()) {
            assert_eq!((got.dtype(), got.shape()), (want.dtype(), want.shape()), "{name}");
            assert!(relative_error(&got.to_f64_vec(), &want.to_f64_vec()) < 1e-12, "{name}");
        }
        let table = random(3, F32, &[4, 3]).to_f64_vec();
        let rows = [0, 1, 2, 3, 3, 1, 3, 0, 2, 1].map(|id| &table[3 * id..][..3]).concat();
        let batch_last =
            Vec::from_iter((0..30).map(|at| rows[at % 5 * 6 + at / 5 % 2 * 3 + at / 10]));
        assert!(relative_error(&got["batch last"].to_f64_vec(), &batch_last) < 1e-3);
        assert!(relative_error(&got["wide"].to_f64_vec(), &softmax(&rows, 3, 1)) < 1e-6);
        assert_eq!(got["no rows"].to_f64_vec(), table);
        assert_eq!(fractions(&on_all), [(0, 0.6), (1, 0.4)]);
        assert!(!on_all.report().host_ops.is_empty());
    });
}

#[test]
fn minilm_is_split_by_batch_and_matches_onnxruntime() {
    let run = || {
        let (inputs, want) = minilm::case(minilm::SHAPES[0]);
        let executable = minilm::compile(&Device::all_gpus().unwrap(), None);
        let got = executable.run(&inputs).unwrap()[0].to_f64_vec();
        assert_eq!(fractions(&executable), [(0, 0.67), (1, 0.33)]);
        assert!(executable.report().launches <= 2 * 60, "{:?}", executable.report());
        relative_error(&got, &want)
    };
    zelith_rigs::Rig::bridge("bmg,bmg").run(|| assert!(run() < 1e-4));
    let [.., two_cards] = simulated_pairs();
    two_cards.run(|| _ = run());
}

#[test]
fn a_slow_card_gets_fewer_rows() {
    // Only the B580 has matrix engines. Each mention adds 50 ms, far more than a busy host does.
    for (slow, kernels) in [["block2d", "dpas"], ["fma", "shuffle"]].into_iter().enumerate() {
        let faults = kernels
            .repeat(8)
            .into_iter()
            .map(|it| format!("slow-kernel={it}"))
            .collect::<Vec<_>>()
            .join(",");
        let rig = bridge("bmg,tgllp").env(FAULTS, faults);
        rig.env("ZELITH_SELF_CHECK", "off").run(|| {
            let (device, x) = (Device::all_gpus().unwrap(), random(0, F32, &[40, WIDTH]));
            let device = device.with_split([Split::Auto, Split::Speed][slow]);
            let options = Options::default().precision(Precision::F16);
            let [on_all, on_cpu] =
                [device, Device::cpu()].map(|it| it.compile(layer(40, 1), &options).unwrap());
            let [got, want] =
                [&on_all, &on_cpu].map(|it| it.run(&[("x", x.clone())]).unwrap()[0].to_f64_vec());
            assert!(relative_error(&got, &want) < 1e-2);
            assert!(relative_error(&got, &layer_in_f64(&x, 1)) < 1e-2);
            let shares = fractions(&on_all);
            assert!(shares.iter().all(|&(at, share)| (at == slow) == (share < 0.5)), "{shares:?}");
        });
    }
}

#[test]
fn every_slab_is_submitted_before_any_is_waited_for() {
    counting_calls("pvc", |_| {
        let executable = run_layer(&even_team(), 5, 1);
        let start = bridge_log().len();
        executable.run(&[("x", random(0, F32, &[5, WIDTH]))]).unwrap();
        let log = bridge_log().split_off(start);
        let (before_waiting, _) = log.split_once("HostSynchronize").unwrap();
        assert_eq!(before_waiting.matches("zeCommandQueueExecuteCommandLists").count(), 2, "{log}");
    });
}

#[test]
fn losing_either_card_gives_an_error_and_no_result() {
    for (softmax_axis, fault) in [
        (1, "zeCommandQueueExecuteCommandLists#1=lose:0"),
        (1, "zeCommandQueueExecuteCommandLists#1=lose:1"),
        (1, "zeCommandQueueExecuteCommandLists#2=lose:1"),
        (1, "lose-kernel=softmax"),
        (0, "zeCommandListAppendLaunchKernel#1=lose:0"),
        (0, "zeCommandListAppendLaunchKernel#1=lose:1"),
    ] {
        bridge("bmg,bmg").env("ZELITH_SELF_CHECK", "off").run(|| {
            let executable = run_layer(&even_team(), 5, softmax_axis);
            set_faults(fault);
            for _ in 0..2 {
                let result = executable.run(&[("x", random(0, F32, &[5, WIDTH]))]);
                assert!(is_lost(&result), "{fault}: {result:?}");
            }
            assert_eq!(executable.report().runs, 2);
            drop(executable);
            assert_eq!(counter("live_objects"), 0);
        });
    }
}

#[test]
fn hung_tiles_keep_their_contexts_deadline() {
    // What a hung device may still be using is leaked.
    bridge("pvc").leaky().env("ZELITH_SELF_CHECK", "off").run(|| {
        let options = ContextOptions::default().timeout(Duration::from_millis(300));
        let open = |tile: &zelith::Tile| {
            Device::from_context(&Context::with_options(&tile.device, options.clone())?)
        };
        let members = zelith::tiles().unwrap().iter().map(open).collect::<Result<Vec<_>, _>>();
        let device = Device::together(&members.unwrap()).unwrap();
        set_faults("hang-kernel=gemm");
        let executable = device.compile(layer(5, 1), &Options::default()).unwrap();
        let result = executable.run(&[("x", random(0, F32, &[5, WIDTH]))]);
        assert!(matches!(result, Err(Error::Runtime(runtime::Error::Timeout(_)))), "{result:?}");
    });
}
