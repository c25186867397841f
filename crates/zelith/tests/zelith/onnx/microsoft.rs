//! onnxruntime's own operators over their attributes, and quantized tensors, against its results.

use std::fs;
use std::sync::LazyLock;

use zelith::Device;
use zelith::graph::{Plan, PlanOptions};
use zelith_ops::Op;
use zelith_rigs::Rig;

use super::PROFILE;
use super::cases::{Case, Outcome, generated};
use crate::support::gpu;

const GENERATOR: &str = include_str!("microsoft.py");

pub static CASES: LazyLock<Vec<Case>> = LazyLock::new(|| listed_in("cases.json"));

fn listed_in(file: &str) -> Vec<Case> {
    let folder = generated("onnx-microsoft-cases", GENERATOR, &[]);
    serde_json::from_slice(&fs::read(folder.join(file)).unwrap()).unwrap()
}

/// Only a run on a GPU reports what the host has read.
fn assert_pass(device: &Device, is_gpu: bool, wanted: impl Fn(&str) -> bool) {
    let fault = |case: &&Case| {
        let (outcome, on_host) = (case.run(device), is_gpu && case.name.ends_with("on the host"));
        (outcome != Outcome::Passed { on_host }).then(|| format!("{}: {outcome:?}", case.name))
    };
    let cases: Vec<_> = CASES.iter().filter(|case| wanted(&case.name)).collect();
    let faults: Vec<String> = cases.iter().filter_map(fault).collect();
    assert!(!cases.is_empty());
    assert!(faults.is_empty(), "{} of {}:\n{}", faults.len(), cases.len(), faults.join("\n"));
}

#[test]
fn match_onnxruntime_on_the_cpu() {
    assert_pass(&Device::cpu(), false, |_| true);
}

#[test]
fn match_onnxruntime_on_the_bridge() {
    Rig::interpreted(PROFILE).run(|| assert_pass(&gpu(), true, |_| true));
}

/// Its matrix engines have other kernels, for 16-bit floats above all.
#[test]
fn match_onnxruntime_on_arc_a() {
    Rig::interpreted("acm-g10").run(|| assert_pass(&gpu(), true, |name| name.contains("float16")));
}

#[test]
fn what_is_unsupported_or_does_not_fit_is_refused() {
    let (cpu, cases) = (Device::cpu(), listed_in("refusals.json"));
    assert!(!cases.is_empty());
    for case in cases {
        let outcome = case.run(&cpu);
        let has_words = matches!(&outcome, Outcome::Refused(why) if why.contains(&case.name));
        assert!(has_words, "{}: {outcome:?}", case.name);
    }
}

/// Each case whose name passes the test, with its plan for a GPU.
fn plans(wanted: impl Fn(&str) -> bool) -> Vec<(&'static Case, Plan)> {
    let plan = |case: &'static Case| {
        let graph = case.specialize(&case.load()).unwrap().graph;
        (case, graph.plan(&PlanOptions::for_gpu(usize::MAX)).unwrap())
    };
    let plans: Vec<_> = CASES.iter().filter(|case| wanted(&case.name)).map(plan).collect();
    assert!(plans.len() >= 20, "only {} cases", plans.len());
    plans
}

#[test]
fn attention_is_the_fused_kernel() {
    for (case, plan) in plans(|name| name.contains("Attention: ") && !name.contains(": unfused")) {
        let is_fused = plan.steps.iter().any(|step| matches!(step.call.op, Op::Attention(_)));
        assert!(is_fused, "{}:\n{plan}", case.name);
    }
}

#[test]
fn quantized_operands_are_multiplied_as_bytes() {
    for (case, plan) in plans(|name| name.contains(": integer")) {
        let calls = plan.steps.iter().map(|step| &step.call);
        let products = calls.filter(|call| matches!(call.op, Op::Gemm(_) | Op::Conv(_)));
        let sizes: Vec<_> =
            products.flat_map(|it| &it.inputs[..2]).map(|it| it.dtype.size()).collect();
        assert_eq!(sizes.iter().max(), Some(&1), "{}:\n{plan}", case.name);
    }
}

/// Minima, which replace zero points, add up to half. Floats would take at least twice as much.
#[test]
fn quantized_weights_stay_small() {
    for (case, plan) in plans(|name| name.contains(": small")) {
        let held: usize = plan.constants.iter().map(|constant| constant.bytes()).sum();
        let stored = case.model.bytes().len();
        assert!(2 * held <= 3 * stored, "{}: {held} bytes for {stored}:\n{plan}", case.name);
    }
}
