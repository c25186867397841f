//! The first-use check: known-answer tests of a kernel on this device, and their verdicts.

use zelith_ir::Target;
use zelith_kernels::{Candidate, Program, candidates, unfused, with_epilogue_of};
use zelith_ops::Call;

use super::library::{Offered, or_refusal};
use super::{Fitness, Gpu, Harness, Refusal, Routine, generate};
use crate::cache::Once;
use crate::sample;
use crate::verdict::{Verdict, compare, exact};
use crate::{Error, Result};

const PASSED: &str = "passed";

/// A small call that tests one part of a candidate.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Probe {
    name: String,
    call: Call,
    is_of_epilogue: bool,
}

/// One for the candidate's main loop, then one for the epilogue of `call`.
///
/// Attention's probes keep its mask, and its causal bound, window and length each cut through the
/// keys.
fn probes(candidate: &Candidate, call: &Call) -> Vec<Probe> {
    let Some((name, plain)) = candidate.probe(call) else { return Vec::new() };
    let fused = with_epilogue_of(call, &plain);
    vec![
        Probe { name: name.clone(), call: plain, is_of_epilogue: false },
        Probe { name, call: fused, is_of_epilogue: true },
    ]
}

impl Gpu {
    /// Whether `candidate` gets its probes right. The device is asked once, and the answer stored.
    pub fn verdict(&self, candidate: &Candidate, call: &Call) -> Result<Fitness> {
        for probe in probes(candidate, call) {
            if let Err(why) = self.remembered_verdict(candidate, probe, call)? {
                return Ok(Err(why));
            }
        }
        Ok(Ok(()))
    }

    /// As [`Gpu::verdict`], but asks the device again and replaces what was stored.
    pub fn fresh_verdict(&self, candidate: &Candidate, call: &Call) -> Result<Fitness> {
        for probe in probes(candidate, call) {
            let verdict = self.examine(probe.clone().generate(candidate, call, &self.target)?)?;
            Once::of(&self.verdicts, probe).set(verdict.clone());
            if verdict.is_err() {
                return Ok(verdict);
            }
        }
        Ok(Ok(()))
    }

    fn remembered_verdict(
        &self,
        candidate: &Candidate,
        probe: Probe,
        call: &Call,
    ) -> Result<Fitness> {
        let known = Once::of(&self.verdicts, probe.clone());
        if let Some(verdict) = known.get() {
            return Ok(verdict);
        }
        let probe = probe.generate(candidate, call, &self.target)?;
        let verdict = match self.store.verdicts.read(&probe.key) {
            Some(text) if text == PASSED => Ok(()),
            Some(why) => Err(Refusal::Unfit(why)),
            None => self.examine(probe)?,
        };
        known.get_or_make(|| Ok(verdict.inspect_err(|why| self.warn(&candidate.name(), why))))
    }

    fn examine(&self, GeneratedProbe { probe, key, program }: GeneratedProbe) -> Result<Fitness> {
        let call = &probe.call;
        let _span = tracing::debug_span!("self_check", operation = call.op.name()).entered();
        let verdict = match self.try_load(call, program)? {
            Ok(routine) => self.check(&probe, &routine)?.map_err(Refusal::Unfit),
            Err(refusal) => Err(refusal),
        };
        let text = match &verdict {
            Ok(()) => PASSED,
            Err(Refusal::Unfit(why)) => why,
            // Memory may be freed, and the record of a death may be deleted.
            Err(Refusal::OutOfMemory(_) | Refusal::Fatal(_)) => return Ok(verdict),
        };
        if let Err(error) = self.store.verdicts.write(&key, text) {
            tracing::debug!("cannot store a verdict: {error}");
        }
        Ok(verdict)
    }

    /// Whether a library gets the probes of our default kernel right. It can be updated unseen, so
    /// its verdicts are not stored.
    pub(super) fn library_verdict(&self, offered: &Offered, call: &Call) -> Result<Fitness> {
        let default = candidates(call, &self.target).into_iter().next();
        for mut probe in default.iter().flat_map(|candidate| probes(candidate, call)) {
            probe.name = offered.name.to_owned();
            let known = Once::of(&self.verdicts, probe.clone());
            let verdict = match known.get() {
                Some(verdict) => verdict,
                None => or_refusal(self.examine_library(offered, probe, call))?
                    .and_then(|verdict| verdict.map_err(Refusal::Unfit)),
            };
            known.set(verdict.clone());
            if verdict.is_err() {
                return Ok(verdict);
            }
        }
        Ok(Ok(()))
    }

    fn examine_library(&self, offered: &Offered, mut probe: Probe, real: &Call) -> Result<Verdict> {
        let _span = tracing::debug_span!("self_check", operation = offered.name).entered();
        let mut routine = self.load_library(offered, &probe.call)?;
        if routine.is_none() {
            probe.call = real.clone();
            routine = self.load_library(offered, real)?;
        }
        match routine {
            Some(routine) => self.check(&probe, &routine),
            None => Ok(Err("it no longer takes this product".to_owned())),
        }
    }

    fn check(&self, probe: &Probe, routine: &Routine) -> Result<Verdict> {
        match probe.is_of_epilogue {
            true => self.check_epilogue(&probe.call, routine),
            false => Harness::new(self, &probe.call)?.check(routine),
        }
    }

    /// On made-up data an epilogue can turn a last bit into a whole step, cast infinity to an
    /// integer, or index out of range. So a kernel that differs from the CPU is still right if it
    /// agrees with this device's own epilogue, applied by a plain kernel to the CPU's sums.
    fn check_epilogue(&self, call: &Call, routine: &Routine) -> Result<Verdict> {
        let harness = Harness::new(self, call)?;
        let got = harness.run(routine)?;
        let verdict = match harness.expected() {
            Ok(want) => compare(call, &got, &want),
            Err(Error::Host(zelith_cpu::Error::IndexOutOfRange { .. })) => {
                Err("it differs from the same formula in a kernel of its own".to_owned())
            }
            Err(error) => return Err(error),
        };
        let (Err(_), Some([sums, epilogue])) = (&verdict, unfused(call)) else {
            return Ok(verdict);
        };
        let Some(plain) = self.routine(&epilogue)? else { return Ok(verdict) };
        let mut inputs = sample::inputs(call)?;
        let bytes: Vec<&[u8]> = inputs.iter().map(|array| array.bytes()).collect();
        let sums = zelith_cpu::evaluate(&exact(&sums), &bytes)?;
        inputs.extend(sums);
        let want = Harness::with_inputs(self, &epilogue, inputs)?.run(&plain)?;
        Ok(if compare(call, &got, &want).is_ok() { Ok(()) } else { verdict })
    }

    pub(super) fn warn(&self, kernel: &str, why: &Refusal) {
        let device = &self.info().name;
        tracing::warn!("kernel {kernel} is not used, because it fails on {device}: {why}");
    }
}

struct GeneratedProbe {
    probe: Probe,
    /// Holds the kernels themselves, so that no verdict outlives a change to them.
    key: Vec<u8>,
    program: Program,
}

impl Probe {
    fn generate(
        mut self,
        candidate: &Candidate,
        real: &Call,
        target: &Target,
    ) -> Result<GeneratedProbe> {
        let program = match generate(candidate, &self.call, target)? {
            Some(program) => program,
            // A small call can be aligned otherwise, and then not fit the tiles. The real one serves.
            None => {
                self.call = real.clone();
                candidate.generate(real, target)?
            }
        };
        let mut key = self.name.clone().into_bytes();
        for launch in &program.launches {
            key.extend(launch.module.build_flags().as_bytes());
            key.extend(launch.module.spirv());
        }
        Ok(GeneratedProbe { probe: self, key, program })
    }
}
