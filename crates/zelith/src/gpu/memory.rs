//! Bytes that kernels work on: the device's own, or shared with the host where that costs nothing.

use std::ops::Range;

use zelith_cpu::HostBuffer;
use zelith_hardware::Design;
use zelith_runtime::{Arg, Commands, DeviceBuffer, HostBuffer as Pinned, SharedBuffer, Stream};

use super::Gpu;
use crate::Result;

/// Kernels count on every buffer starting at a multiple of this.
pub(crate) const ALIGNMENT: usize = zelith_graph::ARENA_ALIGNMENT;

/// A handle to some bytes: a whole number of words, since kernels may touch bytes by the word.
#[doc(hidden)]
#[derive(Clone)]
pub enum Memory {
    Device(DeviceBuffer<u8>),
    Shared(SharedBuffer<u8>),
}

macro_rules! either {
    ($memory:expr, $buffer:ident => $body:expr) => {
        match $memory {
            Memory::Device($buffer) => $body,
            Memory::Shared($buffer) => $body,
        }
    };
}

pub(super) fn in_words(bytes: usize) -> usize {
    bytes.checked_next_multiple_of(4).unwrap_or(bytes)
}

impl Gpu {
    /// Memory that kernels work on for long, such as weights and arenas.
    pub fn allocate(&self, bytes: usize) -> Result<Memory> {
        let design = self.info().ip_version.and_then(|version| Design::of(version.0));
        match design.is_some_and(|design| design.slow_shared_memory) {
            true => self.allocate_queued(bytes),
            false => self.allocate_exchanged(bytes),
        }
    }

    /// Memory that the host writes or reads in each run.
    pub fn allocate_exchanged(&self, bytes: usize) -> Result<Memory> {
        match self.target.integrated {
            true => Ok(Memory::Shared(self.context().alloc_shared(in_words(bytes))?)),
            false => self.allocate_queued(bytes),
        }
    }

    /// Memory for the stream's next commands, which may be what its last ones still use.
    pub fn allocate_queued(&self, bytes: usize) -> Result<Memory> {
        Ok(Memory::Device(self.stream.alloc(in_words(bytes))?))
    }

    pub fn allocate_all_queued(&self, sizes: &[usize]) -> Result<Vec<Memory>> {
        sizes.iter().map(|&bytes| self.allocate_queued(bytes)).collect()
    }

    /// New memory that holds `data`.
    pub fn upload(&self, data: &[u8]) -> Result<Memory> {
        let memory = self.allocate(data.len())?;
        memory.write(&self.stream, data)?;
        Ok(memory)
    }
}

#[expect(clippy::len_without_is_empty, reason = "only zelith's own crates see it")]
impl Memory {
    pub fn len(&self) -> usize {
        either!(self, buffer => buffer.len())
    }

    pub fn address(&self) -> usize {
        self.as_ptr().addr()
    }

    pub fn as_ptr(&self) -> *mut u8 {
        either!(self, buffer => buffer.as_ptr())
    }

    pub fn part(&self, offset: usize, bytes: usize) -> Result<Self> {
        let range = offset..offset + in_words(bytes);
        Ok(match self {
            Self::Device(buffer) => Self::Device(buffer.slice(range)?),
            Self::Shared(buffer) => Self::Shared(buffer.slice(range)?),
        })
    }

    pub fn to_read(&self) -> Arg<'_> {
        either!(self, buffer => Arg::read(buffer))
    }

    pub fn to_write(&self) -> Arg<'_> {
        either!(self, buffer => Arg::write(buffer))
    }

    pub fn fill(&self, commands: &impl Commands, byte: u8) -> Result<()> {
        Ok(either!(self, buffer => commands.fill(buffer, byte))?)
    }

    pub fn copy_from(&self, commands: &impl Commands, source: &Self) -> Result<()> {
        Ok(either!(self, to => either!(source, from => commands.copy(to, from)))?)
    }

    pub fn copy_from_pinned(&self, commands: &impl Commands, from: &Pinned<u8>) -> Result<()> {
        Ok(either!(self, to => commands.copy(to, from))?)
    }

    pub fn copy_to_pinned(&self, commands: &impl Commands, to: &Pinned<u8>) -> Result<()> {
        Ok(either!(self, from => commands.copy(to, from))?)
    }

    /// Copies a range of `source`, which `reader` reads on any GPU, to here from `offset` on.
    pub fn copy_across(
        &self,
        stream: &Stream,
        offset: usize,
        (reader, source): (&Stream, &Self),
        range: Range<usize>,
    ) -> Result<()> {
        let place = offset..offset + range.len();
        Ok(either!(self, to => either!(source, from => {
            stream.copy_across(&to.slice(place)?, reader, &from.slice(range)?)
        }))?)
    }

    /// Fills `data` with the bytes from `offset` on.
    pub fn read_at(&self, stream: &Stream, offset: usize, data: &mut [u8]) -> Result<()> {
        let range = offset..offset + data.len();
        Ok(either!(self, from => stream.download(data, &from.slice(range)?))?)
    }

    /// Puts `data` at the start, after the work that is queued on this memory.
    pub fn write(&self, stream: &Stream, data: &[u8]) -> Result<()> {
        self.write_at(stream, 0, data)
    }

    pub fn write_at(&self, stream: &Stream, offset: usize, data: &[u8]) -> Result<()> {
        let range = offset..offset + data.len();
        match self {
            Self::Device(buffer) => stream.upload(&buffer.slice(range)?, data)?,
            Self::Shared(buffer) => buffer.slice(range)?.write()?.copy_from_slice(data),
        }
        Ok(())
    }

    /// The first `bytes`, once the work that is queued on this memory is done.
    pub fn read(&self, stream: &Stream, bytes: usize) -> Result<HostBuffer> {
        let mut data = HostBuffer::zeroed(bytes)?;
        // A view of shared memory would keep other threads from queueing work that reads it.
        self.read_at(stream, 0, &mut data)?;
        Ok(data)
    }
}

#[cfg(test)]
mod tests {
    use zelith_rigs::Rig;

    use super::Memory;

    #[test]
    fn meteor_and_arrow_lake_share_only_what_the_host_touches_in_each_run() {
        for (target, shares_weights) in [("mtl-h", false), ("arl-h", false), ("lnl-m", true)] {
            Rig::simulated(target).run(|| {
                let device = crate::Device::gpu(0).unwrap();
                let is_shared = |memory| matches!(memory, Ok(Memory::Shared(_)));
                assert_eq!(is_shared(device.known_gpu().allocate(4096)), shares_weights);
                assert!(is_shared(device.known_gpu().allocate_exchanged(4096)));
            });
        }
    }
}
