//! Runs plans on the host.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use zelith_cpu::{Array, HostBuffer, run_valid_call};
use zelith_error::lock;

use crate::error::{invalid, require};
use crate::{Buffer, Constant, ConstantId, Plan, Port, Result, Step};

/// The memory of one input.
#[derive(Debug)]
pub enum Binding<'a> {
    /// For an input that is only read.
    Shared(&'a [u8]),
    /// For an input that the plan [updates](Port::updated).
    Mutable(&'a mut [u8]),
}

/// Runs plans on every core of the host.
///
/// It keeps the weights that it had to convert, and its scratch memory, for later runs of any
/// plan. Several threads may run plans at once.
#[derive(Debug, Default)]
pub struct CpuExecutor {
    converted: Mutex<HashMap<ConstantId, Array>>,
    arenas: Mutex<Vec<HostBuffer>>,
}

impl CpuExecutor {
    /// An executor that holds nothing yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Runs `plan` on one array for each of its inputs, in order.
    ///
    /// Returns its outputs, followed by the new contents of the inputs that it updates.
    pub fn run(&self, plan: &Plan, inputs: &[Array]) -> Result<Vec<Array>> {
        check_count("input", &plan.inputs, inputs.len())?;
        plan.inputs.iter().zip(inputs).try_for_each(|(port, array)| port.check(array))?;
        let ports = || plan.outputs.iter().chain(plan.inputs.iter().filter(|port| port.updated));
        let buffers = ports().map(|port| Ok(HostBuffer::zeroed(port.bytes())?));
        let mut buffers = buffers.collect::<Result<Vec<_>>>()?;
        let mut writable = buffers.iter_mut().map(|buffer| &mut **buffer);
        let outputs = writable.by_ref().take(plan.outputs.len()).collect();
        let bindings = plan.inputs.iter().zip(inputs).map(|(port, array)| {
            match port.updated.then(|| writable.next()).flatten() {
                Some(copy) => {
                    copy.copy_from_slice(array.bytes());
                    Binding::Mutable(copy)
                }
                None => Binding::Shared(array.bytes()),
            }
        });
        self.run_in(plan, bindings.collect(), outputs)?;
        let results = ports().zip(buffers);
        results
            .map(|(port, buffer)| Ok(Array::from_bytes(port.dtype, &port.shape, buffer)?))
            .collect()
    }

    /// Runs `plan` in the caller's memory, and returns the time that each step took.
    pub fn run_in<'a>(
        &self,
        plan: &Plan,
        inputs: Vec<Binding<'a>>,
        outputs: Vec<&'a mut [u8]>,
    ) -> Result<Vec<Duration>> {
        check_count("input", &plan.inputs, inputs.len())?;
        check_count("output", &plan.outputs, outputs.len())?;
        let constants = plan
            .constants
            .iter()
            .map(|constant| self.load(constant))
            .collect::<Result<Vec<_>>>()?;
        let mut arenas = std::mem::take(&mut *lock(&self.arenas));
        arenas.resize_with(plan.arenas.len().max(arenas.len()), HostBuffer::default);
        for (arena, &bytes) in arenas.iter_mut().zip(&plan.arenas) {
            if arena.len() < bytes {
                *arena = HostBuffer::zeroed(bytes)?;
            }
        }
        let mut regions: Vec<Binding> = inputs;
        regions.extend(outputs.into_iter().map(Binding::Mutable));
        regions.extend(arenas.iter_mut().map(|arena| Binding::Mutable(arena)));
        regions.extend(constants.iter().map(|array| Binding::Shared(array.bytes())));
        let first_arena = plan.inputs.len() + plan.outputs.len();
        let mut memory = Memory {
            first_output: plan.inputs.len(),
            first_arena,
            first_constant: regions.len() - constants.len(),
            regions,
        };
        // Inside the pool, handing work to another thread is far cheaper than from outside it.
        let times = rayon::scope(|_| {
            let timed = |index| {
                let start = Instant::now();
                memory.run(plan, index).map(|()| start.elapsed())
            };
            (0..plan.steps.len()).map(timed).collect()
        });
        *lock(&self.arenas) = arenas;
        times
    }

    fn load(&self, constant: &Constant) -> Result<Array> {
        let known = constant.array().cloned();
        if let Some(array) = known.or_else(|| lock(&self.converted).get(&constant.id()).cloned()) {
            return Ok(array);
        }
        // Loading uses the thread pool, and so must not hold the lock.
        let array = constant.load()?;
        Ok(lock(&self.converted).entry(constant.id()).or_insert(array).clone())
    }
}

fn check_count(role: &str, ports: &[Port], given: usize) -> Result<()> {
    let names = || ports.iter().map(|port| &port.name).collect::<Vec<_>>();
    require!(ports.len() == given, "{given} {role}(s) were given for {:?}", names());
    Ok(())
}

/// All the memory of a run: inputs, outputs, arenas and constants, in that order.
struct Memory<'a> {
    regions: Vec<Binding<'a>>,
    first_output: usize,
    first_arena: usize,
    first_constant: usize,
}

impl Memory<'_> {
    /// A buffer's region, its first byte there, and its size unless it is the whole region.
    fn locate(&self, buffer: Buffer) -> (usize, usize, Option<usize>) {
        match buffer {
            Buffer::Input(index) => (index, 0, None),
            Buffer::Output(index) => (self.first_output + index, 0, None),
            Buffer::Constant(index) => (self.first_constant + index, 0, None),
            Buffer::Arena { arena, offset, bytes } => {
                (self.first_arena + arena, offset, Some(bytes))
            }
        }
    }

    fn run(&mut self, plan: &Plan, index: usize) -> Result<()> {
        let Step { name, call, inputs, outputs } = &plan.steps[index];
        // Buffers are equal or disjoint, so one sweep in address order can lend them all.
        let mut places: Vec<_> =
            inputs.iter().chain(outputs).map(|&buffer| (self.locate(buffer), buffer)).collect();
        places.sort_unstable_by_key(|&(place, _)| place);
        places.dedup();
        let mut reads: Vec<&[u8]> = vec![&[]; inputs.len()];
        let mut writes: Vec<&mut [u8]> = outputs.iter().map(|_| Default::default()).collect();
        let (mut regions, mut next_region) = (self.regions.iter_mut(), 0);
        let (mut rest, mut passed): (&mut [u8], usize) = (&mut [], 0);
        let misplaced = || invalid!("step '{name}' has no memory that it may use");
        for ((region, start, len), buffer) in places {
            let mut shared = None;
            if region >= next_region {
                match regions.nth(region - next_region).ok_or_else(misplaced)? {
                    Binding::Shared(bytes) => shared = Some(*bytes),
                    Binding::Mutable(bytes) => (rest, passed) = (bytes, 0),
                }
                next_region = region + 1;
            }
            let bytes = match shared {
                Some(_) if outputs.contains(&buffer) => return Err(misplaced()),
                Some(bytes) => bytes,
                None => {
                    let len = len.unwrap_or(rest.len());
                    start
                        .checked_sub(passed)
                        .and_then(|gap| rest.split_off_mut(..gap))
                        .ok_or_else(misplaced)?;
                    let bytes = rest.split_off_mut(..len).ok_or_else(misplaced)?;
                    passed = start + len;
                    if let Some(output) = outputs.iter().position(|&output| output == buffer) {
                        writes[output] = bytes;
                        continue;
                    }
                    bytes
                }
            };
            inputs
                .iter()
                .zip(&mut reads)
                .filter(|(input, _)| **input == buffer)
                .for_each(|(_, read)| *read = bytes);
        }
        run_valid_call(call, &reads, &mut writes).map_err(|error| match error {
            zelith_cpu::Error::IndexOutOfRange { index: stray, len } => {
                plan.describe_index_failure(index, Some((stray, len)))
            }
            error => error.into(),
        })
    }
}
