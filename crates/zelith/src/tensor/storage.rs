//! The bytes behind a tensor.

use std::sync::Arc;

use zelith_cpu::{Array, Bytes, HostBuffer};

use crate::gpu::Memory;
use crate::team::{Operand, Replicas};
use crate::{Device, Result};

pub(crate) enum Storage {
    /// On the CPU, shared with the array that it came from.
    Array(Array),
    Host(HostBuffer),
    Gpu(Memory, Replicas),
    /// On a GPU, where others may write to it at any time. So no other GPU may keep a copy.
    Lent(Memory),
}

impl Storage {
    pub fn new(device: &Device, bytes: usize) -> Result<Self> {
        Ok(match device.as_gpu() {
            Some(gpu) => Self::on_gpu(gpu.allocate_queued(bytes)?),
            None => Self::Host(HostBuffer::zeroed(bytes)?),
        })
    }

    pub fn on_gpu(memory: Memory) -> Self {
        Self::Gpu(memory, Replicas::default())
    }

    pub fn duplicate(&self, device: &Device) -> Result<Self> {
        let Some(gpu) = device.as_gpu() else {
            let mut copy = HostBuffer::zeroed(self.host().len())?;
            copy.copy_from_slice(self.host());
            return Ok(Self::Host(copy));
        };
        let copy = gpu.allocate_queued(self.memory().len())?;
        copy.copy_from(&*gpu.stream, self.memory())?;
        Ok(Self::on_gpu(copy))
    }

    /// The first `len` bytes. On the CPU they are shared, which makes the next write copy them.
    pub fn to_host(self: &Arc<Self>, device: &Device, len: usize) -> Result<Bytes> {
        struct Shared(Arc<Storage>);
        impl AsRef<[u8]> for Shared {
            fn as_ref(&self) -> &[u8] {
                self.0.host()
            }
        }
        Ok(match device.stream() {
            Some(stream) => self.memory().read(stream, len)?.into(),
            None => Bytes::from_owner(Shared(Arc::clone(self))),
        })
    }

    pub fn memory(&self) -> &Memory {
        self.operand().memory
    }

    pub fn operand(&self) -> Operand<'_> {
        match self {
            Self::Gpu(memory, replicas) => Operand { memory, replicas: Some(replicas) },
            Self::Lent(memory) => Operand { memory, replicas: None },
            _ => unreachable!("the tensor was checked to be on a GPU"),
        }
    }

    /// Drops the copies on other GPUs, which a write would leave stale.
    pub fn forget_replicas(&mut self) {
        if let Self::Gpu(_, replicas) = self {
            *replicas = Replicas::default();
        }
    }

    pub fn host(&self) -> &[u8] {
        match self {
            Self::Array(array) => array.bytes(),
            Self::Host(buffer) => buffer,
            Self::Gpu(..) | Self::Lent(_) => {
                unreachable!("the tensor was checked to be on the CPU")
            }
        }
    }

    pub fn host_mut(&mut self) -> &mut [u8] {
        match self {
            Self::Host(buffer) => buffer,
            _ => unreachable!("the tensor was checked to be on the CPU, and made writable"),
        }
    }
}
