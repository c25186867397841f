//! Moves tensors, and parts of them, between devices.

use std::ops::Range;

use super::{Tensor, span};
use crate::{Device, Result};

impl Tensor {
    /// The same values on another device. Waits until they have left this one.
    ///
    /// Between two GPUs this is [`Stream::copy_across`](zelith_runtime::Stream::copy_across), so
    /// the host holds only a few chunks at a time.
    pub fn to_device(&self, device: &Device) -> Result<Self> {
        let _span = span("to_device", &[self]).entered();
        if self.device == *device {
            return Ok(Self { device: device.clone(), ..self.clone() });
        }
        if !(self.device.is_gpu() && device.is_gpu()) {
            return Self::from_array(device, &self.to_array()?);
        }
        let mut moved = Self::unwritten(device, self.dtype, &self.shape)?;
        moved.receive(0, self, 0..self.len())?;
        Ok(moved)
    }

    /// Copies a range of the flat elements of `source`, which has the same type and is on any
    /// device, to here from the element `start` on.
    pub(crate) fn receive(
        &mut self,
        start: usize,
        source: &Self,
        elements: Range<usize>,
    ) -> Result<()> {
        source.checks.wait()?;
        let size = self.dtype.size();
        let (offset, range) = (start * size, elements.start * size..elements.end * size);
        let place = offset..offset + range.len();
        let device = self.device.clone();
        let (to, from) = (self.make_writable()?, &*source.storage);
        match (device.stream(), source.device.stream()) {
            (Some(stream), Some(reader)) => {
                to.memory().copy_across(stream, offset, (reader, from.memory()), range)?;
            }
            (Some(stream), None) => to.memory().write_at(stream, offset, &from.host()[range])?,
            (None, Some(reader)) => {
                from.memory().read_at(reader, range.start, &mut to.host_mut()[place])?;
            }
            (None, None) => to.host_mut()[place].copy_from_slice(&from.host()[range]),
        }
        Ok(())
    }
}
