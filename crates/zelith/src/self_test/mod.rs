//! Checks every family of kernels against the CPU.

mod cases;

use std::sync::atomic::{AtomicUsize, Ordering};

use rayon::prelude::*;
use zelith_kernels::{Candidate, Program, candidates};

use crate::error::{invalid, require};
use crate::gpu::{Gpu, Harness, generate};
use crate::sample;
use crate::verdict::Verdict;
use crate::{Array, Device, Result};
use cases::Case;

/// How one kernel did in a [self-test](Device::self_test).
#[derive(Clone, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Check {
    /// The family: `gemm`, `reduce` and so on.
    pub family: &'static str,
    /// What was computed.
    pub case: String,
    /// The kernel that computed it.
    pub kernel: String,
    /// What was wrong, if anything.
    pub failure: Option<String>,
}

impl Device {
    /// Runs every family of kernels that this GPU would be given, and compares with the CPU.
    ///
    /// The stored first-use verdicts of those kernels are replaced, so this also brings back a
    /// kernel that was dropped for a fault that has since gone. `progress` is told how many checks
    /// are done, and how many there are.
    pub fn self_test(&self, progress: impl Fn(usize, usize) + Sync) -> Result<Vec<Check>> {
        let gpu = self
            .as_gpu()
            .ok_or_else(|| invalid!("the self-test compares a GPU with the CPU: choose a GPU"))?;
        require!(
            self.team().is_none(),
            "the self-test checks one GPU or tile at a time: choose one with gpu:N"
        );
        let cases = cases::all();
        let mut work = Vec::new();
        for case in &cases {
            for candidate in candidates(&case.call, &gpu.target).into_iter().take(case.kernels) {
                let program = generate(&candidate, &case.call, &gpu.target)?;
                work.extend(program.map(|program| (case, candidate, program)));
            }
        }
        let (done, total) = (AtomicUsize::new(0), work.len());
        progress(0, total);
        let check = |(case, candidate, program): (&Case, Candidate, Program)| {
            let kernel = match candidate.probe(&case.call) {
                Some(_) => candidate.name(),
                None => program.launches.last().map_or("", |last| last.module.name()).to_owned(),
            };
            let failure = examine(gpu, case, &candidate, program)?.err();
            progress(done.fetch_add(1, Ordering::Relaxed) + 1, total);
            Ok(Check { family: case.call.op.name(), case: case.name.clone(), kernel, failure })
        };
        let checks = work.into_par_iter().map(check).collect();
        gpu.forget_choices();
        checks
    }
}

fn examine(gpu: &Gpu, case: &Case, candidate: &Candidate, program: Program) -> Result<Verdict> {
    if let Err(why) = gpu.fresh_verdict(candidate, &case.call)? {
        return Ok(Err(why.to_string()));
    }
    match gpu.try_load(&case.call, program)? {
        Ok(routine) => Harness::with_inputs(gpu, &case.call, inputs(case)?)?.check(&routine),
        Err(why) => Ok(Err(why.to_string())),
    }
}

fn inputs(case: &Case) -> Result<Vec<Array>> {
    let mut inputs = sample::inputs(&case.call)?;
    if let Some((input, axis_len)) = case.indices {
        let (dtype, len) = (inputs[input].dtype(), inputs[input].len());
        let indices = (0..len).map(|i| (i * 7919 % axis_len) as i64).collect();
        inputs[input] = Array::from_vec(&[len], indices)?.cast(dtype)?;
    }
    Ok(inputs)
}
