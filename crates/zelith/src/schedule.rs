//! A plan's steps as launches on one GPU, or split between it and its team.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use rayon::prelude::*;
use zelith_cpu::Array;
use zelith_graph::{Buffer, Plan, Step};
use zelith_ops::Call;
use zelith_runtime::Commands;

use crate::gpu::{Gpu, Memory, Operands, Routine, Source, Weight};
use crate::team::{Division, Operand, SplitCall, Team};
use crate::{Error, Result};

/// The size of the word in which kernels report an index out of range.
pub(crate) const STATUS_BYTES: usize = size_of::<i32>();

/// A plan, ready to run on one device.
pub(crate) struct Prepared {
    pub plan: Plan,
    /// `None` on the CPU.
    pub schedule: Option<Schedule>,
}

/// How a step is run.
pub(crate) enum Action {
    Launch(Arc<Routine>),
    OnHost,
    Split(SplitCall),
}

impl Action {
    /// Its launches, if a recorded list can hold them.
    pub fn recordable(&self) -> Option<&Routine> {
        match self {
            Self::Launch(routine) if routine.is_recordable() => Some(routine),
            _ => None,
        }
    }

    pub fn launches(&self) -> usize {
        match self {
            Self::Launch(routine) => routine.launches(),
            Self::OnHost => 0,
            Self::Split(split) => split.launches(),
        }
    }
}

pub(crate) struct Schedule {
    /// One for each step.
    pub actions: Vec<Action>,
    /// The constants that kernels read, by their place in the plan.
    weights: HashMap<usize, Arc<Weight>>,
    /// The constants that the host reads.
    arrays: HashMap<usize, Array>,
    /// The size of each temporary buffer, which all steps share.
    pub scratch: Vec<usize>,
    pub checks_indices: bool,
    /// The divisions of its large steps, even of those whose rows all went to the first member.
    divisions: Vec<Division>,
}

/// The memory of one run.
pub(crate) struct Places {
    pub inputs: Vec<Memory>,
    pub outputs: Vec<Memory>,
    pub arenas: Vec<Memory>,
    pub scratch: Vec<Memory>,
    pub status: Option<Memory>,
}

impl Schedule {
    pub fn new(gpu: &Gpu, team: Option<&Team>, plan: &Plan) -> Result<Self> {
        let _span = tracing::debug_span!("schedule", steps = plan.steps.len()).entered();
        let mut divisions = Vec::new();
        let splits = plan.steps.iter().map(|step| split_step(team, plan, step, &mut divisions));
        let actions = choose_actions(gpu, plan, splits.collect::<Result<_>>()?)?;

        let (mut for_kernels, mut for_host) = (BTreeSet::new(), BTreeSet::new());
        for (step, action) in plan.steps.iter().zip(&actions) {
            let on_host = matches!(action, Action::OnHost);
            let readers = if on_host { &mut for_host } else { &mut for_kernels };
            readers.extend(step.inputs.iter().filter_map(|buffer| match *buffer {
                Buffer::Constant(index) => Some(index),
                _ => None,
            }));
        }
        let constants: Vec<_> = for_kernels.iter().map(|&index| &plan.constants[index]).collect();
        let weights = for_kernels.into_iter().zip(gpu.weights(&constants)?).collect();
        let arrays = for_host.into_iter().map(|index| Ok((index, plan.constants[index].load()?)));

        let (mut scratch, mut checks_indices) = (Vec::new(), false);
        for action in &actions {
            let Action::Launch(routine) = action else { continue };
            checks_indices |= routine.checks_indices();
            scratch.resize(routine.scratch().len().max(scratch.len()), 0);
            for (most, &bytes) in scratch.iter_mut().zip(routine.scratch()) {
                *most = bytes.max(*most);
            }
        }
        let arrays = arrays.collect::<Result<_>>()?;
        Ok(Self { actions, weights, arrays, scratch, checks_indices, divisions })
    }

    pub fn launches(&self) -> usize {
        self.actions.iter().map(Action::launches).sum()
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

/// How each step is run. Distinct calls build their kernels in parallel.
fn choose_actions(gpu: &Gpu, plan: &Plan, splits: Vec<Option<SplitCall>>) -> Result<Vec<Action>> {
    let (mut distinct, mut seen) = (Vec::<&Call>::new(), HashSet::new());
    for (step, split) in plan.steps.iter().zip(&splits) {
        if split.is_none() && seen.insert(&step.call) {
            distinct.push(&step.call);
        }
    }
    let built = distinct.into_par_iter().with_max_len(1).map(|call| Ok((call, gpu.routine(call)?)));
    let routines: HashMap<_, _> = built.collect::<Result<_>>()?;
    let action = |(step, split): (&Step, Option<SplitCall>)| match split {
        Some(split) => Action::Split(split),
        None => routines[&step.call].clone().map_or(Action::OnHost, Action::Launch),
    };
    Ok(plan.steps.iter().zip(splits).map(action).collect())
}

/// The step as slabs, if it is split. Its division joins `divisions`.
fn split_step(
    team: Option<&Team>,
    plan: &Plan,
    step: &Step,
    divisions: &mut Vec<Division>,
) -> Result<Option<SplitCall>> {
    let Some(team) = team else { return Ok(None) };
    let Some(division) = team.division_of(&step.call)? else { return Ok(None) };
    if !divisions.contains(&division) {
        divisions.push(division.clone());
    }
    let constant = |buffer: &Buffer| match *buffer {
        Buffer::Constant(index) => Some(&plan.constants[index]),
        _ => None,
    };
    team.split_step(&step.call, &division, &step.inputs.iter().map(constant).collect::<Vec<_>>())
}

impl Prepared {
    /// The schedule of a plan that is known to be for a GPU.
    pub fn on_gpu(&self) -> &Schedule {
        self.schedule.as_ref().expect("the plan was prepared for a GPU")
    }

    /// Whether `team` would still divide its steps as it did.
    pub fn is_current(&self, team: &Team) -> bool {
        self.on_gpu().divisions.iter().all(|division| team.is_current(division))
    }

    /// What the status word of a finished run says. A step leaves its number there, from 1.
    pub fn outcome(&self, status: &[u8]) -> Result<()> {
        match bytemuck::pod_read_unaligned::<u32>(&status[..STATUS_BYTES]) as usize {
            0 => Ok(()),
            step if step <= self.plan.steps.len() => Err(self.plan.index_failure(step - 1).into()),
            _ => Err(Error::Corrupted),
        }
    }

    /// How each step is run on a GPU. The CPU has none.
    pub fn actions(&self) -> impl Iterator<Item = &Action> {
        self.schedule.iter().flat_map(|schedule| &schedule.actions)
    }

    /// The names of the steps that have no kernel.
    pub fn host_ops(&self) -> impl Iterator<Item = String> {
        let steps = self.plan.steps.iter().zip(self.actions());
        let steps = steps.filter(|(_, action)| matches!(action, Action::OnHost));
        steps.map(|(step, _)| format!("{} ({})", step.name, step.call.op.name()))
    }

    pub fn queue_step(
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

    /// Runs a step that no list can hold. If it is split, returns each member that had a slab, and
    /// how long that took. `tensors` are the plan's inputs where those are tensors, or none.
    pub fn run_unlisted_step(
        &self,
        index: usize,
        gpu: &Gpu,
        team: Option<&Team>,
        places: &Places,
        tensors: &[Operand<'_>],
    ) -> Result<Vec<(usize, Duration)>> {
        let (step, schedule) = (&self.plan.steps[index], self.on_gpu());
        if let Action::Launch(routine) = &schedule.actions[index] {
            return self.queue_step(index, routine, places, &*gpu.stream).map(|()| Vec::new());
        }
        let (Action::Split(split), Some(team)) = (&schedule.actions[index], team) else {
            return self.run_step_on_host(index, gpu, places).map(|()| Vec::new());
        };
        let memories = schedule.memories(places, &step.inputs)?;
        let operand = |(buffer, memory): (&Buffer, _)| match *buffer {
            Buffer::Input(input) if input < tensors.len() => tensors[input],
            _ => Operand { memory, replicas: None },
        };
        let operands: Vec<_> = step.inputs.iter().zip(&memories).map(operand).collect();
        split.run(team, &operands, &schedule.memory(places, step.outputs[0])?)
    }

    fn run_step_on_host(&self, index: usize, gpu: &Gpu, places: &Places) -> Result<()> {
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
