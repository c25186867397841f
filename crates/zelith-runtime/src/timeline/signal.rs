//! Level Zero's events and fences.

use std::{sync::Arc, time::Duration};

use zelith_sys::*;

use crate::{
    Result,
    ffi::{Caller, call, fetch},
    handles::{Owned, RawContext},
};

const EVENTS_PER_POOL: u32 = 64;

/// An event, which keeps its pool alive.
pub(crate) struct RawEvent {
    pub event: Owned<ze_event_handle_t>,
    _pool: Arc<Owned<ze_event_pool_handle_t>>,
}

impl RawEvent {
    /// # Safety
    /// No queued work and no other thread refers to the event.
    pub unsafe fn reset(&self) -> Result<()> {
        let Owned { handle, context } = &self.event;
        // SAFETY: the event is alive and unused.
        unsafe { call!(context, zeEventHostReset(*handle)) }
    }
}

/// Makes host-visible events, one pool after another.
pub(crate) struct EventSource {
    timestamps: bool,
    pool: Option<Arc<Owned<ze_event_pool_handle_t>>>,
    next_index: u32,
}

impl EventSource {
    pub fn new(timestamps: bool) -> Self {
        Self { timestamps, pool: None, next_index: 0 }
    }

    /// # Safety
    /// `context` is the same in every call. The event is dropped only when no queued work refers
    /// to it.
    pub unsafe fn create(&mut self, context: &Arc<RawContext>) -> Result<RawEvent> {
        let pool = match &self.pool {
            Some(pool) if self.next_index < EVENTS_PER_POOL => Arc::clone(pool),
            _ => {
                let pool = Arc::new(self.create_pool(context)?);
                (self.pool, self.next_index) = (Some(Arc::clone(&pool)), 0);
                pool
            }
        };
        // Host scope flushes the device's caches, which would distort a kernel's time.
        let scope = if self.timestamps { 0 } else { ZE_EVENT_SCOPE_FLAG_HOST };
        let description = ze_event_desc_t {
            index: self.next_index,
            signal: scope,
            wait: scope,
            ..Default::default()
        };
        self.next_index += 1;
        // SAFETY: the index is unused, `&mut self` keeps other threads off the pool, and the event
        // holds the pool.
        let event = unsafe {
            Owned::new(context, fetch!(context, zeEventCreate(pool.handle, &description))?)
        };
        Ok(RawEvent { event, _pool: pool })
    }

    fn create_pool(&self, context: &Arc<RawContext>) -> Result<Owned<ze_event_pool_handle_t>> {
        let timestamps = if self.timestamps { ZE_EVENT_POOL_FLAG_KERNEL_TIMESTAMP } else { 0 };
        let description = ze_event_pool_desc_t {
            flags: ZE_EVENT_POOL_FLAG_HOST_VISIBLE | timestamps,
            count: EVENTS_PER_POOL,
            ..Default::default()
        };
        let devices = &mut context.device.as_raw();
        // SAFETY: the context covers the device, and each event will hold the pool.
        unsafe {
            let pool =
                fetch!(context, zeEventPoolCreate(context.handle, &description, 1, devices))?;
            Ok(Owned::new(context, pool))
        }
    }
}

/// Something that the device sets when it has come to a certain point.
pub(crate) enum Signal {
    Event(RawEvent),
    Fence { fence: Owned<ze_fence_handle_t>, _queue: Arc<Owned<ze_command_queue_handle_t>> },
}

impl Signal {
    /// Waits for at most `timeout`, and returns whether the signal is set.
    pub fn wait(&self, timeout: Duration) -> Result<bool> {
        let nanoseconds = timeout.as_nanos() as u64;
        // SAFETY: the object is alive, and any thread may wait on it.
        let (context, call, code) = unsafe {
            match self {
                Self::Event(RawEvent { event: Owned { handle, context }, .. }) => (
                    context,
                    "zeEventHostSynchronize",
                    context.api().zeEventHostSynchronize(*handle, nanoseconds),
                ),
                Self::Fence { fence: Owned { handle, context }, .. } => (
                    context,
                    "zeFenceHostSynchronize",
                    context.api().zeFenceHostSynchronize(*handle, nanoseconds),
                ),
            }
        };
        match code {
            ZE_RESULT_NOT_READY => Ok(false),
            _ => context.check(call, code).map(|()| true),
        }
    }

    /// # Safety
    /// No queued work refers to the signal.
    pub unsafe fn reset(&mut self) -> Result<()> {
        // SAFETY: `&mut self` keeps out other threads, and the caller keeps out the device.
        unsafe {
            match self {
                Self::Event(event) => event.reset(),
                Self::Fence { fence, .. } => call!(fence.context, zeFenceReset(fence.handle)),
            }
        }
    }
}
