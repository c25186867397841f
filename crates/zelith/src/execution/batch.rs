//! Runs slabs of a batch whose rows are independent, each as a plan of its own on one GPU.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use zelith_cpu::{Array, Bytes, HostBuffer};
use zelith_graph::{Graph, Plan, PlanOptions, Port, Rows};
use zelith_ops::{DType, Op};

use super::{Input, Times, Workspace};
use crate::gpu::Gpu;
use crate::schedule::Prepared;
use crate::team::{Division, Team, arithmetic, side_by_side};
use crate::{Device, Result};

#[derive(Clone)]
pub(crate) struct Batch {
    pub slabs: Vec<BatchSlab>,
    pub count: usize,
    pub division: Division,
    cut_inputs: Vec<bool>,
    /// Each whole output, and its [run](Rows::outputs).
    outputs: Vec<(Port, Option<usize>)>,
}

/// Some rows of a batch, and the plan that one member runs for them.
#[derive(Clone)]
pub(crate) struct BatchSlab {
    pub member: usize,
    pub rows: Range<usize>,
    pub prepared: Arc<Prepared>,
}

/// A batch before its kernels are built.
pub(crate) struct SlabPlans {
    division: Division,
    /// Each member that gets rows, with those rows and its plan for them.
    pub plans: Vec<(usize, Range<usize>, Plan)>,
}

pub(crate) fn slab_plans(
    team: &Team,
    graph: &Graph,
    rows: &Rows,
    options: impl Fn(&Gpu) -> PlanOptions,
) -> Result<SlabPlans> {
    let main_type = || {
        let mut unlimited = options(team.gpu(0));
        unlimited.max_allocation = usize::MAX;
        let calls = graph.plan(&unlimited)?.steps.into_iter().map(|step| step.call);
        let products = calls.filter(|it| matches!(it.op, Op::Gemm(_) | Op::Conv(_)));
        let largest = products.max_by(|a, b| arithmetic(a).total_cmp(&arithmetic(b)));
        Ok(largest.map_or(DType::F32, |call| call.inputs[0].dtype))
    };
    let plan = |(member, range): (usize, Range<usize>)| {
        let plan = rows.slab(range.clone())?.plan(&options(team.gpu(member)))?;
        Ok((member, range, plan))
    };
    let division = team.divide(rows.count(), main_type)?;
    let plans = division.shares().into_iter().map(plan).collect::<Result<_>>()?;
    Ok(SlabPlans { division, plans })
}

impl Batch {
    /// Members prepare in turn, so that like ones find each other's kernels in the disk cache.
    pub fn new(
        device: &Device,
        rows: &Rows,
        SlabPlans { division, plans }: SlabPlans,
    ) -> Result<Self> {
        let slab = |(member, rows, plan): (usize, _, _)| {
            Ok(BatchSlab {
                member,
                rows,
                prepared: Prepared::new(&device.members()[member], plan)?,
            })
        };
        Ok(Self {
            slabs: plans.into_iter().map(slab).collect::<Result<_>>()?,
            count: rows.count(),
            division,
            cut_inputs: rows.cut_inputs().to_vec(),
            outputs: rows.outputs().to_vec(),
        })
    }

    /// The same slabs, with their kernels chosen again.
    pub fn refreshed(&self, device: &Device) -> Result<Self> {
        let mut batch = self.clone();
        for BatchSlab { member, prepared, .. } in &mut batch.slabs {
            *prepared = Prepared::new(&device.members()[*member], prepared.plan.clone())?;
        }
        Ok(batch)
    }

    /// The inputs of one slab. They share the data of the whole.
    pub fn inputs_of(&self, slab: &BatchSlab, inputs: &[Input<'_>]) -> Result<Vec<Array>> {
        struct Part(Array, Range<usize>);
        impl AsRef<[u8]> for Part {
            fn as_ref(&self) -> &[u8] {
                &self.0.bytes()[self.1.clone()]
            }
        }
        let part = |((input, &is_cut), port): ((&Input<'_>, &bool), &Port)| {
            let array = input.to_array()?;
            if !is_cut {
                return Ok(array);
            }
            let row = array.bytes().len() / self.count;
            let bytes = Bytes::from_owner(Part(array, slab.rows.start * row..slab.rows.end * row));
            Ok(Array::from_bytes(port.dtype, &port.shape, bytes)?)
        };
        inputs.iter().zip(&self.cut_inputs).zip(&slab.prepared.plan.inputs).map(part).collect()
    }

    /// `workspaces` has one for each member of `device`.
    pub fn run(
        &self,
        device: &Device,
        workspaces: &mut [Workspace],
        inputs: &[Input<'_>],
    ) -> Result<(Vec<Array>, Times)> {
        let arrays = self.slabs.iter().map(|slab| self.inputs_of(slab, inputs));
        let arrays = arrays.collect::<Result<Vec<_>>>()?;
        let mut runs = Vec::new();
        let mut places = device.members().iter().zip(workspaces).enumerate();
        for (slab, arrays) in self.slabs.iter().zip(&arrays) {
            let place = places.find(|(member, _)| *member == slab.member);
            let (_, (member, workspace)) = place.expect("slabs are in the members' order");
            let inputs: Vec<_> = arrays.iter().map(Input::Array).collect();
            runs.push((workspace.replay(member, &slab.prepared, &inputs)?, inputs));
        }

        let start = Instant::now();
        let buffers = self.outputs.iter().map(|(port, _)| Ok(HostBuffer::zeroed(port.bytes())?));
        let mut buffers = buffers.collect::<Result<Vec<_>>>()?;
        let spans = side_by_side(runs.len(), |job| {
            let (replay, inputs) = &mut runs[job];
            let end = replay.advance(inputs)?;
            if end.is_none() {
                let rows = &self.slabs[job].rows;
                replay.read_outputs(|at, part| self.place(at, rows, part, &mut buffers[at]))?;
            }
            Ok(end)
        })?;
        let mut busy = vec![Duration::ZERO; device.members().len()];
        let mut times = Vec::new();
        for (slab, span) in self.slabs.iter().zip(spans) {
            busy[slab.member] = span.end - span.start;
            times.push((slab.member, busy[slab.member]));
        }
        if let Some(team) = device.team() {
            team.observe(&self.division, &times);
        }
        let outputs = (self.outputs.iter().zip(buffers))
            .map(|((port, _), buffer)| Ok(Array::from_bytes(port.dtype, &port.shape, buffer)?));
        Ok((outputs.collect::<Result<_>>()?, Times { whole: start.elapsed(), busy }))
    }

    /// Puts a slab's part of an output among the whole.
    fn place(&self, output: usize, rows: &Range<usize>, part: &[u8], whole: &mut [u8]) {
        let (port, Some(run)) = &self.outputs[output] else { return whole.copy_from_slice(part) };
        let row = run * port.dtype.size();
        for (to, from) in whole.chunks_mut(self.count * row).zip(part.chunks(rows.len() * row)) {
            to[rows.start * row..rows.end * row].copy_from_slice(from);
        }
    }
}
