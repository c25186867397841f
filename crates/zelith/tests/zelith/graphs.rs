//! The graph compiler's results, on GPUs and on a real model.

#[path = "../../../zelith-graph/tests/graph/agree.rs"]
mod agree;
#[path = "../../../zelith-graph/tests/graph/networks.rs"]
mod networks;
#[path = "../../../zelith-graph/tests/graph/random.rs"]
mod random;
#[path = "../../../zelith-graph/tests/graph/spelt_out.rs"]
mod spelt_out;

use zelith::graph::{CpuExecutor, PlanOptions};
use zelith::{Array, DType, Device, Model, Options, Precision, Report, Sharing};

use crate::support::{bridge, even_team, gpu};

/// Compares the graph of `seed` on `device` with the unfused one on the CPU, whose primitives
/// `onnx::node_tests_pass_on_the_cpu_or_are_refused_by_name` checks against ONNX's own results.
fn assert_agrees(device: &Device, seed: u64) -> Report {
    assert_case_agrees(device, random::case(seed), seed)
}

fn assert_case_agrees(device: &Device, case: random::Case, seed: u64) -> Report {
    let mut unfused = PlanOptions::default();
    unfused.fuse = false;
    let random::Case { graph, inputs } = case;
    let (names, arrays): (Vec<String>, Vec<Array>) = inputs.into_iter().unzip();
    let want = CpuExecutor::new().run(&graph.plan(&unfused).unwrap(), &arrays).unwrap();
    let context =
        format!("seed {seed}\n{}", graph.plan(&PlanOptions::for_gpu(usize::MAX)).unwrap());
    let inputs: Vec<_> = names.iter().map(String::as_str).zip(arrays).collect();
    let executable = device.compile(graph, &Options::default()).unwrap();
    let got = executable.run(&inputs).unwrap_or_else(|error| panic!("{error}: {context}"));
    for (output, want) in want.iter().enumerate() {
        agree::assert_agree(&got[output], want, 1e-4, &context);
    }
    let report = executable.report();
    assert_eq!(report.host_ops, [""; 0], "{context}");
    report
}

/// Gives each profile so many seeds of its own.
#[track_caller]
fn on_each_profile(seeds: u64, test: impl Fn(&Device, u64)) {
    for (place, profile) in (0..).zip(["tgllp", "acm-g10", "bmg"]) {
        bridge(profile).run(|| {
            let device = gpu();
            (place * seeds..(place + 1) * seeds).for_each(|seed| test(&device, seed));
        });
    }
}

#[test]
fn random_graphs_agree_between_the_gpu_and_the_unfused_cpu() {
    on_each_profile(60, |device, seed| drop(assert_agrees(device, seed)));
}

#[test]
fn random_convolutional_networks_agree_between_the_gpu_and_the_unfused_cpu() {
    on_each_profile(8, |device, seed| {
        let (graph, images) = networks::network(seed);
        let inputs = vec![("images".to_owned(), images)];
        assert_case_agrees(device, random::Case { graph, inputs }, seed);
    });
}

#[test]
fn random_graphs_agree_when_they_are_split() {
    for (seeds, cards) in [(0..40, "pvc,bmg"), (40..70, "tgllp,tgllp")] {
        bridge(cards).env("ZELITH_SELF_CHECK", "off").run(|| {
            let device = even_team();
            let splits: Vec<_> = seeds.map(|seed| assert_agrees(&device, seed).split).collect();
            assert!([Sharing::Batch, Sharing::Operations].iter().all(|it| splits.contains(it)));
        });
    }
}

#[test]
fn minilm_takes_few_steps_and_little_memory() {
    let model = Model::load(crate::minilm::model_file()).unwrap();
    for shape in [[1, 128], [3, 7], [64, 128]] {
        let given: Vec<_> =
            model.inputs().iter().map(|port| (&*port.name, DType::I64, &shape[..])).collect();
        let graph = model.graph(&given, |_| None).unwrap().graph;
        for precision in [None, Some(Precision::F16), Some(Precision::BF16)] {
            let mut options = PlanOptions::for_gpu(1 << 32);
            options.precision = precision;
            let plan = graph.plan(&options).unwrap();
            let (steps, arena, peak) = (plan.steps.len(), plan.arenas[0], plan.live_peak);
            println!(
                "{shape:?} in {precision:?}: {steps} steps, an arena of {arena} for {peak} live"
            );
            assert!(steps <= 50 && 4 * arena <= 5 * peak, "{plan}");
        }
    }
}
