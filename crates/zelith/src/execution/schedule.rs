//! A plan's steps as launches on one GPU.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use rayon::prelude::*;
use zelith_cpu::Array;
use zelith_graph::{Buffer, Plan};
use zelith_ops::Call;
use zelith_runtime::Commands;

use super::Prepared;
use crate::gpu::{Gpu, Memory, Operands, Routine, Source, Weight};
use crate::{Error, Result};

pub(crate) struct Schedule {
    /// For each step; `None` where the host runs it.
    pub routines: Vec<Option<Arc<Routine>>>,
    /// The constants that kernels read, by their place in the plan.
    weights: HashMap<usize, Arc<Weight>>,
    /// The constants that the host reads.
    arrays: HashMap<usize, Array>,
    /// The size of each temporary buffer, which all steps share.
    pub scratch: Vec<usize>,
    pub checks_indices: bool,
    /// The device's [`Gpu::generation`] when the kernels were chosen.
    pub generation: u64,
}

/// The memory of one run.
pub(super) struct Places {
    pub inputs: Vec<Memory>,
    pub outputs: Vec<Memory>,
    pub arenas: Vec<Memory>,
    pub scratch: Vec<Memory>,
    pub status: Option<Memory>,
}

impl Schedule {
    pub fn new(gpu: &Gpu, plan: &Plan) -> Result<Self> {
        let _span = tracing::debug_span!("schedule", steps = plan.steps.len()).entered();
        let (generation, mut seen) = (gpu.generation(), HashSet::new());
        let calls = plan.steps.iter().map(|step| &step.call);
        let distinct: Vec<&Call> = calls.clone().filter(|&call| seen.insert(call)).collect();
        let built =
            distinct.into_par_iter().with_max_len(1).map(|call| Ok((call, gpu.routine(call)?)));
        let built: HashMap<_, _> = built.collect::<Result<_>>()?;
        let routines: Vec<_> = calls.map(|call| built[call].clone()).collect();

        let (mut for_kernels, mut for_host) = (BTreeSet::new(), BTreeSet::new());
        for (step, routine) in plan.steps.iter().zip(&routines) {
            let readers = if routine.is_some() { &mut for_kernels } else { &mut for_host };
            readers.extend(step.inputs.iter().filter_map(|buffer| match *buffer {
                Buffer::Constant(index) => Some(index),
                _ => None,
            }));
        }
        let constants: Vec<_> = for_kernels.iter().map(|&index| &plan.constants[index]).collect();
        let weights = for_kernels.into_iter().zip(gpu.weights(&constants)?).collect();
        let arrays = for_host.into_iter().map(|index| Ok((index, plan.constants[index].load()?)));

        let mut scratch = Vec::new();
        for sizes in built.values().flatten().map(|routine| routine.scratch()) {
            scratch.resize(sizes.len().max(scratch.len()), 0);
            scratch.iter_mut().zip(sizes).for_each(|(most, &bytes)| *most = bytes.max(*most));
        }
        let checks_indices = built.values().flatten().any(|routine| routine.checks_indices());
        let arrays = arrays.collect::<Result<_>>()?;
        Ok(Self { routines, weights, arrays, scratch, checks_indices, generation })
    }

    pub fn launches(&self) -> usize {
        self.routines.iter().flatten().map(|routine| routine.launches()).sum()
    }

    fn memory(&self, places: &Places, buffer: Buffer) -> Result<Memory> {
        Ok(match buffer {
            Buffer::Input(index) => places.inputs[index].clone(),
            Buffer::Output(index) => places.outputs[index].clone(),
            Buffer::Constant(index) => self.weights[&index].memory.clone(),
            Buffer::Arena { arena, offset, bytes } => places.arenas[arena].part(offset, bytes)?,
        })
    }

    fn memories(&self, places: &Places, buffers: &[Buffer]) -> Result<Vec<Memory>> {
        buffers.iter().map(|&buffer| self.memory(places, buffer)).collect()
    }
}

impl Prepared {
    /// The names of the steps that have no kernel.
    pub fn host_ops(&self) -> impl Iterator<Item = String> {
        let routines = self.schedule.iter().flat_map(|schedule| &schedule.routines);
        let steps = self.plan.steps.iter().zip(routines).filter(|(_, routine)| routine.is_none());
        steps.map(|(step, _)| format!("{} ({})", step.name, step.call.op.name()))
    }

    pub(super) fn queue_step(
        &self,
        index: usize,
        routine: &Routine,
        places: &Places,
        commands: &impl Commands,
    ) -> Result<()> {
        let (step, schedule) = (&self.plan.steps[index], self.on_gpu());
        let operands = Operands {
            inputs: &schedule.memories(places, &step.inputs)?,
            outputs: &schedule.memories(places, &step.outputs)?,
            scratch: &places.scratch,
            status: places.status.as_ref().map(|status| (status, index as i32 + 1)),
        };
        routine.queue(commands, operands)
    }

    pub(super) fn run_step_on_host(&self, index: usize, gpu: &Gpu, places: &Places) -> Result<()> {
        let (step, schedule) = (&self.plan.steps[index], self.on_gpu());
        let source = |&buffer: &Buffer| match buffer {
            Buffer::Constant(index) => Ok(Source::Host(&schedule.arrays[&index])),
            _ => schedule.memory(places, buffer).map(Source::Device),
        };
        let inputs = step.inputs.iter().map(source).collect::<Result<Vec<_>>>()?;
        match gpu.run_on_host(&step.call, &inputs, &schedule.memories(places, &step.outputs)?) {
            Err(Error::Host(zelith_cpu::Error::IndexOutOfRange { .. })) => {
                Err(self.plan.index_failure(index).into())
            }
            other => other,
        }
    }
}
