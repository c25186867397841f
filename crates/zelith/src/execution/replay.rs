//! Records a plan's launches once, and replays them with one call to the driver.

use std::sync::{Arc, Weak};
use std::time::Duration;

use zelith_cpu::Array;
use zelith_runtime::{CommandList, Context, Recorder};

use super::dock::Dock;
use super::schedule::Places;
use super::{Input, Prepared, STATUS_BYTES};
use crate::Result;
use crate::gpu::{Gpu, Memory, Packing};
use crate::stopwatch::{median, timed};

/// How many runs a profile takes the median of, after one to warm up.
const PROFILED_RUNS: usize = 3;

/// The memory of one run at a time, and the lists that were recorded for it.
///
/// All of an executable's plans share it, so it is as large as the largest needs. The status word
/// is zero between runs: a workspace whose run failed must be dropped.
#[derive(Default)]
pub(crate) struct Workspace {
    arenas: Vec<Memory>,
    scratch: Vec<Memory>,
    inbound: Vec<Dock>,
    outbound: Vec<Dock>,
    recordings: Vec<Recording>,
}

struct Recording {
    prepared: Weak<Prepared>,
    /// The address of each input that is on the device already.
    addresses: Vec<Option<usize>>,
    /// The dock and the offset of each input that comes from the host.
    inbound: Vec<(usize, usize)>,
    /// The dock and the offset of the status word, then of each output.
    outbound: Vec<(usize, usize)>,
    places: Places,
    /// One list, or more with steps of the host between them.
    segments: Vec<Segment>,
}

enum Segment {
    List(Box<CommandList>),
    Host(usize),
}

impl Segment {
    fn closing(recorder: Recorder) -> Result<Self> {
        Ok(Self::List(Box::new(recorder.finish()?)))
    }
}

fn address(input: &Input<'_>) -> Option<usize> {
    input.tensor().map(|tensor| tensor.memory().address())
}

impl Workspace {
    /// The outputs, and the time from the first input to the last of them.
    pub fn run(
        &mut self,
        gpu: &Gpu,
        prepared: &Arc<Prepared>,
        inputs: &[Input<'_>],
    ) -> Result<(Vec<Array>, Duration)> {
        let is_of_plan = |it: &Recording| it.prepared.as_ptr() == Arc::as_ptr(prepared);
        let is_ready = |it: &Recording| {
            is_of_plan(it) && inputs.iter().map(address).eq(it.addresses.iter().copied())
        };
        let index = match self.recordings.iter().position(is_ready) {
            Some(index) => index,
            None => {
                self.recordings.retain(|it| it.prepared.strong_count() > 0 && !is_of_plan(it));
                let recording = self.record(gpu, prepared, inputs, Context::record)?;
                self.recordings.push(recording);
                self.recordings.len() - 1
            }
        };
        let recording = &mut self.recordings[index];
        timed(|| {
            recording.put_inputs(&self.inbound, inputs)?;
            for segment in &mut recording.segments {
                match segment {
                    Segment::List(list) => list.run()?,
                    Segment::Host(step) => {
                        prepared.run_step_on_host(*step, gpu, &recording.places)?
                    }
                }
            }
            recording.take_outputs(&self.outbound, prepared)
        })
    }

    /// The median time of each step, by the device's clock for those that run on it.
    pub fn profile(
        &mut self,
        gpu: &Gpu,
        prepared: &Arc<Prepared>,
        inputs: &[Input<'_>],
    ) -> Result<Vec<Duration>> {
        let mut recording = self.record(gpu, prepared, inputs, Context::record_timed)?;
        let routines = &prepared.on_gpu().routines;
        let mut samples = vec![Vec::new(); routines.len()];
        for _ in 0..=PROFILED_RUNS {
            recording.put_inputs(&self.inbound, inputs)?;
            // One for each launch, and one for each step of the host.
            let mut times = Vec::new();
            for segment in &mut recording.segments {
                match segment {
                    Segment::List(list) => {
                        list.run()?;
                        times.extend(list.kernel_times()?.iter().map(|time| time.duration));
                    }
                    Segment::Host(step) => {
                        times.push(
                            timed(|| prepared.run_step_on_host(*step, gpu, &recording.places))?.1,
                        );
                    }
                }
            }
            recording.take_outputs(&self.outbound, prepared)?;
            let mut times = times.into_iter();
            for (samples, routine) in samples.iter_mut().zip(routines) {
                let count = routine.as_ref().map_or(1, |routine| routine.launches());
                samples.push(times.by_ref().take(count).sum());
            }
        }
        Ok(samples.into_iter().map(|mut samples| median(samples.split_off(1))).collect())
    }

    fn record(
        &mut self,
        gpu: &Gpu,
        prepared: &Arc<Prepared>,
        inputs: &[Input<'_>],
        begin: fn(&Context) -> zelith_runtime::Result<Recorder>,
    ) -> Result<Recording> {
        let (plan, limit) = (&prepared.plan, gpu.block_limit());
        let from_host =
            inputs.iter().zip(&plan.inputs).filter(|(input, _)| input.tensor().is_none());
        let inbound = Packing::new(limit, from_host.map(|(_, port)| port.bytes()));
        let sizes = plan.outputs.iter().map(|port| port.bytes());
        let outbound = Packing::new(limit, [STATUS_BYTES].into_iter().chain(sizes));
        self.make_room(gpu, prepared, &inbound, &outbound)?;
        let places = self.places(prepared, inputs, &inbound, &outbound)?;

        let (mut segments, mut recorder) = (Vec::new(), None);
        let open = |recorder: Option<Recorder>| recorder.map_or_else(|| begin(gpu.context()), Ok);
        for (dock, &bytes) in self.inbound.iter().zip(&inbound.blocks) {
            let unfinished = open(recorder.take())?;
            dock.send(recorder.insert(unfinished), bytes)?;
        }
        for (index, routine) in prepared.on_gpu().routines.iter().enumerate() {
            let unfinished = recorder.take();
            match routine {
                Some(routine) => prepared.queue_step(
                    index,
                    routine,
                    &places,
                    recorder.insert(open(unfinished)?),
                )?,
                None => {
                    segments.extend(unfinished.map(Segment::closing).transpose()?);
                    segments.push(Segment::Host(index));
                }
            }
        }
        let recorder = open(recorder)?;
        let mut docks = self.outbound.iter().zip(&outbound.blocks);
        docks.try_for_each(|(dock, &bytes)| dock.fetch(&recorder, bytes))?;
        segments.push(Segment::closing(recorder)?);
        Ok(Recording {
            prepared: Arc::downgrade(prepared),
            addresses: inputs.iter().map(address).collect(),
            inbound: inbound.places,
            outbound: outbound.places,
            places,
            segments,
        })
    }

    fn make_room(
        &mut self,
        gpu: &Gpu,
        prepared: &Prepared,
        inbound: &Packing,
        outbound: &Packing,
    ) -> Result<()> {
        let Self { arenas, scratch, recordings, .. } = self;
        let (memory, dock) = (|bytes| gpu.allocate(bytes), |bytes| Dock::new(gpu, bytes));
        let dock_len = |dock: &Dock| dock.memory().len();
        grow(arenas, &prepared.plan.arenas, recordings, Memory::len, memory)?;
        grow(scratch, &prepared.on_gpu().scratch, recordings, Memory::len, memory)?;
        grow(&mut self.inbound, &inbound.blocks, recordings, dock_len, dock)?;
        grow(&mut self.outbound, &outbound.blocks, recordings, dock_len, dock)
    }

    fn places(
        &self,
        prepared: &Prepared,
        inputs: &[Input<'_>],
        inbound: &Packing,
        outbound: &Packing,
    ) -> Result<Places> {
        let part = |docks: &[Dock], &(dock, offset): &(usize, usize), bytes| {
            docks[dock].memory().part(offset, bytes)
        };
        let mut from_host = inbound.places.iter();
        let inputs =
            inputs.iter().zip(&prepared.plan.inputs).map(|(input, port)| match input.tensor() {
                Some(tensor) => Ok(tensor.memory().clone()),
                None => part(
                    &self.inbound,
                    from_host.next().expect("a place for each array"),
                    port.bytes(),
                ),
            });
        let outputs = outbound.places[1..].iter().zip(&prepared.plan.outputs);
        let outputs = outputs.map(|(place, port)| part(&self.outbound, place, port.bytes()));
        Ok(Places {
            inputs: inputs.collect::<Result<_>>()?,
            outputs: outputs.collect::<Result<_>>()?,
            arenas: self.arenas.clone(),
            scratch: self.scratch.clone(),
            status: Some(part(&self.outbound, &outbound.places[0], STATUS_BYTES)?),
        })
    }
}

/// Makes each block at least as large as `sizes` says. Lists hold the blocks that they were
/// recorded for, so they go before a block is replaced.
fn grow<B>(
    blocks: &mut Vec<B>,
    sizes: &[usize],
    recordings: &mut Vec<Recording>,
    len: impl Fn(&B) -> usize,
    allocate: impl Fn(usize) -> Result<B>,
) -> Result<()> {
    for (index, &bytes) in sizes.iter().enumerate() {
        match blocks.get(index) {
            Some(block) if len(block) >= bytes => continue,
            Some(_) => {
                recordings.clear();
                blocks.remove(index);
            }
            None => {}
        }
        blocks.insert(index, allocate(bytes)?);
    }
    Ok(())
}

impl Recording {
    fn put_inputs(&self, docks: &[Dock], inputs: &[Input<'_>]) -> Result<()> {
        let arrays = inputs.iter().filter_map(|input| match input {
            Input::Array(array) => Some(array),
            _ => None,
        });
        arrays
            .zip(&self.inbound)
            .try_for_each(|(array, &(dock, offset))| docks[dock].write(offset, array.bytes()))
    }

    fn take_outputs(&self, docks: &[Dock], prepared: &Prepared) -> Result<Vec<Array>> {
        prepared.outcome(&docks[0].read(0, STATUS_BYTES)?)?;
        let outputs =
            prepared.plan.outputs.iter().zip(&self.outbound[1..]).map(|(port, &(dock, offset))| {
                Ok(Array::from_bytes(
                    port.dtype,
                    &port.shape,
                    docks[dock].read(offset, port.bytes())?,
                )?)
            });
        outputs.collect()
    }
}
