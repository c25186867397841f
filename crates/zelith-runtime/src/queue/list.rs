//! A Level Zero command list that runs in order on every driver.

use std::{ptr, sync::Arc};

use zelith_sys::*;

use crate::{
    QueueGroup, Result,
    ffi::{Caller, call, fetch},
    handles::{Owned, RawContext},
};

/// Level Zero forbids two threads to append to a list at once, so appending takes `&mut self`.
pub(super) struct List {
    pub handle: ze_command_list_handle_t,
    pub group: QueueGroup,
    context: Arc<RawContext>,
    /// Whether the driver keeps commands in order. If not, barriers do.
    pub in_order: bool,
    /// Whether a command has been appended since the last barrier.
    open_ended: bool,
    owned: Option<Owned<ze_command_list_handle_t>>,
}

pub(super) fn queue_description(group: QueueGroup, engine: u32) -> ze_command_queue_desc_t {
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
            Ok(Self::around(context, handle, group, in_order, Some(Owned::new(context, handle))))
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
        Self { handle, group, context, in_order, open_ended: owned.is_none(), owned }
    }

    /// Returns the handle, ready for one command that will follow all earlier ones.
    #[inline]
    pub fn next(&mut self) -> Result<ze_command_list_handle_t> {
        if self.open_ended && !self.in_order {
            // SAFETY: no event is named.
            unsafe { self.barrier(ze_event_handle_t::NULL) }?;
        }
        self.open_ended = true;
        Ok(self.handle)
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
