//! Runs a call on made-up data, to compare with the CPU or to time.

use std::time::Duration;

use zelith_cpu::{Array, HostBuffer, run_call};
use zelith_ops::Call;
use zelith_runtime::Commands;

use super::{Gpu, Memory, Operands, Routine};
use crate::Result;
use crate::sample;
use crate::stopwatch::time_per_repeat;
use crate::verdict::{Verdict, compare, exact};

/// Outputs start as this, which is NaN in every float type, so that a missed element shows.
const UNWRITTEN: u8 = 0xff;
/// How far past an output a stray write is looked for.
const GUARD_BYTES: usize = 256;

pub(crate) struct Harness<'a> {
    gpu: &'a Gpu,
    call: &'a Call,
    arrays: Vec<Array>,
    inputs: Vec<Memory>,
    outputs: Vec<Memory>,
    status: Memory,
}

impl<'a> Harness<'a> {
    pub fn new(gpu: &'a Gpu, call: &'a Call) -> Result<Self> {
        Self::with_inputs(gpu, call, sample::inputs(call)?)
    }

    pub fn with_inputs(gpu: &'a Gpu, call: &'a Call, arrays: Vec<Array>) -> Result<Self> {
        let inputs = arrays.iter().map(|array| gpu.upload(array.bytes()));
        let sizes = call.outputs.iter().map(|layout| layout.required_bytes().unwrap_or(0));
        let outputs = sizes.map(|bytes| gpu.allocate(bytes + GUARD_BYTES));
        let (inputs, outputs) = (inputs.collect::<Result<_>>()?, outputs.collect::<Result<_>>()?);
        Ok(Self { gpu, call, arrays, inputs, outputs, status: gpu.upload(&[0; 4])? })
    }

    /// Whether `routine` gives what the CPU gives, and writes nothing else.
    pub fn check(&self, routine: &Routine) -> Result<Verdict> {
        Ok(compare(self.call, &self.run(routine)?, &self.expected()?))
    }

    /// The whole of each output buffer, after one run.
    pub fn run(&self, routine: &Routine) -> Result<Vec<Array>> {
        let stream = &*self.gpu.stream;
        for output in &self.outputs {
            output.fill(stream, UNWRITTEN)?;
        }
        self.queue(routine, stream, 1)?;
        self.as_arrays(self.outputs.iter().map(|output| output.read(stream, output.len())))
    }

    /// What [`Harness::run`] should give.
    pub fn expected(&self) -> Result<Vec<Array>> {
        let buffers = self.outputs.iter().map(|output| HostBuffer::zeroed(output.len()));
        let mut buffers = buffers.collect::<std::result::Result<Vec<_>, _>>()?;
        let mut outputs: Vec<&mut [u8]> = buffers.iter_mut().map(|buffer| &mut **buffer).collect();
        outputs.iter_mut().for_each(|output| output.fill(UNWRITTEN));
        let inputs: Vec<&[u8]> = self.arrays.iter().map(Array::bytes).collect();
        run_call(&exact(self.call), &inputs, &mut outputs)?;
        self.as_arrays(buffers.into_iter().map(Ok))
    }

    /// The median time of one run, among several in a row.
    ///
    /// A routine that no list can hold is waited for each time, as it would be between two lists.
    pub fn time(&self, routine: &Routine) -> Result<Duration> {
        if !routine.is_recordable() {
            let stream = &*self.gpu.stream;
            let run = |_| {
                self.queue(routine, stream, 1)?;
                Ok(stream.event()?.wait()?)
            };
            return time_per_repeat(|repeats| Ok(move || (0..repeats).try_for_each(run)));
        }
        time_per_repeat(|repeats| {
            let recorder = self.gpu.context().record()?;
            self.queue(routine, &recorder, repeats)?;
            let mut list = recorder.finish()?;
            Ok(move || Ok(list.run()?))
        })
    }

    fn queue(&self, routine: &Routine, commands: &impl Commands, repeats: u32) -> Result<()> {
        let operands = Operands {
            inputs: &self.inputs,
            outputs: &self.outputs,
            scratch: &self.gpu.allocate_all_queued(routine.scratch())?,
            status: Some((&self.status, 1)),
        };
        (0..repeats).try_for_each(|_| routine.queue(commands, operands))
    }

    fn as_arrays(&self, buffers: impl Iterator<Item = Result<HostBuffer>>) -> Result<Vec<Array>> {
        let arrays = buffers.zip(&self.call.outputs).map(|(buffer, layout)| {
            let buffer = buffer?;
            Ok(Array::from_bytes(layout.dtype, &[buffer.len() / layout.dtype.size()], buffer)?)
        });
        arrays.collect()
    }
}
