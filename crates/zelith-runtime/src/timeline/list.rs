//! A Level Zero command list that runs in order on every driver.

use std::{ptr, sync::Arc, time::Duration};

use zelith_sys::*;

use crate::{
    QueueGroup, Result,
    ffi::{Caller, call, fetch},
    handles::{Owned, RawContext},
};

/// Level Zero forbids two threads to append to a list at once, so appending takes `&mut self`.
pub(crate) struct List {
    pub handle: ze_command_list_handle_t,
    pub group: QueueGroup,
    context: Arc<RawContext>,
    /// Whether the driver keeps commands in order. If not, barriers do.
    pub in_order: bool,
    /// Whether a command has been appended since the last barrier.
    open_ended: bool,
    owned: Option<Owned<ze_command_list_handle_t>>,
    /// What the driver keeps until [`clean_up`](Self::clean_up). `None` where that cannot be done:
    /// on a recorded list, on one that its owner may have destroyed, and on an old driver.
    leftovers: Option<Leftovers>,
}

/// Intel's driver releases the patterns of fills, and prints what kernels gave to `printf`, only
/// when the host waits for the list itself. A wait for an event does neither.
#[derive(Default)]
struct Leftovers {
    has_commands: bool,
    fill_patterns: u32,
}

pub(crate) fn queue_description(group: QueueGroup, engine: u32) -> ze_command_queue_desc_t {
    ze_command_queue_desc_t {
        ordinal: group.ordinal,
        index: engine,
        mode: ZE_COMMAND_QUEUE_MODE_ASYNCHRONOUS,
        ..Default::default()
    }
}

impl List {
    /// # Safety
    /// `group` and `engine` exist on the device. The list is dropped only when it is idle.
    pub unsafe fn immediate(
        context: &Arc<RawContext>,
        group: QueueGroup,
        engine: u32,
    ) -> Result<Self> {
        let in_order = context.device.driver().has_in_order_lists();
        let mut description = queue_description(group, engine);
        description.flags = if in_order { ZE_COMMAND_QUEUE_FLAG_IN_ORDER } else { 0 };
        let device = context.device.as_raw();
        // SAFETY: the context covers the device; the caller vouches for the rest.
        unsafe {
            let handle = fetch!(
                context,
                zeCommandListCreateImmediate(context.handle, device, &description)
            )?;
            let list =
                Self::around(context, handle, group, in_order, Some(Owned::new(context, handle)));
            Ok(Self { leftovers: Some(Leftovers::default()), ..list })
        }
    }

    /// # Safety
    /// `group` exists on the device. The list is dropped only when it is idle.
    pub unsafe fn recorded(context: &Arc<RawContext>, group: QueueGroup) -> Result<Self> {
        let in_order = context.device.driver().has_in_order_lists();
        let description = ze_command_list_desc_t {
            commandQueueGroupOrdinal: group.ordinal,
            flags: if in_order { ZE_COMMAND_LIST_FLAG_IN_ORDER } else { 0 },
            ..Default::default()
        };
        let device = context.device.as_raw();
        // SAFETY: the context covers the device; the caller vouches for the rest.
        unsafe {
            let handle =
                fetch!(context, zeCommandListCreate(context.handle, device, &description))?;
            Ok(Self::around(context, handle, group, in_order, Some(Owned::new(context, handle))))
        }
    }

    /// # Safety
    /// `handle` is a list of `context` on `group`, outlives the result, and is appended to by
    /// nobody else at the same time.
    pub unsafe fn around(
        context: &Arc<RawContext>,
        handle: ze_command_list_handle_t,
        group: QueueGroup,
        in_order: bool,
        owned: Option<Owned<ze_command_list_handle_t>>,
    ) -> Self {
        let context = Arc::clone(context);
        Self {
            handle,
            group,
            context,
            in_order,
            open_ended: owned.is_none(),
            owned,
            leftovers: None,
        }
    }

    /// Returns the handle, ready for one command that will follow all earlier ones.
    #[inline]
    pub fn next(&mut self) -> Result<ze_command_list_handle_t> {
        if self.open_ended && !self.in_order {
            // SAFETY: no event is named.
            unsafe { self.barrier(ze_event_handle_t::NULL) }?;
        }
        self.open_ended = true;
        if let Some(leftovers) = &mut self.leftovers {
            leftovers.has_commands = true;
        }
        Ok(self.handle)
    }

    pub fn count_fill_pattern(&mut self) {
        if let Some(leftovers) = &mut self.leftovers {
            leftovers.fill_patterns += 1;
        }
    }

    /// How many patterns of fills the driver is keeping.
    pub fn fill_patterns(&self) -> u32 {
        self.leftovers.as_ref().map_or(0, |leftovers| leftovers.fill_patterns)
    }

    /// Has the driver release what finished commands left. It may learn of their end a moment after
    /// an event has told it; if `patience` does not cover that, the next call tries again.
    pub fn clean_up(&mut self, patience: Duration) -> Result<()> {
        if !self.leftovers.as_ref().is_some_and(|leftovers| leftovers.has_commands) {
            return Ok(());
        }
        let (context, nanoseconds) = (&self.context, patience.as_nanos() as u64);
        // SAFETY: the list is an immediate one of ours, and `&mut self` keeps other threads off it.
        let code = unsafe { context.api().zeCommandListHostSynchronize(self.handle, nanoseconds) };
        if code != ZE_RESULT_NOT_READY {
            self.leftovers = match context.check("zeCommandListHostSynchronize", code) {
                Ok(()) => Some(Leftovers::default()),
                Err(error) if error.is_absent_function() => None,
                Err(error) => return Err(error),
            };
        }
        Ok(())
    }

    /// Appends a barrier that signals `event` when all earlier commands are done.
    ///
    /// # Safety
    /// `event` is null, or a reset event of this context that lives until it is signalled.
    pub unsafe fn barrier(&mut self, event: ze_event_handle_t) -> Result<()> {
        // SAFETY: `&mut self` keeps other threads off the list.
        unsafe {
            call!(self.context, zeCommandListAppendBarrier(self.handle, event, 0, ptr::null_mut()))
        }?;
        // The owner of a borrowed list may append to it between our commands.
        self.open_ended = self.owned.is_none();
        Ok(())
    }
}
