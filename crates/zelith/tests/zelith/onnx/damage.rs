//! A seeded fuzzer: damaged models may be refused, but never with a panic.
//!
//! `ZELITH_FUZZ_ROUNDS=N` damages each model N times.

use std::panic::catch_unwind;

use zelith::Model;
use zelith::graph::{CpuExecutor, PlanOptions};

use super::cases::{Case, SUITE};
use super::microsoft::CASES;

const LARGEST_MODEL: usize = 2000;
const LARGEST_RUN: usize = 1 << 16;

/// Whether the model got as far as giving results.
fn runs(case: &Case, bytes: Vec<u8>) -> Option<()> {
    let graph = case.specialize(&Model::from_bytes(bytes).ok()?).ok()?.graph;
    let plan = graph.plan(&PlanOptions::default()).ok()?;
    let outputs = plan.steps.iter().flat_map(|step| &step.call.outputs);
    outputs.map(|layout| layout.elements()).all(|len| len <= LARGEST_RUN).then_some(())?;
    let inputs: Vec<_> = case.inputs().into_iter().map(|(_, array)| array).collect();
    CpuExecutor::new().run(&plan, &inputs).ok().map(drop)
}

#[test]
fn damaged_models_never_panic() {
    let rounds = std::env::var("ZELITH_FUZZ_ROUNDS").map_or(6, |rounds| rounds.parse().unwrap());
    let (mut random, mut survivors, mut panics) = (fastrand::Rng::with_seed(5), 0, Vec::new());
    let small = |case: &&Case| case.model.bytes().len() <= LARGEST_MODEL;
    for case in SUITE.node_tests.iter().chain(&SUITE.models).filter(small).chain(&*CASES) {
        let original = case.model.bytes();
        // Small numbers are the attributes, lengths and types; damage to text is soon noticed.
        let numbers: Vec<_> = (0..original.len()).filter(|&at| original[at] < 8).collect();
        for _ in 0..rounds {
            let mut bytes = original.to_vec();
            let (at, value) = match random.u8(..4) {
                0 => (random.usize(..bytes.len()), random.u8(..)),
                _ => (
                    numbers[random.usize(..numbers.len())],
                    [0, 1, 2, 3, 5, 7, 127][random.usize(..7)],
                ),
            };
            bytes[at] = value;
            match catch_unwind(|| runs(case, bytes)) {
                Ok(ran) => survivors += usize::from(ran.is_some()),
                Err(_) => panics.push(format!("{} with byte {at} set to {value}", case.name)),
            }
        }
    }
    assert_eq!(panics, [""; 0]);
    assert!(survivors > 1000, "only {survivors} damaged models reached the executor");
}
