//! Models whose data decides a shape or a branch: the device runs each stretch, the host one node.

use zelith::runtime::modules_compiled;
use zelith::{Array, Device, Executable, Model, Options, Precision, Target, Tensor, kernels_for};

use super::cases::{Case, SUITE, arrays};
use crate::support::{Spans, assert_refused, bridge, gpu, on_cpu_and, tensor};

/// One model on several sets of inputs, each with onnxruntime's outputs.
fn runs_of(name: &str) -> Vec<&'static Case> {
    SUITE.models.iter().chain(&SUITE.reruns).filter(|case| case.name == name).collect()
}

fn model(name: &str) -> Model {
    runs_of(name)[0].load()
}

fn compile(device: &Device, name: &str) -> Executable {
    device.compile(model(name), &Options::default()).unwrap()
}

#[track_caller]
fn run_and_check(executable: &Executable, case: &Case) -> Vec<Array> {
    let outputs = arrays(executable.run(&case.inputs()).unwrap());
    assert_eq!(case.fault(&outputs), None, "{}", case.name);
    outputs
}

/// Takes the spans so far, and counts the imports and plans among them.
fn plannings(spans: &Spans) -> usize {
    let is_planning = |span: &&String| {
        matches!(span.split(['/', ' ']).nth(1), Some("import" | "plan" | "schedule"))
    };
    spans.take().iter().filter(is_planning).count()
}

#[test]
fn a_detector_launches_the_same_kernels_and_plans_nothing_for_another_image() {
    bridge("bmg").run(|| {
        let (device, spans) = (gpu(), Spans::watch());
        for (without, name) in
            [("detector", "detector_on_host"), ("segmenter", "segmenter_on_host")]
        {
            let plain = compile(&device, without);
            run_and_check(&plain, runs_of(without)[0]);
            let kernels = modules_compiled();
            spans.take();
            let (detector, images) = (compile(&device, name), runs_of(name));
            let first = run_and_check(&detector, images[0]);
            assert!(plannings(&spans) > 0);
            let shapes = |outputs: &[Array]| -> Vec<Vec<usize>> {
                outputs.iter().map(|array| array.shape().to_vec()).collect()
            };
            let later: Vec<_> = images[1..].iter().map(|it| run_and_check(&detector, it)).collect();
            assert!(later.iter().any(|it| shapes(it) != shapes(&first)), "as many boxes in each");
            assert_eq!((plannings(&spans), modules_compiled()), (0, kernels));

            let (report, plain) = (detector.report(), plain.report());
            assert_eq!((report.launches, report.arena_bytes), (plain.launches, plain.arena_bytes));
            assert_eq!(report.host_ops, ["kept"]);
        }
    });
}

/// Runs each model that needs the host on all of its inputs, with one executable.
fn follow_the_data(device: &Device, options: &Options) {
    for case in SUITE.models.iter().filter(|case| case.name.ends_with("_on_host")) {
        let executable = device.compile(model(&case.name), options).unwrap();
        runs_of(&case.name).iter().for_each(|case| drop(run_and_check(&executable, case)));
    }
}

#[test]
fn one_executable_follows_its_data_down_every_path() {
    bridge("bmg,bmg").run(|| {
        let device = Device::all_gpus().unwrap().with_split_threshold(0);
        let detector = compile(&device, "detector_on_host");
        runs_of("detector_on_host").iter().for_each(|case| drop(run_and_check(&detector, case)));
    });
    on_cpu_and(&["bmg"], |device| follow_the_data(device, &Options::default()));
    follow_the_data(&Device::cpu(), &Options::default().cached_plans(1));
}

#[test]
fn a_path_that_was_taken_before_is_not_planned_again() {
    bridge("bmg").run(|| {
        let (device, spans) = (Device::cpu(), Spans::watch());
        for case in SUITE.models.iter().filter(|case| case.name.ends_with("_on_host")) {
            let (executable, cases) = (compile(&device, &case.name), runs_of(&case.name));
            let [first, second] = [(); 2].map(|()| {
                cases.iter().for_each(|case| drop(run_and_check(&executable, case)));
                plannings(&spans)
            });
            assert!(first > 0 && second == 0, "{}: {first}, then {second}", case.name);
        }
    });
}

#[test]
fn tensors_go_in_and_come_out_across_cuts() {
    on_cpu_and(&["lnl-m"], |device| {
        for name in ["detector_that_gathers_on_host", "nothing_found_on_host"] {
            let executable = compile(device, name);
            for case in &runs_of(name)[..2] {
                let inputs = case.inputs();
                let mut given: Vec<(&str, Tensor)> =
                    inputs.iter().map(|(name, array)| (*name, tensor(device, array))).collect();
                let borrowed: Vec<_> = given.iter().map(|(name, it)| (*name, it)).collect();
                let outputs = executable.run_on_device(&borrowed).unwrap();
                let outputs: Vec<_> =
                    outputs.iter().map(|(_, it)| it.to_array().unwrap()).collect();
                assert_eq!(case.fault(&outputs), None, "{name}");
                let outputs = executable.run_with_state(&inputs[..1], &mut given[1..]).unwrap();
                assert_eq!(case.fault(&arrays(outputs)), None, "{name}");
            }
        }
    });
}

#[test]
fn non_zero_agrees_with_its_own_input_at_every_precision() {
    const NAME: &str = "where_products_differ_on_host";
    // The first row of the product is just over the model's floor of 0.5, until it is narrowed.
    let mut a = vec![0.0f32; 24 * 32];
    (a[0], a[32]) = (0.5001, 0.75);
    let inputs = [
        ("a", Array::from_vec(&[24, 32], a).unwrap()),
        ("b", Array::from_vec(&[32, 24], vec![1.0f32; 32 * 24]).unwrap()),
    ];
    on_cpu_and(&["bmg"], |device| {
        for (precision, rows) in [(Precision::F32, 2), (Precision::F16, 1), (Precision::BF16, 1)] {
            let options = Options::default().precision(precision);
            let outputs = device.compile(model(NAME), &options).unwrap().run(&inputs).unwrap();
            let excess = outputs["excess"].to_vec::<f32>().unwrap();
            let found: Vec<i64> = (0..24 * 24).filter(|&at| excess[at as usize] != 0.0).collect();
            assert_eq!(found.len(), rows * 24, "{precision}");
            let places = found.iter().map(|at| at / 24).chain(found.iter().map(|at| at % 24));
            assert_eq!(outputs["places"].to_i64_vec(), places.collect::<Vec<_>>(), "{precision}");
        }
    });
}

#[test]
fn an_overflow_that_only_the_host_sees_is_reported() {
    let options = Options::default().precision(Precision::F16);
    let detector = Device::cpu().compile(model("detector_on_host"), &options).unwrap();
    let mut inputs = runs_of("detector_on_host")[0].inputs();
    inputs[0].1 = Array::from_vec(&[2, 3, 6, 6], vec![1e6f32; 216]).unwrap();
    detector.run(&inputs).unwrap();
    let warnings = detector.report().precision_warnings;
    assert!(warnings.iter().any(|it| it.contains("an operand of node \"kept\"")), "{warnings:?}");
}

#[test]
fn the_report_and_the_profile_have_every_stretch_and_the_host() {
    bridge("bmg").run(|| {
        const NAME: &str = "detector_that_gathers_on_host";
        let (detector, case) = (compile(&gpu(), NAME), runs_of(NAME)[0]);
        run_and_check(&detector, case);
        let (report, profile) = (detector.report(), detector.profile(&case.inputs()).unwrap());
        assert_eq!(report.host_ops, ["kept"]);
        assert_eq!(report.launches, profile.iter().map(|node| node.launches).sum::<usize>());
        // The median is the GPU's time and the host's; the share is the GPU's alone.
        assert!(report.median_ms > report.shares[0].busy_ms, "{report:?}");

        let on_host: Vec<_> = (0..profile.len()).filter(|&place| profile[place].on_host).collect();
        let [cut] = on_host[..] else { panic!("{profile:?}") };
        assert_eq!(profile[cut].operation, "NonMaxSuppression");
        let convolutions = |nodes: &[zelith::NodeTime]| {
            nodes.iter().filter(|node| matches!(&*node.operation, "conv" | "gemm")).count()
        };
        assert!(convolutions(&profile[..cut]) >= 2 && cut + 1 < profile.len(), "{profile:?}");
        assert_eq!(convolutions(&profile[cut..]), 0, "{profile:?}");
    });
}

#[test]
fn preparing_ahead_stops_at_the_first_cut() {
    // On zeros this loop would never end.
    let executable = compile(&Device::cpu(), "loop_until_large_on_host");
    executable.prepare_shapes(&[]).unwrap();
    run_and_check(&executable, runs_of("loop_until_large_on_host")[0]);
    assert_eq!(executable.report().runs, 1);
}

#[test]
fn kernels_past_a_cut_cannot_be_listed_without_data() {
    let target = Target::named("bmg").unwrap();
    let listed = kernels_for(model("detector_on_host"), &[], &Options::default(), &target);
    assert_refused(listed, &["\"kept\"", "values of the inputs"]);
}
