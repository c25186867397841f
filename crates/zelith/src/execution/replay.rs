//! Records a plan's launches once, and replays them with one call to the driver.

use std::sync::{Arc, Weak};
use std::time::Duration;

use zelith_cpu::Array;
use zelith_runtime::{CommandList, Context, Event, Recorder, Stream};

use super::Input;
use super::staging::{StagingBuffer, copied};
use crate::gpu::{Gpu, Memory, Packing, Routine};
use crate::schedule::{Action, Places, Prepared, STATUS_BYTES};
use crate::stopwatch::{median, timed};
use crate::{Device, Result};

/// How many runs a profile takes the median of, after one to warm up.
const PROFILED_RUNS: usize = 3;

/// Measures one step, given its number, a stream, and a function that queues the step there.
pub(crate) type Meter<'a> =
    dyn FnMut(usize, &Stream, &mut dyn FnMut() -> Result<()>) -> Result<()> + 'a;

/// The memory of one run at a time, and the lists that were recorded for it.
///
/// All of an executable's plans share it, so it is as large as the largest needs. The status word
/// is zero between runs: a workspace whose run failed must be dropped.
#[derive(Default)]
pub(crate) struct Workspace {
    arenas: Vec<Memory>,
    scratch: Vec<Memory>,
    inbound: Vec<StagingBuffer>,
    outbound: Vec<StagingBuffer>,
    recordings: Vec<Recording>,
}

struct Recording {
    prepared: Weak<Prepared>,
    /// The address of each input that is on the device already.
    addresses: Vec<Option<usize>>,
    /// The staging buffer and the offset of each input that comes from the host.
    inbound: Vec<(usize, usize)>,
    /// The staging buffer and the offset of the status word, then of each output.
    outbound: Vec<(usize, usize)>,
    places: Places,
    /// One list, or more with the steps that no list can hold between them.
    segments: Vec<Segment>,
}

enum Segment {
    List(Box<CommandList>),
    Unlisted(usize),
}

/// The segments of a recording that is being made.
struct Segments<'a> {
    context: &'a Context,
    begin: fn(&Context) -> zelith_runtime::Result<Recorder>,
    done: Vec<Segment>,
    open: Option<Recorder>,
}

impl Segments<'_> {
    /// The open list. One is begun only when it is asked for.
    fn recorder(&mut self) -> Result<&Recorder> {
        let recorder = match self.open.take() {
            Some(recorder) => recorder,
            None => (self.begin)(self.context)?,
        };
        Ok(self.open.insert(recorder))
    }

    fn close_list(&mut self) -> Result<()> {
        if let Some(recorder) = self.open.take() {
            self.done.push(Segment::List(Box::new(recorder.finish()?)));
        }
        Ok(())
    }
}

/// How long a run took, from the first input to the last output.
pub(crate) struct Times {
    pub whole: Duration,
    /// How much of that each member of the device was waited for.
    pub busy: Vec<Duration>,
}

impl Times {
    pub fn of_one(whole: Duration) -> Self {
        Self { whole, busy: vec![whole] }
    }
}

/// One run of a recording.
pub(super) struct Replay<'a> {
    device: &'a Device,
    prepared: &'a Prepared,
    recording: &'a mut Recording,
    inbound: &'a [StagingBuffer],
    outbound: &'a [StagingBuffer],
    /// How many segments [`Replay::advance`] has started.
    started: usize,
}

fn address(input: &Input<'_>) -> Option<usize> {
    input.tensor().map(|tensor| tensor.memory().address())
}

fn run_unlisted(
    device: &Device,
    prepared: &Prepared,
    step: usize,
    places: &Places,
) -> Result<Vec<(usize, Duration)>> {
    prepared.run_unlisted_step(step, device.known_gpu(), device.team(), places, &[])
}

impl Workspace {
    pub fn run(
        &mut self,
        device: &Device,
        prepared: &Arc<Prepared>,
        inputs: &[Input<'_>],
    ) -> Result<(Vec<Array>, Times)> {
        let Replay { recording, inbound, outbound, .. } = self.replay(device, prepared, inputs)?;
        let (mut busy, mut in_split_steps) =
            (vec![Duration::ZERO; device.members().len()], Duration::ZERO);
        let (outputs, whole) = timed(|| {
            recording.put_inputs(inbound, inputs)?;
            for segment in &mut recording.segments {
                match segment {
                    Segment::List(list) => list.run()?,
                    Segment::Unlisted(step) => {
                        let run = || run_unlisted(device, prepared, *step, &recording.places);
                        let (slabs, time) = timed(run)?;
                        if !slabs.is_empty() {
                            in_split_steps += time;
                        }
                        for (member, time) in slabs {
                            busy[member] += time;
                        }
                    }
                }
            }
            recording.take_outputs(outbound, prepared)
        })?;
        busy[0] += whole.saturating_sub(in_split_steps);
        Ok((outputs, Times { whole, busy }))
    }

    /// Records the plan, unless that has been done for inputs in these places.
    pub(super) fn replay<'a>(
        &'a mut self,
        device: &'a Device,
        prepared: &'a Arc<Prepared>,
        inputs: &[Input<'_>],
    ) -> Result<Replay<'a>> {
        let gpu = device.known_gpu();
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
        let Self { recordings, inbound, outbound, .. } = self;
        let recording = &mut recordings[index];
        Ok(Replay { device, prepared, recording, inbound, outbound, started: 0 })
    }

    /// The median time of each step, by the device's clock for those that run on it.
    pub fn profile(
        &mut self,
        device: &Device,
        prepared: &Arc<Prepared>,
        inputs: &[Input<'_>],
    ) -> Result<Vec<Duration>> {
        let mut recording =
            self.record(device.known_gpu(), prepared, inputs, Context::record_timed)?;
        let actions = &prepared.on_gpu().actions;
        let mut samples = vec![Vec::new(); actions.len()];
        for _ in 0..=PROFILED_RUNS {
            recording.put_inputs(&self.inbound, inputs)?;
            // One for each launch, and one for each step outside the lists.
            let mut times = Vec::new();
            for segment in &mut recording.segments {
                match segment {
                    Segment::List(list) => {
                        list.run()?;
                        times.extend(list.kernel_times()?.iter().map(|time| time.duration));
                    }
                    Segment::Unlisted(step) => {
                        let run = || {
                            run_unlisted(device, prepared, *step, &recording.places)?;
                            device.synchronize()
                        };
                        times.push(timed(run)?.1);
                    }
                }
            }
            recording.take_outputs(&self.outbound, prepared)?;
            let mut times = times.into_iter();
            for (samples, action) in samples.iter_mut().zip(actions) {
                let count = action.recordable().map_or(1, Routine::launches);
                samples.push(times.by_ref().take(count).sum());
            }
        }
        Ok(samples.into_iter().map(|mut samples| median(samples.split_off(1))).collect())
    }

    /// Runs once on the device's stream, with each step that launches kernels inside `meter`.
    pub fn run_metered(
        &mut self,
        device: &Device,
        prepared: &Arc<Prepared>,
        inputs: &[Input<'_>],
        meter: &mut Meter<'_>,
    ) -> Result<()> {
        let Replay { recording, inbound, outbound, .. } = self.replay(device, prepared, inputs)?;
        let (stream, places) = (&*device.known_gpu().stream, &recording.places);
        recording.put_inputs(inbound, inputs)?;
        inbound.iter().try_for_each(|buffer| buffer.send(stream, buffer.memory().len()))?;
        for (step, action) in prepared.on_gpu().actions.iter().enumerate() {
            let Action::Launch(routine) = action else {
                run_unlisted(device, prepared, step, places)?;
                continue;
            };
            stream.synchronize()?;
            meter(step, stream, &mut || prepared.queue_step(step, routine, places, stream))?;
        }
        outbound[0].fetch(stream, STATUS_BYTES)?;
        outbound[0].read(0, STATUS_BYTES, |status| prepared.outcome(status))?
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

        let mut segments = Segments { context: gpu.context(), begin, done: Vec::new(), open: None };
        for (buffer, &bytes) in self.inbound.iter().zip(&inbound.blocks) {
            buffer.send(segments.recorder()?, bytes)?;
        }
        for (index, action) in prepared.on_gpu().actions.iter().enumerate() {
            if let Some(routine) = action.recordable() {
                prepared.queue_step(index, routine, &places, segments.recorder()?)?;
            } else {
                segments.close_list()?;
                segments.done.push(Segment::Unlisted(index));
            }
        }
        for (buffer, &bytes) in self.outbound.iter().zip(&outbound.blocks) {
            buffer.fetch(segments.recorder()?, bytes)?;
        }
        segments.close_list()?;
        Ok(Recording {
            prepared: Arc::downgrade(prepared),
            addresses: inputs.iter().map(address).collect(),
            inbound: inbound.places,
            outbound: outbound.places,
            places,
            segments: segments.done,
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
        let (memory, buffer) =
            (|bytes| gpu.allocate(bytes), |bytes| StagingBuffer::new(gpu, bytes));
        let staging_len = |buffer: &StagingBuffer| buffer.memory().len();
        grow(arenas, &prepared.plan.arenas, recordings, Memory::len, memory)?;
        grow(scratch, &prepared.on_gpu().scratch, recordings, Memory::len, memory)?;
        grow(&mut self.inbound, &inbound.blocks, recordings, staging_len, buffer)?;
        grow(&mut self.outbound, &outbound.blocks, recordings, staging_len, buffer)
    }

    fn places(
        &self,
        prepared: &Prepared,
        inputs: &[Input<'_>],
        inbound: &Packing,
        outbound: &Packing,
    ) -> Result<Places> {
        let part = |buffers: &[StagingBuffer], &(buffer, offset): &(usize, usize), bytes| {
            buffers[buffer].memory().part(offset, bytes)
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

impl Replay<'_> {
    /// Goes as far as starting the next list, and returns its end. `None` once the run is over.
    pub fn advance(&mut self, inputs: &[Input<'_>]) -> Result<Option<Event>> {
        if self.started == 0 {
            self.recording.put_inputs(self.inbound, inputs)?;
        }
        let Recording { segments, places, .. } = &mut *self.recording;
        for segment in &mut segments[self.started..] {
            self.started += 1;
            match segment {
                Segment::List(list) => return Ok(Some(list.submit()?)),
                Segment::Unlisted(step) => {
                    run_unlisted(self.device, self.prepared, *step, places)?;
                    // The next list would wait for a library here, and hold up the other GPUs.
                    if let Action::Launch(_) = self.prepared.on_gpu().actions[*step] {
                        return Ok(Some(self.device.known_gpu().stream.event()?));
                    }
                }
            }
        }
        Ok(None)
    }

    /// Shows `take` each output of a run that is over, with its place.
    pub fn read_outputs(&self, take: impl FnMut(usize, &[u8])) -> Result<()> {
        self.recording.read_outputs(self.outbound, self.prepared, take).map(drop)
    }
}

impl Recording {
    fn put_inputs(&self, buffers: &[StagingBuffer], inputs: &[Input<'_>]) -> Result<()> {
        let arrays = inputs.iter().filter_map(|input| match input {
            Input::Array(array) => Some(array),
            _ => None,
        });
        arrays
            .zip(&self.inbound)
            .try_for_each(|(array, &(buffer, offset))| buffers[buffer].write(offset, array.bytes()))
    }

    fn read_outputs<T>(
        &self,
        buffers: &[StagingBuffer],
        prepared: &Prepared,
        mut take: impl FnMut(usize, &[u8]) -> T,
    ) -> Result<Vec<T>> {
        buffers[0].read(0, STATUS_BYTES, |status| prepared.outcome(status))??;
        let read = |(index, &(buffer, offset)): (usize, &(usize, usize))| {
            buffers[buffer].read(offset, prepared.plan.outputs[index].bytes(), |it| take(index, it))
        };
        self.outbound[1..].iter().enumerate().map(read).collect()
    }

    fn take_outputs(&self, buffers: &[StagingBuffer], prepared: &Prepared) -> Result<Vec<Array>> {
        self.read_outputs(buffers, prepared, |index, bytes| {
            let port = &prepared.plan.outputs[index];
            Ok(Array::from_bytes(port.dtype, &port.shape, copied(bytes))?)
        })?
        .into_iter()
        .collect()
    }
}
