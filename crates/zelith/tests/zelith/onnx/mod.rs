//! ONNX's own node tests, and models for what they leave out, on the CPU and through the bridge.
//!
//! `ZELITH_ALL_NODE_TESTS=1` runs every case on the bridge, in place of a sample.

mod cases;
mod cuts;
mod damage;
mod fourier;
mod microsoft;
mod minilm_variants;
mod random;
mod table;

use std::sync::LazyLock;

use zelith::graph::PlanOptions;
use zelith::{Device, Target};
use zelith_rigs::Rig;

use self::cases::{Case, Outcome, SUITE};

const PROFILE: &str = "bmg";

/// What the GPU must make of a case: the CPU's outcome, on the host if a step has no kernel.
fn expected(case: &Case) -> Outcome {
    static CPU: LazyLock<Device> = LazyLock::new(Device::cpu);
    match case.run(&CPU) {
        Outcome::Passed { .. } => Outcome::Passed { on_host: needs_host(case) },
        other => other,
    }
}

fn needs_host(case: &Case) -> bool {
    let specialized = case.specialize(&case.load()).unwrap();
    let plan = specialized.graph.plan(&PlanOptions::for_gpu(usize::MAX)).unwrap();
    let target = Target::named(PROFILE).unwrap();
    let has_kernel = |call| {
        zelith_kernels::candidates(call, &target)
            .iter()
            .any(|it| it.generate(call, &target).is_ok())
    };
    !specialized.host_ops.is_empty() || !plan.steps.iter().all(|step| has_kernel(&step.call))
}

static OUTCOMES: LazyLock<Vec<Outcome>> =
    LazyLock::new(|| SUITE.node_tests.iter().map(expected).collect());

fn count(wanted: Outcome) -> usize {
    OUTCOMES.iter().filter(|&outcome| *outcome == wanted).count()
}

#[test]
fn node_tests_pass_on_the_cpu_or_are_refused_by_name() {
    let mut faults = Vec::new();
    for (case, outcome) in SUITE.node_tests.iter().zip(&*OUTCOMES) {
        match outcome {
            Outcome::Passed { .. } => {}
            Outcome::Refused(why)
                if case.operators.iter().any(|name| why.contains(name))
                    && why.contains("support") => {}
            _ => faults.push(format!("{}: {outcome:?}", case.name)),
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
    let passed = [false, true].map(|on_host| count(Outcome::Passed { on_host }));
    assert_eq!((OUTCOMES.len(), passed), (1942, [1864, 36]));
}

fn runs_every_case() -> bool {
    std::env::var_os("ZELITH_ALL_NODE_TESTS").is_some()
}

/// So many of the node tests, unless all are asked for.
fn sample(seed: u64, count: usize) -> Vec<&'static Case> {
    let count = if runs_every_case() { SUITE.node_tests.len() } else { count };
    fastrand::Rng::with_seed(seed).choose_multiple(&SUITE.node_tests, count)
}

/// Runs the cases on the rig's GPUs, where each must end as [`expected`] says.
fn compare<'a>(cases: impl IntoIterator<Item = &'a Case>) {
    let gpu = Device::all_gpus().unwrap().with_split_threshold(0);
    let fault = |case: &Case| {
        let (got, want) = (case.run(&gpu), expected(case));
        (got != want).then(|| format!("{}: {got:?}, not {want:?}", case.name))
    };
    let faults: Vec<String> = cases.into_iter().filter_map(fault).collect();
    assert!(faults.is_empty(), "{} cases differ:\n{}", faults.len(), faults.join("\n"));
}

#[test]
fn node_tests_end_alike_on_the_bridge() {
    // Intel's compiler is the independent witness, but slow; the interpreter can take many more.
    let samples = [(PROFILE.to_owned(), 24), (format!("{PROFILE}@interpreter"), 300)];
    let rigs = if runs_every_case() { 1 } else { 2 };
    for (seed, (devices, count)) in (0..).zip(samples).take(rigs) {
        Rig::bridge(&devices).run(|| compare(sample(seed, count)));
    }
}

#[test]
fn node_tests_and_models_end_alike_on_two_cards() {
    let rig = Rig::bridge(&format!("{PROFILE}@interpreter,{PROFILE}@interpreter"));
    rig.env("ZELITH_SELF_CHECK", "off").run(|| {
        compare(sample(2, 100));
        compare(&SUITE.models);
    });
}

/// Nothing runs in simulation, so this shows only that the oldest compiler takes the kernels.
#[test]
fn node_tests_build_on_debian_12() {
    Rig::debian_12().run(|| {
        let gpu = Device::gpu(0).unwrap();
        for case in sample(3, 40) {
            println!("{}", case.name);
            let outcome = format!("{:?}", case.run(&gpu));
            assert!(!outcome.contains("ZE_RESULT"), "{}: {outcome}", case.name);
        }
        assert!(zelith::runtime::modules_compiled() >= 20);
    });
}

#[test]
fn models_match_onnxruntime() {
    Rig::bridge(&format!("{PROFILE}@interpreter")).run(|| {
        let fault = |case: &Case| {
            let (got, on_host) = (expected(case), case.name.ends_with("_on_host"));
            (got != Outcome::Passed { on_host }).then(|| format!("{}: {got:?}", case.name))
        };
        assert_eq!(SUITE.models.iter().filter_map(fault).collect::<Vec<_>>(), [""; 0]);
        assert_eq!(SUITE.models.len(), include_str!("models.onnxtxt").matches("# opset").count());
        compare(&SUITE.models);
    });
}
