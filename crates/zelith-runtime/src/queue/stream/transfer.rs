//! Copies between the device and ordinary host memory.
//!
//! They go through pinned buffers, so the device never holds a pointer into a Rust slice, and
//! neither a timeout nor a panic can leave it writing into freed memory.

use std::{collections::VecDeque, io};

use bytemuck::Pod;
use zelith_error::lock;

use super::{Event, Stream};
use crate::{
    Buffer, BufferTable, Commands, DeviceBuffer, Error, HostBuffer, Result, error::require,
    kind::Kind,
};

const CHUNK_BYTES: usize = 4 << 20;
/// The most pinned memory that one stream's unfinished uploads hold.
const STAGING_BYTES: usize = 4 * CHUNK_BYTES;

/// A stream's unfinished uploads, and their sizes.
#[derive(Default)]
pub(super) struct Staging {
    uploads: VecDeque<(Event, usize)>,
    bytes: usize,
}

impl Stream {
    /// Queues a copy of `data` into `buffer`, which has the same length. `data` may be changed
    /// as soon as this returns.
    pub fn upload<T: Pod>(&self, buffer: &Buffer<T, impl Kind>, data: &[T]) -> Result<()> {
        let _span = tracing::trace_span!("upload", bytes = size_of_val(data)).entered();
        let (room, len) = (buffer.len(), data.len());
        require!(room == len, "cannot upload {len} elements into a buffer of {room}");
        let chunks = bytemuck::cast_slice::<T, u8>(data).chunks(CHUNK_BYTES);
        chunks_of(buffer).zip(chunks).try_for_each(|(to, from)| self.upload_chunk(&to?, from))
    }

    /// Allocates a device buffer, and queues a copy of `data` into it.
    pub fn to_device<T: Pod>(&self, data: &[T]) -> Result<DeviceBuffer<T>> {
        let buffer = self.alloc(data.len())?;
        self.upload(&buffer, data)?;
        Ok(buffer)
    }

    /// Uploads the addresses of `buffers`, for a kernel that works on a long list of tensors.
    pub fn table<'a, T: Pod>(
        &self,
        buffers: impl IntoIterator<Item = &'a DeviceBuffer<T>>,
    ) -> Result<BufferTable> {
        let mut regions: Vec<_> = buffers.into_iter().map(|buffer| buffer.region.clone()).collect();
        let addresses: Vec<_> =
            regions.iter().map(|region| region.address().addr() as u64).collect();
        regions.insert(0, self.to_device(&addresses)?.region);
        Ok(BufferTable { regions })
    }

    /// Copies `buffer` into `data`, which has the same length, and waits for it. After an error,
    /// `data` may have been partly written.
    pub fn download<T: Pod>(&self, data: &mut [T], buffer: &Buffer<T, impl Kind>) -> Result<()> {
        let (room, len) = (data.len(), buffer.len());
        require!(room == len, "cannot download {len} elements into a slice of {room}");
        let mut rest = bytemuck::cast_slice_mut::<T, u8>(data);
        self.download_chunks(buffer, |chunk| {
            let (front, back) = std::mem::take(&mut rest).split_at_mut(chunk.len());
            front.copy_from_slice(chunk);
            rest = back;
            Ok(())
        })
    }

    /// Copies `buffer` into a new vector, and waits for it.
    pub fn to_vec<T: Pod>(&self, buffer: &Buffer<T, impl Kind>) -> Result<Vec<T>> {
        let mut data = bytemuck::try_zeroed_vec(buffer.len()).map_err(|()| {
            Error::io("allocate a vector for the buffer", io::ErrorKind::OutOfMemory)
        })?;
        self.download(&mut data, buffer)?;
        Ok(data)
    }

    /// Copies between two contexts through pinned memory of each, with the host between the two.
    pub(super) fn copy_by_host(
        &self,
        to: &Buffer<u8, impl Kind>,
        source: &Stream,
        from: &Buffer<u8, impl Kind>,
    ) -> Result<()> {
        let mut parts = chunks_of(to);
        source.download_chunks(from, |chunk| {
            parts.next().map_or(Ok(()), |part| self.upload_chunk(&part?, chunk))
        })
    }

    fn upload_chunk(&self, to: &Buffer<u8, impl Kind>, from: &[u8]) -> Result<()> {
        self.limit_staging(STAGING_BYTES - from.len())?;
        let pinned = self.context().alloc_host(from.len())?;
        pinned.write()?.copy_from_slice(from);
        self.copy(to, &pinned)?;
        let upload = (self.event()?, from.len());
        let mut staging = lock(&self.staging);
        staging.uploads.push_back(upload);
        staging.bytes += from.len();
        Ok(())
    }

    /// Forgets finished uploads, and waits for more until at most `bytes` are in flight.
    fn limit_staging(&self, bytes: usize) -> Result<()> {
        loop {
            let mut staging = lock(&self.staging);
            let overfull = staging.bytes > bytes;
            let Some((event, size)) = staging.uploads.pop_front_if(|(event, _)| {
                overfull || event.point.timeline.has_finished(event.point.step)
            }) else {
                return Ok(());
            };
            staging.bytes -= size;
            drop(staging);
            event.wait()?;
        }
    }

    /// Gives `consume` each chunk in order, while the next one is being copied.
    fn download_chunks<T: Pod>(
        &self,
        buffer: &Buffer<T, impl Kind>,
        mut consume: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        let _span = tracing::trace_span!("download", bytes = buffer.region.bytes).entered();
        let mut previous: Option<HostBuffer<u8>> = None;
        for part in chunks_of(buffer) {
            let part = part?;
            let pinned = self.context().alloc_host(part.len())?;
            self.copy(&pinned, &part)?;
            self.event()?;
            if let Some(ready) = previous.replace(pinned) {
                consume(&ready.read()?)?;
            }
        }
        previous.map_or(Ok(()), |last| consume(&last.read()?))
    }
}

fn chunks_of<T: Pod, K: Kind>(
    buffer: &Buffer<T, K>,
) -> impl Iterator<Item = Result<Buffer<u8, K>>> {
    let bytes = buffer.region.bytes;
    let chunk =
        move |start: usize| buffer.cast::<u8>()?.slice(start..bytes.min(start + CHUNK_BYTES));
    (0..bytes).step_by(CHUNK_BYTES).map(chunk)
}
