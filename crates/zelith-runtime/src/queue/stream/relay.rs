//! Copies between two contexts through a ring of host pages that both have mapped.
//!
//! The source's device writes a chunk into a slot while the destination's reads an earlier one out
//! of another. The host only passes word from one to the other, since events do not cross contexts.

use std::{
    collections::VecDeque,
    sync::{Arc, Weak},
};

use super::{Event, Stream};
use crate::{
    Buffer, Commands, Context, HostBuffer, Result,
    context::ContextInner,
    kind::Kind,
    memory::{MappedPages, Pages},
};

/// With the 16 MiB of a stream's uploads, the slots make 64 MiB.
const SLOTS: usize = 6;
const SLOT_BYTES: usize = 8 << 20;
/// How many chunks stay queued at the source, so that it does not idle while the host wakes up.
const LOOKAHEAD: usize = 2;
/// The first and last chunks overlap nothing, so a copy is cut into this many where it can be.
const CHUNKS: usize = 16;
const MIN_CHUNK_BYTES: usize = 1 << 20;

/// The slots through which one stream receives, from whichever source.
#[derive(Default)]
pub(super) struct Relay {
    /// The least recently used comes first.
    slots: VecDeque<Slot>,
}

struct Slot {
    pages: Pages,
    /// The pages in the receiving context, whose ledger knows when the slot is free.
    outlet: HostBuffer<u8>,
    /// The pages in each context that has sent through them, which they do not keep alive.
    inlets: Vec<(Weak<ContextInner>, Arc<MappedPages>)>,
}

/// One copy's slots, each as the source and as the destination see it.
pub(super) struct Ring(Vec<[HostBuffer<u8>; 2]>);

fn chunk_bytes(bytes: usize) -> usize {
    (bytes / CHUNKS).next_power_of_two().clamp(MIN_CHUNK_BYTES, SLOT_BYTES)
}

impl Relay {
    /// Maps as many slots as a copy of `bytes` can use. Nothing is queued.
    pub fn ring(&mut self, destination: &Context, source: &Context, bytes: usize) -> Result<Ring> {
        let count = bytes.div_ceil(chunk_bytes(bytes)).min(SLOTS);
        // A small copy gets a second slot too, so that it need not wait for the one before.
        while self.slots.len() < (count + 1).min(SLOTS) {
            self.slots.push_front(Slot::new(destination)?);
        }
        let ends = self.slots.iter_mut().take(count).map(|slot| slot.ends(source));
        let ring = Ring(ends.collect::<Result<_>>()?);
        self.slots.rotate_left(count);
        Ok(ring)
    }
}

impl Slot {
    fn new(destination: &Context) -> Result<Self> {
        let pages = Pages::new(SLOT_BYTES)?;
        // SAFETY: this is the mapping's only buffer, and `Ring::copy` orders the two ends.
        let outlet = unsafe { MappedPages::new(&pages, &destination.0.raw)?.buffer(destination) }?;
        Ok(Self { pages, outlet, inlets: Vec::new() })
    }

    fn ends(&mut self, source: &Context) -> Result<[HostBuffer<u8>; 2]> {
        self.inlets.retain(|(context, _)| context.strong_count() > 0);
        let known = self.inlets.iter().position(|(_, mapped)| mapped.is_in(source));
        if known.is_none() {
            let mapped = MappedPages::new(&self.pages, &source.0.raw)?;
            self.inlets.push((Arc::downgrade(&source.0), mapped));
        }
        let (_, mapped) = &self.inlets[known.unwrap_or(self.inlets.len() - 1)];
        // SAFETY: the buffer goes with the ring, of which a relay has one at a time, and
        // `Ring::copy` orders the two ends.
        Ok([unsafe { mapped.buffer(source) }?, self.outlet.clone()])
    }
}

impl Ring {
    /// After an error the source may still be writing a slot, so the relay must not be used again.
    pub fn copy(
        self,
        (destination, to): (&Stream, &Buffer<u8, impl Kind>),
        (source, from): (&Stream, &Buffer<u8, impl Kind>),
    ) -> Result<()> {
        let step = chunk_bytes(from.len());
        let chunks = (0..from.len()).step_by(step).map(|start| start..from.len().min(start + step));
        let pass_on = |(arrival, part, outlet): (Event, Buffer<u8, _>, HostBuffer<u8>)| {
            arrival.wait()?;
            destination.copy(&part, &outlet)?;
            // Without a mark here, a wait for this slot would cover all the later ones.
            destination.event().map(drop)
        };
        let mut arriving = VecDeque::new();
        for (chunk, [inlet, outlet]) in chunks.zip(self.0.iter().cycle()) {
            // Waits until the destination has read the slot's last chunk.
            drop(outlet.write()?);
            source.copy(&inlet.slice(..chunk.len())?, &from.slice(chunk.clone())?)?;
            let outlet = outlet.slice(..chunk.len())?;
            arriving.push_back((source.event()?, to.slice(chunk)?, outlet));
            if arriving.len() > LOOKAHEAD {
                arriving.pop_front().map_or(Ok(()), pass_on)?;
            }
        }
        arriving.into_iter().try_for_each(pass_on)
    }
}

// A slot must have been passed on before its turn comes again.
const _: () = assert!(LOOKAHEAD < SLOTS);
