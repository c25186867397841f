//! Counts a group between two commands of a stream.

use std::mem::ManuallyDrop;
use std::ptr::null_mut;

use zelith_runtime::Stream;
use zelith_sys::*;

use super::claim::ActiveGroup;
use crate::reading::Outcome;
use crate::sysman::calls::{check, get};
use crate::{Cause, Missing};

/// More than one query's data can be.
const MAX_RAW_BYTES: usize = 16 << 20;

fn runtime_failure(error: zelith_runtime::Error) -> Missing {
    Missing::new(Cause::Failed, error.to_string()).with_error_kind(error.kind())
}

/// An active group and a query of it, which are released on every path.
pub(super) struct Query<'a> {
    api: &'static Api,
    stream: &'a Stream,
    pool: zet_metric_query_pool_handle_t,
    handle: zet_metric_query_handle_t,
    is_running: bool,
    /// Kept for good if the query cannot be released, which must not outlive its context.
    active: ManuallyDrop<ActiveGroup>,
}

impl<'a> Query<'a> {
    pub(super) fn begin(
        api: &'static Api,
        stream: &'a Stream,
        group: zet_metric_group_handle_t,
    ) -> Outcome<Self> {
        let (context, device) = (stream.context().as_raw(), stream.context().device().as_raw());
        let active = ActiveGroup::new(api, stream.context(), group)?;
        let mut query = Self {
            api,
            stream,
            pool: Default::default(),
            handle: Default::default(),
            is_running: false,
            active: ManuallyDrop::new(active),
        };
        let description = zet_metric_query_pool_desc_t {
            r#type: ZET_METRIC_QUERY_POOL_TYPE_PERFORMANCE,
            count: 1,
            ..Default::default()
        };
        query.pool = get!(api, zetMetricQueryPoolCreate(context, device, group, &description))?;
        query.handle = get!(api, zetMetricQueryCreate(query.pool, 0))?;
        // SAFETY: the command touches no buffer, and the query is destroyed only once the stream is idle.
        let begun = unsafe {
            stream
                .with_raw(&[], |list| api.zetCommandListAppendMetricQueryBegin(list, query.handle))
        };
        check("zetCommandListAppendMetricQueryBegin", begun.map_err(runtime_failure)?)?;
        query.is_running = true;
        Ok(query)
    }

    fn end(&mut self) -> Outcome<()> {
        self.is_running = false;
        let no_event = ze_event_handle_t::NULL;
        // SAFETY: as for the command that began the query.
        let ended = unsafe {
            self.stream.with_raw(&[], |list| {
                self.api.zetCommandListAppendMetricQueryEnd(
                    list,
                    self.handle,
                    no_event,
                    0,
                    null_mut(),
                )
            })
        };
        check("zetCommandListAppendMetricQueryEnd", ended.map_err(runtime_failure)?)
    }

    /// Ends the query, waits for the device, and gives the raw data.
    pub(super) fn finish(&mut self) -> Outcome<Vec<u8>> {
        self.end()?;
        self.stream.synchronize().map_err(runtime_failure)?;
        let fetch = |size: &mut usize, bytes| {
            // SAFETY: `bytes` is null or holds `size` bytes.
            check("zetMetricQueryGetData", unsafe {
                self.api.zetMetricQueryGetData(self.handle, size, bytes)
            })
        };
        let mut size = 0;
        fetch(&mut size, null_mut())?;
        if !(1..=MAX_RAW_BYTES).contains(&size) {
            return Err(Missing::invalid(format!("the driver has {size} bytes of counter data")));
        }
        let mut raw = vec![0; size];
        fetch(&mut size, raw.as_mut_ptr())?;
        raw.truncate(size);
        Ok(raw)
    }
}

impl Drop for Query<'_> {
    fn drop(&mut self) {
        let ended = if self.is_running { self.end() } else { Ok(()) };
        if let Err(why) = ended.and_then(|()| self.stream.synchronize().map_err(runtime_failure)) {
            return tracing::warn!(
                "a counter query is left in place, as the device may still write to it: {why}"
            );
        }
        // SAFETY: the stream is idle, and each handle that is not null was created here.
        unsafe {
            if !self.handle.0.is_null() {
                self.api.zetMetricQueryDestroy(self.handle);
            }
            if !self.pool.0.is_null() {
                self.api.zetMetricQueryPoolDestroy(self.pool);
            }
        }
        // SAFETY: the field is not used again.
        unsafe { ManuallyDrop::drop(&mut self.active) };
    }
}
