//! Commands on a CUDA stream, and closed lists as CUDA graphs.

use super::api::{Copy2d, Handle, Rows};
use super::marker::{self, Clock, CudaMarker};
use super::program::CudaKernel;
use super::{Card, Owned};
use crate::engine::{Argument, Batch, Command, Launch, Marker, Result, Stream, Transfer, downcast};
use crate::ptx::LOCAL_ALIGNMENT;
use crate::spirv::placement::reserve;
use std::ffi::{c_int, c_void};
use std::ptr;
use std::sync::{Arc, Mutex};

const NON_BLOCKING: u32 = 1;
/// Other threads may allocate and free while this one captures.
const CAPTURE_RELAXED: c_int = 2;
const POINTER_MEMORY_TYPE: c_int = 2;
/// The most work-groups in y or z of one CUDA launch.
const MAX_GRID_SIDE: u32 = 65_535;

pub struct CudaStream {
    stream: Owned,
    clock: Arc<Mutex<Clock>>,
}

struct Graph {
    executable: Owned,
    /// Keeps the kernels' modules loaded.
    _commands: Vec<Command>,
}

impl Batch for Graph {}

impl CudaStream {
    pub fn new(card: &Arc<Card>, clock: Arc<Mutex<Clock>>) -> Result<Self> {
        // SAFETY: the stream is paired with its destructor.
        let stream = unsafe {
            Owned::new(card, card.api.cuStreamDestroy_v2, |raw| {
                cuda!(card, cuStreamCreate(raw, NON_BLOCKING))
            })?
        };
        Ok(Self { stream, clock })
    }

    fn launch(&self, launch: &Launch) -> Result<()> {
        let kernel: &CudaKernel = launch.kernel_as()?;
        let mut local_bytes = kernel.local_bytes;
        let place = |argument: &Argument| {
            let Argument::Local(size) = argument else { return 0 };
            reserve(&mut local_bytes, *size, LOCAL_ALIGNMENT) as u32
        };
        let local_offsets: Vec<u32> = launch.arguments.iter().map(place).collect();
        let address = |(argument, offset): (&Argument, &u32)| match argument {
            Argument::Pointer(address) => ptr::from_ref(address).cast::<c_void>(),
            Argument::Value(bytes) => bytes.as_ptr().cast(),
            Argument::Local(_) => ptr::from_ref(offset).cast(),
        };
        let mut parameters: Vec<_> =
            launch.arguments.iter().zip(&local_offsets).map(address).collect();

        let ([count_x, count_y, count_z], [x, y, z]) = (launch.group_count, launch.group_size);
        let parts = |count: u32| {
            (0..count)
                .step_by(MAX_GRID_SIDE as usize)
                .map(move |first| (first, MAX_GRID_SIDE.min(count - first)))
        };
        let (function, stream, local) = (kernel.function, self.stream.raw, local_bytes as u32);
        for (first_z, depth) in parts(count_z) {
            for (first_y, height) in parts(count_y) {
                let grid_part = [first_y, first_z, count_y, count_z];
                parameters.push(grid_part.as_ptr().cast());
                let (values, extra) = (parameters.as_ptr(), ptr::null());
                // SAFETY: the driver checked each argument against its parameter, and CUDA copies them at once.
                unsafe {
                    cuda!(
                        self.stream.card,
                        cuLaunchKernel(
                            function, count_x, height, depth, x, y, z, local, stream, values, extra
                        )
                    )?
                };
                parameters.pop();
            }
        }
        Ok(())
    }

    fn copy(&self, transfer: &Transfer) -> Result<()> {
        let (card, stream) = (&self.stream.card, self.stream.raw);
        let &Transfer { destination, destination_pitch, source, source_pitch, width, rows } =
            transfer;
        let (from, to) = (Rows::at(source, source_pitch), Rows::at(destination, destination_pitch));
        // SAFETY: the client promised that both ranges stay valid until the copy is done.
        unsafe {
            match rows {
                1 => cuda!(card, cuMemcpyAsync(destination, source, width, stream)),
                _ => cuda!(
                    card,
                    cuMemcpy2DAsync_v2(
                        &Copy2d { source: from, destination: to, width, height: rows },
                        stream
                    )
                ),
            }
        }
    }

    fn fill(&self, start: usize, mut pattern: &[u8], size: usize) -> Result<()> {
        let (card, stream) = (&self.stream.card, self.stream.raw);
        while let (first, second) = pattern.split_at(pattern.len() / 2)
            && first == second
        {
            pattern = first;
        }
        let (aligned, count) = (start.is_multiple_of(pattern.len()), size / pattern.len());
        // SAFETY: the driver checked that the range lies in one allocation, and no write goes past `size`.
        unsafe {
            match *pattern {
                [byte] => cuda!(card, cuMemsetD8Async(start, byte, size, stream)),
                [a, b] if aligned => {
                    cuda!(card, cuMemsetD16Async(start, u16::from_le_bytes([a, b]), count, stream))
                }
                [a, b, c, d] if aligned => cuda!(
                    card,
                    cuMemsetD32Async(start, u32::from_le_bytes([a, b, c, d]), count, stream)
                ),
                _ => {
                    // CUDA has no fill for this, so write the pattern once and keep doubling it.
                    for (offset, &byte) in pattern.iter().enumerate() {
                        cuda!(card, cuMemsetD8Async(start + offset, byte, 1, stream))?;
                    }
                    let mut filled =
                        std::iter::successors(Some(pattern.len()), |filled| Some(filled * 2))
                            .take_while(|&filled| filled < size);
                    filled.try_for_each(|filled| {
                        cuda!(
                            card,
                            cuMemcpyAsync(start + filled, start, filled.min(size - filled), stream)
                        )
                    })
                }
            }
        }
    }

    /// A graph cannot copy from or to pageable memory.
    fn fits_in_graph(&self, command: &Command) -> bool {
        // SAFETY: the call only looks the address up, and writes one integer.
        let is_cudas = |address| unsafe {
            cuda!(self.stream.card, cuPointerGetAttribute(&mut 0, POINTER_MEMORY_TYPE, address))
                .is_ok()
        };
        !matches!(command, Command::Copy(transfer) if !is_cudas(transfer.source) || !is_cudas(transfer.destination))
    }

    fn capture(&mut self, commands: &[Command]) -> Result<Owned> {
        let (card, stream) = (&self.stream.card.clone(), self.stream.raw);
        // SAFETY: the capture is always ended, and each handle is paired with its destructor.
        unsafe {
            cuda!(card, cuStreamBeginCapture_v2(stream, CAPTURE_RELAXED))?;
            let recorded = commands.iter().try_for_each(|command| self.enqueue(command));
            let graph = Owned::<Handle>::new(card, card.api.cuGraphDestroy, |raw| {
                cuda!(card, cuStreamEndCapture(stream, raw))
            })?;
            recorded?;
            Owned::new(card, card.api.cuGraphExecDestroy, |raw| {
                cuda!(card, cuGraphInstantiateWithFlags(raw, graph.raw, 0))
            })
        }
    }
}

impl Stream for CudaStream {
    fn enqueue(&mut self, command: &Command) -> Result<()> {
        match command {
            Command::Launch(launch) => self.launch(launch),
            Command::Copy(transfer) => self.copy(transfer),
            Command::Fill { destination, pattern, size } => self.fill(*destination, pattern, *size),
        }
    }

    fn prepare(&mut self, commands: &[Command]) -> Result<Option<Box<dyn Batch>>> {
        if commands.len() < 2 || !commands.iter().all(|command| self.fits_in_graph(command)) {
            return Ok(None);
        }
        // A stream of its own, so that work and markers in flight on this one stay out of the capture.
        let captured = Self::new(&self.stream.card, self.clock.clone())?.capture(commands);
        // Another thread's device-wide wait spoils a capture. A real fault shows again when the commands run singly.
        Ok(captured.ok().map(|executable| {
            Box::new(Graph { executable, _commands: commands.to_vec() }) as Box<dyn Batch>
        }))
    }

    fn replay(&mut self, batch: &dyn Batch) -> Result<()> {
        let graph: &Graph = downcast(batch, "batch")?;
        // SAFETY: both handles are alive.
        unsafe { cuda!(self.stream.card, cuGraphLaunch(graph.executable.raw, self.stream.raw)) }
    }

    fn mark(&mut self, timed: bool) -> Result<Box<dyn Marker>> {
        Ok(Box::new(CudaMarker {
            event: marker::record(&self.stream.card, self.stream.raw, timed)?,
            clock: self.clock.clone(),
        }))
    }
}
