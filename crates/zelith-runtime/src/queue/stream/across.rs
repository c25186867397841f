//! Copies from one context to another, by the fastest way that can be trusted.

use std::sync::atomic::Ordering;

use bytemuck::Pod;
use zelith_error::lock;

use super::Stream;
use crate::{
    Arg, Buffer, Commands, Context, DeviceBuffer, Error, Result,
    error::require,
    handles::Ownership,
    kind::{Kind, Place},
    memory::MappedPages,
};

/// The way that [`Stream::copy_across`] takes from one context to another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Route {
    /// The receiving device reads the other's memory. Between two contexts this needs
    /// [`Context::peers`], and only device buffers go this way.
    Direct,
    /// Through host memory that is mapped into both contexts.
    ///
    /// This needs Linux, and `ZE_extension_external_memmap_sysmem` in both drivers.
    Mapped,
    /// Through pinned memory of each context, with a copy by the host between the two.
    ///
    /// This is much slower. It serves where mapping is not offered or has failed, and in a context
    /// of several devices or of another library.
    Pinned,
}

impl Context {
    /// How [`Stream::copy_across`] brings data from `source` to this context.
    pub fn route_from(&self, source: &Self) -> Route {
        let (own, other) = (&self.0.raw, &source.0.raw);
        match (&own.ownership, &other.ownership) {
            _ if self == source => Route::Direct,
            (Ownership::Shared(peers), Ownership::Shared(_))
                if own.handle == other.handle && peers.trusts(&own.device, &other.device) =>
            {
                Route::Direct
            }
            _ if MappedPages::suit(own) && MappedPages::suit(other) => Route::Mapped,
            _ => Route::Pinned,
        }
    }
}

impl Stream {
    /// Copies from a buffer of another context or device, which `source` reads, into one of this
    /// stream's context. It works between any two drivers.
    ///
    /// The copy follows the work that is queued on both buffers. This blocks until `from` has been
    /// read, and the last of it is queued here. After an error, `to` may have been partly written.
    ///
    /// Unless the contexts are [peers](Context::peers), the data passes through the host in chunks,
    /// with both devices at work at once. A stream keeps at most 64 MiB of host memory for that,
    /// however many sources it has.
    ///
    /// ```no_run
    /// use zelith_runtime::{Context, devices};
    ///
    /// let gpus = devices()?;
    /// let (first, second) = (Context::new(&gpus[0])?.stream()?, Context::new(&gpus[1])?.stream()?);
    /// let (from, to) = (first.to_device(&[1u32, 2, 3])?, second.alloc(3)?);
    /// second.copy_across(&to, &first, &from)?;
    /// assert_eq!(second.to_vec(&to)?, [1, 2, 3]);
    /// # Ok::<(), zelith_runtime::Error>(())
    /// ```
    pub fn copy_across<T: Pod, To: Kind, From: Kind>(
        &self,
        to: &Buffer<T, To>,
        source: &Stream,
        from: &Buffer<T, From>,
    ) -> Result<()> {
        let _span = tracing::trace_span!("copy_across", bytes = from.region.bytes).entered();
        let (room, len) = (to.len(), from.len());
        require!(room == len, "cannot copy {len} elements into a buffer of {room}");
        self.context().0.raw.accept("buffer", &to.context().0.raw)?;
        source.context().0.raw.accept("buffer", &from.context().0.raw)?;
        let (to, from) = (&to.cast::<u8>()?, &from.cast::<u8>()?);
        match self.context().route_from(source.context()) {
            _ if len == 0 => Ok(()),
            _ if self.context() == source.context() => self.copy(to, from),
            Route::Direct if [To::PLACE, From::PLACE] == [Place::Device; 2] => {
                self.copy_from_peer(to, source, from)
            }
            Route::Mapped => self.copy_by_relay(to, source, from),
            Route::Direct | Route::Pinned => self.copy_by_host(to, source, from),
        }
    }

    /// Reads device memory of another device in the same Level Zero context, and waits for it.
    pub(crate) fn copy_from_peer(
        &self,
        to: &Buffer<u8, impl Kind>,
        source: &Stream,
        from: &Buffer<u8, impl Kind>,
    ) -> Result<()> {
        // SAFETY: nothing is appended. The empty step only follows the work that writes `from`.
        unsafe { source.with_raw(&[Arg::read(from)], drop) }?;
        source.event()?.wait()?;
        // SAFETY: the address is valid in the shared context. The alias holds `from` until its work
        // has finished, and the host has no view of device memory that a late read could disturb.
        let alias = unsafe {
            DeviceBuffer::from_raw(self.context(), from.as_ptr(), from.len(), from.clone())
        }?;
        self.copy(to, &alias)?;
        self.event()?.wait()?;
        // What a lost device left in its memory is void.
        source.context().0.raw.probe()
    }

    fn copy_by_relay(
        &self,
        to: &Buffer<u8, impl Kind>,
        source: &Stream,
        from: &Buffer<u8, impl Kind>,
    ) -> Result<()> {
        let mut kept = lock(&self.relay);
        // Only a copy that succeeds puts it back.
        let mut relay = kept.take().unwrap_or_default();
        match relay.ring(self.context(), source.context(), from.len()) {
            Ok(ring) => {
                ring.copy((self, to), (source, from))?;
                *kept = Some(relay);
                Ok(())
            }
            Err(error @ Error::DeviceLost { .. }) => Err(error),
            Err(error) => {
                let device = self.context().device();
                tracing::warn!("copies to {device} will take the slower way, by the host: {error}");
                self.context().0.raw.refuses_pages.store(true, Ordering::Relaxed);
                self.copy_by_host(to, source, from)
            }
        }
    }
}
