//! Picks the kernels for a call: the tuned or the default ones, if they give right answers here.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use zelith_ir::Target;
use zelith_kernels::{Candidate, Program, candidates, tuning_key};
use zelith_ops::Call;

use super::{Fitness, Gpu, Refusal, Routine};
use crate::{Error, Result};

/// `None` where the target cannot run the call this way.
pub(crate) fn generate(
    candidate: &Candidate,
    call: &Call,
    target: &Target,
) -> Result<Option<Program>> {
    match candidate.generate(call, target) {
        Err(zelith_ir::Error::Unsupported { .. }) => Ok(None),
        other => Ok(Some(other?)),
    }
}

/// What an untuned, healthy device would launch for `call`. `None` if the host runs it.
pub(crate) fn first_program(call: &Call, target: &Target) -> Result<Option<Program>> {
    let program = |candidate| generate(&candidate, call, target).transpose();
    candidates(call, target).into_iter().find_map(program).transpose()
}

impl Gpu {
    /// The launches for a valid call. `None` if the host must run it.
    pub fn routine(&self, call: &Call) -> Result<Option<Arc<Routine>>> {
        match self.routines.get(call) {
            Some(known) => Ok(known),
            None => Ok(self.routines.insert(call.clone(), self.select(call)?.map(Arc::new))),
        }
    }

    /// Makes later calls look up their tuning results again.
    pub fn forget_choices(&self) {
        self.routines.clear();
        self.generation.fetch_add(1, Ordering::Relaxed);
    }

    /// Rises whenever the kernels that were chosen so far may no longer be the best.
    pub fn generation(&self) -> u64 {
        self.generation.load(Ordering::Relaxed)
    }

    fn select(&self, call: &Call) -> Result<Option<Routine>> {
        if let Some(routine) = self.winning_library(call)? {
            return Ok(Some(routine));
        }
        let mut ranked = candidates(call, &self.target);
        if let Some(winner) = self.winner(call) {
            ranked.sort_by_key(|candidate| candidate.name() != winner);
        }
        let mut failures = Vec::new();
        for candidate in &ranked {
            let Some(program) = generate(candidate, call, &self.target)? else { continue };
            let verdict = if self.self_check { self.verdict(candidate, call)? } else { Ok(()) };
            let loaded = match verdict {
                Ok(()) if ranked.len() == 1 && self.fatal_build(&program).is_none() => {
                    Ok(self.load(call, program)?)
                }
                Ok(()) => self
                    .try_load(call, program)?
                    .inspect_err(|why| self.warn(&candidate.name(), why)),
                Err(why) => Err(why),
            };
            match loaded {
                Ok(routine) => return Ok(Some(routine)),
                Err(why) => failures.push((candidate.name(), why)),
            }
        }
        // Wrong answers cast doubt on the whole device. A compiler that dies only costs speed.
        if failures.iter().all(|(_, why)| matches!(why, Refusal::Fatal(_))) {
            return Ok(None);
        }
        // The last resort needs little local memory, so the device is full.
        if let Some((_, Refusal::OutOfMemory(error))) = failures.last() {
            return Err(error.clone().into());
        }
        let failures = failures.into_iter().map(|(kernel, why)| (kernel, why.to_string()));
        Err(self.no_working_kernel(call, failures.collect()))
    }

    pub fn no_working_kernel(&self, call: &Call, failures: Vec<(String, String)>) -> Error {
        let (device, operation) = (self.info().name.clone(), call.op.name());
        Error::NoWorkingKernel { device, operation, failures }
    }

    /// The name of the candidate that tuning found fastest for calls like this.
    fn winner(&self, call: &Call) -> Option<String> {
        self.store.winner(&tuning_key(call)?)
    }

    /// As [`Gpu::load`], but a kernel that the driver will not take is a refusal, not an error.
    pub fn try_load(&self, call: &Call, program: Program) -> Result<Fitness<Routine>> {
        if let Some(refusal) = self.fatal_build(&program) {
            return Ok(Err(refusal));
        }
        match self.load(call, program) {
            Err(Error::Runtime(error)) => Ok(Err(Refusal::of(&error).ok_or(error)?)),
            other => other.map(Ok),
        }
    }

    fn fatal_build(&self, program: &Program) -> Option<Refusal> {
        let compiler = self.context().device().compiler();
        let mut modules = program.launches.iter().map(|launch| launch.module.spirv());
        Some(Refusal::Fatal(modules.find_map(|spirv| compiler.fatal_build(spirv))?.to_string()))
    }
}
