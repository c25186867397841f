//! Memory through which a recorded list takes inputs from the host, or gives it outputs.

use rayon::prelude::*;
use zelith_runtime::{Commands, HostBuffer};

use crate::Result;
use crate::gpu::{Gpu, Memory};
use crate::schedule::STATUS_BYTES;

/// On a discrete GPU, device memory and a pinned copy of it. On an integrated one, shared memory.
#[derive(Clone)]
pub(super) enum StagingBuffer {
    Pinned(Memory, HostBuffer<u8>),
    Shared(zelith_runtime::SharedBuffer<u8>),
}

impl StagingBuffer {
    /// Its first word starts as zero, so that it can be the status.
    pub fn new(gpu: &Gpu, bytes: usize) -> Result<Self> {
        let buffer = match gpu.allocate_exchanged(bytes.max(STATUS_BYTES))? {
            Memory::Shared(buffer) => Self::Shared(buffer),
            memory => {
                memory.part(0, STATUS_BYTES)?.fill(&*gpu.stream, 0)?;
                let pinned = gpu.context().alloc_host(memory.len())?;
                Self::Pinned(memory, pinned)
            }
        };
        buffer.write(0, &[0; STATUS_BYTES])?;
        Ok(buffer)
    }

    /// What kernels see.
    pub fn memory(&self) -> Memory {
        match self {
            Self::Pinned(memory, _) => memory.clone(),
            Self::Shared(buffer) => Memory::Shared(buffer.clone()),
        }
    }

    pub fn write(&self, offset: usize, data: &[u8]) -> Result<()> {
        let mut view = match self {
            Self::Pinned(_, pinned) => pinned.write()?,
            Self::Shared(buffer) => buffer.write()?,
        };
        view[offset..][..data.len()].copy_from_slice(data);
        Ok(())
    }

    pub fn read<T>(&self, offset: usize, bytes: usize, take: impl FnOnce(&[u8]) -> T) -> Result<T> {
        let view = match self {
            Self::Pinned(_, pinned) => pinned.read()?,
            Self::Shared(buffer) => buffer.read()?,
        };
        Ok(take(&view[offset..][..bytes]))
    }

    /// Brings the first `bytes` that the host wrote to where kernels see them.
    pub fn send(&self, commands: &impl Commands, bytes: usize) -> Result<()> {
        let Self::Pinned(memory, pinned) = self else { return Ok(()) };
        memory.part(0, bytes)?.copy_from_pinned(commands, &pinned.slice(..bytes)?)
    }

    /// Brings the first `bytes` that kernels wrote to where the host sees them.
    pub fn fetch(&self, commands: &impl Commands, bytes: usize) -> Result<()> {
        let Self::Pinned(memory, pinned) = self else { return Ok(()) };
        memory.part(0, bytes)?.copy_to_pinned(commands, &pinned.slice(..bytes)?)
    }
}

/// What a GPU has just written is in no cache, and one core fetches it slowly. So several share
/// a large copy.
pub(super) fn copied(bytes: &[u8]) -> Vec<u8> {
    const PAGE: usize = 4096;
    const PAGES_PER_CORE: usize = 128;
    let (pages, rest) = bytes.as_chunks::<PAGE>();
    if pages.len() < 2 * PAGES_PER_CORE {
        return bytes.to_vec();
    }
    let mut copy = Vec::with_capacity(pages.len() + 1);
    copy.par_extend(pages.par_iter().copied().with_min_len(PAGES_PER_CORE));
    let mut copy = copy.into_flattened();
    copy.extend_from_slice(rest);
    copy
}

#[test]
fn a_copy_of_any_length_is_whole() {
    let bytes: Vec<u8> = (0..3_000_001u32).map(|i| (i % 251) as u8).collect();
    for len in [0, 5, 1 << 20, bytes.len()] {
        assert!(copied(&bytes[..len]) == bytes[..len], "{len}");
    }
}
