//! Tensors to and from the runtime's buffers, through which other libraries and processes reach them.

use bytemuck::Pod;
use zelith_cpu::Element;
use zelith_runtime::DeviceBuffer;

use super::{Storage, Tensor, byte_size};
use crate::error::{invalid, require};
use crate::gpu::{ALIGNMENT, Memory};
use crate::{Device, Error, Result};

impl Tensor {
    /// The tensor's own memory, as a buffer: what is written to one is then read from the other.
    ///
    /// If clones share the data, or it is in an integrated GPU's shared memory, the tensor first
    /// moves to device memory of its own. So earlier clones keep their values. A later clone sees
    /// writes to the buffer too, and changing the tensor while there is one moves it again, away
    /// from the buffer.
    ///
    /// The buffer keeps the memory alive, and work that is queued on it is ordered with the
    /// tensor's operations. This waits and fails as [`as_arg`](Self::as_arg) does.
    ///
    /// Tensors of `bool`, and those on the CPU, have no buffer. Of several GPUs, the others keep no
    /// copy of a lent tensor between operations, since it may change at any time.
    ///
    /// ```no_run
    /// use zelith::runtime::Commands;
    /// use zelith::{Device, Tensor};
    ///
    /// let device = Device::gpu(0)?;
    /// let mut x = Tensor::from_slice(&device, &[4], &[1.0f32, 2.0, 3.0, 4.0])?;
    /// let buffer = x.lend_buffer::<f32>()?;
    /// device.stream().expect("it is a GPU").fill(&buffer.slice(2..)?, 0.0)?;
    /// assert_eq!(x.to_vec::<f32>()?, [1.0, 2.0, 0.0, 0.0]);
    /// # Ok::<(), zelith::Error>(())
    /// ```
    pub fn lend_buffer<T: Element + Pod>(&mut self) -> Result<DeviceBuffer<T>> {
        if !self.device.is_gpu() {
            return Err(no_buffers_on_the_cpu());
        }
        require!(T::DTYPE == self.dtype, "{self:?} has no buffer of {}", T::DTYPE);
        self.checks.wait()?;
        if !self.is_writable() || matches!(self.memory(), Memory::Shared(_)) {
            self.storage = self.storage.duplicate(&self.device)?.into();
        }
        let Memory::Device(bytes) = self.memory().clone() else {
            unreachable!("a duplicate is in device memory")
        };
        let buffer = bytes.slice(..self.bytes())?.cast()?;
        self.storage = Storage::Lent(Memory::Device(bytes)).into();
        Ok(buffer)
    }

    /// A row-major tensor in a buffer's memory. Nothing is copied, and the two go on sharing it as
    /// after [`lend_buffer`](Self::lend_buffer).
    ///
    /// The buffer must be of the context of [`Device::stream`], and start at a multiple of 256
    /// bytes. Kernels write whole words, so its length is that of the tensor, rounded up to a
    /// multiple of 4 bytes.
    pub fn from_buffer<T: Element + Pod>(
        device: &Device,
        shape: &[usize],
        buffer: &DeviceBuffer<T>,
    ) -> Result<Self> {
        let stream = device.stream().ok_or_else(no_buffers_on_the_cpu)?;
        require!(
            buffer.context() == stream.context(),
            "the buffer is of another context than {}: open its own with `Device::from_context`",
            device.name()
        );
        let (dtype, given) = (T::DTYPE, buffer.len());
        let needed = byte_size(dtype, shape)?.next_multiple_of(4) / dtype.size();
        require!(
            given == needed,
            "{dtype}{shape:?} needs a buffer of {needed} elements (whole 4-byte words), not {given}"
        );
        require!(
            buffer.as_ptr().addr().is_multiple_of(ALIGNMENT),
            "a tensor's buffer must start at a multiple of {ALIGNMENT} bytes: copy {buffer:?} to a new one"
        );
        Ok(Self::around(device, dtype, shape, Storage::Lent(Memory::Device(buffer.cast()?))))
    }

    pub(crate) fn is_lent(&self) -> bool {
        matches!(*self.storage, Storage::Lent(_))
    }

    /// Makes a `change` that may leave the result in new memory. If only a buffer shared the old
    /// memory, the result is copied back, so that the two stay one.
    pub(crate) fn change_within_buffer(
        &mut self,
        change: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        let lent = (self.is_lent() && self.is_writable()).then(|| self.memory().clone());
        change(self)?;
        if let (Some(lent), Some(stream)) = (lent, self.device.stream())
            && lent.address() != self.memory().address()
        {
            let bytes = self.bytes();
            lent.part(0, bytes)?.copy_from(stream, &self.memory().part(0, bytes)?)?;
            self.storage = Storage::Lent(lent).into();
        }
        Ok(())
    }
}

fn no_buffers_on_the_cpu() -> Error {
    invalid!("a tensor on the CPU has no device buffer: use an `Array`")
}
