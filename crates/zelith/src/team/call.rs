//! One large call, run as slabs on several members of a team.
//!
//! Operands and the result lie on the first member. The others are sent what their slabs read,
//! and their results are fetched once every member has finished.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use zelith_graph::Constant;
use zelith_ops::{Call, Layout};
use zelith_runtime::DEVICE_TRACE_TARGET;

use super::slab::{axis_to_cut, cut, rebase};
use super::{CallKey, Division, Replicas, Team, arithmetic, side_by_side};
use crate::Result;
use crate::gpu::{Gpu, Memory, Routine, Weight};

/// An input of the whole call, on the first member.
#[derive(Clone, Copy)]
pub(crate) struct Operand<'a> {
    pub memory: &'a Memory,
    /// Where its copies on other members are kept, if it is a tensor.
    pub replicas: Option<&'a Replicas>,
}

pub(crate) struct SplitCall {
    /// The first member's comes last, since the others wait for its stream to send their inputs.
    slabs: Vec<CallSlab>,
    operation: &'static str,
    division: Division,
}

/// Some rows of a call, and the launches that one member runs for them.
struct CallSlab {
    member: usize,
    rows: Range<usize>,
    routine: Arc<Routine>,
    inputs: Vec<Supply>,
    result: Delivery,
}

/// How a slab comes by an input.
enum Supply {
    /// It reads this input of the whole call where it lies.
    InPlace(usize),
    /// It is sent these bytes of that input.
    Sent(usize, Range<usize>),
    Weight(Arc<Weight>),
}

/// How a slab's result gets into the whole.
enum Delivery {
    InPlace,
    /// It is these bytes of the whole.
    Fetched(Range<usize>),
    /// It has this many bytes, which a kernel on the first member spreads among the whole's gaps.
    Spread(usize, Arc<Routine>),
}

/// A slab before its kernels are built.
struct Piece {
    member: usize,
    rows: Range<usize>,
    call: Call,
    /// For each input, which of the whole call's it is, and its bytes if those are sent.
    inputs: Vec<(usize, Option<Range<usize>>)>,
    /// Where its result lies in the whole.
    place: Layout,
}

impl Team {
    /// How the rows of `call` are divided now. `None` if it is too small, or cannot be cut.
    pub fn division_of(&self, call: &Call) -> Result<Option<Division>> {
        if arithmetic(call) < self.threshold as f64 {
            return Ok(None);
        }
        let Some(axis) = axis_to_cut(call, self.members.len()) else { return Ok(None) };
        self.divide(call.outputs[0].shape[axis], || Ok(call.inputs[0].dtype)).map(Some)
    }

    /// As [`Team::split_step`], for operands that are all tensors. The answer is kept.
    pub fn split_call(&self, call: &Call) -> Result<Option<Arc<SplitCall>>> {
        let Some(division) = self.division_of(call)? else { return Ok(None) };
        let key = CallKey {
            call: call.clone(),
            generation: self.members.iter().map(|gpu| gpu.generation()).sum(),
            counts: division.counts.clone(),
            is_trial: division.is_trial,
        };
        self.calls.get_or_make(key, || Ok(self.split_step(call, &division, &[])?.map(Arc::new)))
    }

    /// `None` for a call that the first member should run alone. The inputs that have an entry in
    /// `constants` are uploaded to each member now, and never sent.
    pub fn split_step(
        &self,
        call: &Call,
        division: &Division,
        constants: &[Option<&Constant>],
    ) -> Result<Option<SplitCall>> {
        let pieces = self.pieces(call, division, constants);
        let slabs = pieces.into_iter().rev().map(|piece| self.build(piece, constants));
        let slabs = slabs.collect::<Result<Option<Vec<_>>>>()?.filter(|slabs| !slabs.is_empty());
        let (operation, division) = (call.op.name(), division.clone());
        Ok(slabs.map(|slabs| SplitCall { slabs, operation, division }))
    }

    /// The member and the call of each slab. None where the first member runs it alone.
    pub fn slab_calls(&self, call: &Call) -> Result<Vec<(usize, Call)>> {
        let Some(division) = self.division_of(call)? else { return Ok(Vec::new()) };
        let pieces = self.pieces(call, &division, &[]);
        Ok(pieces.into_iter().map(|piece| (piece.member, piece.call)).collect())
    }

    fn pieces(
        &self,
        whole: &Call,
        division: &Division,
        constants: &[Option<&Constant>],
    ) -> Vec<Piece> {
        let Some(axis) = axis_to_cut(whole, self.members.len()) else { return Vec::new() };
        let mut shares = division.shares();
        if let [(0, _)] = shares[..] {
            shares.clear();
        }
        let piece = |(member, rows)| {
            let (mut call, sources) = cut(whole, axis, &rows);
            let place = call.outputs[0].clone();
            if member > 0 {
                call.outputs[0] = Layout::contiguous(place.dtype, &place.shape);
            }
            let inputs = sources.into_iter().zip(&mut call.inputs).map(|(input, layout)| {
                let is_sent = member > 0 && constants.get(input).is_none_or(Option::is_none);
                (input, is_sent.then(|| rebase(layout)))
            });
            Piece { member, rows, inputs: inputs.collect(), call, place }
        };
        shares.into_iter().map(piece).collect()
    }

    /// `None` if the member has no kernel for it.
    fn build(&self, piece: Piece, constants: &[Option<&Constant>]) -> Result<Option<CallSlab>> {
        let Piece { member, rows, call, inputs, mut place } = piece;
        let gpu = self.gpu(member);
        let Some(routine) = gpu.routine(&call)? else { return Ok(None) };
        let result = if member == 0 {
            Delivery::InPlace
        } else if place.is_contiguous() {
            Delivery::Fetched(rebase(&mut place))
        } else {
            let bytes = place.packed_bytes();
            let spread = Call::copy(call.outputs[0].clone(), place);
            let Some(spread) = self.gpu(0).routine(&spread)? else { return Ok(None) };
            Delivery::Spread(bytes, spread)
        };
        let supply = |(input, bytes): (usize, Option<Range<usize>>)| {
            Ok(match (bytes, constants.get(input)) {
                (Some(bytes), _) => Supply::Sent(input, bytes),
                (None, Some(Some(constant))) if member > 0 => {
                    Supply::Weight(gpu.weights(&[constant])?.remove(0))
                }
                (None, _) => Supply::InPlace(input),
            })
        };
        let inputs = inputs.into_iter().map(supply).collect::<Result<_>>()?;
        Ok(Some(CallSlab { member, rows, routine, inputs, result }))
    }
}

impl SplitCall {
    pub fn launches(&self) -> usize {
        let launches = |slab: &CallSlab| match &slab.result {
            Delivery::Spread(_, spread) => slab.routine.launches() + spread.launches(),
            _ => slab.routine.launches(),
        };
        self.slabs.iter().map(launches).sum()
    }

    /// Each member that has a slab, and its part of the work.
    pub fn fractions(&self) -> impl Iterator<Item = (usize, f64)> {
        let rows = self.division.rows() as f64;
        self.slabs.iter().map(move |slab| (slab.member, slab.rows.len() as f64 / rows))
    }

    /// Waits for every slab, and queues their results into `output`. Returns each member that had
    /// one, and how long it took. After an error, `output` may have been written in part.
    pub fn run(
        &self,
        team: &Team,
        inputs: &[Operand<'_>],
        output: &Memory,
    ) -> Result<Vec<(usize, Duration)>> {
        let _span = tracing::trace_span!("split", operation = self.operation).entered();
        let gpus: Vec<&Gpu> = self.slabs.iter().map(|slab| team.gpu(slab.member)).collect();
        let (first, mut results) = (team.gpu(0), Vec::new());
        let spans = side_by_side(gpus.len(), |job| {
            if job < results.len() {
                return Ok(None);
            }
            results.push(self.slabs[job].start(gpus[job], first, inputs, output)?);
            Ok(Some(gpus[job].stream.event()?))
        })?;
        let mut times = Vec::new();
        for (((slab, gpu), result), span) in self.slabs.iter().zip(gpus).zip(results).zip(spans) {
            slab.deliver(gpu, first, &result, output)?;
            self.trace(slab, gpu, &span);
            times.push((slab.member, span.end - span.start));
        }
        team.observe(&self.division, &times);
        Ok(times)
    }

    /// Streams have no timestamps, so this is the slab as the host saw it.
    fn trace(&self, slab: &CallSlab, gpu: &Gpu, span: &Range<Instant>) {
        let since_1970 = || SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        tracing::trace!(
            target: DEVICE_TRACE_TARGET,
            kernel = format!("{} slab", self.operation),
            rows = ?slab.rows,
            device = gpu.info().name,
            context = gpu.context().as_raw().0.addr(),
            start_unix_ns = since_1970().saturating_sub(span.start.elapsed()).as_nanos() as u64,
            duration_ns = (span.end - span.start).as_nanos() as u64,
        );
    }
}

impl CallSlab {
    /// Queues the slab on `gpu`, and returns the memory of its result.
    fn start(
        &self,
        gpu: &Gpu,
        first: &Gpu,
        whole: &[Operand<'_>],
        output: &Memory,
    ) -> Result<Memory> {
        let supply = |supply: &Supply| match supply {
            Supply::InPlace(input) => Ok(whole[*input].memory.clone()),
            Supply::Weight(weight) => Ok(weight.memory.clone()),
            Supply::Sent(input, bytes) => {
                let Operand { memory, replicas } = whole[*input];
                let send = || {
                    let copy = gpu.allocate_queued(bytes.len())?;
                    copy.copy_across(&gpu.stream, 0, (&first.stream, memory), bytes.clone())?;
                    Ok(copy)
                };
                replicas.map_or_else(send, |kept| kept.get_or_copy(gpu.context(), bytes, send))
            }
        };
        let inputs = self.inputs.iter().map(supply).collect::<Result<Vec<_>>>()?;
        let result = match &self.result {
            Delivery::InPlace => output.clone(),
            Delivery::Fetched(bytes) => gpu.allocate_queued(bytes.len())?,
            Delivery::Spread(bytes, _) => gpu.allocate_queued(*bytes)?,
        };
        gpu.queue(&self.routine, &inputs, &result)?;
        Ok(result)
    }

    fn deliver(&self, gpu: &Gpu, first: &Gpu, result: &Memory, output: &Memory) -> Result<()> {
        match &self.result {
            Delivery::InPlace => Ok(()),
            Delivery::Fetched(bytes) => output.copy_across(
                &first.stream,
                bytes.start,
                (&gpu.stream, result),
                0..bytes.len(),
            ),
            Delivery::Spread(bytes, spread) => {
                let packed = first.allocate_queued(*bytes)?;
                packed.copy_across(&first.stream, 0, (&gpu.stream, result), 0..*bytes)?;
                first.queue(spread, &[packed], output)
            }
        }
    }
}
