//! Times the kernels that could serve a call, and remembers the fastest.

use rayon::prelude::*;
use zelith_cpu::Array;
use zelith_error::lock;
use zelith_kernels::{Candidate, candidates, tuning_key};
use zelith_ops::Call;

use super::library::{library_key, or_refusal};
use super::{Gpu, Harness, Routine, generate};
use crate::stopwatch::milliseconds;
use crate::verdict::{Verdict, compare};
use crate::{Error, Result};

/// Stored in place of a library's name where one of our kernels is faster than them all.
const NO_LIBRARY: &str = "none";

/// What tuning found for one operation.
#[derive(Clone, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Tuning {
    /// The node that was timed.
    pub name: String,
    /// Names the operations that share this result: one kind, types, layout and rough size.
    pub key: String,
    /// The kernel, or the library, that serves them from now on.
    pub winner: String,
    /// Every kernel that could serve them, the default first, and then any libraries.
    pub candidates: Vec<KernelTiming>,
}

/// How one kernel did in tuning.
#[derive(Clone, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct KernelTiming {
    /// The kernel.
    pub name: String,
    /// Its median time. A kernel that failed is not timed.
    pub milliseconds: Option<f64>,
    /// What was wrong with it.
    pub failure: Option<String>,
}

impl Gpu {
    /// Names the calls for which tuning one does for all. `None` where there is nothing to choose.
    pub fn tuned_together(&self, call: &Call) -> Option<String> {
        if lock(&self.libraries).is_empty() { tuning_key(call) } else { library_key(call) }
    }

    /// `None` where there is nothing to choose.
    pub fn tune(&self, name: &str, call: &Call) -> Result<Option<Tuning>> {
        let _span = tracing::debug_span!("tune", name).entered();
        let Some(key) = tuning_key(call) else { return Ok(None) };
        let built = candidates(call, &self.target).into_par_iter();
        let built = built.filter_map(|candidate| self.build_checked(&candidate, call).transpose());
        let mut built = built.collect::<Result<Vec<_>>>()?;
        if built.is_empty() {
            return Ok(None);
        }

        let (harness, kernels) = (Harness::new(self, call)?, built.len());
        built.extend(self.build_libraries(&harness, call)?);
        let (names, mut routines): (Vec<_>, Vec<_>) = built.into_iter().unzip();
        drop_those_wrong_at_full_size(&harness, call, &mut routines)?;
        let mut timings = Vec::new();
        for (name, routine) in names.into_iter().zip(routines) {
            let time = routine.as_ref().ok().map(|routine| harness.time(routine)).transpose()?;
            let (milliseconds, failure) = (time.map(milliseconds), routine.err());
            timings.push(KernelTiming { name, milliseconds, failure });
        }

        let Some(winner) = fastest(&timings) else {
            let failures = timings.into_iter().filter_map(|it| Some((it.name, it.failure?)));
            return Err(self.no_working_kernel(call, failures.collect()));
        };
        // The best of our own is kept too, for the processes that do not ask for the libraries.
        let best_kernel = fastest(&timings[..kernels]);
        if let Some(kernel) = best_kernel {
            self.store.set_winner(&key, kernel).map_err(Error::StoreTuning)?;
        }
        if let Some(key) = library_key(call).filter(|_| timings.len() > kernels) {
            let library = if best_kernel == Some(winner) { NO_LIBRARY } else { winner };
            self.store.set_winner(&key, library).map_err(Error::StoreTuning)?;
        }
        self.forget_choices();
        let winner = winner.to_owned();
        Ok(Some(Tuning { name: name.to_owned(), key, winner, candidates: timings }))
    }

    /// The libraries that take `call`. One that fails its probes, or at full size, says why.
    fn build_libraries(
        &self,
        harness: &Harness<'_>,
        call: &Call,
    ) -> Result<Vec<(String, Verdict<Routine>)>> {
        let (libraries, mut built) = (lock(&self.libraries).clone(), Vec::new());
        for offered in libraries {
            let routine = match self.checked_library(&offered, call, true)? {
                Ok(None) => continue,
                Ok(Some(routine)) => or_refusal(harness.run(&routine))?.map(|_| routine),
                Err(why) => Err(why),
            };
            built.push((offered.name.to_owned(), routine.map_err(|why| why.to_string())));
        }
        Ok(built)
    }

    /// Builds a candidate if it passes its probe, which tuning asks for even with checks off.
    fn build_checked(
        &self,
        candidate: &Candidate,
        call: &Call,
    ) -> Result<Option<(String, Verdict<Routine>)>> {
        let Some(program) = generate(candidate, call, &self.target)? else { return Ok(None) };
        let routine = match self.verdict(candidate, call)? {
            Ok(()) => self.try_load(call, program)?,
            Err(why) => Err(why),
        };
        Ok(Some((candidate.name(), routine.map_err(|why| why.to_string()))))
    }
}

fn fastest(timings: &[KernelTiming]) -> Option<&str> {
    let timed = timings.iter().filter_map(|timing| Some((timing.milliseconds?, &*timing.name)));
    timed.min_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, name)| name)
}

/// A probe is small, and the CPU is slow at full size. So the kernels are compared with each
/// other there, and the CPU decides only if they disagree.
fn drop_those_wrong_at_full_size(
    harness: &Harness<'_>,
    call: &Call,
    routines: &mut [Verdict<Routine>],
) -> Result<()> {
    let mut first: Option<Vec<Array>> = None;
    let mut agree = true;
    for routine in routines.iter().flatten() {
        let results = harness.run(routine)?;
        match &first {
            Some(first) => agree &= compare(call, &results, first).is_ok(),
            None => first = Some(results),
        }
    }
    if agree {
        return Ok(());
    }
    let expected = harness.expected()?;
    for entry in routines {
        if let Ok(routine) = entry
            && let Err(why) = compare(call, &harness.run(routine)?, &expected)
        {
            *entry = Err(why);
        }
    }
    Ok(())
}
